"""One entry of a compiled function's cache."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dy2stat._core.program_call import ProgramFunction
from dy2stat._core.tensor import wrap
from dy2stat._tracer.callbacks.log import CallKey, CallLog
from dy2stat._tracer.merging.forms import Form, rebuild
from dy2stat.program.location import ConversionError, locate
from dy2stat.program.types import TensorType

EAGER = object()
"""What an entry returns for a call that is known not to convert."""


@dataclass(eq=False)
class Entry:
    call: Callable[[Any, tuple[Any, ...], dict[str, Any], CallLog | None], Any]
    """Checks the guards, and returns the result, a `Miss` or `EAGER`."""
    signature: tuple[Any, Any]
    compiled: ProgramFunction | None = None
    refusal: ConversionError | None = None
    may_be_mistake: bool = False
    """Whether the trace failed in a way that eager mode may fail too."""
    results: Sequence[TensorType] = ()
    """The types of the tensors that it returns."""
    exceptions: Mapping[str, Form] = field(default_factory=dict)
    users_raises: Collection[str] = ()
    """The sites of the `raise` ops that stand for the user's statements."""
    latest_sizes: Mapping[str, int] = field(default_factory=dict)
    """The named sizes of the signature, in the latest call."""
    modes: Sequence[str] = ()
    """A line on each `grad`."""
    loops: Sequence[str] = ()
    """A line on each long loop."""
    calls_python: bool = False
    callbacks: Mapping[str, Sequence[CallKey]] = field(default_factory=dict)
    """The entry's calls into Python, by when they are made."""

    def is_our_check(self, error: Exception) -> bool:
        """Whether one of our own checks has failed, as that for an int's 64 bits: eager may not."""
        return hasattr(error, "raised_by") and error.raised_by[0] not in self.users_raises

    def users_exception(self, error: Exception) -> BaseException:
        """The exception that the user's `raise` made, for the builtin one that its op raised."""
        site, arrays = vars(error).pop("raised_by", (None, ()))
        if site not in self.exceptions:
            return error
        own: BaseException = rebuild(self.exceptions[site], map(wrap, arrays))
        return locate(own, error.location) if hasattr(error, "location") else own

    def explain(self) -> Iterator[str]:
        yield from self.modes
        yield from self.loops
        for when, keys in self.callbacks.items():
            for (name, (file, line, _)), count in Counter(keys).items():
                times = f", {count} times" if count > 1 else ""
                yield f"calls back into Python {when}: {name} at {file}:{line}{times}"
