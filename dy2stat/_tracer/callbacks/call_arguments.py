"""The code that rebuilds a call's arguments, and the outside state that the call shares."""

from collections.abc import Iterator, Sequence
from types import CellType
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import Symbol
from dy2stat._ops.sampling import generator_key
from dy2stat._tracer.callbacks.call_site import Arguments
from dy2stat._tracer.callbacks.log import CallKey
from dy2stat._tracer.callbacks.reachable import Reachable, reachable_from
from dy2stat._tracer.callbacks.request import Request
from dy2stat._tracer.merging.forms import Leaf
from dy2stat._tracer.merging.live import Live, real_object, tensor_behind
from dy2stat._tracer.merging.values import TracedHandle
from dy2stat._tracer.policy import Kind, classify
from dy2stat._tracer.rendering import Renderer
from dy2stat._tracer.state.guards import Guards, Source
from dy2stat._tracer.state.places import (
    SEQUENCES,
    Cell,
    Cursor,
    DictEntry,
    DictItems,
    Elements,
    ListItems,
    Member,
    Place,
    TensorState,
)
from dy2stat._tracer.state.script import Script
from dy2stat._tracer.state.session import Session
from dy2stat.program.location import Location


class CallRenderer(Renderer):
    """Renders the arguments of a call. The renderer's outputs are the operands of its op."""

    def __init__(self, session: Session, request: Request, location: Location) -> None:
        super().__init__(session, Script(), location)
        self.objects: list[Any] = []
        self.tracked: list[int] = []
        self._copies: list[str] = []
        self._roots: list[Any] = []
        what = f"an argument of {request.name}()"
        parts = [self.render(x, what) for x in (request.callee, *request.args)]
        keywords = [
            f"{self._script.constant(name)}: {self.render(value, what)}"
            for name, value in request.kwargs.items()
        ]
        self.roots = [*{id(x): x for x in (*self.objects, *self._roots)}.values()]
        self.reachable = reachable_from(self.roots)
        if self.reachable.globals or classify(request.callee) is Kind.OURS:
            self.reachable.objects[id(generator_key)] = generator_key  # Our code draws from it.
        self.writes = [] if request.in_backward else [*self._pending_writes()]
        self._script.do(
            f"return {self._script.constant(Arguments)}({parts[0]}, [{', '.join(parts[1:])}], "
            f"{{{', '.join(keywords)}}}, [{', '.join(self._copies)}], [{', '.join(self.writes)}])"
        )
        self.build = self._script.compile("outputs, objects, log")

    def _outside(self, value: Any) -> str:
        session = self._session
        if isinstance(value, Tensor) and session.is_recorded(value):
            self.tracked.append(self.output(session.operand(value)))
            return f"outputs[{self.tracked[-1]}]"
        return self._as_it_is(value)

    def _as_it_is(self, value: Any) -> str:
        self.objects.append(value)
        return f"objects[{len(self.objects) - 1}]"

    def _leaf(self, form: Leaf, symbol: Symbol) -> str:
        if found := self._session.python.numbers.get(id(form.value)):
            return found[1]
        return super()._leaf(form, symbol)

    def _tensor(self, form: Leaf, position: int) -> None:
        if not form.stop_gradient and self.outputs[position].is_differentiable:
            self.tracked.append(position)

    def _constant(self, value: Any, what: str) -> str:
        if callable(value) and hasattr(value, "__globals__"):  # It leads to the globals it names.
            self._roots.append(value)
        return super()._constant(value, what)

    def _copy(self, variable: str, original: Any) -> None:
        python, maker = self._session.python, None
        if type(original) is Live and tensor_behind(original) is None:
            if type(original._source) is int:  # The object itself, which the prelude has made.
                self._roots.append(real_object(original._source, original._type, python.log))
            else:
                self._roots += python.retained
            return
        if type(original) is Live:
            maker = original._maker
        elif isinstance(original, np.ndarray):
            maker = maker_of(self._session, original)
        elif callable(original) or type(original) is TracedHandle:  # A `Choice` is callable too.
            return
        self._copies.append(f"({variable}, {self._script.constant(maker)})")

    def _pending_writes(self) -> Iterator[str]:
        """The function's writes are made when it ends, but the callee must see them now."""
        session = self._session
        for place, old in session.journal.since_start().items():
            if isinstance(place, Cursor) or place.holds(old):
                continue
            if isinstance(place, TensorState):
                yield from self._pending_in_tensor(place)
            elif place in self.reachable and session.guards.is_outside(place.owner):
                is_log = isinstance(place, ListItems) and not session.guards.is_open(place.owner)
                value = self.render(place.get()[len(old) :] if is_log else place.get(), place.label)
                start = f"[*{self._as_it_is(place.owner)}] + " if is_log else ""
                yield self._write(place, start + value)

    def _pending_in_tensor(self, place: TensorState) -> Iterator[str]:
        tensor, stand_in = self._session.outside(place.owner), place.owner
        if tensor is None or id(tensor) not in self.reachable.objects:
            return
        if place.key == "_grad":
            yield self._write(Member(tensor, "_grad"), self.render(stand_in._grad, "a gradient"))
        else:
            data = f"outputs[{self.output(self._session.cut(stand_in))}]._data"
            yield self._write(Member(tensor, "_data", place.label), data)
            yield self._write(Member(tensor, "_stopped"), repr(stand_in._stopped))

    def _write(self, place: Place, value: str) -> str:
        constant, owner = self._script.constant, self._as_it_is(place.owner)
        made = f"{constant(type(place))}({owner}, {constant(place.key)}, {constant(place.label)})"
        return f"({made}, {value})"


def maker_of(session: Session, array: np.ndarray) -> CallKey | None:
    """The folded call that allocated the elements of an array."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return session.python.makers.get(id(array), (None,))[0]


def shared_code(guards: Guards, objects: Sequence[Any], watched: Sequence[Place]) -> str:
    """Code for the entry: a call's outside objects, and the places that it must not change."""
    constant = guards.script.constant
    places = [
        f"{constant(type(place))}({guards.expression(place.owner)}, "
        f"{guards.expression(place.key)}, {constant(place.label)})"
        for place in watched
    ]
    return f"[{', '.join(map(guards.expression, objects))}], [{', '.join(places)}]"


def places_read(session: Session, reachable: Reachable) -> list[Place]:
    """What the trace has relied on so far, of the state that a callee can reach."""
    found = []
    for source in session.guards.sources.values():
        for place in filter(reachable.__contains__, _places_read(session, source)):
            place.label = place.label or source.label
            found.append(place)
    return found


def _places_read(session: Session, source: Source) -> list[Place]:
    value = source.value
    if isinstance(value, Tensor):
        return [Member(value, "_data")] if session.has_stand_in(value) else []
    if isinstance(value, dict):
        named: list[Place] = [
            DictEntry(value, key, f"`{key}`" if type(key) is str else "") for key in source.known
        ]
        return [DictItems(value)] if source.is_open else named
    if isinstance(value, np.ndarray):
        return [Elements(value)] if source.is_open and value.flags.writeable else []
    if isinstance(value, SEQUENCES):
        return [ListItems(value)] if source.is_open or source.known else []
    if isinstance(value, CellType):
        return [Cell(value)] if source.known else []
    return [Member(value, name) for name in source.known if type(name) is str and name[:2] != "__"]


def refresh(guards: Guards, reachable: Reachable) -> None:
    """A call in the prelude may have changed what the function has not read yet."""
    namespaces = {namespace for namespace, _ in reachable.globals}
    for key, source in guards.sources.items():
        if key in reachable.objects or key in namespaces:
            source.snapshot()
