"""Turns a block into steps: first what the planners claim, then fused loops, then single ops."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence

from dy2stat.executor.native import linalg, ops, tiling
from dy2stat.executor.native.fallback import Interpreted
from dy2stat.executor.native.fourier import Fft
from dy2stat.executor.native.fusion import fuse
from dy2stat.executor.native.merged_matmuls import merge_matmuls
from dy2stat.executor.native.preparation import prepare
from dy2stat.executor.native.region_steps import Cond, LoopStep
from dy2stat.executor.native.side_by_side import SideBySide
from dy2stat.executor.native.step import Node, Schedule, Step, inputs_of
from dy2stat.program import planar
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.loops.row_split import side_by_side
from dy2stat.program.primitive import Primitive
from dy2stat.program.sizes import UndecidedSize
from dy2stat.program.strips import cut_into_strips, may_be_huge

# A planner is given a block and the thread count. Its steps may repeat the work of any ops, since
# an op that no one then needs is dropped. They must form no cycle, and span no op with an effect.
PLANNERS: list[Callable[[Block, int], Sequence[Step]]] = [tiling.plan]
REGION_STEPS: dict[Primitive, Callable[[Op, Sequence[Schedule]], Step]] = {
    prim.cond: Cond,
    prim.loop: LoopStep,
    side_by_side: SideBySide,
}


def schedule(block: Block, threads: int) -> Schedule:
    def lower(op: Op) -> Step:
        if not op.regions:
            try:
                if op.primitive is planar.fft and op.is_static:
                    return Fft(op, threads)
                return linalg.lower(op, threads, read.__contains__) or ops.lower(op, threads)
            except UndecidedSize:
                return Interpreted(op, "its kernel needs a size that data decides")
        return REGION_STEPS[op.primitive](op, [schedule(region, threads) for region in op.regions])

    def claims(block: Block) -> list[Step]:
        return [step for planner in PLANNERS for step in planner(block, threads)]

    prepare(block, is_claimed=lambda body: bool(claims(body)))
    read = {*block.results, *(value for op in block.ops for value in op.operands)}
    planned = claims(block)
    nodes = _in_order(block, planned)
    if merged := merge_matmuls(block, nodes, threads):
        nodes = _in_order(block, [*planned, *merged])
    fused = fuse(block, nodes, lower, threads)
    unplanned = (step for step in fused.steps if step not in planned)
    if huge := [value for step in unplanned for value in step.outputs if may_be_huge(value)]:
        taken = {op for step in planned for op in step.covered_ops()}
        if cut_into_strips(block, huge, taken, threads):
            return schedule(block, threads)
    return fused


def _in_order(block: Block, claims: Sequence[Step]) -> list[Node]:
    """The claims and the ops that are still needed, as near to the block's order as can be."""
    positions: dict[Node, int] = {op: position for position, op in enumerate(block.ops)}
    makers: dict[Value, Node] = {value: op for op in block.ops for value in op.results}
    for step in claims:
        positions[step] = max(positions[v.producer] for v in step.outputs if v.producer)
        makers.update(dict.fromkeys(step.outputs, step))

    needs: dict[Node, set[Node]] = {}
    users: dict[Node, list[Node]] = defaultdict(list)
    pending: list[Node] = [op for op in block.ops if op.has_effect]
    pending += [makers[value] for value in block.results if value in makers]
    while pending:
        node = pending.pop()
        if node not in needs:
            needs[node] = {makers[value] for value in inputs_of(node) if value in makers}
            pending += needs[node]
            for need in needs[node]:
                users[need].append(node)

    at_position = {positions[node]: node for node in needs}
    ready = sorted(positions[node] for node in needs if not needs[node])
    ordered = []
    while ready:
        node = at_position[heapq.heappop(ready)]
        ordered.append(node)
        for user in users[node]:
            needs[user].remove(node)
            if not needs[user]:
                heapq.heappush(ready, positions[user])
    assert len(ordered) == len(needs), "the planners' steps form a cycle"
    return ordered
