"""Lets derivatives that only matter through a fixed sum share their matmuls.

Forward mode carries u_xx and u_yy through every layer, though a Laplacian needs only their sum.
If the results respond to `b @ w` exactly `c` times as they do to `a @ w`, then they depend on
`(a + c * b) @ w` alone: that can stand for the first matmul, and zero for the second.
The lanes of a bundle that matter only through a sum give way to that sum in the same way.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from fractions import Fraction

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.forward.bundle import Bundle
from dy2stat.program.ir import Block, Op, Value, originating
from dy2stat.program.regions import Replay, zeros_like
from dy2stat.program.size_analysis import SizeAnalysis

# How the results respond to a value: a sum of numbered linear maps, each with a coefficient.
Response = dict[int, Fraction]
# Ops to whose results the response is the same, but for a factor.
Group = list[tuple[Fraction, Op]]

_MOST_TERMS = 32
_SIGNS = {prim.add: (1, 1), prim.sub: (1, -1), prim.neg: (-1,), prim.copy: (1,)}


def collapse(
    block: Block, needed: Collection[Value], sizes: SizeAnalysis, bundles: Collection[Bundle]
) -> dict[Value, Value]:
    """Emit cheaper forms of the `needed` values of the open `block`, for those that have one.

    An op with an effect cannot be repeated, so it keeps the operands that it has.
    """
    pure = [op for op in block.ops if not op.has_effect]
    responses = _Responses(pure, needed, sizes)
    depths = _count_matmuls(block.ops)
    ops = [op for op in pure if any(result in responses.of for result in op.results)]
    homes = {op: bundle for bundle in bundles for op in bundle.picks}
    groups: dict[Hashable, Group] = defaultdict(list)
    for op in ops:
        if op in homes or _is_layer(op):
            scale, shape = _normalised(responses.of[op.result])
            shared = homes[op].picks[op][0] if op in homes else (depths[op], op.operands[1])
            groups[shape, shared, *op.attrs.values()].append((scale, op))
    merged = {op: group for group in groups.values() if len(group) > 1 for _, op in group}

    rebuilt = _Rebuilt(sizes)
    for op in sorted(ops, key=lambda op: (depths[op], op.primitive is not prim.matmul)):
        is_changed = any(operand in rebuilt.new for operand in op.operands)
        with originating(op.origin):
            if op in merged and op not in homes:
                rebuilt.merge_layers(op, merged[op])
            elif is_changed:
                rebuilt.repeat(op)
            elif op in merged:
                rebuilt.merge_lanes(op, merged[op], homes[op])
    return {value: rebuilt.dense(value) for value in needed if value in rebuilt.new}


def _is_layer(op: Op) -> bool:
    return op.primitive is prim.matmul and op.result.is_float and not op.attrs["transpose_a"]


def _count_matmuls(ops: Sequence[Op]) -> dict[Op, int]:
    """The most matmuls on a path to each op. Those with equal counts are independent."""
    depths: dict[Op, int] = {}
    for op in ops:
        before = max((depths.get(x.producer, 0) for x in op.operands if x.producer), default=0)
        depths[op] = before + (op.primitive is prim.matmul)
    return depths


def _normalised(response: Response) -> tuple[Fraction, Hashable]:
    """A scale, and what all multiples of `response` have in common."""
    scale = response[min(response)]
    return scale, frozenset((term, weight / scale) for term, weight in response.items())


def _number(value: Value) -> Fraction | None:
    array = value.constant
    if array is None or array.size != 1 or not math.isfinite(array.item()):
        return None
    return Fraction(array.item()) or None


class _Responses:
    """Reverse mode on symbols. Where it cannot follow, a new symbol keeps the value as it is."""

    def __init__(self, ops: Sequence[Op], needed: Collection[Value], sizes: SizeAnalysis) -> None:
        self._shape = sizes.shape
        self._numbers = itertools.count()
        self._terms: dict[Hashable, int] = defaultdict(self._numbers.__next__)
        self.of: dict[Value, Response] = {}
        self._fixed: set[Value] = set()
        for value in needed:
            self._add(value, None)
        for op in reversed(ops):
            if any(result in self.of for result in op.results):
                for position, operand in enumerate(op.operands):
                    self._add(operand, self._through(op, position))

    def _add(self, value: Value, response: Response | None) -> None:
        if value in self._fixed:
            return
        total = self.of.setdefault(value, {})
        for term, weight in (response or {}).items():
            total[term] = total.get(term, 0) + weight
        if response is None or len(total) > _MOST_TERMS or not all(total.values()):
            self._fixed.add(value)
            self.of[value] = {next(self._numbers): Fraction(1)}

    def _through(self, op: Op, position: int) -> Response | None:
        x, others = op.operands[position], op.operands[:position] + op.operands[position + 1 :]
        if len(op.results) != 1 or op.regions or not x.is_float:
            return None
        response = self.of[op.result]
        if position == 0 and not op.primitive.elementwise and [0] in op.linear_groups:
            if op.primitive is prim.broadcast and self._shape(x) == self._shape(op.result):
                return response
            scale, shape = _normalised(response)
            return {
                self._terms[shape, op.primitive, self._shape(x), *others, *op.attrs.items()]: scale
            }
        if self._shape(x) != self._shape(op.result):
            return None
        if op.primitive in _SIGNS:
            return _scaled(response, Fraction(_SIGNS[op.primitive][position]))
        if op.primitive is prim.mul or (op.primitive is prim.div and position == 0):
            if number := _number(others[0]):
                return _scaled(response, number if op.primitive is prim.mul else 1 / number)
            return {self._terms[t, op.primitive, others[0]]: w for t, w in response.items()}
        return None


def _scaled(response: Response, factor: Fraction) -> Response:
    return response if factor == 1 else {term: factor * weight for term, weight in response.items()}


class _Rebuilt:
    """The values that merging has changed. None stands for zeros."""

    def __init__(self, sizes: SizeAnalysis) -> None:
        self._shape = sizes.shape
        self.new: dict[Value, Value | None] = {}

    def dense(self, value: Value) -> Value:
        return self.new.get(value, value) or zeros_like(value)

    def merge_layers(self, op: Op, group: Group) -> None:
        """The matmul that counts most takes in the others, so no factor can overflow."""
        largest, leader = max(group, key=lambda member: abs(member[0]))
        self.new[op.result] = None
        if op is leader:
            rows = [(self.new.get(x := member.operands[0], x), scale) for scale, member in group]
            if terms := [x * float(scale / largest) for x, scale in rows if x]:
                weight = self.dense(op.operands[1])
                self.new[op.result] = prim.matmul(sum(terms[1:], terms[0]), weight, **op.attrs)

    def merge_lanes(self, op: Op, group: Group, bundle: Bundle) -> None:
        self.new[op.result] = None
        if op is group[0][1]:
            largest = max((scale for scale, _ in group), key=abs)
            weights: dict[int, float] = defaultdict(float)
            for scale, member in group:
                weights[bundle.picks[member][1]] += float(scale / largest)
            total = bundle.total(bundle.picks[op][0], weights)
            self.new[op.result] = total * float(largest / group[0][0])

    def repeat(self, op: Op) -> None:
        operands = [self.new.get(x, x) for x in op.operands]
        terms = [x for x in operands if x]
        if _vanishes(op, operands):
            self.new[op.result] = None
        elif op.primitive in (prim.add, prim.sub) and [*map(self._shape, terms)] == [
            self._shape(op.result)
        ]:
            is_subtracted = op.primitive is prim.sub and operands[1] is not None
            self.new[op.result] = -terms[0] if is_subtracted else terms[0]
        else:
            self.new.update(zip(op.results, Replay().op(op, [*map(self.dense, op.operands)])))


def _vanishes(op: Op, operands: Sequence[Value | None]) -> bool:
    return any(all(operands[i] is None for i in group) for group in op.linear_groups)
