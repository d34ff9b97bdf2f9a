"""Forward mode to any order, for functions that treat the rows of a narrow input separately.

Each mixed partial derivative is computed once, whatever the order in which it is asked for.
Nested reverse mode would double the number of matmuls with each order.
"""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.dependence import sources, union
from dy2stat.program.ir import Block, Op, Value, literal
from dy2stat.program.primitive import Operand
from dy2stat.program.regions import emit_like, zeros_like
from dy2stat.program.size_analysis import SizeAnalysis

# A sorted tuple of (target, column) pairs, one per differentiation.
Index = tuple[tuple[int, int], ...]
# A step yields the calls whose results it needs, so that no depth of network recurses.
Call = tuple[Any, ...]
Step = Generator[list[Call], list[Any], Any]

# Nonlinear primitives whose derivatives are finite everywhere. With others, forward mode could
# meet 0 * inf where reverse mode does not.
_SAFE = {
    *(prim.tanh, prim.sin, prim.cos, prim.sigmoid, prim.softplus, prim.exp, prim.expm1),
    *(prim.erf, prim.erfc, prim.bessel_i, prim.bessel_ie),
    *(prim.mul, prim.atan, prim.abs_, prim.sign, prim.maximum, prim.minimum),
}


class NotRowwise(Exception):
    """An op on the path mixes rows, or has no forward rule."""


class Taylor:
    """Appends derivatives to an open block, and remembers each so that none is made twice."""

    def __init__(self, block: Block, sizes: SizeAnalysis) -> None:
        self._block = block
        self._targets: dict[Value, int] = {}
        self._depends: dict[Value, int] = {}  # on which targets, as a mask
        self._sizes = sizes
        self._seen_ops = 0
        self._results: dict[Call, Any] = {}
        self._derived_from: dict[Value, tuple[Value, Index]] = {}

    def add_target(self, target: Value) -> None:
        """A target that depends on another is skipped: their derivatives would not commute."""
        self._catch_up()
        if not self._depends.get(target):
            self._depends[target] = 1 << len(self._targets)
            self._targets[target] = len(self._targets)

    def gradient(self, output: Value, cotangent: Value | None, target: Value) -> Value:
        self._catch_up()
        if target not in self._targets or not self._have_same_rows(output, target):
            raise NotRowwise
        columns = []
        for column in range(1 if target.ndim == 1 else prim.size_of(target, 1)):
            index = ((self._targets[target], column),)
            partial = self._run((self._derivative, output, index))
            if partial is None:
                partial = zeros_like(output)
            else:
                partial = prim.copy(partial)
                self._derived_from[partial] = (output, index)
            columns.append(_per_row(partial if cotangent is None else partial * cotangent, target))
        result: Value = prim.cast(prim.concat(*columns, axis=target.ndim - 1), dtype=target.dtype)
        return result

    def _have_same_rows(self, a: Value, b: Value) -> bool:
        return self._sizes.shape(a)[:1] == self._sizes.shape(b)[:1]

    def _catch_up(self) -> None:
        for op in self._block.ops[self._seen_ops :]:
            self._sizes.learn(op)
            for result, used in sources(op):
                self._depends[result] = union(self._depends.get(value, 0) for value in used)
        self._seen_ops = len(self._block.ops)

    def _run(self, call: Call) -> Any:
        steps: dict[Call, tuple[Step, list[Call] | None]] = {}
        stack = [call]
        while stack:
            current = stack[-1]
            if current in self._results:
                stack.pop()
                continue
            step, needed = steps.get(current) or (current[0](*current[1:]), None)
            try:
                answers: Any = None if needed is None else [self._results[c] for c in needed]
                needed = step.send(answers)
                steps[current] = step, needed
                stack += reversed(needed)
            except StopIteration as finished:
                self._results[current] = finished.value
        return self._results[call]

    def _varies(self, value: Value, targets: int) -> bool:
        self._catch_up()
        return bool(self._depends.get(value, 0) & targets)

    def _derivative(self, value: Value, index: Index) -> Step:
        """One partial derivative, of the value's own shape, or None if it is zero."""
        targets = union(1 << target for target, _ in index)
        if not index or not self._varies(value, targets):
            return None if index else value
        if value in self._targets:
            return _unit(value, index[0][1]) if len(index) == 1 else None
        if value in self._derived_from:
            base, earlier = self._derived_from[value]
            return (yield [(self._derivative, base, tuple(sorted(earlier + index)))])[0]
        op = self._checked_producer(value, targets)
        (root,) = yield [(self._root, value, targets)]
        if root is not value:
            result = yield from self._chain_rule(value, root, index, targets)
        elif op.primitive is prim.mul:
            result = yield from self._product_rule(op, index)
        else:
            partials = yield [(self._derivative, operand, index) for operand in op.operands]
            result = _linear_rule(op, partials)
        return None if result is None else _stretch(result, value)

    def _checked_producer(self, value: Value, targets: int) -> Op:
        op = value.producer
        assert op is not None
        varying = {i: x for i, x in enumerate(op.operands) if self._varies(x, targets)}
        if not all(self._have_same_rows(operand, value) for operand in varying.values()):
            raise NotRowwise
        if op.primitive.elementwise or op.primitive in (prim.broadcast, prim.sum_to):
            is_rowwise = all(operand.ndim == value.ndim for operand in varying.values())
        else:
            is_rowwise = op.primitive is prim.reshape or varying.keys() <= set(op.row_operands)
        if op.primitive is prim.integer_pow:
            has_rule = op.attrs["exponent"] >= 0
        else:
            has_rule = op.primitive in _SAFE or bool(_linear_group(op, varying))
        if not (is_rowwise and has_rule):
            raise NotRowwise
        return op

    def _root(self, value: Value, targets: int) -> Step:
        """The earliest value of which this one is an elementwise function, as silu is of z."""
        if value in self._targets or value in self._derived_from:
            return value
        op = self._checked_producer(value, targets)
        if not op.primitive.elementwise or op.primitive in (prim.cast, prim.select):
            return value
        roots = yield [(self._root, x, targets) for x in op.operands if self._varies(x, targets)]
        return roots[0] if len(set(roots)) == 1 else value

    def _slope(self, value: Value, root: Value, targets: int) -> Step:
        """The derivative of an elementwise function of `root`. Its Jacobian is diagonal, so the
        VJP rules serve forwards too."""
        if value is root:
            return literal(np.ones((), root.dtype))
        op = value.producer
        if op is None or not self._varies(value, targets):
            return None
        slopes = yield [(self._slope, operand, root, targets) for operand in op.operands]
        if not op.primitive.elementwise:  # the rewriter moves broadcasts past arithmetic
            return slopes[0]
        rules = [(op.primitive.rule(i), slope) for i, slope in enumerate(slopes) if slope]
        return _sum([rule(slope, value, *op.operands, **op.attrs) for rule, slope in rules if rule])

    def _chain_rule(self, value: Value, root: Value, index: Index, targets: int) -> Step:
        """Faa di Bruno's formula: a term for each way to split the index into blocks."""
        terms, slope = [], value
        for splits in _partitions(index):
            (slope,) = yield [(self._slope, slope, root, targets)]
            if slope is None:
                break
            products = []
            for blocks, count in splits.items():
                factors = yield [(self._derivative, root, block) for block in blocks]
                if all(factors):
                    products.append(count * functools.reduce(operator.mul, factors))
            if products:
                terms.append(slope * _sum(products))
        return _sum(terms)

    def _product_rule(self, op: Op, index: Index) -> Step:
        terms = []
        for (left, right), count in _halves(index).items():
            a, b = yield [(self._derivative, x, i) for x, i in zip(op.operands, (left, right))]
            if a and b:
                terms.append(count * (a * b))
        return _sum(terms)


def _linear_rule(op: Op, partials: Sequence[Value | None]) -> Value | None:
    """The op itself, on the derivatives of the operands in which it is linear."""
    if not op.linear_groups:
        raise NotRowwise
    if not any(partials):
        return None
    group = _linear_group(op, [i for i, partial in enumerate(partials) if partial])
    operands = [
        partial or (zeros_like(x) if i in group else x)
        for i, (x, partial) in enumerate(zip(op.operands, partials))
    ]
    return emit_like(op, operands)[0]


def _linear_group(op: Op, positions: Iterable[int]) -> list[int]:
    """The operands, these among them, in which the op is jointly linear. Empty if it is not."""
    return next((group for group in op.linear_groups if set(positions) <= set(group)), [])


def _unit(target: Value, column: int) -> Operand:
    one_hot = np.eye(prim.size_of(target, 1))[[column]] if target.ndim == 2 else np.ones(())
    return _stretch(literal(one_hot.astype(target.dtype)), target)


def _stretch(value: Value, like: Value) -> Operand:
    return prim.broadcast(value, sizes=prim.shape_of(like))


def _per_row(value: Value, target: Value) -> Operand:
    """Sum each row, into one column of the target's gradient."""
    if value.shape[1:] == (1,) * (target.ndim - 1):
        return value
    total = prim.sum_(value, axes=tuple(range(1, value.ndim)))
    return prim.reshape(total, sizes=(prim.size_of(total, 0), 1)[: target.ndim])


def _sum(terms: Sequence[Operand]) -> Operand:
    return functools.reduce(operator.add, terms) if terms else None


@functools.cache
def _halves(index: Index) -> Counter[tuple[Index, Index]]:
    """The ways to deal an index to two factors, each with how often it occurs."""
    deals = itertools.product((False, True), repeat=len(index))
    return Counter(
        (
            tuple(itertools.compress(index, deal)),
            tuple(itertools.compress(index, map(operator.not_, deal))),
        )
        for deal in deals
    )


@functools.cache
def _partitions(index: Index) -> list[Counter[tuple[Index, ...]]]:
    """For 1, 2, ... blocks, the ways to split an index, each with how often it occurs."""
    splits: Counter[tuple[Index, ...]] = Counter({(): 1})
    for direction in index:
        grown: Counter[tuple[Index, ...]] = Counter()
        for blocks, count in splits.items():
            for i, block in enumerate([*blocks, ()]):
                grown[tuple(sorted([*blocks[:i], (*block, direction), *blocks[i + 1 :]]))] += count
        splits = grown
    return [
        Counter({blocks: count for blocks, count in splits.items() if len(blocks) == size})
        for size in range(1, len(index) + 1)
    ]
