"""What `run_program` asks of a back end."""

from collections.abc import Sequence
from typing import Protocol

from dy2stat.program.types import Array


class Runner(Protocol):
    """A back end's plan for a program. A call gives None, having run nothing, unless it `accepts`.

    It never writes to an input or to an earlier result. Inputs may be strided or read-only.
    """

    def __call__(self, *inputs: Array) -> Sequence[Array] | None: ...

    def accepts(self, inputs: Sequence[Array]) -> bool: ...

    def explain(self) -> str: ...
