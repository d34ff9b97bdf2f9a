"""Building ops that hold regions, and replaying a finished block into an open one."""

from collections.abc import Callable, Sequence

import numpy as np

from dy2stat.program.ir import (
    Block,
    Op,
    Origin,
    Value,
    current_builder,
    current_origin,
    emit,
    literal,
    originating,
)
from dy2stat.program.location import locate
from dy2stat.program.primitive import Operand, listed, merge_sizes
from dy2stat.program.primitives import control
from dy2stat.program.primitives.control import LoopOutputs, item_type, loop_inputs, loop_outputs
from dy2stat.program.primitives.host import host_call, host_recall
from dy2stat.program.primitives.shapes import constant, full_like
from dy2stat.program.types import TensorType

UNLIMITED = np.int64(np.iinfo(np.int64).max)

Branch = Callable[[], Sequence[Operand]]
Body = Callable[[list[Value], list[Value]], tuple[Operand, Sequence[Operand], Sequence[Operand]]]
CustomRule = Callable[[list[Value], list[Value]], Sequence[Operand | None]]


def close(*blocks: Block) -> list[Value]:
    """Turn the outer values that the blocks use into further params, the same for all.

    Returns those values, for the op's operands. Constants are copied in instead.
    """
    outer: dict[Value, None] = {}
    for block in blocks:
        uses = [*(value for op in block.ops for value in op.operands), *block.results]
        outer.update((value, None) for value in uses if value.block is not block)
    captured = [value for value in outer if value.constant is None]
    for block in blocks:
        inner = dict(zip(captured, block.add_params_like(captured)))
        ops, block.ops = block.ops, []
        for value in outer:
            if source := value.made_by(constant):
                (inner[value],) = block.append(Op(constant, (), source.attrs, source.origin))
        block.ops += ops
        for op in ops:
            op.operands = [inner.get(value, value) for value in op.operands]
        block.results = [inner.get(value, value) for value in block.results]
    return captured


def append_cond(predicate: Value, then: Block, otherwise: Block) -> list[Value]:
    """Close two blocks, built with `current_builder().region()`, into a `cond`."""
    operands = [predicate, *close(then, otherwise)]
    return current_builder().append(
        Op(control.cond, operands, {}, current_origin(), [then, otherwise])
    )


def append_loop(
    limit: Operand,
    proceed: Operand,
    carries: Sequence[Value],
    sequences: Sequence[Value],
    body: Block,
    reverse: bool = False,
) -> LoopOutputs[Value]:
    """Close a block whose params are the carries and the items into a `loop`."""
    operands = [literal(limit), literal(proceed), *carries, *sequences, *close(body)]
    attrs = {"carries": len(carries), "sequences": len(sequences), "reverse": reverse}
    op = Op(control.loop, operands, attrs, current_origin(), [body])
    return loop_outputs(op, current_builder().append(op))


def cond(predicate: Value, then: Branch, otherwise: Branch) -> list[Value]:
    if predicate.constant is not None:
        return [literal(result) for result in (then if predicate.constant else otherwise)()]
    blocks = []
    for branch in (then, otherwise):
        with current_builder().region() as builder:
            builder.block.results = [literal(result) for result in branch()]
        blocks.append(builder.block)
    return append_cond(predicate, *blocks)


def loop(
    body: Body,
    carries: Sequence[Operand],
    sequences: Sequence[Value] = (),
    *,
    limit: Operand = UNLIMITED,
    proceed: Operand = np.True_,
    reverse: bool = False,
    types: Sequence[TensorType] = (),
) -> LoopOutputs[Value]:
    """`body(carries, items)` returns (proceed, carries, outputs).

    It is called again whenever a carry's shape turns out to change, from `types` if given.
    """
    initial = [literal(carry) for carry in carries]
    types = [*types] or [carry.type for carry in initial]
    while True:
        with current_builder().region(repeated=True) as builder:
            block = builder.block
            params = [block.add_param(type) for type in types]
            items = [block.add_param(item_type(sequence.type)) for sequence in sequences]
            again, following, outputs = body(params, items)
            block.results = [literal(result) for result in (again, *following, *outputs)]
        widened = [type.join(result.type) for type, result in zip(types, block.results[1:])]
        if widened == types:
            return append_loop(limit, proceed, initial, sequences, block, reverse)
        types = widened


def custom_vjp(
    values: Sequence[Value], inputs: Sequence[Value], rule: CustomRule, hook: bool = False
) -> list[Value]:
    """The same values, where `rule(results, gradients)` gives the gradients of `inputs`."""
    with current_builder().region() as builder:
        block = builder.block
        results = [block.add_param(value.type) for value in values]
        gradients = rule(results, [block.add_param(value.type) for value in values])
        block.results = [literal(gradient) for gradient in gradients if gradient is not None]
    reached = [x for x, gradient in zip(inputs, gradients, strict=True) if gradient is not None]
    attrs = {"values": len(values), "inputs": len(reached), "hook": hook}
    operands = [*values, *reached, *close(block)]
    return current_builder().append(
        Op(control.custom_vjp, operands, attrs, current_origin(), [block])
    )


def emit_like(op: Op, operands: Sequence[Value]) -> list[Value]:
    """Emit an op without regions again, on other operands."""
    return listed(emit(op.primitive, *merge_sizes(operands, op.attrs)))


def first_types(loop: Op, initial: Sequence[Value]) -> list[TensorType]:
    """The types to replay a loop's body on, given new initial carries.

    An unknown size that starts as 0 stays unknown. Such a carry may only hold the place of a
    variable that is not set yet, and the ops that use it once it is would refuse its shape.
    """
    return [
        TensorType(
            x.dtype, tuple(old if new == 0 else new for old, new in zip(param.shape, x.shape))
        )
        for param, x in zip(loop.regions[0].params, initial)
    ]


def zeros_like(value: Value) -> Value:
    return literal(full_like(value, 0))


class Replay:
    """Emits a block's ops again, on new arguments, through the current builder.

    Types are inferred afresh, so this copies, inlines and specialises. A pass changes what
    happens to one kind of op by overriding its method. The new ops count as part of backward
    pass number `order`, unless theirs was a later one.
    """

    def __init__(self, keep_effects: bool = True, order: int = 0) -> None:
        self.keep_effects = keep_effects
        self.order = order

    def block(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        new = dict(zip(block.params, arguments, strict=True))
        for op in block.ops:
            if op.primitive.effect and not self.keep_effects and not op.results:
                continue
            is_raised = op.origin.order < self.order
            with originating(Origin(op.location, self.order) if is_raised else op.origin):
                try:
                    new.update(zip(op.results, self.op(op, [new[v] for v in op.operands])))
                except (TypeError, ValueError) as error:
                    locate(error, op.location)
                    raise
        return [new[value] for value in block.results]

    def op(self, op: Op, operands: list[Value]) -> list[Value]:
        if op.regions:
            results: list[Value] = getattr(self, op.primitive.name)(op, operands)
            return results
        if op.primitive is host_call and not self.keep_effects:
            return listed(emit(host_recall, operands, op.attrs))
        return emit_like(op, operands)

    def cond(self, op: Op, operands: list[Value]) -> list[Value]:
        predicate, *captured = operands
        then, otherwise = op.regions
        return cond(
            predicate, lambda: self.block(then, captured), lambda: self.block(otherwise, captured)
        )

    def loop(self, op: Op, operands: list[Value]) -> list[Value]:
        limit, proceed, *rest = operands
        initial, sequences, invariants = loop_inputs(op, rest)

        def body(carries: list[Value], items: list[Value]) -> LoopOutputs[Value]:
            return loop_outputs(op, self.block(op.regions[0], [*carries, *items, *invariants]))

        trips, carries, stacked = loop(
            body,
            initial,
            sequences,
            limit=limit,
            proceed=proceed,
            reverse=op.attrs["reverse"],
            types=first_types(op, initial),
        )
        return [trips, *carries, *stacked]

    def custom_vjp(self, op: Op, operands: list[Value]) -> list[Value]:
        inputs = control.custom_vjp_inputs(op)
        captured = operands[inputs.stop :]
        return custom_vjp(
            operands[: inputs.start],
            operands[inputs.start : inputs.stop],
            lambda results, grads: Replay().block(op.regions[0], [*results, *grads, *captured]),
            op.attrs["hook"],
        )
