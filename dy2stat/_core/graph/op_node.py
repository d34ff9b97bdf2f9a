"""The node of one primitive, which keeps only what the rules of its tracked operands read."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from dy2stat._core.graph.node import (
    Edges,
    Gradient,
    Node,
    check_unwritten,
    clock,
    released_error,
)
from dy2stat._core.tensor import Tensor, wrap
from dy2stat.program.gradients.pullback import pullback
from dy2stat.program.primitive import Attrs, Primitive
from dy2stat.program.types import Array, TensorType


class Needs(NamedTuple):
    """What a backward step reads: the output, and the data or just the types of operands."""

    output: bool
    data: tuple[int, ...]
    types: tuple[int, ...]


def needs_of(primitive: Primitive, count: int, tracked: int) -> Needs | None:
    """Read off the rules' parameter names. None if no operand in the mask has a rule."""
    rules = {primitive.rule(i) for i in range(count) if tracked >> i & 1}
    output = False
    data: set[int] = set()
    types: set[int] = set()
    for rule in filter(None, rules):
        kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
        names = [p.name for p in inspect.signature(rule).parameters.values() if p.kind in kinds]
        out, *operands = (names[1:] + names[-1:] * count)[: 1 + count]
        output |= not out.startswith("_")
        for position, name in enumerate(operands):
            if not name.startswith("_"):
                (types if name.endswith("_type") else data).add(position)
    return Needs(output, tuple(data), tuple(types - data)) if any(rules) else None


class OpNode(Node):
    __slots__ = ("attrs", "operands", "output", "primitive", "stamps")

    def __init__(
        self,
        primitive: Primitive,
        attrs: Attrs,
        edges: Edges,
        needs: Needs,
        tensors: Sequence[Any],
        arrays: Sequence[Array],
        result: Tensor,
    ) -> None:
        # This runs for every recorded op, so it spells out what Node and `stamp_of` would do.
        self.edges = edges
        self.shape = result._data.shape
        self.hooks = None
        self.serial = next(clock)
        self.primitive = primitive
        self.attrs = attrs
        operands: list[Any] = [None] * len(arrays)
        stamps = []
        keeps_output, data, types = needs
        for position in data:
            operands[position] = arrays[position]
            tensor = tensors[position]
            if tensor is not arrays[position] and isinstance(tensor, Tensor):
                if tensor._stamp is None:
                    tensor._stamp = [0]
                stamps.append(tensor._stamp)
        for position in types:
            operands[position] = TensorType(arrays[position].dtype, arrays[position].shape)
        self.output = None
        if keeps_output:
            self.output = result._data
            result._stamp = [0]
            stamps.append(result._stamp)
        self.operands: list[Any] | None = operands
        self.stamps = stamps

    def backward(self, grad: Gradient, wanted: Edges, create_graph: bool) -> Sequence[Gradient]:
        operands = self.operands
        if operands is None:
            raise released_error()
        check_unwritten(self.stamps, self, self.primitive)
        output: Any = self.output
        if create_graph:
            output = None if output is None else wrap(output, self)
            operands = [
                kept if kept is None or type(kept) is TensorType else wrap(kept, edge)
                for kept, edge in zip(operands, self.edges)
            ]
        return pullback(self.primitive, grad, output, operands, self.attrs, wanted)

    def release(self) -> None:
        self.operands = self.output = None
