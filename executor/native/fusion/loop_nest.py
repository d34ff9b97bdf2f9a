"""A nest: the terms that one set of loops computes, element by element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dy2stat.executor.native import math
from dy2stat.executor.native.fusion.patchwork import Patchwork, View
from dy2stat.executor.native.fusion.views import StridedView
from dy2stat.executor.native.ops.reducers import REDUCTIONS
from dy2stat.executor.native.ops.small_matmul import is_matvec
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.sizes import Dim

# A nest is kept small enough for its addresses to stay in registers and its code to be shared.
_LARGEST_WEIGHT = 64
_HEAVY_WEIGHT = 8
_LIGHT = {"add", "sub", "mul", "neg", "abs", "maximum", "minimum", "where", "cast", "sign"}
_LIGHT |= {"shift_left", "shift_right"}
_LIGHT |= {"eq", "ne", "lt", "le", "and", "or", "xor", "not", "div", "sqrt"}


class Term(NamedTuple):
    """One op. `reads` has the nest's shape. A term that is no arithmetic copies its one read.

    `corner` is where its first element lies, if its own shape is smaller than the nest's.
    """

    op: Op
    reads: tuple[View, ...]
    reduction: str | None = None
    corner: tuple[int, ...] | None = None

    @property
    def is_heavy(self) -> bool:
        primitive = self.op.primitive
        return primitive is prim.random or (primitive.elementwise and primitive.name not in _LIGHT)


@dataclass(eq=False)
class Nest:
    """`shape` has no axis of size 1. Every reduction in the nest is over the axes `reduced`."""

    shape: tuple[int, ...]
    reduced: tuple[int, ...] = ()
    terms: list[Term] = field(default_factory=list)
    weight: int = 0
    can_fail: bool = False

    @staticmethod
    def around(
        op: Op,
        shape: tuple[int, ...],
        reads: Sequence[View],
        axes: tuple[int, ...] = (),
        reduction: str | None = None,
    ) -> Nest:
        kept = [axis for axis, size in enumerate(shape) if size != 1]
        reduced = tuple([position for position, axis in enumerate(kept) if axis in axes])
        views = tuple([read.broadcast(shape).squeeze() for read in reads])
        term = Term(op, views, reduction if reduced else None)
        can_fail = op.primitive.elementwise and op.raises is not None
        weight = _HEAVY_WEIGHT if term.is_heavy else 1
        weight += sum(len(view.patches) // 2 for view in views if isinstance(view, Patchwork))
        return Nest(tuple(shape[axis] for axis in kept), reduced, [term], weight, can_fail)

    def placed(self, corner: tuple[int, ...], shape: tuple[int, ...]) -> Nest:
        """The same terms in the loops over a larger shape, in which they count from `corner`.

        Outside their own part they compute on zeros, so there they are neither read nor stored.
        """

        def place(view: View) -> View:
            if isinstance(view, StridedView) and not any(view.strides):
                return view._replace(shape=shape)
            return Patchwork.of(view).placed(corner, shape)

        terms = [Term(term.op, tuple(map(place, term.reads)), corner=corner) for term in self.terms]
        return Nest(shape, (), terms, self.weight)

    def has_room_for(self, other: Nest) -> bool:
        agree = not self.reduced or not other.reduced or self.reduced == other.reduced
        return agree and self.shape == other.shape and self.weight + other.weight <= _LARGEST_WEIGHT

    def absorb(self, other: Nest, first: bool) -> None:
        self.terms = other.terms + self.terms if first else self.terms + other.terms
        self.reduced = self.reduced or other.reduced
        self.weight += other.weight
        self.can_fail |= other.can_fail


def nest_for(op: Op, view_of: Callable[[Value], View]) -> Nest | None:
    """A nest of just this op, if it can be in one. Its shapes are all known and none is empty."""
    primitive, reads = op.primitive, [view_of(operand) for operand in op.operands]
    if primitive.elementwise:
        reads = [_cheapest_read(x, view, op.result) for x, view in zip(op.operands, reads)]
        dtypes = {value.dtype for value in (*op.operands, op.result)}
        return (
            Nest.around(op, op.result.static_shape, reads)
            if math.supports(primitive, dtypes)
            else None
        )
    if primitive in (prim.iota, prim.random):
        return Nest.around(op, op.result.static_shape, reads)
    if primitive in REDUCTIONS:
        return Nest.around(op, reads[0].shape, reads, op.attrs["axes"], REDUCTIONS[primitive])
    if primitive is prim.matmul and is_matvec(op):
        a, b = reads
        assert isinstance(a, StridedView) and isinstance(b, StridedView), "its operands are stored"
        return _matvec(op, a, b)
    return None


def _cheapest_read(operand: Value, view: View, result: Value) -> View:
    """A broadcast operand is first copied into order if it is a patchwork, or if it is strided and
    repeated a free number of times.
    """
    if isinstance(view, Patchwork):
        return view if operand.static_size == result.static_size else StridedView.of(operand)
    is_strided = view.shape[-1:] not in ((), (1,)) and view.strides[-1] not in (0, 1)
    is_repeated = is_strided and isinstance(result.static_size // operand.static_size, Dim)
    return StridedView.of(operand) if is_repeated else view


def _matvec(op: Op, a: StridedView, b: StridedView) -> Nest:
    """A matmul with a vector: with the summed axis last in both, it is a sum of `a * b`."""
    *batch, second_last, last = range(op.result.ndim)
    a = a.permute([*batch, last, second_last]) if op.attrs["transpose_a"] else a
    b = b if op.attrs["transpose_b"] else b.permute([*batch, last, second_last])
    shape = tuple(q if p == 1 else p for p, q in zip(a.shape, b.shape))
    return Nest.around(op, shape, [a, b], (last,), "add")
