"""The vertices of the eager graph. A node points at its inputs only, so there are no cycles."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

from dy2stat._core.graph.hooks import Hooks

# An array in a plain pass, and a Tensor under `create_graph`. Either may be `Masked`.
Gradient = Any
Edges = Sequence["Node | None"]

# Orders nodes, each after its inputs, and in-place writes among them.
clock = itertools.count(1)


class Node:
    """Stands for one value of a tensor, and turns its gradient into those of its inputs."""

    __slots__ = ("__weakref__", "edges", "hooks", "serial", "shape")
    hooks: Hooks | None
    serial: float
    hides_graph = False
    """Whether the node stands for a result of many ops, among which a pass may have to look."""

    def __init__(self, edges: Edges, shape: tuple[int, ...] = ()) -> None:
        self.edges = edges
        self.shape = shape
        self.hooks = None
        self.serial = next(clock)

    def backward(self, grad: Gradient, wanted: Edges, create_graph: bool) -> Sequence[Gradient]:
        """A gradient or None per edge. `wanted` is `edges` without those that need none."""
        raise NotImplementedError

    def finish_pass(self) -> bool:
        """Do `backward()` from here at once, if no traversal is needed. Returns whether it did."""
        return False

    @property
    def birth(self) -> float:
        """No node that is computed from this one, be it out of sight, has an earlier serial."""
        return self.serial

    def prepare_for_hook(self) -> None:
        """Called before a hook is added."""

    def reveal(
        self, hiding: Sequence["Node"], targets: Collection["Node"], create_graph: bool
    ) -> bool:
        """Put in the graph those ops that this pass must see. Returns whether there were any."""
        return False

    def release(self) -> None:
        """Drop what was kept for `backward`."""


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
