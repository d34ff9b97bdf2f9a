"""The nodes of an op with several outputs."""

from collections.abc import Sequence
from typing import cast

from dy2stat._core.graph.node import Edges, Gradient, Node
from dy2stat._core.tensor import Tensor, wrap
from dy2stat.program.masking import unmasked
from dy2stat.program.types import Array


class Cotangents(dict[int, Gradient]):
    """The gradients that have reached an op with several outputs, by position."""

    def __add__(self, other: "Cotangents") -> "Cotangents":
        self.update(other)
        return self


class OutputNode(Node):
    """One output of a `MultiOutputNode`. It has hooks and is a target on its own."""

    __slots__ = ("position",)
    position: int

    def backward(self, grad: Gradient, wanted: Edges, create_graph: bool) -> Sequence[Gradient]:
        if not cast("MultiOutputNode", self.edges[0]).takes_masks:
            grad, _ = unmasked(grad)
        return [Cotangents({self.position: grad})]


class MultiOutputNode(Node):
    """A node whose `backward` gets `Cotangents`, which are `Masked` only if it `takes_masks`."""

    __slots__ = ()
    takes_masks = False

    def output(self, position: int, array: Array) -> Tensor:
        node = OutputNode((self,), array.shape)
        node.position = position
        return wrap(array, node)
