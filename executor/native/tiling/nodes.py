"""What a stage computes on one tile. A node is `width` features of each row, stored by feature."""

from dataclasses import dataclass, field

from dy2stat.program.ir import Value
from dy2stat.program.primitive import Attrs, Primitive
from dy2stat.program.types import DType


@dataclass(eq=False)
class TileNode:
    dtype: DType
    width: int
    inputs: tuple["TileNode", ...] = field(repr=False)


@dataclass(eq=False)
class RowConstant(TileNode):
    """The same in every row, so it takes no room in the tile. Only a `Map` reads it."""

    source: Value


@dataclass(eq=False)
class Map(TileNode):
    """An elementwise op. Each input is as wide as the result, or has one feature."""

    primitive: Primitive
    attrs: Attrs


@dataclass(eq=False)
class Load(TileNode):
    """Rows of an array: the tile's own, or those that the input names."""

    source: Value


@dataclass(eq=False)
class WeightMatmul(TileNode):
    weight: Value
    transposed: bool


@dataclass(eq=False)
class Pick(TileNode):
    """Features of the inputs, which are numbered through from 1. The number 0 gives zeros."""

    numbers: tuple[int, ...]


@dataclass(eq=False)
class Fold(TileNode):
    """Combines `count` features that lie `stride` apart, by an elementwise primitive."""

    primitive: Primitive
    count: int
    stride: int


@dataclass(eq=False)
class RowMatrices(TileNode):
    """An op on each row's own matrices. Its features are those of all the op's results, as floats.

    `shapes` are those of one row's operands and results.
    """

    primitive: Primitive
    attrs: Attrs
    shapes: tuple[tuple[int, int], ...]
    needs_vectors: bool = False  # whether any matrix among the results is read


@dataclass(eq=False)
class Sink(TileNode):
    """Takes rows out of the tile. Several sinks may add to one target."""

    target: Value


class Store(Sink):
    """Writes the tile's rows of the target."""


class RowSum(Sink):
    """Adds up the rows of its input."""


class OuterSum(Sink):
    """Adds up the outer products of the rows of its two inputs: the gradient of a weight."""


class Scatter(Sink):
    """Adds each row of the first input to the row of the target that the second names."""
