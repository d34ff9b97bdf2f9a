"""A rewriter that gives sizes names, and shows that those which must agree do."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Self

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value, current_origin, emit, literal
from dy2stat.program.simplify.rewriter import IsLowered, Rewriter
from dy2stat.program.simplify.size_values import as_size
from dy2stat.program.sizes import (
    Dim,
    Equations,
    SizeMismatch,
    SizeScope,
    SizeSymbol,
    UndecidedSize,
    assume,
    is_concrete,
    symbols_in,
    typical,
)
from dy2stat.program.sizes.ops import (
    PlanPrimitive,
    bind_size,
    forget_sizes,
    require_sizes,
    with_sizes,
)

# Ops that copy runs of elements, and are as fast on a shape that they read as they run.
_COPYING = {prim.dim, prim.put, prim.concat, prim.slice_, prim.unslice, prim.reshape, prim.nonzero}
_WINDOWS = (prim.slice_, prim.unslice)
_GUESSED_SIZE = 256
_MASK_SPARSITY = 4


class SizeRewriter(Rewriter):
    """Each op that it appends either has shapes that provably fit, or checks them as it runs."""

    def __init__(
        self,
        parent: Self | None = None,
        is_lowered: IsLowered | None = None,
        scope: SizeScope | None = None,
        equations: Equations | None = None,
    ) -> None:
        super().__init__(parent, is_lowered=is_lowered)
        self.scope: SizeScope = parent.scope if parent else scope or SizeScope()
        self.equations: Equations = parent.equations if parent else equations or Equations()
        self.outer = parent
        self.sizes: dict[Value, int] = {}
        self.checked: set[frozenset[int]] = set(parent.checked if parent else ())

    def append(self, op: Op) -> list[Value]:
        if op.regions or op.primitive.effect or isinstance(op.primitive, PlanPrimitive):
            return super().append(op)
        if op.size_operands and not op.primitive.elementwise:
            self._name_size_operands(op)
        if op.primitive not in _COPYING:
            op.operands = [x if x.type.is_static else self._named(x) for x in op.operands]
        if op.free_sizes:
            self._reconcile(op)
        results = super().append(op)
        return [self._named(results[0])] if op.primitive is prim.nonzero else results

    def size_of(self, scalar: Value) -> int | None:
        """The scalar as an int, a Dim or a bool, if it is one. This may leave guards."""
        size = as_size(scalar, self._known)
        if size is not None:
            self.sizes[scalar] = size
        return size

    def _known(self, scalar: Value) -> int | None:
        scope: SizeRewriter | None = self
        while scope and scalar not in scope.sizes:
            scope = scope.outer
        return scope.sizes[scalar] if scope else None

    # Naming

    def _name_size_operands(self, op: Op) -> None:
        sizes: list[int | Value] = []
        for position, size in enumerate(op.sizes):
            if isinstance(size, Value):
                is_start = op.primitive in _WINDOWS and position == 0
                named = self.size_of(size) if is_start else self._length(size, op)
                size = size if named is None or (type(named) is int and named < 0) else named
            sizes.append(size)
        left = [size for size in sizes if isinstance(size, Value)]
        op.operands = op.operands[: -op.size_operands] + left
        op.attrs = op.attrs | {"sizes": tuple(None if type(n) is Value else n for n in sizes)}

    def _length(self, scalar: Value, user: Op | None = None) -> int | None:
        """The scalar as a size that is not negative. If data decides it, that is a new symbol."""
        size = self.size_of(scalar)
        try:
            if size is not None:
                return size if size >= 0 else None
        except UndecidedSize:
            pass
        if user and user.primitive in _COPYING:
            return None
        shown = user.operands[-user.size_operands :] if user else []
        attrs = {"sizes": user.attrs["sizes"] if user else ()}
        binder = Op(bind_size, [scalar, *shown], attrs, current_origin())
        name = f"k{next(self.scope.bindings)}"
        symbol = SizeSymbol(self.scope, name, _guess(scalar), binder)
        binder.attrs["symbol"] = symbol
        self.block.append(binder)
        self.sizes[scalar] = symbol.size
        return symbol.size

    def _named(self, x: Value) -> Value:
        shape = [
            self._length(literal(prim.dim(x, axis=axis))) if size is None else size
            for axis, size in enumerate(x.shape)
        ]
        return x if None in shape else emit(with_sizes, [x], {"shape": tuple(shape)})

    # Agreement

    def _reconcile(self, op: Op) -> None:
        """Make the sizes that the op's type rule takes to be equal the same, or forget them."""
        scope, settled = self.scope, set()
        try:
            while True:
                scope.doubts.clear()
                scope.stretches.clear()
                op.infer()
                if scope.stretches:
                    pair = _unstretched(*scope.stretches[0])
                elif unsettled := [pair for pair in scope.doubts if pair not in settled]:
                    pair = unsettled[0]
                else:
                    return
                settled.add(pair)
                self._equate(op, *pair)
        except UndecidedSize:
            self._forget(op)

    def _equate(self, op: Op, a: int, b: int) -> None:
        is_guarded = all(symbol.binder is None for symbol in symbols_in([a, b]))
        if not is_guarded and frozenset((a, b)) not in self.checked:
            self.checked.add(frozenset((a, b)))
            types = tuple(x.type for x in op.operands[: len(op.operands) - op.size_operands])
            settings = tuple(op.attrs.items())
            attrs = {"pair": (a, b), "rule": op.primitive, "types": types, "settings": settings}
            emit(require_sizes, [], attrs)
        elif is_guarded and typical(a) != typical(b):
            raise SizeMismatch(f"sizes {typical(a)} and {typical(b)} differ", a - b)
        elif is_guarded:
            assume(a - b)
            assume(b - a)
            self.equations.add(a, b)
        kept, dropped = sorted((a, b), key=_age)

        def renamed(sizes: Sequence[int | None]) -> tuple[int | None, ...]:
            return tuple(kept if size == dropped else size for size in sizes)

        for position, x in enumerate(op.operands):
            # A check comes before `with_sizes`, and so before the op, wherever that is moved.
            if x.type.is_static and (dropped in x.shape or not (position or is_guarded)):
                op.operands[position] = emit(with_sizes, [x], {"shape": renamed(x.shape)})
        if "sizes" in op.attrs:
            op.attrs = op.attrs | {"sizes": renamed(op.attrs["sizes"])}

    def _forget(self, op: Op) -> None:
        """Leave the op to a kernel that reads shapes as it runs."""
        count = len(op.operands) - op.size_operands
        operands = [_unnamed(x) for x in op.operands[:count]]
        if "sizes" in op.attrs:
            sizes = [literal(n) if isinstance(n, Dim) else n for n in op.sizes]
            operands += [size for size in sizes if isinstance(size, Value)]
            op.attrs = op.attrs | {"sizes": tuple(None if type(n) is Value else n for n in sizes)}
        op.operands = operands


def _unstretched(a: int, b: int) -> tuple[int, int]:
    """Two sizes that broadcast in this call, as the equation that makes them do so."""
    if any(symbol.binder for symbol in symbols_in([a, b])):
        raise UndecidedSize(f"{a} or {b} may be 1")
    if typical(a) != typical(b):
        for size in (a, b):
            if isinstance(size, Dim) and size.hint == 1:
                return size, 1
    return a, b


def _age(size: int) -> tuple[int, int]:
    """Constants come first, and then sizes by the last symbol that they need."""
    if not isinstance(size, Dim):
        return -1, 0
    return max(size.symbols).serial, max(x.serial for x in itertools.chain(*size.terms))


def _unnamed(x: Value) -> Value:
    while op := x.made_by(with_sizes):
        x = op.operands[0]
    return x if is_concrete(x.shape) else emit(forget_sizes, [x], {})


def _guess(scalar: Value) -> int:
    """A typical value for a size that data decides."""
    read = scalar.made_by(prim.dim)
    search = read and read.operands[0].made_by(prim.nonzero)
    if search and (length := search.operands[0].shape[0]):
        return max(typical(length) // _MASK_SPARSITY, 1)
    return _GUESSED_SIZE
