"""Derivatives of the ops that hold regions. Each is made of those same ops."""

import itertools
from collections.abc import Sequence

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients.cotangent import (
    BlockVjp,
    Cotangent,
    Gradient,
    Presence,
    computed_from,
    live_elements,
    or_zeros,
    presence,
    raw_value,
    spread,
)
from dy2stat.program.gradients.dependence import operand_masks, union
from dy2stat.program.gradients.reversed_loop import ReversedLoop
from dy2stat.program.ir import Op, Value, current_builder, current_origin, literal
from dy2stat.program.masking import Mask


def _reached(op: Op, cotangents: Sequence[Gradient], wanted: Sequence[bool]) -> list[bool]:
    """The wanted operands that some cotangent can flow to."""
    mask = union(mask for mask, grad in zip(operand_masks(op), cotangents) if grad)
    return [is_wanted and bool(mask >> i & 1) for i, is_wanted in enumerate(wanted)]


def _cond_vjp(
    op: Op, cotangents: list[Gradient], wanted: list[bool], block_vjp: BlockVjp
) -> list[Gradient]:
    """The VJP is another `cond`, so the branch that was not taken cannot contribute a NaN."""
    predicate, *captured = op.operands
    wanted = _reached(op, cotangents, wanted)
    targets = list(itertools.compress(op.operands, wanted))
    builders, arms = [current_builder().region() for _ in op.regions], []
    for builder, region in zip(builders, op.regions):
        with builder:
            arms.append(block_vjp(region, captured, cotangents, wanted[1:]))
    pairs = [(presence(a), presence(b)) for a, b in zip(*arms)]
    known: dict[tuple[Presence, Presence], Value | None] = {
        (True, True): None,
        (True, False): predicate,
    }
    computed = [pair for pair in dict.fromkeys(pairs) if pair not in known]
    is_masked = [any(grad and grad.mask for grad in sides) for sides in zip(*arms)]
    for side, (builder, grads) in enumerate(zip(builders, arms)):
        with builder:
            flags = [literal(pair[side]) for pair in computed]
            masked = itertools.compress(zip(grads, targets), is_masked)
            lives = itertools.starmap(live_elements, masked)
            builder.block.results = [*map(raw_value, grads, targets), *flags, *lives]
    results = regions.append_cond(predicate, *(builder.block for builder in builders))
    known.update(zip(computed, results[len(targets) :]))
    masks = spread(map(Mask.of, results[len(targets) + len(computed) :]), is_masked)
    merged = [
        Cotangent(value, known[pair], all(grad.is_clean for grad in sides if grad), mask=mask)
        for value, pair, mask, *sides in zip(results, pairs, masks, *arms)
    ]
    return spread(merged, wanted)


def _custom_vjp(
    op: Op, cotangents: list[Gradient], wanted: list[bool], block_vjp: BlockVjp
) -> list[Gradient]:
    inputs = prim.custom_vjp_inputs(op)
    arguments = [*op.results, *map(or_zeros, cotangents, op.results), *op.operands[inputs.stop :]]
    grads = regions.Replay(order=current_origin().order).block(op.regions[0], arguments)
    mask = cotangents[0].mask if cotangents[0] and op.attrs["hook"] else None
    found = [computed_from(grad, cotangents, mask and mask.including(grad)) for grad in grads]
    return [*[None] * inputs.start, *found]


def _loop_vjp(
    op: Op, cotangents: list[Gradient], wanted: list[bool], block_vjp: BlockVjp
) -> list[Gradient]:
    wanted = _reached(op, cotangents, wanted)[2:]
    grads = ReversedLoop(op, cotangents, wanted, block_vjp).gradients()
    return [None, None, *[grad if is_wanted else None for grad, is_wanted in zip(grads, wanted)]]


REGION_VJPS = {prim.cond: _cond_vjp, prim.loop: _loop_vjp, prim.custom_vjp: _custom_vjp}
