"""A builder that simplifies each op as it arrives: folding, rewrite rules, CSE and hoisting."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Builder, Op, Value, literal
from dy2stat.program.numpy_rules import quiet_context
from dy2stat.program.primitive import Primitive, listed, merge_sizes
from dy2stat.program.sizes import UndecidedSize
from dy2stat.program.sizes.ops import with_sizes

Rewrite = Callable[[Op], Value | list[Value] | None]
IsLowered = Callable[[Primitive], bool]

_RULES: dict[Primitive, list[Rewrite]] = defaultdict(list)
_ELEMENTWISE_RULES: list[Rewrite] = []
_ERASING_RULES: set[Rewrite] = set()
_COMMUTATIVE = {prim.add, prim.mul, prim.eq, prim.ne, prim.and_, prim.or_, prim.xor}
_LARGEST_FOLDED = 1024  # elements; a larger result is cheaper to compute than to carry around


def rewrite(*primitives: Primitive, erases: bool = False) -> Callable[[Rewrite], Rewrite]:
    """Register a rule for these primitives, or with none given, for all elementwise ones.

    A rule returns what to use in place of the op's results, or None to decline. What it
    emits is simplified in turn. One that `erases` a dependence, so that a derivative of some
    order would be None instead of zeros, runs only on a copy for execution.
    """

    def register(rule: Rewrite) -> Rewrite:
        for rules in [_RULES[primitive] for primitive in primitives] or [_ELEMENTWISE_RULES]:
            rules.append(rule)
        if erases:
            _ERASING_RULES.add(rule)
        return rule

    return register


class Rewriter(Builder):
    """No rule looks through a `copy`, so that is how a target of `grad` stays a value apart.

    With `is_lowered`, the primitives for which it does not hold give way to their decompositions.
    """

    def __init__(
        self,
        parent: Self | None = None,
        differentiable: bool = False,
        is_lowered: IsLowered | None = None,
    ) -> None:
        super().__init__(parent=parent)
        self.is_lowered: IsLowered | None = parent.is_lowered if parent else is_lowered
        self.differentiable: bool = parent.differentiable if parent else differentiable
        self.known: dict[Hashable, list[Value]] = {}
        self.repeated = False
        # In the body of a loop without effects: an outer value that says whether it runs at all.
        self.is_entered: Value | None = None

    def region(self, repeated: bool = False) -> Self:
        inner = super().region()
        inner.repeated = repeated
        return inner

    def append(self, op: Op) -> list[Value]:
        if op.regions or op.primitive.effect or op.primitive is prim.copy:
            return self.block.append(op)
        key = identity(op, op.operands)
        scope: Rewriter | None = self
        while scope is not None:
            if key in scope.known:
                return scope.known[key]
            scope = None if op.primitive is prim.broadcast else scope.parent  # see `_home`
        home = self._home(op)
        op.results = [Value(type, home.block, op) for type in op.infer()]
        if replacement := _fold(op) or _apply_rules(op, self.differentiable):
            self.known[key] = listed(replacement)
        elif parts := home._decompose(op) or self._factorise_ahead(op):
            self.known[key] = home.known[key] = parts
        else:
            home.block.ops.append(op)
            home.known[key] = op.results
        return self.known.get(key, op.results)

    def _decompose(self, op: Op) -> list[Value] | None:
        rule = op.primitive.decomposition
        if rule is None or self.is_lowered is None or self.is_lowered(op.primitive):
            return None
        operands, attrs = merge_sizes(op.operands, op.attrs)
        with self:
            return [literal(result) for result in listed(rule(*operands, **attrs))]

    def _factorise_ahead(self, op: Op) -> list[Value] | None:
        """Hoist a factorisation that may raise. If no trip runs, it gets a harmless matrix."""
        is_factorisation = op.raises is np.linalg.LinAlgError and len(op.results) > 1
        if not (self.is_entered and self.parent and is_factorisation):
            return None
        (matrix,) = op.operands
        if matrix.block is self.block or not matrix.type.is_static:
            return None
        with self.parent:
            rows, columns = (prim.iota(sizes=(size,)) for size in matrix.shape[-2:])
            is_diagonal = prim.eq(prim.reshape(rows, sizes=(matrix.shape[-2], 1)), columns)
            harmless = prim.cast(literal(is_diagonal), dtype=matrix.dtype)
            return listed(op.primitive(prim.where(self.is_entered, matrix, harmless), **op.attrs))

    def _home(self, op: Op) -> "Rewriter":
        """The block for an op: outside every loop whose trips would all compute the same."""
        scope = self
        if op.primitive is prim.constant:
            while scope.parent:
                scope = scope.parent
        elif self.repeated and _is_worth_hoisting(op):
            while scope.repeated and scope.parent:
                if any(operand.block is scope.block for operand in op.operands):
                    break
                scope = scope.parent
        return scope


def _is_worth_hoisting(op: Op) -> bool:
    # A broadcast is free where it is used, but would be stored in full if it crossed a region.
    return (
        not op.raises
        and op.primitive is not prim.broadcast
        and not op.size_operands
        and op.primitive is not with_sizes
        and all(operand.type.is_static for operand in op.operands)
        and all(size.is_known_at_entry for size in op.free_sizes)
    )


def identity(op: Op, operands: Sequence[Hashable]) -> Hashable:
    """Equal for two ops that compute the same, given something to tell their operands by."""
    if op.primitive is prim.constant:
        array = op.attrs["value"]
        return array.dtype, array.shape, array.tobytes()
    group: Any = frozenset if op.primitive in _COMMUTATIVE else tuple
    return op.primitive, group(operands), *sorted(op.attrs.items())


def _fold(op: Op) -> list[Value] | None:
    arrays = [operand.constant for operand in op.operands]
    if op.primitive in (prim.constant, prim.broadcast) or any(array is None for array in arrays):
        return None
    if op.free_sizes:
        return None
    sizes = [result.type.size for result in op.results]
    if any(size is None or size > _LARGEST_FOLDED for size in sizes) or op.size_operands:
        return None
    try:
        results = quiet_context().run(op.primitive.numpy, *arrays, **op.attrs)
        return [literal(np.asarray(result)) for result in listed(results)]
    except (ArithmeticError, IndexError, ValueError):
        return None  # it fails when it is run, if it ever is


def _apply_rules(op: Op, differentiable: bool) -> Value | list[Value] | None:
    general = _ELEMENTWISE_RULES if op.primitive.elementwise else ()
    for rule in (*general, *_RULES[op.primitive]):
        try:
            if not (differentiable and rule in _ERASING_RULES) and (replacement := rule(op)):
                return replacement
        except UndecidedSize:
            continue
    return None
