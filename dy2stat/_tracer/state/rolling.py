"""Which Python loops a trace rolls into `loop` ops, and which one to unroll when it fails."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value
from dy2stat.program.location import ConversionError, Location, user_location

_REARRANGEMENTS = (prim.concat, prim.reshape, prim.slice_, prim.select, prim.copy)


@dataclass
class RollingPlan:
    """What the failed traces of one call have shown. A loop goes by the line of its head."""

    obstacles: dict[Location, ConversionError] = field(default_factory=dict)
    """The loops that must be unrolled."""
    unlike_trips: Counter[Location] = field(default_factory=Counter)
    """How many trips after the first leave their variables with new types."""
    long_whiles: set[Location] = field(default_factory=set)
    _pardoned: set[Location] = field(default_factory=set)

    def blame(self, loop: Location, error: ConversionError) -> None:
        """A loop that was unrolled for this same error has not cured it, and may roll again."""
        for suspect, earlier in [*self.obstacles.items()]:
            is_same = (earlier.reason, earlier.location) == (error.reason, error.location)
            if is_same and suspect not in self._pardoned:
                self._pardoned.add(suspect)
                del self.obstacles[suspect]
        self.obstacles[loop] = error


@dataclass
class Rolling:
    plan: RollingPlan = field(default_factory=RollingPlan)
    rolled: dict[Location, int | None] = field(default_factory=dict)
    """The loops that have rolled, the latest last, with their trips if those are known."""
    unrolled: dict[Location, ConversionError] = field(default_factory=dict)
    """The long loops that have not."""
    open: list[Location] = field(default_factory=list)
    """The loops whose body is being traced. After an error, the loops that it came out of."""
    numbers: set[Value] = field(default_factory=set)
    """The params of their bodies that would be Python's numbers if they were unrolled."""
    columns: set[Value] = field(default_factory=set)
    """What they have appended to lists."""

    @property
    def suspect(self) -> Location | None:
        """The loop to unroll if the trace fails now."""
        return next(reversed(self.open or self.rolled), None)

    @contextmanager
    def trying(self) -> Iterator[Location]:
        """Around the tracing of the loop at the user's line."""
        head = user_location()
        self.open.append(head)
        yield head
        self.open.pop()  # Not after an error, for which it is then the suspect.
        self.rolled.pop(head, None)
        self.rolled[head] = None

    def varies(self, scalar: Value) -> bool:
        """Whether a scalar is computed from a number that an open loop has taken from Python."""
        pending, seen = [scalar] if self.open else [], {scalar}
        for value in pending:
            if value in self.numbers:
                return True
            operands = value.producer.operands if value.producer else ()
            fresh = {x for x in operands if not x.ndim} - seen
            seen |= fresh
            pending += fresh
        return False

    def has_filled(self, column: Value) -> bool:
        """Whether some of the floats in a column are items that a rolled loop has appended."""
        pending = [column] if self.columns and column.is_differentiable else []
        for value in pending:
            if value in self.columns:
                return True
            if (op := value.producer) and op.primitive in _REARRANGEMENTS:
                pending += [x for x in op.operands if x.is_differentiable and x.ndim >= column.ndim]
        return False

    def forbid(self, what: str) -> None:
        """Called for something that a rolled trip would not do as eager mode does."""
        if self.open:
            raise ConversionError(what)

    def explain(self) -> Iterator[str]:
        for (file, line, _), trips in self.rolled.items():
            yield f"rolled the loop at {file}:{line}" + (f", {trips} trips" if trips else "")
        for (file, line, _), error in self.unrolled.items():
            cause = f"{error.location.file}:{error.location.line}"
            # A reason with a hint is a refusal, and speaks of the loop as of one on a tensor.
            reason = f"if it were rolled, {error.reason}" if error.hint else error.reason
            yield f"unrolled the loop at {file}:{line}, because of {cause}: {reason}"
