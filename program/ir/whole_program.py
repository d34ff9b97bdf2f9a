"""A whole program: one block, with a name and what it assumes of its inputs."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dy2stat.program.ir.printer import format_block
from dy2stat.program.ir.ssa import Block, Value
from dy2stat.program.location import Location


class Independence(NamedTuple):
    """A `grad` for input `target` holds only if none of the inputs `others` is computed from it.

    `others` may list the target too, which means nothing: all targets of a `grad` share one tuple.
    """

    target: int
    others: tuple[int, ...]
    location: Location


@dataclass(eq=False, repr=False)
class Program:
    """A function from arrays to arrays: the params of `body` to its results."""

    body: Block = field(default_factory=Block)
    name: str = "main"
    assumptions: list[Independence] = field(default_factory=list)

    @property
    def inputs(self) -> list[Value]:
        return self.body.params

    @property
    def outputs(self) -> list[Value]:
        return self.body.results

    def __str__(self) -> str:
        return format_block(self.body, f"program {self.name}")
