"""The vertices of the eager graph. A node points at its inputs only, so there are no cycles."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from dy2stat._core.graph.hooks import Hooks
from dy2stat._core.tensor import Tensor, wrap
from dy2stat.program import primitives as prim
from dy2stat.program.masking import unmasked
from dy2stat.program.types import Array, DType

# An array in a plain pass, and a Tensor under `create_graph`. Either may be `Masked`.
Gradient = Any
Edges = Sequence["Node | None"]

# Orders nodes, each after its inputs, and in-place writes among them.
clock = itertools.count(1)


class Node:
    """Stands for one value of a tensor, and turns its gradient into those of its inputs."""

    __slots__ = ("__weakref__", "edges", "hooks", "serial", "shape")
    hooks: Hooks | None

    def __init__(self, edges: Edges, shape: tuple[int, ...] = ()) -> None:
        self.edges = edges
        self.shape = shape
        self.hooks = None
        self.serial = next(clock)

    def backward(self, grad: Gradient, wanted: Edges, create_graph: bool) -> Sequence[Gradient]:
        """A gradient or None per edge. `wanted` is `edges` without those that need none."""
        raise NotImplementedError

    def release(self) -> None:
        """Drop what was kept for `backward`."""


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
    """Its `backward` gets `Cotangents`, which may be `Masked` only if it `takes_masks`."""

    __slots__ = ()
    takes_masks = False

    def output(self, position: int, array: Array) -> Tensor:
        node = OutputNode((self,), array.shape)
        node.position = position
        return wrap(array, node)

    def check_observable(self, position: int, roots: Sequence[Node]) -> None:
        """Raise if a pass from these roots would bring one output only part of its gradient."""


def as_tensor(grad: Gradient) -> Tensor:
    return grad if isinstance(grad, Tensor) else wrap(np.asarray(grad))


def checked_gradient(
    grad: object, shape: tuple[int, ...], dtype: DType, source: str, create_graph: bool
) -> Gradient:
    """A gradient that the user's code returned, in the form that the pass uses."""
    if not isinstance(grad, Tensor):
        raise TypeError(f"{source} must return a Tensor or None, not {type(grad).__name__}")
    if grad._data.shape != shape:
        raise ValueError(f"{source} returned shape {grad.shape} for a tensor of {list(shape)}")
    result = prim.cast(grad, dtype=dtype)
    return result if create_graph else result._data


def stamp_of(tensor: Tensor) -> list[int]:
    if tensor._stamp is None:
        tensor._stamp = [0]
    return tensor._stamp


def check_unwritten(stamps: Sequence[list[int]], node: Node, name: object) -> None:
    for (written,) in stamps:
        if written > node.serial:
            raise RuntimeError(
                f"a tensor that the gradient of {name} needs was written in place after "
                f"{name} ran; write to a clone() of it instead"
            )


def released_error() -> RuntimeError:
    return RuntimeError(
        "an earlier backward has released this graph; pass retain_graph=True to that call"
    )
