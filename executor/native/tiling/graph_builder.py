"""Turns the ops of a stage into a graph over one tile."""

import itertools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from dy2stat.executor.native.linalg.routines import grid_shape
from dy2stat.executor.native.tiling import nodes
from dy2stat.executor.native.tiling.nodes import TileNode
from dy2stat.executor.native.tiling.row_analysis import (
    REARRANGEMENTS,
    REDUCTIONS,
    feature_shape,
    has_row_matrices,
    is_gather,
    is_uniform,
    pieces_of,
    rearranged,
    row_axes,
)
from dy2stat.executor.native.tiling.stages import Stage
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.primitive import Primitive
from dy2stat.program.simplify.movement import unbroadcast

_COMBINE = {prim.sum_: prim.add, prim.max_: prim.maximum, prim.min_: prim.minimum}


def lower(stage: Stage) -> list[TileNode]:
    """The nodes of `stage`, each after its inputs."""
    lowering = _GraphBuilder(stage.rows)
    targets = {term: target for target, terms in stage.totals.items() for term in terms}
    for op in stage.ops:
        if op in targets:
            lowering.total(op, targets[op])
        elif has_row_matrices(op):
            lowering.row_matrices(op)
        else:
            lowering.known[op.result] = lowering.rowwise(op)
    for value in stage.stored:
        lowering.sink(nodes.Store, value, lowering.node(value))
    return lowering.nodes


class _GraphBuilder:
    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.nodes: list[TileNode] = []
        self.known: dict[Value, TileNode] = {}
        self._uniforms: dict[Value, TileNode] = {}
        # A result of `row_matrices`: its node, its first feature there, and whether it is a matrix.
        self._packed: dict[Value, tuple[nodes.RowMatrices, int, bool]] = {}

    def node(self, value: Value) -> TileNode:
        """The tile's rows of `value`, loaded if this stage does not compute them."""
        if value not in self.known:
            source = unbroadcast(value)
            if value in self._packed:
                self.known[value] = self._unpack(value)
            elif source is not value and is_uniform(source, value, self.rows):
                self.known[value] = self._repeat(source, value)
            else:
                self.known[value] = self._add(
                    nodes.Load(value.dtype, self._width(value), (), value)
                )
        return self.known[value]

    def rowwise(self, op: Op) -> TileNode:
        x, result = op.operands[0], op.result
        dtype, width = result.dtype, self._width(result)
        if op.primitive.elementwise:
            inputs = tuple(self._operand(operand, result) for operand in op.operands)
            return self._add(nodes.Map(dtype, width, inputs, op.primitive, op.attrs))
        if op.primitive is prim.broadcast:
            return self._repeat(x, result)
        if op.primitive is prim.matmul:
            weight, transposed = op.operands[1], op.attrs["transpose_b"]
            return self._add(nodes.WeightMatmul(dtype, width, (self.node(x),), weight, transposed))
        if is_gather(op):
            return self._add(nodes.Load(dtype, width, (self.node(op.operands[1]),), x))
        if op.primitive in REARRANGEMENTS:
            return self._pick([self.node(x) for x in pieces_of(op)], rearranged(op, self.rows))
        if op.primitive in REDUCTIONS:
            return self._reduce(op)
        assert op.primitive is prim.reshape
        return self.node(x)

    def total(self, op: Op, target: Value) -> None:
        if op.primitive is prim.sum_:
            self.sink(nodes.RowSum, target, self._reduce(op))
        else:
            kind = nodes.OuterSum if op.primitive is prim.matmul else nodes.Scatter
            self.sink(kind, target, *map(self.node, op.operands))

    def sink(self, kind: type[nodes.Sink], target: Value, *inputs: TileNode) -> None:
        self._add(kind(target.dtype, inputs[0].width, inputs, target))

    def _add(self, node: TileNode) -> TileNode:
        self.nodes.append(node)
        return node

    def _width(self, value: Value) -> int:
        return value.static_size // self.rows

    def _map(self, primitive: Primitive, *inputs: TileNode) -> TileNode:
        return self._add(nodes.Map(inputs[0].dtype, inputs[0].width, inputs, primitive, {}))

    def _pick(self, inputs: Sequence[TileNode], numbers: np.ndarray) -> TileNode:
        picked = tuple(numbers.ravel().tolist())
        return self._add(nodes.Pick(inputs[0].dtype, len(picked), tuple(inputs), picked))

    def _operand(self, x: Value, result: Value) -> TileNode:
        """`x` as an input of the `Map` that computes `result`."""
        if not is_uniform(x, result, self.rows):
            node = self.node(x)
        elif x in self._uniforms:
            node = self._uniforms[x]
        else:
            node = self._uniforms[x] = self._add(nodes.RowConstant(x.dtype, x.static_size, (), x))
        features = feature_shape(result, self.rows)
        return self._stretch(node, x.static_shape[max(x.ndim - len(features), 0) :], features)

    def _stretch(self, node: TileNode, shape: Sequence[int], features: Sequence[int]) -> TileNode:
        """Broadcast the features of `node`, unless a `Map` can do so itself."""
        if node.width in (1, math.prod(features)):
            return node
        if isinstance(node, nodes.RowConstant):
            node = self._map(prim.copy, node)
        numbers = np.arange(1, node.width + 1).reshape(shape)
        return self._pick([node], np.broadcast_to(numbers, features))

    def _repeat(self, x: Value, result: Value) -> TileNode:
        inputs = (self._operand(x, result),)
        return self._add(nodes.Map(x.dtype, self._width(result), inputs, prim.copy, {}))

    def row_matrices(self, op: Op) -> None:
        batch_axes = op.operands[0].ndim - 2
        shapes = tuple(grid_shape(x.static_shape, batch_axes) for x in (*op.operands, *op.results))
        inputs, widths = tuple(map(self.node, op.operands)), list(map(self._width, op.results))
        node = nodes.RowMatrices(
            inputs[0].dtype, sum(widths), inputs, op.primitive, op.attrs, shapes
        )
        self._add(node)
        for result, first in zip(op.results, itertools.accumulate(widths, initial=0)):
            self._packed[result] = node, first, result.ndim > batch_axes + 1

    def _unpack(self, value: Value) -> TileNode:
        packed, first, is_matrix = self._packed[value]
        packed.needs_vectors |= is_matrix
        width, node = self._width(value), cast("TileNode", packed)
        if width < packed.width:
            node = self._pick([node], first + 1 + np.arange(width))
        if value.dtype != node.dtype:
            node = self._add(
                nodes.Map(value.dtype, width, (node,), prim.cast, {"dtype": value.dtype})
            )
        return node

    def _reduce(self, op: Op) -> TileNode:
        """Reduce along those of the op's axes that are features."""
        (x,) = op.operands
        node, features = self.node(x), feature_shape(x, self.rows)
        leading = row_axes(x, self.rows)
        axes = [axis - leading for axis in op.attrs["axes"] if axis >= leading]
        return self._fold(_COMBINE[op.primitive], node, features, axes)

    def _fold(
        self, combine: Primitive, node: TileNode, shape: Sequence[int], axes: list[int]
    ) -> TileNode:
        for axis in sorted(axes):
            if (count := shape[axis]) > 1:
                width, stride = node.width // count, math.prod(shape[axis + 1 :])
                node = self._add(nodes.Fold(node.dtype, width, (node,), combine, count, stride))
        return node
