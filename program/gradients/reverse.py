"""Reverse mode: appends the ops that compute gradients. They can be differentiated in turn."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.cotangent import (
    Cotangent,
    Gradient,
    computed_from,
    either,
    live_elements,
    or_zeros,
    spread,
)
from dy2stat.program.gradients.dependence import ops_between
from dy2stat.program.gradients.history import OpHistory
from dy2stat.program.gradients.region_vjps import REGION_VJPS
from dy2stat.program.gradients.split_rules import forbid_further_use
from dy2stat.program.host_calls import HOST_OPS
from dy2stat.program.ir import (
    Block,
    GradientQuery,
    Op,
    Origin,
    Program,
    Value,
    current_builder,
    current_origin,
    literal,
    originating,
)
from dy2stat.program.masking import Mask, masked, masked_pullback, unmasked
from dy2stat.program.primitive import Operand, merge_sizes
from dy2stat.program.regions import Replay, append_cond, zeros_like
from dy2stat.program.simplify.rewriter import Rewriter
from dy2stat.program.types import BOOL, TensorType

_OpVjp = Callable[[Op, list[Gradient], list[bool]], list[Gradient]]
HookRunner = Callable[[Cotangent], Cotangent]


def gradients(
    outputs: Sequence[Value],
    targets: Sequence[Value],
    cotangents: Sequence[Value | None] | None = None,
    blocked: Iterable[Value] = (),
    hooks: Mapping[Value, HookRunner] | None = None,
) -> list[Value | None]:
    """The gradient of the sum of `outputs` for each target, or None where there is no path.

    A cotangent of None is ones, and `blocked` values count as constants. `hooks` change the
    cotangents of some values. Paths may leave the open block for the blocks around it.
    Run `check_hidden_paths` on the finished program.
    """
    builder, location = current_builder(), current_origin().location
    builder.check_visible([*outputs, *targets])
    targets = [before_hooks(target) for target in targets]
    cotangents, blocked = cotangents or [None] * len(outputs), list(blocked)
    first_op = len(builder.block.ops)
    between, active = ops_between(outputs, targets, frozenset(blocked))
    order = 1 + max((op.origin.order for op in between), default=0)
    with originating(Origin(location, order)):
        seeds = [
            (output, Cotangent(literal(prim.full_like(output, 1) if given is None else given)))
            for output, given in zip(outputs, cotangents, strict=True)
        ]
        found = _backward(seeds, targets, between, active, hooks=hooks)
        grads = [grad.or_zeros() if grad else None for grad in found]
    ops = builder.block.ops[first_op:]
    builder.block.queries.append(
        GradientQuery(outputs, targets, location, cotangents, blocked, grads, ops)
    )
    return grads


def vjp_program(program: Program, wanted: Sequence[bool], seeded: Sequence[bool]) -> Program:
    """Takes the inputs, then a cotangent per `seeded` output; gives a gradient per `wanted` input.

    It recomputes what it needs from the inputs, so it is a function like any other.
    """
    return masked_vjp_program(program, wanted, seeded, (), ())[0]


def masked_vjp_program(
    program: Program,
    wanted: Sequence[bool],
    seeded: Sequence[bool],
    masked_outputs: Sequence[int],
    masks_wanted: Collection[int],
    with_outputs: bool = False,
) -> tuple[Program, list[int]]:
    """`vjp_program`, which last of all takes the live elements of some outputs' cotangents.

    It also gives them for those inputs in `masks_wanted` that have a mask, and lists these.
    `with_outputs`, it first does and gives all that the program does.
    """
    order = 1 + max((op.origin.order for op in program.body.walk()), default=0)
    origin = Origin(current_origin().location, order)
    # Merging equal values first lets them share one gradient computation too.
    with Rewriter(differentiable=True) as builder, originating(origin):
        block = builder.block
        inputs = block.add_params_like(program.inputs)
        seeds = [
            Cotangent(block.add_param(output.type, "grad")) if is_seeded else None
            for output, is_seeded in zip(program.outputs, seeded, strict=True)
        ]
        for position in masked_outputs:
            live = block.add_param(TensorType(BOOL, program.outputs[position].shape), "live")
            seeds[position] = replace(cast("Cotangent", seeds[position]), mask=Mask.of(live))
        outputs, found = _outputs_and_vjp(program.body, inputs, seeds, wanted, with_outputs)
        grads = spread(found, wanted)
        with_mask = [i for i in masks_wanted if (grad := grads[i]) and grad.mask]
        results = [or_zeros(*pair) for pair in itertools.compress(zip(grads, inputs), wanted)]
        results += [live_elements(grads[i], inputs[i]) for i in with_mask]
        block.results = [*outputs, *results] if with_outputs else results
    return Program(block, f"{program.name}_grad"), with_mask


def block_vjp(
    block: Block, arguments: Sequence[Value], cotangents: Sequence[Gradient], wanted: Sequence[bool]
) -> list[Gradient]:
    """Recompute a closed block, and give the gradient of each wanted argument."""
    return _outputs_and_vjp(block, arguments, cotangents, wanted, keep_effects=False)[1]


def _outputs_and_vjp(
    block: Block,
    arguments: Sequence[Value],
    cotangents: Sequence[Gradient],
    wanted: Sequence[bool],
    keep_effects: bool,
) -> tuple[list[Value], list[Gradient]]:
    # Two arguments may be one value, or depend on each other: the copies keep them apart.
    arguments = [prim.copy(x) if is_wanted else x for x, is_wanted in zip(arguments, wanted)]
    targets = [x for x, is_wanted in zip(arguments, wanted) if is_wanted]
    outputs = Replay(keep_effects, order=current_origin().order).block(block, arguments)
    seeds = [(y, _crop(grad, y)) for y, grad in zip(outputs, cotangents) if grad is not None]
    if not targets:
        return outputs, []
    seeded = [y for y, _ in seeds]
    return outputs, _backward(seeds, targets, *ops_between(seeded, targets), boundary=seeded)


def _region_vjp(
    region: Block,
    arguments: Sequence[Value],
    cotangents: Sequence[Gradient],
    wanted: Sequence[bool],
) -> list[Gradient]:
    grads = block_vjp(region, arguments, cotangents, wanted)
    forbid_further_use(list(current_builder().block.walk()))
    return grads


def _crop(cotangent: Cotangent, like: Value) -> Cotangent:
    """Drop the padding that a cotangent has if it comes from a stack of unequal outputs."""
    padded, mask = cotangent.value, cotangent.mask
    axes = [axis for axis, size in enumerate(like.shape) if None in (size, padded.shape[axis])]

    def cropped(x: Value) -> Value:
        for axis in axes:
            x = prim.slice_(x, axis=axis, step=1, sizes=(0, prim.size_of(like, axis)))
        return x

    if mask and axes:
        mask = Mask.of(cropped(mask.spread_over(padded)))
    return replace(cotangent, value=cropped(padded), mask=mask)


def before_hooks(value: Value) -> Value:
    """The value whose gradient is what all the hooks on this one make of its own."""
    while (op := value.made_by(prim.custom_vjp)) and op.attrs["hook"]:
        value = op.operands[1]
    return value


def _backward(
    seeds: Sequence[tuple[Value, Cotangent]],
    targets: Sequence[Value],
    ops: list[Op],
    active: set[Value],
    boundary: Sequence[Value] = (),
    hooks: Mapping[Value, HookRunner] | None = None,
) -> list[Gradient]:
    order, unhooked = current_origin().order, dict(hooks or {})
    grads: dict[Value, Cotangent] = {}

    def accumulate(pairs: Iterable[tuple[Value, Gradient]]) -> None:
        for value, grad in pairs:
            if grad is not None and value in active:
                grads[value] = grads[value] + grad if value in grads else grad

    def complete(value: Value) -> Gradient:
        if value in unhooked and value in grads:
            grads[value] = unhooked.pop(value)(grads[value])
        return grads.get(value)

    accumulate(seeds)
    for op in reversed(ops):
        cotangents = [*map(complete, op.results)]
        if any(cotangents):
            with originating(Origin(op.location, order)):
                wanted = [operand in active for operand in op.operands]
                history = OpHistory(op, ops, boundary, _probe)
                vjp: _OpVjp = _region_op_vjp if op.regions else partial(_op_vjp, history=history)
                if may_fail_backwards(op):
                    vjp = partial(_if_present, vjp)
                accumulate(zip(op.operands, vjp(op, cotangents, wanted)))
    # Eager mode reaches the leaves that were used last first.
    return [*map(complete, reversed(targets))][::-1]


def _probe(
    output: Value, cotangent: Value, target: Value, ops: list[Op], active: set[Value]
) -> Value | None:
    (grad,) = _backward([(output, Cotangent(cotangent))], [target], ops, active)
    return grad.or_zeros() if grad else None


def may_fail_backwards(op: Op) -> bool:
    """Whether the VJP may raise or act though the op did not. Only a user's own rule can."""
    if op.primitive is not prim.custom_vjp:
        return op.primitive in HOST_OPS
    return op.has_effect or any(inner.raises for inner in op.regions[0].walk())


def _if_present(
    vjp: _OpVjp, op: Op, cotangents: list[Gradient], wanted: list[bool]
) -> list[Gradient]:
    present = either(grad.present for grad in cotangents if grad)
    if present is None:
        return vjp(op, cotangents, wanted)
    with current_builder().region() as then:
        found = vjp(op, cotangents, wanted)
        grads = [grad if is_wanted else None for grad, is_wanted in zip(found, wanted)]
        then.block.results = [grad.value for grad in grads if grad]
    with current_builder().region() as otherwise:
        otherwise.block.results = [zeros_like(x) for x, grad in zip(op.operands, grads) if grad]
    values = append_cond(present, then.block, otherwise.block)
    return spread((Cotangent(value, present) for value in values), [*map(bool, grads)])


def _region_op_vjp(op: Op, cotangents: list[Gradient], wanted: list[bool]) -> list[Gradient]:
    return REGION_VJPS[op.primitive](op, cotangents, wanted, _region_vjp)


def _op_vjp(
    op: Op, cotangents: list[Gradient], wanted: list[bool], history: OpHistory
) -> list[Gradient]:
    operands, attrs = merge_sizes(op.operands, op.attrs)
    if op.primitive.reads_history:
        attrs = attrs | {"history": history}
    likes = [operand if is_wanted else None for operand, is_wanted in zip(operands, wanted)]
    if op.primitive in (prim.take, prim.slice_):  # zeroing a row costs less than the whole array
        cotangents = [each and each.cleaned() for each in cotangents]
    is_clean = all(each.is_clean for each in cotangents if each) and _keeps_zeros(op)
    # Beside a cotangent that is present, one that is absent must hold zeros.
    is_alike = len({each.present for each in cotangents if each}) == 1
    seeds = [
        each and (masked(each.value, each.mask) if is_alike else _as_if_present(each))
        for each in cotangents
    ]
    seed, out = (seeds, op.results) if len(seeds) > 1 else (seeds[0], op.result)
    grads = map(unmasked, masked_pullback(op.primitive, seed, out, operands, attrs, likes))
    return [
        None if grad is None else computed_from(literal(grad), cotangents, mask, is_clean)
        for grad, mask in grads
    ]


def _keeps_zeros(op: Op) -> bool:
    """Whether the VJP makes zeros of zeros, having no other floats to multiply them with."""
    floats = [position for position, value in enumerate(op.operands) if value.is_differentiable]
    return len(op.results) == 1 and floats in op.linear_groups


def _as_if_present(cotangent: Cotangent) -> Operand:
    return masked(cotangent.or_zeros(), cotangent.mask and cotangent.present_mask)
