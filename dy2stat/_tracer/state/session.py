"""The trace of one call, with what it has read and written in Python."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import Symbol, TracedTensor
from dy2stat._core.tracing import Trace
from dy2stat._tracer.callbacks.request import Request
from dy2stat._tracer.policy import Kind, classify
from dy2stat._tracer.state.aliases import Aliases, variables_in_use
from dy2stat._tracer.state.guards import Guards
from dy2stat._tracer.state.journal import Journal
from dy2stat._tracer.state.places import (
    Cell,
    Cursor,
    DictEntry,
    Elements,
    Member,
    Place,
    TensorState,
)
from dy2stat._tracer.state.records import (
    Callbacks,
    ExceptionState,
    Iteration,
    Stacks,
    Strategy,
    TensorUse,
    TracedHook,
)
from dy2stat._tracer.state.rolling import Rolling
from dy2stat.program.ir import Block, Value, current_builder
from dy2stat.program.location import ConversionError, Location, user_location
from dy2stat.program.types import type_of

T = TypeVar("T")


class Session(Trace):
    """What the operators work on. `Tracer` and `EagerRerun` complete it.

    By itself it serves converted code that outlives its trace, and then acts as plain Python.
    """

    can_roll = False

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.guards = Guards(self.meet)
        self.journal = Journal()
        self.aliases = Aliases(self.guards, self.journal, self.original)
        self.exceptions, self.iteration = ExceptionState(), Iteration()
        self.stacks, self.tensors = Stacks(), TensorUse()
        self.python, self.rolling = Callbacks(), Rolling()
        self.hooks: list[TracedHook] = []
        self.unconverted: list[Callable[[Any], None]] = []
        """For each running piece of unconverted code, what guards a value that it is handed."""
        self.facts: dict[Value, bool] = {}
        """The predicates of the open branches."""
        self.has_merged = False
        """Whether the user's code has been handed a stand-in for a Python value."""
        self._lane_writes: dict[Place, Location] = {}
        self.strategy = Strategy()
        self.fallbacks: dict[str, Any] = {}
        """The changes of strategy that would matter to this trace, should it be refused."""

    def converts(self) -> bool:
        """Whether the user's functions are converted when they are called."""
        return False

    def is_opaque(self, value: Any) -> bool:
        """Whether only Python can use this value. How far an iterator has come is hidden too."""
        if classify(value) is Kind.OPAQUE:
            return True
        return hasattr(type(value), "__next__") and self.guards.source(value) is not None

    def note(self, place: Place) -> None:
        """Call before writing to a place."""
        guards, owner = self.guards, place.owner
        if isinstance(place, Cursor) and id(owner) in self.iteration.spent:
            raise Cursor.refusal("before a loop that a tensor may have ended")
        if isinstance(place, Cell):
            guards.cell(owner)
        if source := guards.source(owner):
            if isinstance(place, Elements):
                guards.open(owner)
            elif isinstance(place, DictEntry | Cell):
                if self.journal.in_region:  # The other path keeps the old value.
                    self.read_place(place)
                source.known.add(place.key)
            elif isinstance(place, Member) and not isinstance(owner, type):
                guards.read_slot(source, place.key)
        if not isinstance(place, TensorState):
            self.aliases.check(owner)
        if self.python.mapping:
            self._lane_writes[place] = user_location()
        self.journal.note(place)

    def read_place(self, place: Place) -> None:
        was_read = place in self.guards.read_places
        if isinstance(place, Cell):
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
            flags = [hook.registered.owner for hook in self.hooks if not hook.is_sealed]
            unsure -= self.journal.reached_before(unsure, [roots, flags], is_outside)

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

    def changes_of_rule(self, roots: Iterable[Any]) -> Iterator[Place]:
        """`changes` for a gradient's rule, which may write to the cotangents that it is given."""
        for place in self.changes([*roots, *variables_in_use()]):
            is_own = isinstance(place, TensorState)
            if not (is_own and self.home_of(place.owner) is current_builder().block):
                yield place

    # For subclasses

    def dispatch(self, choice: Any, use: Callable[[Any], Any]) -> Any:
        """Apply a function to whichever option of a `Choice` holds at run time."""
        raise choice.refusal()

    def has_freed_sizes(self) -> bool:
        """Whether a size is free that the user has not asked to be."""
        return False

    def meet(self, instance: Any) -> None:
        """Called with each instance and class that comes from outside, or instance made here."""

    def call_python(self, request: Request) -> Any:
        """Make a call that cannot be folded."""
        return request.callee(*request.args, **request.kwargs)

    def traced_if_possible(
        self, key: Hashable, attempt: Callable[[], T], whole: Request, may_call: bool = False
    ) -> T:
        """`attempt()`, or else the `whole` of the function that it would trace."""
        return attempt()

    # The seams of Trace

    def store(self, tensor: TracedTensor, field: str, new: Any) -> None:
        self.assign(TensorState(tensor, field, tensor._name or "a tensor"), new)

    def stand_in(self, tensor: Tensor) -> TracedTensor:
        if not isinstance(tensor, TracedTensor) and not self.guards.is_outside(tensor):
            # Library code holds it, as it does the state of the random generator.
            self.guards.admit(self.guards.script.constant(tensor), "a captured tensor", tensor)
        is_frozen = (
            self.tensors.trains_frozen and hasattr(type(tensor), "trainable") and tensor._stopped
        )
        if is_frozen and not self.has_stand_in(tensor):
            return self.add_input(tensor, type_of(tensor._data), False, tensor._name)
        return super().stand_in(tensor)

    def result(self, value: Value, recorded: bool) -> TracedTensor:
        self.tensors.records |= recorded
        return super().result(value, recorded)

    def set_stop_gradient(self, tensor: Tensor, stop: bool) -> None:
        if not stop and tensor.stop_gradient:
            self.tensors.cleared.add(self.stand_in(tensor))
        elif (
            stop and not tensor.stop_gradient and self.stand_in(tensor) not in self.tensors.cleared
        ):
            self.aliases.check(self.original(tensor))
        super().set_stop_gradient(tensor, stop)

    def read_grad(self, tensor: Tensor) -> Tensor | None:
        target = self.stand_in(tensor)
        source = self.guards.source(self.original(target))
        if source and target not in self.grads_used:
            self.guards.admit(
                f"{source.variable}._grad", f"{source.label}.grad", source.value._grad
            )
        return super().read_grad(tensor)

    def call_whole(
        self, function: Any, attempt: Callable[[], T], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> T:
        return self.traced_if_possible(function, attempt, Request.of(function, args, kwargs))

    @contextmanager
    def in_lanes(self, own_state: Collection[Tensor] = ()) -> Iterator[None]:
        self.python.mapping += 1
        try:
            with self.journal.scratch():
                yield
                self._check_lanes_wrote_nothing(own_state)
        finally:
            self.python.mapping -= 1

    def _check_lanes_wrote_nothing(self, own_state: Collection[Tensor]) -> None:
        own = {id(self.stand_in(tensor)) for tensor in own_state if self.has_stand_in(tensor)}
        for place in self.changes_of_rule(()):
            if id(place.owner) not in own:
                raise ConversionError(
                    f"a function under vmap changes {place.label or 'an object'}, which all lanes "
                    "share",
                    at=self._lane_writes.get(place),
                    hint="return the value instead",
                )

    def is_overwritten(self, tensor: Tensor) -> bool:
        return self.stand_in(tensor) in self.tensors.overwritten

    def write(self, tensor: Tensor, new: Tensor, keep_history: bool) -> None:
        target = self.stand_in(tensor)
        self.aliases.check(self.original(target))
        overwritten = self.tensors.overwritten
        overwritten[target] = overwritten.get(target, False) or not keep_history
        super().write(tensor, new, keep_history)


def current() -> Session:
    """Converted code can outlive its trace, as a generator does; what it notes then is dropped."""
    session = state.trace or state.rerun
    return session if isinstance(session, Session) else Session("")
