"""The trace of one call, with what it has read and written in Python."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import Symbol, TracedTensor
from dy2stat._core.tracing import Trace
from dy2stat._tracer.state.aliases import Aliases
from dy2stat._tracer.state.guards import Guards
from dy2stat._tracer.state.journal import Journal
from dy2stat._tracer.state.places import (
    Cursor,
    Elements,
    Entry,
    Member,
    Place,
    TensorState,
    Variable,
)
from dy2stat.program.ir import Block, Op, Value, current_builder
from dy2stat.program.location import ConversionError
from dy2stat.program.types import type_of


class Padding(NamedTuple):
    """About one axis of the items that a loop has stacked."""

    sizes: Value
    check: Op  # that they are all equal
    joins: list[Value]


class Session(Trace):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.guards = Guards(self.meet)
        self.journal = Journal()
        self.refusal: ConversionError | None = None
        """A refusal that passed through the user's `try`, which must not swallow it."""
        self.handlers: list[Callable[[], Any]] = []
        """For each open `try`, a function that gives the classes that it catches."""
        self.deliberate: list[BaseException] = []
        """The exceptions of `raise` statements, as opposed to those of failed operations."""
        self.exceptions: dict[str, Any] = {}
        """The form of the exception for the site of each `raise` op."""
        self.facts: dict[Value, bool] = {}
        """The predicates of the branches that we are in."""
        self.has_merged = False
        """Whether the user's code has been handed a stand-in for a Python value."""
        self.unroll_limit = 8
        """The longest Python range that is unrolled although a tensor may end it early."""
        self.has_rolled = False
        self.trains_frozen = False
        """Whether every parameter takes gradients, as it does once a program is loaded."""
        self.overwritten: dict[TracedTensor, bool] = {}
        """The tensors written in place, and whether gradients flow through what was written."""
        self.cleared: set[TracedTensor] = set()
        """The tensors whose `stop_gradient` has been cleared at some point."""
        self.taken_from: dict[Value, Value] = {}
        """For each item taken from a list of run-time length, the stack that holds them all."""
        self.spent: dict[int, Any] = {}
        """The iterators that a loop has emptied although a tensor may have ended it earlier."""
        self.iterated: list[int] = []
        """The ids of the lists that Python's own `for` is going through."""
        self.unordered: dict[int, Any] = {}
        """The dicts whose keys are in another order on each path."""
        self.padded: dict[tuple[Value, int], Padding] = {}
        """By the stack and the axis."""
        self.records = False
        """Whether any op has been recorded for gradients."""
        self.aliases = Aliases(self.guards, self.journal, self.original)

    def is_deliberate(self, error: BaseException) -> bool:
        return any(error is each for each in self.deliberate)

    def check_order(self, container: Any) -> None:
        """Call before going through a container."""
        if id(container) in self.unordered:
            raise ConversionError(
                "a tensor decides the order of this dict's keys",
                hint="fill it in the same order on every path, or read it by key",
            )

    def note(self, place: Place) -> None:
        """Call before writing to a place."""
        guards, owner = self.guards, place.owner
        if isinstance(place, Cursor) and guards.is_outside(owner):
            raise Cursor.refusal("outside the compiled function")
        if isinstance(place, Cursor) and id(owner) in self.spent:
            raise Cursor.refusal("before a loop that a tensor may have ended")
        if isinstance(place, Variable):
            guards.cell(owner)
        if source := guards.source(owner):
            if isinstance(place, Elements):
                guards.open(owner)
            elif isinstance(place, Entry | Variable):
                if self.journal.in_region:  # The other path keeps the old value.
                    self.read_place(place)
                source.known.add(place.key)
            elif isinstance(place, Member) and not isinstance(owner, type):
                guards.read_slot(source, place.key)
        if not isinstance(place, TensorState):
            self.aliases.check(owner)
        self.journal.note(place)

    def read_place(self, place: Place) -> None:
        was_read = place in self.guards.read_places
        if isinstance(place, Variable):
            self.guards.read_cell(place.owner)
        else:
            self.guards.read_entry(place.owner, place.key, place.label)
        self.guards.open(place.get())
        if not was_read:  # It is we who look, not the function.
            self.guards.read_places.discard(place)

    def assign(self, place: Place, value: Any) -> None:
        self.note(place)
        place.set(value)

    def older_places(self, roots: Iterable[Any], known: Iterable[Place]) -> list[Place]:
        """The places that the open region wrote, and that existed before it."""
        written, is_outside = self.journal.written(), self.guards.is_outside
        sure = {id(place.owner) for place in known}
        unsure = {
            id(place.owner)
            for place in written
            if not isinstance(place, TensorState) and not is_outside(place.owner)
        } - sure
        if unsure:
            unsure -= self.journal.reached_before(unsure, roots, is_outside)

        def is_older(place: Place) -> bool:
            if not isinstance(place, TensorState):
                return id(place.owner) not in unsure
            return self.home_of(place.owner) in current_builder().visible

        return [place for place in written if is_older(place)]

    def home_of(self, tensor: TracedTensor) -> Block:
        """The block of the value that a tensor had before the open region wrote to it."""
        first: Symbol = self.journal.written().get(TensorState(tensor, "_symbol"), tensor._symbol)
        return first.value.block

    def original(self, tensor: Tensor) -> Tensor:
        """The tensor that the user's code holds: for a stand-in, the one from outside."""
        outside = self.outside(tensor) if type(tensor) is TracedTensor else None
        return tensor if outside is None else outside

    def changes(self, roots: Iterable[Any]) -> list[Place]:
        """The older places whose value the open region has changed, iterators aside."""
        written, older = self.journal.written(), self.older_places(roots, ())
        return [x for x in older if not isinstance(x, Cursor) and not x.holds(written[x])]

    def dispatch(self, choice: Any, use: Callable[[Any], Any]) -> Any:
        """Apply a function to whichever option of a `Choice` holds at run time."""
        raise choice.refusal()

    def meet(self, instance: Any) -> None:
        """Called with each instance and class that comes from outside, or instance made here."""

    # The seams of Trace

    def store(self, tensor: TracedTensor, field: str, new: Any) -> None:
        self.assign(TensorState(tensor, field, tensor._name or "a tensor"), new)

    def stand_in(self, tensor: Tensor) -> TracedTensor:
        if not isinstance(tensor, TracedTensor) and not self.guards.is_outside(tensor):
            # Library code holds it, as it does the state of the random generator.
            self.guards.admit(self.guards.script.constant(tensor), "a captured tensor", tensor)
        is_frozen = self.trains_frozen and hasattr(type(tensor), "trainable") and tensor._stopped
        if is_frozen and tensor not in self._stand_ins:
            return self.add_input(tensor, type_of(tensor._data), False, tensor._name)
        return super().stand_in(tensor)

    def result(self, value: Value, recorded: bool) -> TracedTensor:
        self.records |= recorded
        return super().result(value, recorded)

    def set_stop_gradient(self, tensor: Tensor, stop: bool) -> None:
        if not stop and tensor.stop_gradient:
            self.cleared.add(self.stand_in(tensor))
        elif stop and not tensor.stop_gradient and self.stand_in(tensor) not in self.cleared:
            self.aliases.check(self.original(tensor))
        super().set_stop_gradient(tensor, stop)

    def read_grad(self, tensor: Tensor) -> Tensor | None:
        target = self.stand_in(tensor)
        source = self.guards.source(self.original(target))
        if source and target not in self.grads_used:
            self.guards.admit(
                f"{source.variable}._grad", f"{source.label}.grad", source.value._grad
            )
        grad: Any = super().read_grad(tensor)
        if not isinstance(grad, Tensor | None):
            raise ConversionError(
                "a tensor decides which gradient this tensor has, or whether it has one",
                hint="give it a gradient of zeros beforehand, as clear_grad() leaves one",
            )
        return grad

    def write_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        target = self.stand_in(tensor)
        if not isinstance(target._grad, Tensor | None):
            self.store(target, "_grad", None)
        super().write_grad(tensor, grad)

    def write(self, tensor: Tensor, new: Tensor, keep_history: bool) -> None:
        target = self.stand_in(tensor)
        self.aliases.check(self.original(target))
        self.overwritten[target] = self.overwritten.get(target, False) or not keep_history
        super().write(tensor, new, keep_history)


def current() -> Session:
    """Converted code can outlive its trace, as a generator does; what it notes then is dropped."""
    trace = state.trace
    return trace if isinstance(trace, Session) else Session("")
