"""The one place that calls a primitive's rules, for the eager engine and the gradients pass."""

from collections.abc import Sequence

from dy2stat.program.primitive import Attrs, Operand, Primitive, Rule
from dy2stat.program.primitives import conj, sum_like


def pullback(
    primitive: Primitive,
    grad: Operand,
    out: Operand,
    operands: Sequence[Operand],
    attrs: Attrs,
    wanted: Sequence[Operand | None],
) -> list[Operand | None]:
    """The gradient of each operand for which `wanted` holds something of its shape."""
    if callable(primitive.vjp):
        grads = primitive.vjp(grad, out, *operands, **attrs)
        return [None if like is None else each for each, like in zip(grads, wanted)]
    grads = [None] * len(wanted)
    broadcasts = primitive.elementwise and len(operands) > 1
    for position, rule in enumerate(primitive.vjp):
        like = wanted[position]
        if rule is not None and like is not None:
            each = apply_rule(primitive, rule, grad, out, operands, attrs)
            grads[position] = sum_like(each, like) if broadcasts else each
    return grads


def apply_rule(
    primitive: Primitive,
    rule: Rule,
    grad: Operand,
    out: Operand,
    operands: Sequence[Operand],
    attrs: Attrs,
) -> Operand:
    """The cotangent of z = x + iy is dL/dx + i dL/dy, so it takes the conjugate of a slope."""
    if primitive.takes_complex and grad.dtype.kind == "c" and not primitive.is_linear:
        return conj(rule(conj(grad), out, *operands, **attrs))
    return rule(grad, out, *operands, **attrs)
