"""Finds the syntax tree of a function, and proves it by compiling it back to the same code."""

import __future__

import ast
import copy
import dis
import functools
import linecache
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import TypeGuard

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

FUTURE_FLAGS = __future__.annotations.compiler_flag
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def current_lines(function: FunctionType) -> list[str]:
    """The text of the function's file or notebook cell. Keep it to outlive an edit."""
    return linecache.getlines(function.__code__.co_filename, function.__globals__)


def find_definition(
    function: FunctionType, kept: list[str] | None = None
) -> tuple[Definition, str | None] | None:
    """A private copy of the function's tree and the name of the class around it, if any."""
    code = function.__code__
    for lines in _versions(function, kept):
        module = _parse("".join(lines))
        if module is None:
            continue
        for node, statement, owner in module.candidates(code):
            twins = _twins(node, module.compiled(statement, code))
            if any(_agree(twin, code, node) for twin in twins):
                found = copy.deepcopy(node)
                return ast.increment_lineno(found, code.co_firstlineno - _first_line(node)), owner
    return None


def _versions(function: FunctionType, kept: list[str] | None) -> Iterator[list[str]]:
    if kept:
        yield kept
    yield current_lines(function)
    linecache.checkcache(function.__code__.co_filename)
    yield current_lines(function)


class _Module:
    """A parsed file, with its functions indexed by name."""

    def __init__(self, tree: ast.Module) -> None:
        self._imports: list[ast.stmt] = []
        self._functions: dict[str, list[tuple[Definition, ast.stmt, str | None]]] = {}
        self._compiled: dict[tuple[ast.stmt, int, bool], list[CodeType]] = {}
        for statement in tree.body:
            self._index(statement)

    def _index(self, statement: ast.stmt) -> None:
        pending: list[tuple[ast.AST, str | None, bool]] = [(statement, None, True)]
        while pending:
            node, owner, is_global = pending.pop()
            if isinstance(node, Definition):
                name = getattr(node, "name", "<lambda>")
                self._functions.setdefault(name, []).append((node, statement, owner))
            elif isinstance(node, ast.ClassDef):
                owner = node.name
            elif is_global and _is_plain_import(node):
                self._imports.append(node)
            is_global = is_global and not isinstance(node, _SCOPES)
            pending += [(child, owner, is_global) for child in ast.iter_child_nodes(node)]

    def candidates(self, code: CodeType) -> list[tuple[Definition, ast.stmt, str | None]]:
        """Functions of the right name, nearest first: an edit may have moved the line."""
        named = self._functions.get(code.co_name, [])
        return sorted(named, key=lambda entry: abs(_first_line(entry[0]) - code.co_firstlineno))

    def compiled(self, statement: ast.stmt, like: CodeType) -> Iterator[CodeType]:
        """All code in a top-level statement, compiled as in a file and as in a notebook.

        The two differ because CPython compiles method calls on imported names specially.
        """
        flags = like.co_flags & FUTURE_FLAGS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        for with_imports in (True, False):
            key = (statement, flags, with_imports)
            if key not in self._compiled:
                tree = ast.Module([*(self._imports if with_imports else ()), statement], [])
                with warnings.catch_warnings(action="ignore"):
                    code = compile(tree, like.co_filename, "exec", flags, dont_inherit=True)
                self._compiled[key] = list(nested_code(code))
            yield from self._compiled[key]


def _is_plain_import(node: ast.AST) -> TypeGuard[ast.Import | ast.ImportFrom]:
    if isinstance(node, ast.ImportFrom):
        return node.module != "__future__"
    return isinstance(node, ast.Import)


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> _Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _Module(ast.parse(text.removeprefix("\ufeff")))
    except (SyntaxError, ValueError):
        return None


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """A code object and all that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _first_line(node: Definition) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


def _twins(node: Definition, codes: Iterable[CodeType]) -> Iterator[CodeType]:
    """The code that was compiled from a definition."""
    if not isinstance(node, ast.Lambda):
        place = node.name, _first_line(node)
        return (code for code in codes if (code.co_name, code.co_firstlineno) == place)
    # Lambdas can share a line, but the instruction that loads each one spans it exactly.
    span = node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
    steps = (step for code in codes for step in dis.get_instructions(code))
    return (s.argval for s in steps if isinstance(s.argval, CodeType) and s.positions == span)


def _agree(twin: CodeType, code: CodeType, node: Definition) -> bool:
    if not any("@pytest_ar" in inner.co_names for inner in nested_code(code)):
        return _fingerprint(twin) == _fingerprint(code)
    asserts = {
        line
        for statement in ast.walk(node)
        if isinstance(statement, ast.Assert)
        for line in range(statement.lineno, (statement.end_lineno or 0) + 1)
    }
    return _outline(twin, asserts) == _outline(code, asserts)


def _fingerprint(constant: object) -> object:
    """What a constant means, apart from its position; 1, 1.0 and True all differ."""
    if isinstance(constant, CodeType):
        return (
            constant.co_code,
            constant.co_exceptiontable,
            (constant.co_argcount, constant.co_posonlyargcount, constant.co_kwonlyargcount),
            (constant.co_names, constant.co_varnames, constant.co_freevars, constant.co_cellvars),
            [_fingerprint(inner) for inner in constant.co_consts],
        )
    if isinstance(constant, frozenset):
        return sorted(map(repr, constant))
    return repr(constant)


def _outline(code: CodeType, skipped_lines: set[int]) -> set[tuple[int | None, str]]:
    """The names, constants and operators on each line, for code whose asserts were rewritten."""
    return {
        (step.positions.lineno, name)
        for inner in nested_code(code)
        for step in dis.get_instructions(inner)
        if step.positions and step.positions.lineno not in skipped_lines
        for name in _mentions(step)
    }


def _mentions(step: dis.Instruction) -> list[str]:
    if step.opname in ("BINARY_OP", "COMPARE_OP"):
        return [step.argrepr]
    if not step.opname.startswith(("LOAD_", "STORE_")) or isinstance(step.argval, CodeType | None):
        return []
    parts = step.argval if isinstance(step.argval, tuple) else [step.argval]
    return [str(_fingerprint(part)) for part in parts]
