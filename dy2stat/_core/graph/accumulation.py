"""Where a gradient ends: in a leaf's `.grad`."""

import weakref
from collections.abc import Sequence

import numpy as np

from dy2stat._core.graph.hooks import Hooks
from dy2stat._core.graph.node import Edges, Gradient, Node
from dy2stat._core.tensor import Tensor, wrap
from dy2stat.program.masking import unmasked
from dy2stat.program.numpy_rules import quiet_context
from dy2stat.program.types import DIFFERENTIABLE, Array


class AccumulationNode(Node):
    """The leaf owns its node, so the way back is a weak reference."""

    __slots__ = ("leaf", "reduce_hooks")

    def __init__(self, leaf: Tensor) -> None:
        super().__init__((), leaf._data.shape)
        self.leaf = weakref.ref(leaf)
        self.reduce_hooks: Hooks | None = None

    def backward(self, grad: Gradient, wanted: Edges, create_graph: bool) -> Sequence[Gradient]:
        grad, _ = unmasked(grad)
        if self.add(np.asarray(grad._data if create_graph else grad)):
            for hook in self.reduce_hooks or ():
                hook()
        return ()

    def add(self, array: Array) -> bool:
        """Add to the leaf's `.grad`. Returns whether the leaf is still there."""
        leaf = self.leaf()
        if leaf is None:
            return False
        if leaf._grad is not None:
            array = np.asarray(quiet_context().run(np.add, leaf._grad._data, array))
        leaf._grad = wrap(array)
        return True


def edge_to(tensor: Tensor) -> Node | None:
    """The node that takes this tensor's gradient, or None if it takes none."""
    if tensor._stopped:
        return None
    if tensor._node is None and tensor._data.dtype.kind in DIFFERENTIABLE:
        tensor._node = AccumulationNode(tensor)
    return tensor._node
