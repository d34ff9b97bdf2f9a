"""How a mask goes back through an op, and keeps the op's dead elements out of its gradients.

What is dead is zeroed with `select`, so the next derivative is masked in the same way.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dy2stat.program import primitives as prim
from dy2stat.program.masking.masks import (
    Mask,
    Masked,
    any_along,
    intersection,
    is_finite_array,
    masked,
    unmasked,
)
from dy2stat.program.primitive import Attrs, Operand, Primitive
from dy2stat.program.pullback import apply_rule, pullback
from dy2stat.program.types import BOOL, TensorType

Gradients = list[Operand | None]


def masked_pullback(
    primitive: Primitive,
    grad: Operand,
    out: Operand,
    operands: Sequence[Operand],
    attrs: Attrs,
    wanted: Sequence[Operand | None],
) -> Gradients:
    """`pullback`, for cotangents that may be `Masked`. So may the gradients be."""
    if type(grad) is list:
        values, masks = map(list, zip(*map(unmasked, grad)))
        given = [(value, mask) for value, mask in zip(values, masks) if value is not None]
        if all(mask for _, mask in given) or (primitive is prim.norm and masks[0]):
            return _through_several(_Call(primitive, values, out, operands, attrs, wanted), given)
        grad = values
    elif primitive is prim.select:
        value, mask = unmasked(grad)
        return _through_select(_Call(primitive, value, out, operands, attrs, wanted), mask)
    elif type(grad) is Masked:
        return _through(_Call(primitive, grad.value, out, operands, attrs, wanted), grad.mask)
    return pullback(primitive, grad, out, operands, attrs, wanted)


@dataclass(frozen=True)
class _Call:
    """The arguments of `pullback`. An operand that no wanted rule reads may be None."""

    primitive: Primitive
    grad: Operand
    out: Operand
    operands: Sequence[Operand]
    attrs: Attrs
    wanted: Sequence[Operand | None]

    def gradients(self) -> Gradients:
        return pullback(self.primitive, self.grad, self.out, self.operands, self.attrs, self.wanted)

    def gradient(self, position: int, grad: Operand, operands: Sequence[Operand]) -> Operand:
        """What one operand's rule gives for other arguments, before any broadcast is undone."""
        rule = self.primitive.rule(position)
        return rule and apply_rule(self.primitive, rule, grad, self.out, operands, self.attrs)

    @property
    def targets(self) -> list[tuple[int, Operand]]:
        """The position of each operand that wants a gradient, and something of its shape."""
        rule = self.primitive.rule
        return [(i, like) for i, like in enumerate(self.wanted) if like is not None and rule(i)]

    def by_position(self, grads: dict[int, Operand]) -> Gradients:
        return [grads.get(position) for position in range(len(self.wanted))]


def _through(call: _Call, mask: Mask) -> Gradients:
    """Choose by the primitive's facts. The last rule is right for any op, but the coarsest."""
    primitive = call.primitive
    if primitive.elementwise:
        return _through_elementwise(call, mask)
    if primitive in (prim.broadcast, prim.sum_to):
        return [Masked(call.gradients()[0], mask.reduced_to(call.wanted[0]))]
    if "axes" in call.attrs:
        return _through_reduction(call, mask)
    if primitive is prim.reshape and (by_row := _row_mask(call, mask)):
        return [masked(call.gradients()[0], by_row)]
    if primitive.is_linear:
        reached = replace(call, grad=_nan_if_live(call.grad, mask)).gradients()
        return [masked(grad, _reached(each)) for grad, each in zip(call.gradients(), reached)]
    if primitive is prim.matmul:
        return _through_matmul(call, mask)
    if primitive is prim.recurrence:
        return _through_recurrence(call, mask)
    if primitive in (prim.solve, prim.solve_triangular):
        return _through_solve(call, mask)
    if list(primitive.linear) == [0, 1]:
        return _through_bilinear(call, mask)
    return _by_rows(call, [(call.grad, mask)])


def _through_several(call: _Call, given: Sequence[tuple[Operand, Mask]]) -> Gradients:
    if call.primitive is not prim.norm:
        return _by_rows(call, given)
    mask = given[0][1]  # that of the norm itself, which broadcasts to the operands
    return [grad if grad is None else Masked(mask.clean(grad), mask) for grad in call.gradients()]


# Elementwise ops and reductions


def _through_select(call: _Call, mask: Mask | None) -> Gradients:
    grads = {}
    for position, like in call.targets:
        side = Mask.of(call.operands[0], holds=position == 1)
        reached = intersection(mask, side)
        grad = call.grad if reached is mask else side.keep(call.grad)
        grads[position] = Masked(prim.sum_like(grad, like), reached.reduced_to(like))
    return call.by_position(grads)


def _through_elementwise(call: _Call, mask: Mask) -> Gradients:
    grads = {}
    for position, like in call.targets:
        grad = call.gradient(position, call.grad, call.operands)
        grad = grad if call.primitive.is_linear else mask.clean(grad)
        if len(call.wanted) == 1:
            return [Masked(grad, mask)]
        grads[position] = Masked(prim.sum_like(grad, like), mask.reduced_to(like))
    return call.by_position(grads)


def _through_reduction(call: _Call, mask: Mask) -> Gradients:
    (grad,), sizes = call.gradients(), list(_sizes(mask, call.grad))
    for axis in call.attrs["axes"]:
        sizes.insert(axis, 1)
    mask = Mask.of(prim.reshape(mask.flags, sizes=tuple(sizes)), mask.holds)
    return [Masked(grad if call.primitive.is_linear else mask.clean(grad), mask)]


def _sizes(mask: Mask, grad: Operand) -> tuple[Operand, ...]:
    """The shape of the flags, with an entry for each axis of the cotangent."""
    return (1,) * (len(grad.shape) - len(mask.flags.shape)) + prim.shape_of(mask.flags)


def _aligned(mask: Mask, grad: Operand) -> Operand:
    """The live elements, with an axis for each of the cotangent's."""
    if len(mask.flags.shape) == len(grad.shape):
        return mask.live
    return prim.reshape(mask.live, sizes=_sizes(mask, grad))


# Ops that move elements


def _row_mask(call: _Call, mask: Mask) -> Mask | None:
    """For a reshape that keeps whole rows live, a mask with one flag a row. Else None."""
    ((_, like),), shape, sizes = call.targets, tuple(call.grad.shape), _sizes(mask, call.grad)
    rest, other_rest = shape[1:], tuple(like.shape)[1:]
    if not (shape and like.shape) or None in (*rest, *other_rest):
        return None
    if any(size != 1 for size in sizes[1:]) or not math.prod(rest) == math.prod(other_rest) != 0:
        return None
    flags = prim.reshape(mask.flags, sizes=(sizes[0], *[1] * len(other_rest)))
    return Mask.of(flags, mask.holds)


def _nan_if_live(grad: Operand, mask: Mask) -> Operand:
    """A cotangent with NaN for each live element. A linear rule spreads that to all it reaches."""
    nan = complex(math.nan, math.nan) if grad.dtype.kind == "c" else math.nan
    return prim.where(mask.live, nan, prim.full_like(grad, 0))


def _reached(reach: Operand | None) -> Mask | None:
    return None if reach is None else Mask.of(prim.ne(reach, reach))


def _through_recurrence(call: _Call, mask: Mask) -> Gradients:
    """An item is live if it or a later one is."""
    axis, (factor, term) = call.attrs["axis"], call.operands
    reach = prim.flip(prim.cumsum(prim.flip(_nan_if_live(call.grad, mask), axis), axis=axis), axis)
    mask = Mask.of(prim.ne(reach, reach))
    grads = replace(call, operands=[mask.clean(factor), term]).gradients()
    return [grad if grad is None else Masked(mask.clean(grad), mask) for grad in grads]


# Products. A dead element of one operand is summed into the gradient of the other.


def _through_matmul(call: _Call, mask: Mask) -> Gradients:
    (a, b), grad, live = call.operands, call.grad, _aligned(mask, call.grad)
    down, across = len(grad.shape) - 2, len(grad.shape) - 1
    live_rows = any_along(live, [across])
    of_a = Mask.of(_transposed(live_rows, call.attrs["transpose_a"]))
    of_b = Mask.of(_transposed(any_along(live, [down]), call.attrs["transpose_b"]))
    grads = {}
    if call.wanted[1] is not None:
        grads[1] = Masked(call.gradient(1, grad, [of_a.clean(a), b]), of_b)
    if call.wanted[0] is not None:
        if live.shape[across] != 1 and not is_finite_array(b):
            # Zeroing b's dead columns would need all rows of the mask, and so end a tile. Instead
            # what is not finite in b is zeroed, and comes back as NaN in the rows that select it.
            is_finite = prim.eq(b - b, 0) if b.dtype.kind == "c" else prim.abs_(b) < math.inf
            is_transposed = call.attrs["transpose_b"]
            is_spoilt = any_along(_transposed(prim.not_(is_finite), is_transposed), [down])
            grad = grad + prim.where(prim.and_(live, is_spoilt), math.nan, prim.full_like(grad, 0))
            b = prim.where(is_finite, b, 0)
            b = prim.select(of_b.flags, b, prim.detach(b))  # b itself, masked in a derivative
        grads[0] = Masked(of_a.clean(call.gradient(0, grad, [a, b])), of_a)
    return call.by_position(grads)


def _transposed(x: Operand, is_wanted: bool) -> Operand:
    *batch, rows, columns = range(len(x.shape))
    return prim.transpose(x, perm=(*batch, columns, rows)) if is_wanted else x


def _through_bilinear(call: _Call, mask: Mask) -> Gradients:
    """A convolution. Finding its live elements one by one costs as much as its gradient."""
    count, _ = _rows(call)
    if all(size == 1 for size in _sizes(mask, call.grad)[count:]):
        masks = _masks_by_rows(call, [(call.grad, mask)])
    else:
        ones = [_ones(x, like, call.grad) for x, like in zip(call.operands[:2], call.wanted)]
        reach = [call.gradient(i, _nan_if_live(call.grad, mask), ones) for i in range(2)]
        masks = [Mask.of(prim.ne(each, each)) for each in reach]
    grads = {}
    for position, _ in call.targets:
        operands, other = list(call.operands), 1 - position
        operands[other] = masks[other].clean(operands[other])
        grad = call.gradient(position, call.grad, operands)
        grads[position] = Masked(masks[position].clean(grad), masks[position])
    return call.by_position(grads)


def _ones(x: Operand, like: Operand, grad: Operand) -> Operand:
    return prim.broadcast(grad.dtype.type(1), sizes=prim.shape_of(like if x is None else x))


def _through_solve(call: _Call, mask: Mask) -> Gradients:
    """Each column on the right is a problem of its own."""
    columns = Mask.of(any_along(_aligned(mask, call.grad), [len(call.grad.shape) - 2]))
    out = call.out if call.out is None else columns.clean(call.out)
    of_matrix, of_columns, *rest = _by_rows(replace(call, out=out), [(call.grad, columns)])
    return [of_matrix, masked(unmasked(of_columns)[0], columns), *rest]


# Any other op is taken to mix all the elements of a row, such as one matrix of a batch.


def _by_rows(call: _Call, given: Sequence[tuple[Operand, Mask]]) -> Gradients:
    return [
        grad if grad is None else Masked(mask.clean(grad), mask)
        for grad, mask in zip(call.gradients(), _masks_by_rows(call, given))
    ]


def _masks_by_rows(call: _Call, given: Sequence[tuple[Operand, Mask]]) -> list[Mask]:
    (count, by_row), each_result = _rows(call), []
    for grad, mask in given:
        live = any_along(_aligned(mask, grad), list(range(count, len(grad.shape))))
        each_result.append(prim.reshape(live, sizes=prim.shape_of(live)[:count]))
    rows = functools.reduce(prim.or_, each_result)
    anywhere = Mask.of(prim.reshape(any_along(rows, list(range(count))), sizes=()))
    return [
        Mask.of(prim.reshape(rows, sizes=prim.shape_of(rows) + (1,) * (type.ndim - count)))
        if position in by_row and type.ndim >= count
        else anywhere
        for position, type in enumerate(_shapes(call))
    ]


def _shapes(call: _Call) -> list[TensorType]:
    """The operands' shapes. One that is neither kept nor wanted counts as a scalar."""
    known = [like if x is None else x for x, like in zip(call.operands, call.wanted)]
    return [TensorType(BOOL, () if x is None else tuple(x.shape)) for x in known]


def _rows(call: _Call) -> tuple[int, Sequence[int]]:
    rows = call.primitive.rows
    return rows(*_shapes(call), **call.attrs) if rows else (0, ())
