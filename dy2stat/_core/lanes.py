"""Traces a function for one lane, and appends the ops that run it for all."""

from collections.abc import Callable, Collection, Sequence

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.tracing import Trace
from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.batching import mapped_block
from dy2stat.program.gradients import check_hidden_paths
from dy2stat.program.gradients.companions import link_companions
from dy2stat.program.gradients.hooks import install_hook
from dy2stat.program.gradients.reverse import before_hooks
from dy2stat.program.ir import Block, GradientQuery, Program, Value, current_builder, current_origin
from dy2stat.program.location import ConversionError


def map_lanes(
    function: Callable[[list[Tensor]], Sequence[Tensor]],
    tensors: Sequence[Tensor],
    chunk_size: int | None = None,
    own_state: Collection[Tensor] = (),
) -> list[tuple[Tensor, bool]]:
    """`function` of each lane, along axis 0 of the tensors, and whether that differs by lane."""
    trace: Trace = state.trace
    values = [*map(trace.operand, tensors)]
    with current_builder().region() as builder, trace.in_lanes(own_state):
        block = builder.block
        params = [block.add_param(prim.item_type(value.type)) for value in values]
        tracked = zip(params, map(trace.is_recorded, tensors))
        lanes = [trace.result((prim.copy if flag else prim.detach)(x), flag) for x, flag in tracked]
        results = function([*lanes])
        if any(map(trace.is_overwritten, lanes)):
            raise ConversionError(
                "a function under vmap writes to one of its arguments in place",
                hint="write to a clone() of it, and return that",
            )
        block.results = [*map(trace.operand, results)]
        recorded = [*map(trace.is_recorded, results)]
        for hook in trace.seal_hooks():
            install_hook(hook)
    shared = regions.close(block)
    _keep_queries(block, [*values, *shared])
    count = next((x.shape[0] for x in values if x.shape[0] is not None), None)
    count = prim.size_of(values[0], 0) if count is None else count
    mapped = mapped_block(block, values, shared, count, chunk_size)
    return [(trace.result(x.value, flag), x.is_batched) for x, flag in zip(mapped, recorded)]


def noted_jacobian(compute: Callable[[], Tensor], y: Tensor, x: Tensor, batch_axes: int) -> Tensor:
    """`compute()`, on record as the Jacobian of `y` by `x`. Forward mode may take its diagonal."""
    trace: Trace | None = state.trace
    if trace is None or not (trace.is_recorded(y) and trace.is_recorded(x)):
        return compute()
    target, block = before_hooks(trace.operand(x)), current_builder().block
    outputs = link_companions([trace.operand(y)], target)
    first_op, earlier_queries = len(block.ops), len(block.queries)
    jacobian = compute()
    results = [trace.operand(jacobian)]
    if not any(query.ops for query in block.queries[earlier_queries:]):
        location, ops = current_origin().location, block.ops[first_op:]
        block.batched_queries.append(
            GradientQuery(outputs, [target], location, [None], (), results, ops, batch_axes)
        )
    return jacobian


def _keep_queries(block: Block, operands: Sequence[Value]) -> None:
    """The block is not part of the program, so check its calls of `grad` now or hand them on."""
    check_hidden_paths(Program(block))
    outer = current_builder()
    for inner in (block, *(region for op in block.walk() for region in op.regions)):
        for query in inner.queries:
            if targets := [x for x in query.targets if x.block in outer.visible]:
                outputs = [y for y in query.outputs if y.block in outer.visible]
                outputs += operands if len(outputs) < len(query.outputs) else ()
                outer.block.queries.append(GradientQuery(outputs, targets, query.location))
