"""Writes the code that makes real Python values out of a trace's stand-ins, at run time."""

import copy
import functools
import operator
import re
from collections.abc import Sequence
from fractions import Fraction
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import Symbol
from dy2stat._tracer.callbacks.log import CallLog
from dy2stat._tracer.merging.forms import Form, Freezer, Leaf, Stack, Tree, Union, rebuild
from dy2stat._tracer.merging.joining import leaves
from dy2stat._tracer.merging.live import Live, real_object
from dy2stat._tracer.merging.values import TracedHandle, Unusable
from dy2stat._tracer.policy import Kind, classify
from dy2stat._tracer.state.places import MISSING, Cell
from dy2stat._tracer.state.script import Script
from dy2stat._tracer.state.session import Session
from dy2stat._transpiler import OPERATORS
from dy2stat.program import primitives as prim
from dy2stat.program.gradients.dependence import ops_between
from dy2stat.program.ir import Value
from dy2stat.program.location import ConversionError, Location


class Renderer:
    """The code reads the list of tensors `outputs`, which hold `self.outputs`, and `log`."""

    def __init__(self, session: Session, script: Script, location: Location) -> None:
        self.outputs: list[Value] = []
        self.freeze = Freezer(session, into_outside=False)
        self.uses_log = False
        self._session, self._script, self._location = session, script, location
        self._rendered: dict[Form, str] = {}
        self._cells: dict[int, str] = {}
        self._filled: set[str] = set()

    def output(self, value: Value) -> int:
        self.outputs.append(value)
        return len(self.outputs) - 1

    def leaf_output(self, symbol: Symbol) -> int:
        is_hidden = symbol.stop_gradient and not symbol.is_cut
        return self.output(prim.detach(symbol.value) if is_hidden else symbol.value)

    def render(self, value: Any, what: str) -> str:
        """A variable or a constant for the value. `what` names it in a refusal."""
        return self._render(self.freeze(value), what)

    # What a subclass may change

    def _outside(self, value: Any) -> str:
        return self._session.guards.expression(value)

    def _tensor(self, form: Leaf, position: int) -> None:
        """Called for each tensor, with its position among the outputs."""

    def _copy(self, variable: str, original: Any) -> None:
        """Called for each mutable object that the code makes."""

    # Forms

    def _render(self, form: Form, what: str) -> str:
        if form not in self._rendered:
            expression = self._expression(form, what)
            if not expression.isidentifier():
                expression = self._script.make(expression)
                self._rendered[form] = expression
                if not self._session.guards.is_outside(form.value):
                    self._copy(expression, form.value)
                    self._fill_in(expression, form.value, what)
            self._rendered[form] = expression
        return self._rendered[form]

    def _expression(self, form: Form, what: str) -> str:
        constant = self._script.constant
        if isinstance(form, Leaf) and form.symbol:
            return self._leaf(form, form.symbol)
        if isinstance(form, Tree):
            parts = "".join(f"{self._part(part, what)}, " for part in form.parts)
            if form.layout.kind in (list, tuple):
                return f"[{parts}]" if form.layout.kind is list else f"({parts})"
            if form.layout.kind is Live:
                return f"{constant(real_object)}({parts}{constant(form.layout.option)}, log)"
            for key in form.layout.keys or ():
                self._key(key, what)
            return f"{constant(form.layout.assemble)}([{parts}])"
        if isinstance(form, Union):
            assert form.tag is not None
            # A live object of the path not taken has no ticket.
            options = [f"lambda: {self._lazily(option, what)}" for option in form.options]
            return f"[{', '.join(options)}][outputs[{self.output(form.tag)}]._data]()"
        return self._constant(form.value, what)

    def _lazily(self, form: Form, what: str) -> str:
        is_live = isinstance(form, Tree) and form.layout.kind is Live
        return self._expression(form, what) if is_live else self._render(form, what)

    def _leaf(self, form: Leaf, symbol: Symbol) -> str:
        position = self.leaf_output(symbol)
        if not form.is_number:
            self._tensor(form, position)
            return f"outputs[{position}]"
        number, dtype = f"outputs[{position}]._data.item()", form.numpy_dtype
        return number if dtype is None else f"{self._script.constant(dtype.type)}({number})"

    def _part(self, form: Form, what: str) -> str:
        if not isinstance(form, Stack):
            return self._render(form, what)
        self._check_items(form, what)
        columns = []
        for leaf, column in zip(leaves(form.item), form.columns or ()):
            position = self.output(prim.detach(column) if leaf.stop_gradient else column)
            columns.append(f"outputs[{position}]")
            self._tensor(leaf, position)
        constant = self._script.constant
        return f"*{constant(list_items)}({constant(form.item)}, [{', '.join(columns)}], log)"

    def _check_items(self, run: Stack, what: str) -> None:
        """Outside, `grad` could not see how one item of a run was computed from another."""
        rolled, pairs = self._session.rolling.columns, zip(leaves(run.item), run.columns or ())
        tracked = [column for leaf, column in pairs if not leaf.stop_gradient]
        if rolled and ops_between(tracked, [*rolled])[1]:
            raise ConversionError(
                f"{what} holds a list whose items take gradients, and not their stack()",
                at=self._location,
            )

    def _key(self, key: Any, what: str) -> None:
        guards = self._session.guards
        if source := guards.source(key):
            guards.fixed(key, source.label)
        elif isinstance(key, tuple):
            for part in key:
                self._key(part, what)
        elif not self._constant(key, what).isidentifier():
            raise self._made_anew(key, what)

    # Objects

    def _constant(self, value: Any, what: str) -> str:
        constant, kind = self._script.constant, type(value)
        if isinstance(value, Unusable):
            raise value.refusal()
        if self._session.guards.is_outside(value):
            return self._outside(value)
        if kind is TracedHandle:
            self.uses_log = True
            return f"log.hook({value.escape()})"
        if kind is FunctionType and "<" in value.__code__.co_qualname + value.__qualname__:
            cells = "".join(f"{self._cell(cell)}, " for cell in value.__closure__ or ())
            bare = FunctionType(
                value.__code__, value.__globals__, value.__name__, None, _blank(value)
            )
            return f"{constant(_with_cells)}({constant(bare)}, ({cells}))"
        if made_from := _parts_of(value):
            return (
                f"{constant(made_from[0])}({', '.join(self.render(x, what) for x in made_from[1])})"
            )
        if kind in (np.ndarray, bytearray) or (kind is set and all(map(_is_immutable, value))):
            return f"{constant(copy.copy)}({constant(copy.copy(value))})"
        if _is_immutable(value):
            return constant(value)
        raise self._made_anew(value, what)

    def _made_anew(self, value: Any, what: str) -> ConversionError:
        return ConversionError(
            f"{what} holds a {type(value).__name__} that is made anew in each call, "
            "which a static program cannot do",
            at=self._location,
            hint="make it outside the compiled function, and hand out tensors, numbers, "
            "strings, functions, and containers of them",
        )

    def _cell(self, cell: CellType) -> str:
        if self._session.guards.cell(cell):
            return self._outside(cell)
        if id(cell) not in self._cells:
            self._cells[id(cell)] = self._script.make(f"{self._script.constant(CellType)}()")
        return self._cells[id(cell)]

    def _fill_in(self, variable: str, value: Any, what: str) -> None:
        """Give a new function or tensor its parts, which may lead back to it."""
        script = self._script
        attributes = {}
        if type(value) is FunctionType:
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
                self._fill_cell(name, cell, what)
            names = ("__defaults__", "__kwdefaults__")
            attributes = vars(value) | {name: getattr(value, name) for name in names}
        elif isinstance(value, Tensor):  # What the function has hung on it, `.grad` included.
            attributes = {
                name: part
                for name, part in vars(value).items()
                if not name.startswith("_") or name == "_grad"
            }
            if not isinstance(attributes.get("_grad"), Tensor | Unusable):
                attributes.pop("_grad", None)
        for name, part in attributes.items():
            script.do(f"setattr({variable}, {script.constant(name)}, {self.render(part, what)})")

    def _fill_cell(self, name: str, cell: CellType, what: str) -> None:
        variable = self._cells.get(id(cell))
        if variable is None or variable in self._filled:
            return
        self._filled.add(variable)
        content = Cell(cell).get()
        rendered = (
            self._script.constant(content) if name == OPERATORS else self.render(content, what)
        )
        self._script.do(f"{self._script.constant(Cell)}({variable}).set({rendered})")
        self._copy(variable, cell)


def list_items(item: Form, columns: Sequence[Tensor], log: CallLog | None) -> list[Any]:
    """The items of a list that grew in a loop."""
    rows = ([prim.take(x, np.int64(i), axis=0) for x in columns] for i in range(len(columns[0])))
    return [rebuild(item, iter(row), log) for row in rows]


def _blank(function: FunctionType) -> tuple[CellType, ...]:
    return tuple(CellType() for _ in function.__closure__ or ())


def _with_cells(function: FunctionType, cells: tuple[CellType, ...]) -> FunctionType:
    return FunctionType(function.__code__, function.__globals__, function.__name__, None, cells)


def _partial(function: Any, args: Any, keywords: Any) -> Any:
    return functools.partial(function, *args, **keywords)


def _parts_of(value: Any) -> tuple[Any, list[Any]] | None:
    """The function that puts a small object together, and its arguments."""
    kind = type(value)
    if kind is MethodType:
        return MethodType, [value.__func__, value.__self__]
    if kind is BuiltinMethodType and not isinstance(value.__self__, ModuleType | None):
        return getattr, [value.__self__, value.__name__]
    if kind is functools.partial:
        return _partial, [value.func, value.args, value.keywords]
    if kind in (slice, operator.attrgetter, operator.itemgetter, operator.methodcaller, Fraction):
        make, parts = value.__reduce__()
        return make, [*parts]
    return None


def _is_immutable(value: Any) -> bool:
    if value is MISSING or value is ... or value is NotImplemented or isinstance(value, ModuleType):
        return True
    is_code = callable(value) and hasattr(value, "__name__")
    return is_code or isinstance(value, re.Pattern) or classify(value) is Kind.PLAIN
