"""The converted form of each function, made once per code object."""

import ast
import weakref
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, ModuleType

from dy2stat._transpiler import source

OPERATORS = "_jit_"
"""The name by which converted code reaches the `operators` package."""


@dataclass(frozen=True)
class Conversion:
    tree: ast.AST
    code: CodeType


# Equal code objects may come from different files, which their equality ignores.
_conversions: weakref.WeakKeyDictionary[CodeType, dict[str, Conversion | None]]
_conversions = weakref.WeakKeyDictionary()


def conversion_of(function: FunctionType, lines: list[str] | None = None) -> Conversion | None:
    """The converted form of a function's code, or None if its source cannot be had."""
    code = function.__code__
    by_file = _conversions.setdefault(code, {})
    if code.co_filename not in by_file:
        from dy2stat._transpiler.rewrite import rewrite  # It imports gast.

        found = source.find_definition(function, lines)
        by_file[code.co_filename] = found and Conversion(*rewrite(*found, code))
    return by_file[code.co_filename]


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
