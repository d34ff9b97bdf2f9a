"""What the traces of one function have found out about its calls into Python."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from dy2stat._core.tensor import Tensor
from dy2stat._tracer.callbacks.log import CallKey
from dy2stat._tracer.callbacks.results import Expected
from dy2stat.program.location import ConversionError


class Retrace(ConversionError):
    """A trace or a run has added to the lessons, and the function must be traced again."""

    is_final = True

    def __init__(self) -> None:
        super().__init__("this call into Python gave a result of a new kind")


class Unlearnt(BaseException):
    """Ends the path that is being traced, at a call whose result has never been seen."""


@dataclass
class Lessons:
    """Each only ever grows, so tracing again and again comes to an end."""

    results: dict[Hashable, Expected] = field(default_factory=dict)
    captured: dict[Hashable, list[Tensor]] = field(default_factory=dict)
    """The tensors besides its arguments, such as weights, that a call's results depend on."""
    unfolded: set[CallKey] = field(default_factory=set)
    """Calls on the allow-list that need a tensor's data, or whose array changes at run time."""
    untraceable: set[Hashable] = field(default_factory=set)
    """The functions, PyLayers and hooks that must run in Python as a whole."""
    self_removing: set[Hashable] = field(default_factory=set)
    """The hooks that remove themselves."""
    refusals: dict[CallKey, ConversionError] = field(default_factory=dict)
