"""Traces one path, an arm of a branch or the body of a loop, and takes its writes back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dy2stat._core.state import state
from dy2stat._tracer.callbacks.lessons import Unlearnt
from dy2stat._tracer.merging.forms import NOTHING, Form, Freezer
from dy2stat._tracer.merging.raising import defer, unexpected
from dy2stat._tracer.merging.values import (
    NO_RESULT,
    Choice,
    Lost,
    changed_list_error,
    is_dynamic,
)
from dy2stat._tracer.state.journal import Writes
from dy2stat._tracer.state.places import (
    MISSING,
    Cell,
    Cursor,
    DictEntry,
    Elements,
    ListItems,
    Order,
    Place,
    TensorState,
)
from dy2stat._tracer.state.session import Session
from dy2stat.program.gradients.hooks import install_hook
from dy2stat.program.ir import Builder, Op
from dy2stat.program.location import ConversionError

_DEEPEST = 72


class Variables:
    """The locals that a statement may assign, by name, taken from the cells of its bodies."""

    def __init__(self, names: str = "", *bodies: Any) -> None:
        cells: dict[str, Any] = {}
        for body in bodies:
            cells.update(zip(body.__code__.co_freevars, body.__closure__ or ()))
        self.places = {name: Cell(cells[name], None, _label(name)) for name in names.split()}
        self._all: set[Place] = set(self.places.values())

    def __contains__(self, place: Place) -> bool:
        return place in self._all

    def named(self, names: str) -> list[Place]:
        return [self.places[name] for name in names.split()]

    def other_than(self, names: str) -> set[Place]:
        return self._all.difference(self.named(names))


def _label(name: str) -> str:
    return "the returned value" if name == "_result_" else f"`{name}`"


@dataclass
class Path:
    builder: Builder
    writes: Writes
    result: Any
    raised: BaseException | None
    hooks: Sequence[Op] = ()

    def install_hooks(self) -> None:
        """Call once the block has its results, which count as uses of a hooked value."""
        for op in self.hooks:
            install_hook(op)

    def snapshots(self, session: Session, places: Sequence[Place], dead: set[Place]) -> list[Form]:
        """What the path leaves in each place, and then its result."""
        if self.raised:
            return [NOTHING] * (len(places) + 1)
        with session.journal.applied(self.writes):
            freeze = Freezer(session)
            held = [NOTHING if place in dead else freeze(place.get()) for place in places]
            return [*held, freeze(self.result)]


def explore(
    session: Session,
    builder: Builder,
    run: Callable[[], Any],
    variables: Variables,
    roots: Iterable[Any],
) -> Path:
    """Trace `run` into the builder. `roots` lead to all that it can reach."""
    journal, known = session.journal, list(variables.places.values())
    result, was_recording = NO_RESULT, state.grad_enabled
    raised: BaseException | None = None
    hooks: Sequence[Op] = ()
    if len(builder.visible) > _DEEPEST:
        raise ConversionError(
            "branches on tensors nest without end here: a function calls itself under one",
            hint="write the recursion as a `while` loop, or bound it by a Python number",
        )
    journal.open()
    try:
        for place in known:
            journal.note(place)
        with builder:
            try:
                result = run()
                hooks = session.seal_hooks()
            except Unlearnt as end:
                raised = end
            except ConversionError:
                raise
            except Exception as error:
                if not session.exceptions.is_deliberate(error):
                    raise unexpected(error) from error
                defer(session, raised := error)
        if state.grad_enabled != was_recording:
            raise ConversionError(
                "a tensor decides whether gradients are recorded from here on",
                hint="use a `with` block inside the branch or the loop",
            )
        older = session.older_places(roots, known)
        written = journal.written()
        changed = [place for place in older if not place.holds(written[place])]
        session.iteration.unordered |= {
            id(x.owner): x.owner for x in changed if isinstance(x, Order)
        }
        changed = [place for place in changed if not isinstance(place, Order)]
        if not raised:
            _check_mergeable(changed)
        journal.forget(written.keys() - set(older))
        writes = {place: place.get() for place in changed}
    finally:
        journal.undo()
    return Path(builder, {} if raised else writes, result, raised, hooks)


def _check_mergeable(places: list[Place]) -> None:
    for place in places:
        if isinstance(place, Cursor):
            raise Cursor.refusal("before this branch or loop on a tensor")
        if isinstance(place, Elements) or isinstance(place.owner, set | bytearray):
            raise ConversionError(
                f"a tensor decides whether this {type(place.owner).__name__} is changed",
                hint="keep that state in a tensor or a list",
            )


def settle(session: Session, place: Place, value: Any, variables: Variables) -> None:
    """Put a merged value in its place."""
    if place in variables:
        # The statement around this one, if there is any, has noted the variable itself.
        place.set(value)
    elif isinstance(value, Lost) and (
        isinstance(place, ListItems) or place == TensorState(place.owner, "_symbol")
    ):
        raise value.refusal()
    elif isinstance(place, ListItems) and type(place.owner) is not list and is_dynamic(value):
        raise ConversionError(
            f"a tensor decides the length of this {type(place.owner).__name__}",
            hint="use a plain list",
        )
    elif (
        is_dynamic(value)
        and isinstance(place, ListItems)
        and id(place.owner) in session.iteration.lists
    ):
        raise changed_list_error()
    elif (
        isinstance(value, Choice)
        and isinstance(place, DictEntry)
        and not place.is_attribute
        and any(x is MISSING for x in value.options)
    ):
        raise ConversionError(
            f"a tensor decides whether {place.label} exists",
            hint="give the dict that key before the branch or the loop",
        )
    elif value is not NO_RESULT:
        session.assign(place, value)
