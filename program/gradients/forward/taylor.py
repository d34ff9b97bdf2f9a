"""Forward mode to any order, for functions that treat the rows of an input separately.

Each mixed partial derivative is computed once, whatever the order in which it is asked for.
Nested reverse mode would double the number of matmuls with each order.
"""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.dependence import ops_between, positions, sources, union
from dy2stat.program.gradients.forward.bundle import Bundle, unit_row
from dy2stat.program.gradients.forward.rows import NeedsReverseMode, has_runs, keeps_rows
from dy2stat.program.gradients.reverse import gradients
from dy2stat.program.ir import Block, Op, Origin, Value, current_origin, literal, originating
from dy2stat.program.primitive import Operand, listed, merge_sizes
from dy2stat.program.pullback import pullback
from dy2stat.program.regions import emit_like, zeros_like
from dy2stat.program.size_analysis import SizeAnalysis


class Direction(NamedTuple):
    target: int  # its bit in a mask of dependences
    column: int


# Sorted, with one direction per differentiation.
Index = tuple[Direction, ...]
# A step yields the calls whose results it needs, so that no depth of network recurses.
Call = tuple[Any, ...]
Step = Generator[list[Call], list[Any], Any]

_EACH_COLUMN = -1  # of a bundle; in one index, it is the same column each time

# The first bits of a mask of dependences. Targets take the others.
_LANE = 1  # one lane of a bundle
_TANGENT = 2  # a tangent inside the rule of one op
_FIRST_TARGET = 2

# Nonlinear primitives whose derivatives are finite everywhere, and so need no test.
_BOUNDED = {
    *(prim.tanh, prim.sin, prim.cos, prim.sigmoid, prim.softplus, prim.exp, prim.expm1),
    *(prim.sinh, prim.cosh, prim.erf, prim.erfc, prim.bessel_i, prim.bessel_ie, prim.atan),
    *(prim.abs_, prim.sign, prim.maximum, prim.minimum, prim.floor, prim.ceil, prim.round_),
    *(prim.mul, prim.matmul, prim.prod),
}


class Taylor:
    """Appends derivatives to an open block, and remembers each so that none is made twice.

    They equal those of reverse mode if all of `slopes` are finite. An infinite one meets zeros in
    other places in each mode.
    """

    def __init__(self, block: Block, sizes: SizeAnalysis) -> None:
        self.slopes: dict[Value, Op] = {}  # each with the op that it is of
        self.bundles: dict[int, Bundle] = {}
        self._block = block
        self._numbers: dict[Value, int] = {}
        self._originals: dict[Value, Value] = {}  # of the targets that are copies of others
        self._interchangeable: set[tuple[Value, Value]] = set()
        self._targets: dict[int, Value] = {}
        self._depends: dict[Value, int] = {}
        self._sizes = sizes
        self._seen_ops = 0
        self._results: dict[Call, Any] = {}
        self._derived_from: dict[Value, tuple[Value, Index]] = {}

    def add_target(self, target: Value, is_bundled: bool) -> None:
        """A target that depends on another is skipped: their derivatives would not commute."""
        source = target
        while source not in self._numbers and (op := source.made_by(prim.copy)):
            (source,) = op.operands
        if source in self._numbers:
            self._originals[target] = source
        elif not self._varies(target, -1):
            number = self._numbers[target] = _FIRST_TARGET + len(self._targets)
            self._targets[number], self._depends[target] = target, 1 << number
            if is_bundled:
                self.bundles[number] = Bundle(target)

    def column(self, output: Value, cotangent: Value | None, target: Value, column: int) -> Value:
        """One column of the target's gradient, of shape [rows, 1]."""
        location = current_origin().location
        target = self._original(target, output)
        if target not in self._numbers:
            raise NeedsReverseMode("its input is computed from that of another grad", location)
        if not has_runs(output, target, self._sizes):
            culprit = output.producer.location if output.producer else location
            raise NeedsReverseMode("the output lacks the rows of the input", culprit)
        index = (Direction(self._numbers[target], column),)
        partial = self._run((self._derivative, output, index))
        if partial is None:
            partial = zeros_like(output)
        else:
            partial = self._named(partial, output, index)
            self._depends[partial] &= ~_TANGENT
        total = self._per_row(partial if cotangent is None else partial * cotangent, target)
        result: Value = prim.cast(total, dtype=target.dtype)
        return result

    def _original(self, target: Value, output: Value) -> Value:
        """What the target is a copy of, if the output depends on that through no other path."""
        original = self._originals.get(target, target)
        if original is not target and (target, output) not in self._interchangeable:
            if original in ops_between([output], [original], frozenset([target]))[1]:
                return target
            self._interchangeable.add((target, output))
        return original

    def _per_row(self, value: Value, target: Value) -> Operand:
        rows, length = prim.size_of(target, 0), prim.size_of(value, 0)
        if any(size != 1 for size in value.shape[1:]):
            value = prim.sum_(value, axes=tuple(range(1, value.ndim)))
        run = self._sizes.shape(value)[0], self._sizes.shape(target)[0]
        if run[0] != run[1]:
            value = prim.sum_(prim.reshape(value, sizes=(rows, run[0] // run[1])), axes=(1,))
            length = rows
        return value if value.ndim == 2 else prim.reshape(value, sizes=(length, 1))

    def _named(self, partial: Value, base: Value, index: Index) -> Value:
        """A copy, whose own derivatives are looked up as further ones of `base`."""
        partial = prim.copy(partial)
        self._derived_from[partial] = base, index
        self._catch_up()
        return partial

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

    def _varying(self, op: Op, targets: int) -> list[int]:
        rule = op.primitive.rule
        return [i for i, x in enumerate(op.operands) if self._varies(x, targets) and rule(i)]

    def _derivative(self, value: Value, index: Index) -> Step:
        """One partial derivative, of the value's own shape, or None if it is zero."""
        targets = union(1 << target for target, _ in index)
        if not index or not all(self._varies(value, 1 << target) for target, _ in index):
            return None if index else value
        if value in self._numbers:
            return _stretch(self._unit(index[0]), value) if len(index) == 1 else None
        if value in self._derived_from:
            base, earlier = self._derived_from[value]
            return (yield [(self._derivative, base, tuple(sorted(earlier + index)))])[0]
        columns = {direction for direction in index if direction.target in self.bundles}
        if len(columns) > 1:
            reason = "it mixes the derivatives along many columns"
            raise NeedsReverseMode(reason, current_origin().location)
        if columns and min(columns).column != _EACH_COLUMN and not self._varies(value, _LANE):
            return (yield from self._lane(value, index, *columns))
        op = self._checked_producer(value, targets)
        varying = self._varying(op, targets)
        (root,) = yield [(self._root, value, targets)]
        if root is not value:
            result = yield from self._chain_rule(value, root, index, targets)
        elif _linear_group(op, varying):
            partials = yield [(self._derivative, operand, index) for operand in op.operands]
            result = _linear_rule(op, partials)
        elif op.linear_groups == [[0], [1]]:
            result = yield from self._product_rule(op, index)
        else:
            (tangents,) = yield [(self._tangents, op, index[0])]
            tangent = tangents[op.results.index(value)]
            result = tangent and (yield [(self._derivative, tangent, index[1:])])[0]
        return None if result is None else _stretch(result, value)

    def _unit(self, direction: Direction) -> Value:
        if direction.column == _EACH_COLUMN:
            return self.bundles[direction.target].unit
        return unit_row(self._targets[direction.target], direction.column)

    def _lane(self, value: Value, index: Index, wanted: Direction) -> Step:
        """A derivative along one column, as a lane of that along each."""
        each = wanted._replace(column=_EACH_COLUMN)
        general = tuple(each if direction == wanted else direction for direction in index)
        (partial,) = yield [(self._derivative, value, general)]
        if partial is None:
            return None
        lane = self._named(self.bundles[wanted.target].lane(partial, wanted.column), value, index)
        self._depends[lane] |= _LANE
        return lane

    def _checked_producer(self, value: Value, targets: int) -> Op:
        op = value.producer
        assert op is not None
        if op.regions or op.primitive.effect or op.primitive.reads_history:
            name = "a PyLayer or a hook" if op.primitive is prim.custom_vjp else op.primitive.name
            raise NeedsReverseMode(f"forward mode does not go through {name}", op.location)
        if any(x.is_complex for x in (*op.operands, *op.results)):
            raise NeedsReverseMode("forward mode does not go through complex numbers", op.location)
        for number in positions(targets):
            varying = self._varying(op, 1 << number)
            if varying and not keeps_rows(op, varying, self._targets[number], self._sizes):
                raise NeedsReverseMode(f"{op.primitive.name} mixes rows", op.location)
        return op

    def _root(self, value: Value, targets: int) -> Step:
        """The earliest value of which this one is an elementwise function, as silu is of z."""
        if value in self._numbers or value in self._derived_from:
            return value
        op = self._checked_producer(value, targets)
        if not op.primitive.elementwise or op.primitive in (prim.cast, prim.select):
            return value
        roots = yield [(self._root, op.operands[i], targets) for i in self._varying(op, targets)]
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
        return self._elementwise_tangent(op, slopes)

    def _elementwise_tangent(self, op: Op, tangents: Sequence[Value | None]) -> Operand:
        rules = {i: rule for i, x in enumerate(tangents) if x and (rule := op.primitive.rule(i))}
        with _derived_at(op):
            if self._needs_test(op, rules):
                one = literal(np.ones((), op.result.dtype))
                for rule in rules.values():
                    self.slopes[rule(one, op.result, *op.operands, **op.attrs)] = op
            return _sum(
                [
                    rule(tangents[i], op.result, *op.operands, **op.attrs)
                    for i, rule in rules.items()
                ]
            )

    def _needs_test(self, op: Op, varying: Iterable[int]) -> bool:
        """An op on a tangent repeats a slope that has its own test, as `t / y` does `1 / y`."""
        is_polynomial = op.primitive is prim.integer_pow and op.attrs["exponent"] >= 0
        is_bounded = is_polynomial or op.primitive in _BOUNDED or _linear_group(op, varying)
        return not is_bounded and not self._varies(op.results[0], _TANGENT)

    def _tangents(self, op: Op, direction: Direction) -> Step:
        """The first derivatives of any op, in ops that can be differentiated in turn."""
        partials = yield [(self._derivative, x, (direction,)) for x in op.operands]
        tangents = [t and self._named(t, x, (direction,)) for x, t in zip(op.operands, partials)]
        for tangent in filter(None, tangents):
            self._depends[tangent] |= _TANGENT
        if not any(tangents):
            return [None] * len(op.results)
        if op.primitive.elementwise:
            return [_stretch(self._elementwise_tangent(op, tangents), op.result)]
        operands, attrs = merge_sizes(op.operands, op.attrs)
        with _derived_at(op):
            if op.primitive is not prim.norm:
                return self._transposed_vjp(op, tangents)
            # At zero, the norm's rule works only backwards. The root's slope fails its test there.
            assert op.primitive.decomposition is not None
            parts = listed(op.primitive.decomposition(*operands, **attrs))
        return (yield [(self._derivative, literal(part), (direction,)) for part in parts])

    def _transposed_vjp(self, op: Op, tangents: Sequence[Value | None]) -> list[Value | None]:
        """A VJP is linear in its cotangent, and its own gradient by that is the JVP."""
        operands, attrs = merge_sizes(op.operands, op.attrs)
        seeds = [
            prim.copy(literal(prim.full_like(y, 1))) if y.is_float else None for y in op.results
        ]
        seed, out = (seeds, op.results) if len(seeds) > 1 else (seeds[0], op.result)
        wanted = [tangent and x for x, tangent in zip(operands, tangents)]
        grads = pullback(op.primitive, seed, out, operands, attrs, wanted)
        pairs = [(literal(grad), t) for grad, t in zip(grads, tangents) if grad is not None]
        if self._needs_test(op, [i for i, x in enumerate(wanted) if x]):
            self.slopes.update((grad, op) for grad, _ in pairs)
        found = iter(
            gradients([grad for grad, _ in pairs], [*filter(None, seeds)], [t for _, t in pairs])
        )
        return [seed and next(found) for seed in seeds]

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
        """Leibniz's formula, for an op that is linear in each of two operands."""
        terms = []
        for (left, right), count in _halves(index).items():
            a, b = yield [(self._derivative, x, i) for x, i in zip(op.operands, (left, right))]
            if a and b:
                terms.append(count * emit_like(op, [a, b, *op.operands[2:]])[0])
        return _sum(terms)


def _derived_at(op: Op) -> AbstractContextManager[None]:
    """New ops get the op's line, which is the one to name if they rule out forward mode."""
    return originating(Origin(op.location, current_origin().order))


def _linear_rule(op: Op, partials: Sequence[Value | None]) -> Value | None:
    """The op itself, on the derivatives of the operands in which it is linear."""
    if not any(partials):
        return None
    group = _linear_group(op, [i for i, partial in enumerate(partials) if partial])
    operands = [
        partial or (zeros_like(x) if i in group else x)
        for i, (x, partial) in enumerate(zip(op.operands, partials))
    ]
    return emit_like(op, operands)[0]


def _linear_group(op: Op, varying: Iterable[int]) -> list[int]:
    """The operands, these among them, in which the op is jointly linear. Empty if it is not."""
    return next((group for group in op.linear_groups if set(varying) <= set(group)), [])


def _stretch(value: Value, like: Value) -> Operand:
    return prim.broadcast(value, sizes=prim.shape_of(like))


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
