"""What a kernel sees of the tile that it works on."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, Protocol

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.rounding import ceil_div
from dy2stat.executor.native.tiling.nodes import TileNode
from dy2stat.program import ir
from dy2stat.program.types import DType


class Geometry(NamedTuple):
    """One feature of a tile is `vectors` vectors of `lanes` rows, and the next follows directly."""

    lanes: int
    vectors: int
    registers: int

    @property
    def height(self) -> int:
        return self.lanes * self.vectors


class Tile(Protocol):
    f: Function
    geometry: Geometry
    first: Numeric  # the number of its first row
    count: Numeric  # how many rows it has, from 1 to the height

    def slot(self, node: TileNode) -> Pointer: ...

    def home(self, node: TileNode) -> ir.Value | None:
        """The packed array, if any, whose own memory is the node's slot in a whole tile."""

    def staging(self, dtype: DType) -> Pointer:
        """Memory that lasts for one task."""

    def address(self, value: ir.Value) -> Pointer: ...

    def is_packed(self, value: ir.Value) -> bool:
        """Whether the array holds each whole tile just as a slot does."""

    def length(self, value: ir.Value) -> Numeric:
        """The size of the first axis, which does not show in the code."""

    def accumulator(self, target: ir.Value) -> Pointer:
        """Where this thread keeps a sum whose lanes are yet to be added up."""

    def total(self, target: ir.Value) -> Pointer:
        """This part's share of a sum, laid out as the target is."""

    def fault_flag(self) -> Pointer: ...

    def call(self, kernel: Callable[..., None], *arguments: Any, **fixed: Hashable) -> None:
        """Call `kernel(f, geometry, *arguments, **fixed)`, made once for each value of `fixed`."""


def blocks(f: Function, total: int, size: int) -> Iterator[tuple[Numeric | int, int]]:
    """The start and size of a block: once inside a loop over the whole ones, then for the rest."""
    whole = total - total % size
    if whole:
        with f.loop(whole, step=size) as loop:
            yield loop.index, size
    if whole < total:
        yield whole, total - whole


def block_size(total: int, largest: int) -> int:
    """A size up to `largest` that leaves no rest if a good one does, and else a large rest."""
    exact = [size for size in range(ceil_div(2 * largest, 3), largest + 1) if total % size == 0]
    return exact[-1] if exact else ceil_div(total, ceil_div(total, largest))
