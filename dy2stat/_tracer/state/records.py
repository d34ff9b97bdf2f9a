"""The facts that a trace collects along the way, each group for one part of the tracer."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dy2stat._core.traced import TracedTensor
from dy2stat._tracer.callbacks.lessons import Lessons
from dy2stat._tracer.callbacks.log import CallKey, CallLog
from dy2stat._tracer.callbacks.reachable import Reachable
from dy2stat._tracer.state.places import Cell
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.location import ConversionError, Location
from dy2stat.program.types import Array


@dataclass(frozen=True)
class Strategy:
    """Choices that make a better program, but may end in a refusal that the other avoids."""

    pins_results: bool = False
    """Whether numbers and strings from the prelude are guarded by value, not made inputs."""
    holds_arrays: bool = False
    """Whether `x.numpy()` calls Python at once, not when something needs the array."""


@dataclass
class ExceptionState:
    refusal: ConversionError | None = None
    """A refusal that passed through the user's `try`, which must not swallow it."""
    handlers: list[Callable[[], Any]] = field(default_factory=list)
    """For each open `try`, a function that gives the classes that it catches."""
    deliberate: list[BaseException] = field(default_factory=list)
    """The errors that eager mode raises too, unlike those of an operation on a stand-in."""
    forms: dict[str, Any] = field(default_factory=dict)
    """The form of the exception for the site of each `raise` op."""

    def is_deliberate(self, error: BaseException) -> bool:
        return any(error is each for each in self.deliberate)


@dataclass
class OpenLoop:
    body: Block
    is_draft: bool
    """Whether its carries have yet to be given the history that gradients need."""
    has_guessed: bool = False
    """Whether a gradient has been taken for zeros for want of that history."""


@dataclass
class Iteration:
    spent: dict[int, Any] = field(default_factory=dict)
    """The iterators that a loop has emptied although a tensor may have ended it earlier."""
    lists: list[int] = field(default_factory=list)
    """The ids of the lists that Python's own `for` is going through."""
    unordered: dict[int, Any] = field(default_factory=dict)
    """The dicts whose keys are in another order on each path."""
    loops: list[OpenLoop] = field(default_factory=list)
    """The loops whose body is being traced, outermost first."""

    def check_order(self, container: Any) -> None:
        """Call before going through a container."""
        if id(container) in self.unordered:
            raise ConversionError(
                "a tensor decides the order of this dict's keys",
                hint="fill it in the same order on every path, or read it by key",
            )


class Padding(NamedTuple):
    """The padding along one axis of the items that a loop has stacked."""

    sizes: Value
    check: Op  # raises unless the sizes are all equal
    joins: list[Value]  # the results of `concat`, which drops the padding


@dataclass
class Stacks:
    """Lists of run-time length, whose items the program holds in one value."""

    taken_from: dict[Value, Value] = field(default_factory=dict)
    """For each item that was taken out, its stack."""
    padded: dict[tuple[Value, int], Padding] = field(default_factory=dict)
    """By the stack and the axis."""


@dataclass
class TensorUse:
    trains_frozen: bool = False
    """Whether every parameter takes gradients, as it does once a program is loaded."""
    overwritten: dict[TracedTensor, bool] = field(default_factory=dict)
    """The tensors written in place, and whether gradients flow through what was written."""
    cleared: set[TracedTensor] = field(default_factory=set)
    """The tensors whose `stop_gradient` has been cleared at some point."""
    records: bool = False
    """Whether any op has been recorded for gradients."""


@dataclass(eq=False)
class TracedHook:
    number: int
    function: Callable[..., Any]
    tensor: TracedTensor
    value: Value
    is_on_leaf: bool
    location: Location
    registered: Cell
    """A place, so that a branch or a loop can decide it."""
    is_top_level: bool
    """Whether its value is one of the program's own block, not of a branch or a loop."""
    is_sealed: bool = False
    """Whether its block has ended, and an op now stands for it."""
    has_escaped: bool = False
    """Whether its handle is in use after the trace."""


class Shared(NamedTuple):
    """What a call into Python gets from outside the compiled function."""

    objects: Sequence[Any]
    reachable: Reachable


@dataclass
class Callbacks:
    log: CallLog | None = None
    """None if the program must stand alone, as one that is saved does."""
    lessons: Lessons = field(default_factory=Lessons)
    prelude: list[CallKey] = field(default_factory=list)
    shared: dict[Any, Shared] = field(default_factory=dict)
    """By the site of each `host_call`."""
    count: int = 0
    """How many calls the trace has recorded."""
    ticket: TracedTensor | None = None
    occurrences: Counter[Hashable] = field(default_factory=Counter)
    makers: dict[int, tuple[CallKey, Array]] = field(default_factory=dict)
    """By the id of an array, the folded call that made it."""
    numbers: dict[int, tuple[Any, str]] = field(default_factory=dict)
    """By the id of a number from the prelude, the expression that finds it in the log."""
    retained: list[Any] = field(default_factory=list)
    """What the results of `host_call` ops may refer to, having been made from it."""
    forbidding: int = 0
    """How many of the open functions run in Python as a whole if they call it at all."""
    mapping: int = 0
    """How many of them are under `vmap`."""
    has_unlearnt: bool = False
    ops_without_effect: int = 0
    """How many of the program's first ops are known to have none."""
