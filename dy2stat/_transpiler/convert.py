"""The converted form of each function, made once per code object."""

import ast
import weakref
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, ModuleType
from typing import TypeVar

from dy2stat._transpiler import OPERATORS, source

T = TypeVar("T")


@dataclass(frozen=True)
class Conversion:
    tree: ast.AST
    code: CodeType


# By `id` of the code: equal code objects may come from different files, and die at different times.
_kept_lines: dict[int, list[str]] = {}
_conversions: dict[int, Conversion | None] = {}


def keep_source(function: FunctionType) -> None:
    """Read the function's file now, since it may be edited before the function is converted."""
    if id(function.__code__) not in _kept_lines:
        _store_while_alive(_kept_lines, function.__code__, source.current_lines(function))


def conversion_of(function: FunctionType) -> Conversion | None:
    """The converted form of a function's code, or None if its source cannot be had."""
    code = function.__code__
    if id(code) not in _conversions:
        from dy2stat._transpiler.rewrite import rewrite  # It imports gast.

        found = source.find_definition(function, _kept_lines.get(id(code)))
        _store_while_alive(_conversions, code, found and Conversion(*rewrite(*found, code)))
    return _conversions[id(code)]


def _store_while_alive(table: dict[int, T], code: CodeType, value: T) -> None:
    table[id(code)] = value
    weakref.finalize(code, table.pop, id(code), None).atexit = False


def instantiate(code: CodeType, original: FunctionType, operators: ModuleType) -> FunctionType:
    """A function with converted code that shares the original's globals, cells and defaults."""
    cells = dict(zip(original.__code__.co_freevars, original.__closure__ or ()))
    cells[OPERATORS] = CellType(operators)
    closure = tuple(cells[name] for name in code.co_freevars)
    result = FunctionType(code, original.__globals__, None, original.__defaults__, closure)
    result.__kwdefaults__ = original.__kwdefaults__
    return result


def as_text(tree: ast.AST) -> str:
    """Converted code for people to read. astor's layout is used when it means the same."""
    import astor

    plain = ast.unparse(tree)
    try:
        pretty = astor.to_source(tree)
        return pretty if ast.dump(ast.parse(pretty)) == ast.dump(ast.parse(plain)) else plain
    except (AttributeError, SyntaxError):  # astor predates `match` and some f-strings.
        return plain
