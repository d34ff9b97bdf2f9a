"""The code that follows the guards: run the program, rebuild the result, repeat the writes."""

import copy
import enum
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dy2stat._core.program_call import ProgramFunction
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import Symbol, TracedTensor
from dy2stat._core.tracing import Input
from dy2stat._core.writes import storage_of
from dy2stat._tracer.library import is_users
from dy2stat._tracer.merging.forms import Form, Freezer, Leaf, Stack, Tree, Union
from dy2stat._tracer.merging.joining import leaves
from dy2stat._tracer.merging.values import Unusable
from dy2stat._tracer.state.guards import BY_VALUE
from dy2stat._tracer.state.places import MISSING, Contents, Elements, Place, TensorState
from dy2stat._tracer.state.session import Session
from dy2stat._tracer.tracer import TRACING
from dy2stat._transpiler import OPERATORS
from dy2stat.jit._running import (
    Run,
    anchor,
    list_items,
    with_new_leaves,
    with_recording,
    write_data,
    write_recorded,
)
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value
from dy2stat.program.location import ConversionError, Location


class Epilogue:
    """Collects the program's outputs while it writes the code that uses them."""

    def __init__(self, session: Session, location: Location) -> None:
        self.outputs: list[Value] = []
        self.written: list[tuple[Input, int]] = []
        """The inputs that are written in place, each with the position of its new value."""
        self.freeze = Freezer(session, into_outside=False)
        self._session, self._script, self._location = session, session.guards.script, location
        self._rendered: dict[Form, str] = {}
        self._writes: list[str] = []
        self._python_writes: list[str] = []
        self._new_leaves: list[tuple[int, Value]] = []

    def output(self, value: Value) -> int:
        self.outputs.append(value)
        return len(self.outputs) - 1

    def leaf_output(self, symbol: Symbol) -> int:
        is_hidden = symbol.stop_gradient and not symbol.is_cut
        return self.output(prim.detach(symbol.value) if is_hidden else symbol.value)

    # Values

    def render(self, form: Form, what: str) -> str:
        """An expression for the value that the form stands for, from the list `outputs`."""
        if form not in self._rendered:
            expression = self._expression(form, what)
            is_name = expression.isidentifier()
            self._rendered[form] = expression if is_name else self._script.make(expression)
        return self._rendered[form]

    def _expression(self, form: Form, what: str) -> str:
        constant = self._script.constant
        if isinstance(form, Leaf) and form.symbol:
            tensor = f"outputs[{self.leaf_output(form.symbol)}]"
            if form.is_number:
                return f"{tensor}._data.item()"
            if form.is_leaf and not form.stop_gradient:
                self._new_leaves.append((len(self.outputs) - 1, form.symbol.value))
            self._add_attributes(tensor, form.value, what)
            return tensor
        if isinstance(form, Tree):
            parts = "".join(f"{self._part(part, what)}, " for part in form.parts)
            if form.layout.kind in (list, tuple):
                return f"[{parts}]" if form.layout.kind is list else f"({parts})"
            for key in form.layout.keys or ():
                self._key(key, what)
            return f"{constant(form.layout.assemble)}([{parts}])"
        if isinstance(form, Union):
            assert form.tag is not None
            options = ", ".join(self.render(option, what) for option in form.options)
            return f"[{options}][outputs[{self.output(form.tag)}]._data]"
        return self._constant(form.value, what)

    def _add_attributes(self, expression: str, tensor: Any, what: str) -> None:
        """What the function has hung on a tensor that it made, its `.grad` included."""
        for name, value in vars(tensor).items() if isinstance(tensor, Tensor) else ():
            if not name.startswith("_") or (name == "_grad" and isinstance(value, Tensor)):
                rendered = self.render(self.freeze(value), what)
                self._writes.append(f"setattr({expression}, {name!r}, {rendered})")

    def _part(self, form: Form, what: str) -> str:
        if not isinstance(form, Stack):
            return self.render(form, what)
        columns = [
            f"outputs[{self.output(prim.detach(column) if leaf.stop_gradient else column)}]"
            for leaf, column in zip(leaves(form.item), form.columns or ())
        ]
        constant = self._script.constant
        return f"*{constant(list_items)}({constant(form.item)}, [{', '.join(columns)}])"

    def _key(self, key: Any, what: str) -> None:
        guards = self._session.guards
        if source := guards.source(key):
            guards.fixed(key, source.label)
        elif isinstance(key, tuple):
            for part in key:
                self._key(part, what)
        else:
            self._constant(key, what)

    def _constant(self, value: Any, what: str) -> str:
        guards, constant = self._session.guards, self._script.constant
        if isinstance(value, Unusable):
            raise value.refusal()
        if guards.is_outside(value) or _is_immutable(value):
            return guards.expression(value)
        if isinstance(value, MethodType):
            parts = [self._constant(part, what) for part in (value.__func__, value.__self__)]
            return f"{constant(MethodType)}({', '.join(parts)})"
        if isinstance(value, np.ndarray | bytearray) or (
            isinstance(value, set) and all(map(_is_immutable, value))
        ):
            return f"{constant(copy.copy)}({constant(copy.copy(value))})"
        raise ConversionError(
            f"{what} holds a {type(value).__name__} that is made anew in each call, "
            "which a static program cannot do",
            at=self._location,
            hint="make it outside the compiled function, and hand out tensors, numbers, "
            "strings, and containers of them",
        )

    # Writes

    def add_writes(self) -> None:
        session = self._session
        for place, old in session.journal.written().items():
            if isinstance(place, TensorState):
                if place.key == "_grad" and not place.holds(old):
                    self._write_grad(place.owner)
            elif session.guards.is_outside(place.owner):
                self._write_place(place, old)
        self.add_tensor_writes()

    def add_tensor_writes(self) -> None:
        for given in self._session.inputs:
            self._write_tensor(given)

    def _write_place(self, place: Place, old: Any) -> None:
        guards, constant = self._session.guards, self._script.constant
        owner, new = guards.expression(place.owner), place.get()
        is_guarded = place in guards.read_places or guards.is_open(place.owner)
        if place.holds(old) and (is_guarded or isinstance(place, Contents | Elements)):
            return
        what = place.label or f"`{place.key}`"
        guards.identity_matters = True
        if isinstance(place, Contents) and not guards.is_open(place.owner):
            added = self.render(self.freeze(new[len(old) :]), what)
            self._python_writes.append(f"list.extend({owner}, {added})")
        else:
            self._key(place.key, what)
            value = self.render(self.freeze(new), what)
            self._python_writes.append(
                f"{constant(type(place))}({owner}, {constant(place.key)}).set({value})"
            )

    def _write_grad(self, stand_in: TracedTensor) -> None:
        source = self._session.guards.source(self._session.original(stand_in))
        if source is None:
            return
        if _is_plain_leaf(source.value):  # That is what backward() has assumed.
            node = self._script.fetch(f"{source.variable}._node")
            has_more = (
                f"{node} is not None and ({node}.edges or {node}.hooks or {node}.reduce_hooks)"
            )
            self._script.miss_if(has_more, f"the history or the hooks of {source.label}")
        grad = self.render(self.freeze(stand_in._grad), f"{source.label}.grad")
        self._writes.append(f"{source.variable}._grad = {grad}")

    def _write_tensor(self, given: Input) -> None:
        session, constant = self._session, self._script.constant
        symbol, tensor = given.stand_in._symbol, session.guards.expression(given.tensor)
        if given.stand_in in session.overwritten and symbol.value is not given.initial.value:
            is_recorded = session.overwritten[given.stand_in]
            position = self.output(symbol.value if is_recorded else prim.detach(symbol.value))
            self.written.append((given, position))
            writer = constant(write_recorded if is_recorded else write_data)
            self._writes.append(f"{writer}({tensor}, outputs[{position}])")
        if symbol.stop_gradient != given.initial.stop_gradient:
            self._writes.append(f"{tensor}._stopped = {symbol.stop_gradient}")

    # Running

    def finish(self, result: str, backend: str | None) -> ProgramFunction:
        session, script = self._session, self._script
        anchors = {at: anchor(session, leaf, self.outputs) for at, leaf in self._new_leaves}
        compiled = ProgramFunction(session.finish(self.outputs), backend)
        run: Run = with_new_leaves(compiled, anchors) if anchors else compiled
        tensors = [given.tensor for given in session.inputs]
        inputs = f"[{', '.join(map(session.guards.expression, tensors))}]"
        self._guard_storage(tensors, inputs)
        cleared = [i for i, given in enumerate(session.inputs) if given.stand_in in session.cleared]
        if cleared or (session.records and not state.grad_enabled):
            run = with_recording(run, cleared)
        script.start_with(f"outputs = {script.constant(run)}({inputs})")
        if self._python_writes:  # A trace in another thread would undo them.
            script.do(f"with {script.constant(TRACING)}.held: {'; '.join(self._python_writes)}")
        for write in self._writes:
            script.do(write)
        script.do(f"return {result}")
        return compiled

    def _guard_storage(self, tensors: list[Any], inputs: str) -> None:
        """Inside the program, a write to one input does not show in another."""
        guards, script = self._session.guards, self._script
        for given, _ in self.written:
            source = guards.sources[id(given.tensor)]
            if _shares_elements(source.value, tensors):
                raise ConversionError(
                    f"{source.label} is written in place, and a view of the same elements is read",
                    at=self._location,
                    hint="take the view inside the compiled function, or clone() it",
                )
            name = source.variable
            shares = f"{script.constant(_shares_elements)}({name}, {inputs})"
            script.miss_if(
                f"({name}._view or {name}._views) and {shares}", f"views of {source.label}"
            )


def _is_immutable(value: Any) -> bool:
    if isinstance(value, FunctionType):
        return not is_users(value) or not (
            OPERATORS in value.__code__.co_freevars or value.__closure__
        )
    plain = (*BY_VALUE, enum.Enum, type, ModuleType, np.ufunc, type(len))
    return value is None or value is MISSING or value is ... or isinstance(value, plain)


def _is_plain_leaf(tensor: Tensor) -> bool:
    node: Any = tensor._node
    return node is None or not (node.edges or node.hooks or node.reduce_hooks)


def _shares_elements(written: Tensor, tensors: list[Tensor]) -> bool:
    return any(
        other is not written and storage_of(other) is storage_of(written) for other in tensors
    )
