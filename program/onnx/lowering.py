"""The table of ONNX rules, and the walk that applies them."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2stat.program.ir import Block, Op
from dy2stat.program.location import ConversionError
from dy2stat.program.onnx.graph import Graph, Wire
from dy2stat.program.primitive import Primitive, listed, merge_sizes
from dy2stat.program.types import FLOAT32, FLOAT64, DType

Rule = Callable[..., Any]
Widening = dict[str, DType]

# onnxruntime moves every dtype, but computes in few. These say what stands in for the others.
AS_IS: Widening = {}
NARROW_NUMBERS = {"float16": FLOAT32} | dict.fromkeys(("uint8", "int8", "int16"), np.dtype("int32"))
NARROW = NARROW_NUMBERS | {"bool": np.dtype("int32")}
FLOAT32_ONLY = {"float16": FLOAT32, "float64": FLOAT32}

# Protocol buffers nest at most 100 messages deep, and each subgraph takes three.
_MAX_DEPTH = 28


class _Entry(NamedTuple):
    rule: Rule
    widening: Widening


RULES: dict[Primitive, _Entry] = {}


def lowers(primitive: Primitive, widening: Widening = NARROW) -> Callable[[Rule], Rule]:
    """Register `rule(graph, *operands, **attrs)`; for regions and effects, `(graph, op, ...)`."""

    def register(rule: Rule) -> Rule:
        RULES[primitive] = _Entry(rule, widening)
        return rule

    return register


def lower_block(graph: Graph, block: Block, arguments: Sequence[Wire]) -> list[Wire]:
    wires = {param: wire.shaped(param.shape) for param, wire in zip(block.params, arguments)}
    for op in block.ops:
        results = _lower_op(graph, op, [wires[value] for value in op.operands])
        for value, wire in zip(op.results, results, strict=True):
            wires[value] = wire.cast(value.dtype).shaped(value.shape)
    return [wires[value] for value in block.results]


def _lower_op(graph: Graph, op: Op, operands: list[Wire]) -> Sequence[Wire]:
    if op.primitive not in RULES:
        raise ConversionError(
            f"ONNX has no standard op for `{op.primitive.name}`"
            + (", which the derivative of this line needs" if op.origin.order else ""),
            at=op.location,
            hint="compute it outside the exported function, or ship the model with jit.save",
        )
    if op.regions and graph.depth >= _MAX_DEPTH:
        raise ConversionError(
            f"an ONNX file cannot nest branches and loops more than {_MAX_DEPTH} deep",
            at=op.location,
            hint="choose with where() instead of a long chain of elif",
        )
    rule, widening = RULES[op.primitive]
    if op.regions or op.primitive.effect:
        return list(rule(graph, op, *operands))
    if all(value.type.size == 0 for value in op.results):
        # onnxruntime's optimizer drops an Expand from size 1 to size 0.
        return [graph.constant(np.zeros(value.static_shape, value.dtype)) for value in op.results]
    if "float64" in widening and any(wire.dtype == FLOAT64 for wire in operands):
        message = f"`{op.primitive.name}` is exported in float32: onnxruntime has no float64 kernel"
        warnings.warn_explicit(message, UserWarning, op.location.file, op.location.line)
    wires, attrs = merge_sizes(operands, op.attrs)
    wires = [wire.cast(widening.get(wire.dtype.name, wire.dtype)) for wire in wires]
    return listed(rule(graph, *wires, **attrs))
