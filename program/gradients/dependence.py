"""Which results of an op have a derivative with respect to which operands.

A set of positions is an int with one bit each, so one walk answers for all of them.
"""

from collections.abc import Iterable, Iterator, Sequence

from dy2stat.program import primitives as prim
from dy2stat.program.host_calls import HOST_OPS
from dy2stat.program.ir import Block, Op, Value


def positions(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def union(masks: Iterable[int]) -> int:
    total = 0
    for mask in masks:
        total |= mask
    return total


def operand_masks(op: Op, certain: bool = False) -> list[int]:
    """For each result, the operands it may depend on; if `certain`, whichever path is taken."""
    if op.primitive is prim.cond:
        pairs = zip(*[param_masks(branch, certain) for branch in op.regions])
        return [(a & b if certain else a | b) << 1 for a, b in pairs]
    if op.primitive is prim.loop:
        return [mask << 2 for mask in _loop_masks(op, certain)]
    if op.primitive is prim.custom_vjp:
        mask = union(1 << i for i in prim.custom_vjp_inputs(op))
    else:
        rule = op.primitive.rule
        mask = union(
            1 << i for i, value in enumerate(op.operands) if value.is_differentiable and rule(i)
        )
    return [mask if result.is_differentiable else 0 for result in op.results]


def sources(op: Op) -> list[tuple[Value, list[Value]]]:
    """Each result, with the operands that its gradient may flow to."""
    if not op.regions:
        flowing = _flowing(op)
        return [(result, flowing if result.is_differentiable else []) for result in op.results]
    masks = zip(op.results, operand_masks(op))
    return [(result, [op.operands[i] for i in positions(mask)]) for result, mask in masks]


def _flowing(op: Op) -> list[Value]:
    """The operands that an op without regions passes gradients to."""
    rule = op.primitive.rule
    return [value for i, value in enumerate(op.operands) if value.is_differentiable and rule(i)]


def param_masks(block: Block, certain: bool = False) -> list[int]:
    """For each result of a closed block, the params it depends on."""
    masks = {
        param: 1 << i if param.is_differentiable else 0 for i, param in enumerate(block.params)
    }
    for op in block.ops:
        if not op.regions:
            # Only a run tells which of its arguments a call into Python uses.
            is_open = certain and op.primitive in HOST_OPS
            mask = 0 if is_open else union([masks[value] for value in _flowing(op)])
            for result in op.results:
                masks[result] = mask if result.is_differentiable else 0
            continue
        for result, mask in zip(op.results, operand_masks(op, certain)):
            masks[result] = union(masks[op.operands[i]] for i in positions(mask))
    return [masks[result] for result in block.results]


def _loop_masks(op: Op, certain: bool) -> list[int]:
    (body,) = op.regions
    _, following, outputs = prim.loop_outputs(op, param_masks(body, certain))
    state = [1 << i if param.is_differentiable else 0 for i, param in enumerate(body.params)]

    def after_trip(masks: Sequence[int]) -> list[int]:
        return [union(state[i] for i in positions(mask)) for mask in masks]

    first_outputs = [0] * len(outputs)
    if certain and _makes_a_trip(op):
        first_outputs, state[: len(following)] = after_trip(outputs), after_trip(following)
    while True:
        pairs = zip(state, after_trip(following))
        carries = [old & new if certain else old | new for old, new in pairs]
        if carries == state[: len(carries)]:
            return [0, *carries, *(first_outputs if certain else after_trip(outputs))]
        state[: len(carries)] = carries


def _makes_a_trip(loop: Op) -> bool:
    limit, proceed = loop.operands[:2]
    if proceed.constant and (counted := limit.made_by(prim.loop)) and limit is counted.results[0]:
        return _makes_a_trip(counted)
    bounds = floor.operands if (floor := limit.made_by(prim.maximum)) else [limit]
    return bool(proceed.constant) and any(x.constant is not None and x.constant > 0 for x in bounds)


def ops_between(
    outputs: Iterable[Value], targets: Sequence[Value], blocked: frozenset[Value] = frozenset()
) -> tuple[list[Op], set[Value]]:
    """The ops on some path from a target to an output, in order, and the values on such paths."""
    earliest = min(target.producer.serial if target.producer else -1 for target in targets)
    edges: dict[Op, dict[Value, list[Value]]] = {}
    pending = [output for output in outputs if output not in blocked]
    reached = set(pending)
    while pending:
        value = pending.pop()
        op = value.producer
        if op is None or op.serial <= earliest:
            continue
        if op not in edges:
            edges[op] = dict(sources(op))
        for source in edges[op][value]:
            if source not in reached and source not in blocked:
                reached.add(source)
                pending.append(source)

    active, ops = reached.intersection(targets), []
    for op in sorted(edges, key=lambda op: op.serial):
        results = [
            r for r, used in edges[op].items() if r in reached and not active.isdisjoint(used)
        ]
        if results:
            active.update(results)
            ops.append(op)
    return ops, active


def reached_on_every_path(
    outputs: Sequence[Value], targets: Sequence[Value], blocked: Iterable[Value] = ()
) -> set[Value]:
    """The targets that some output depends on whichever way branches and loops go."""
    if not targets:
        return set()
    certain = {target: 1 << position for position, target in enumerate(targets)}
    ops, active = ops_between(outputs, targets, frozenset(blocked))
    for op in ops:
        for result, mask in zip(op.results, operand_masks(op, certain=True)):
            if result in active:
                inherited = union(certain.get(op.operands[i], 0) for i in positions(mask))
                certain[result] = certain.get(result, 0) | inherited
    return {targets[i] for i in positions(union(certain.get(y, 0) for y in outputs))}


def norm_results(block: Block) -> set[int]:
    """The positions of the results that are linear in a norm which the block computes."""
    linear: set[Value] = set()
    for op in block.ops:
        if op.primitive is prim.norm:
            linear.add(op.results[0])
        elif not linear.isdisjoint(op.operands):
            given = {position for position, x in enumerate(op.operands) if x in linear}
            if any(given <= set(group) for group in op.linear_groups):
                linear.update(op.results)
    return {position for position, result in enumerate(block.results) if result in linear}
