"""Sums over a batch of outer products, such as per-sample gradients, without forming them.

Their norms are products of the factors' norms, and their weighted sum is a matmul. These rewrites
reorder products and sums, so an infinity may stand where a NaN would.
"""

from collections.abc import Callable
from typing import NamedTuple

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.simplify.rewriter import rewrite
from dy2stat.program.sizes import is_concrete

_FEWEST_ELEMENTS = 256  # in one product
_DEEPEST = 6  # ops between the product and the sum

Factors = Callable[[], tuple[Value, Value]]


class _Products(NamedTuple):
    rows: int
    columns: int
    factors: Factors
    """Emits them, as [batch, rows, 1] and [batch, 1, columns], once the search has succeeded."""


def _given(column: Value, row: Value) -> Factors:
    return lambda: (column, row)


def _factored(x: Value, depth: int = _DEEPEST) -> _Products | None:
    """What `x` is made of, if it is a batch of outer products in any shape."""
    op = x.producer
    if op is None or not depth or x.ndim < 2 or not op.is_static:
        return None
    if op.primitive is prim.reshape:
        (source,) = op.operands
        return _factored(source, depth - 1) if source.shape[:1] == x.shape[:1] else None
    if op.primitive not in (prim.mul, prim.div):
        return None
    for first, second in (op.operands, op.operands[::-1])[: 1 + (op.primitive is prim.mul)]:
        if op.primitive is prim.mul and _are_column_and_row(first, second):
            return _Products(first.static_shape[1], second.static_shape[2], _given(first, second))
        if first.shape == x.shape and (found := _factored(first, depth - 1)):
            return _combined(op, found, second, depth)
    return None


def _are_column_and_row(a: Value, b: Value) -> bool:
    if not (a.ndim == b.ndim == 3 and is_concrete([*a.shape[1:], *b.shape[1:]])):
        return False
    is_large = a.static_shape[1] * b.static_shape[2] >= _FEWEST_ELEMENTS
    return is_large and a.shape[0] == b.shape[0] and a.shape[2] == 1 == b.shape[1]


def _combined(op: Op, products: _Products, other: Value, depth: int) -> _Products | None:
    """The op on a batch of products and on a number for each, or on a like batch."""
    shape = op.result.shape
    if other.type.size == 1 or other.shape == (shape[0], *[1] * (len(shape) - 1)):

        def scaled() -> tuple[Value, Value]:
            column, row = products.factors()
            number = prim.reshape(other, sizes=(other.static_size, 1, 1))
            return op.primitive(column, number), row

        return products._replace(factors=scaled)
    found = _factored(other, depth - 1) if op.primitive is prim.mul else None
    if found is None or found[:2] != products[:2] or other.shape != shape:
        return None

    def multiplied() -> tuple[Value, Value]:
        (a, b), (c, d) = products.factors(), found.factors()
        return a * c, b * d

    return products._replace(factors=multiplied)


@rewrite(prim.sum_, erases=True)
def sum_outer_products(op: Op) -> Value | None:
    (x,), axes = op.operands, op.attrs["axes"]
    is_per_product = axes == tuple(range(1, x.ndim))
    if x.dtype.kind != "f" or not (is_per_product or axes == (0,)) or not (found := _factored(x)):
        return None
    *sides, factors = found
    a, b = (prim.reshape(each, sizes=(x.shape[0], side)) for each, side in zip(factors(), sides))
    if is_per_product:
        return prim.sum_(a, axes=(1,)) * prim.sum_(b, axes=(1,))
    total = prim.matmul(a, b, transpose_a=True, transpose_b=False)
    return prim.reshape(total, sizes=op.result.shape)
