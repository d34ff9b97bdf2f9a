"""The node of one primitive, which keeps only what the rules of its tracked operands read."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2stat._core.graph.node import (
    Edges,
    Gradient,
    Node,
    check_unwritten,
    clock,
    released_error,
    stamp_of,
)
from dy2stat._core.tensor import Tensor, wrap
from dy2stat.program.primitive import Attrs, Primitive
from dy2stat.program.pullback import pullback
from dy2stat.program.types import Array, type_of


class Needs(NamedTuple):
    """What a backward step reads: the output, and the data or just the types of operands."""

    output: bool
    data: tuple[int, ...]
    types: tuple[int, ...]


@functools.lru_cache(maxsize=4096)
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
        shape: tuple[int, ...],
        output: Array | None,
        operands: Sequence[Any],
        stamps: Sequence[list[int]],
    ) -> None:
        # This runs for every recorded op, so it does without a call to Node's own.
        self.edges = edges
        self.shape = shape
        self.hooks = None
        self.serial = next(clock)
        self.primitive = primitive
        self.attrs = attrs
        self.output = output
        self.operands: Sequence[Any] | None = operands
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
                wrap(kept, edge) if isinstance(kept, np.ndarray) else kept
                for kept, edge in zip(operands, self.edges)
            ]
        return pullback(self.primitive, grad, output, operands, self.attrs, wanted)

    def release(self) -> None:
        self.operands = self.output = None


def record(
    primitive: Primitive,
    attrs: Attrs,
    edges: Edges,
    needs: Needs,
    operands: Sequence[Any],
    arrays: Sequence[Array],
    result: Tensor,
) -> None:
    """Give the result of an op its node."""
    keeps_output, data, types = needs
    kept: list[Any] = [None] * len(arrays)
    stamps = [stamp_of(result)] if keeps_output else []
    for position in data:
        kept[position], operand = arrays[position], operands[position]
        if isinstance(operand, Tensor):
            stamps.append(operand._stamp or stamp_of(operand))
    for position in types:
        kept[position] = type_of(arrays[position])
    output = result._data if keeps_output else None
    result._node = OpNode(primitive, attrs, edges, result._data.shape, output, kept, stamps)
    result._stopped = False
