"""Moves out of a loop the work that no trip changes, where that work could raise.

`simplify` has hoisted what cannot. What is left includes every slice, and `x[:, 0][t]` would
otherwise copy a whole column in each trip.
"""

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value, originating
from dy2stat.program.loops.editing import (
    LoopPorts,
    inserting,
    is_inside_bounds,
    is_literal,
    retyped_from,
    substitute,
    surely_runs,
)
from dy2stat.program.primitive import PRIMITIVES
from dy2stat.program.regions import emit_like


def drop_idle_carries(block: Block, loop: Op) -> None:
    """A carry that no trip changes is an invariant, and so are the items of a tape of one."""
    ports = LoopPorts(loop)
    idle = [x for x in ports.carries if x.following is x.param and x.initial.type == x.param.type]
    ports.carries = [carry for carry in ports.carries if carry not in idle]
    ports.invariants |= {carry.param: carry.initial for carry in idle}
    for item, sequence in list(ports.sequences.items()):
        stack = retyped_from(sequence)
        if loop.origin.order and (writer := stack.made_by(prim.loop)):
            source = LoopPorts(writer)
            same = source.invariants.get(source.outputs.get(stack, stack))
            if same and same.type == item.type and same.type.is_static:
                del ports.sequences[item]
                ports.invariants[item] = same
    ports.commit()
    substitute(block, {carry.final: carry.initial for carry in idle})


def hoist(block: Block, loop: Op) -> None:
    ports, moved = LoopPorts(loop), dict[Value, Value]()
    may_raise_early = surely_runs(loop)
    with inserting(block, block.ops.index(loop), loop.origin):
        for op in ports.body.ops:
            operands = [moved.get(x, x) for x in op.operands]
            is_safe = not op.raises or is_inside_bounds(op)
            if (
                _is_movable(op)
                and all(map(ports.is_invariant, operands))
                and (is_safe or may_raise_early)
            ):
                with originating(op.origin):
                    results = emit_like(op, [*map(ports.outside, operands)])
                moved.update(zip(op.results, map(ports.add_invariant, results)))
            elif op.has_effect or op.regions or not is_safe:
                may_raise_early = False  # this op's error or effect has to come first
    ports.commit()
    substitute(ports.body, moved)


def _is_movable(op: Op) -> bool:
    if op.regions or op.has_effect or op.primitive.name not in PRIMITIVES or not op.is_static:
        return False
    is_free = op.primitive is prim.broadcast or any(map(is_literal, op.results))
    return not is_free and all(size.is_known_at_entry for size in op.free_sizes)
