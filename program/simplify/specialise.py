"""Fits a program to the inputs of one call, and to all others that differ only in free sizes."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Program, Value, current_builder, literal
from dy2stat.program.simplify.driver import ForExecution, rebuilt, simplify
from dy2stat.program.simplify.rewriter import IsLowered
from dy2stat.program.simplify.size_rewriter import SizeRewriter
from dy2stat.program.sizes import (
    Caution,
    Equations,
    SizeScope,
    SizeSymbol,
    at_most,
    symbols_in,
    value_of,
)
from dy2stat.program.sizes.ops import bind_size, size_value
from dy2stat.program.types import Array, TensorType


class FreeSizes(NamedTuple):
    """A plan holds for inputs of `types`, each free size a symbol, under the guards of `scope`."""

    types: Sequence[TensorType]
    scope: SizeScope

    def accepts(self, inputs: Sequence[Array | TensorType], leniently: bool = False) -> bool:
        """What the native entry checks. Inputs of other types are for that to refuse."""
        given = {
            symbol: size or 0
            for type, array in zip(self.types, inputs)
            for symbol, size in zip(type.shape, array.shape)
        }
        return all(
            value_of(guard, lambda symbol: given.get(symbol.size, symbol.hint)) >= 0
            for guard, is_required in self.scope.guards.items()
            if is_required or not leniently
        )

    def describe(self) -> list[str]:
        symbols = sorted(symbols_in(size for type in self.types for size in type.shape))
        guards = self.scope.guards
        conditions = [
            f"{guard} {'==' if -guard in guards else '>='} 0"
            for position, guard in enumerate(guards)
            if -guard not in list(guards)[:position] and not at_most(0, guard)
        ]
        planned = ", ".join(f"{symbol} = {symbol.hint}" for symbol in symbols)
        where = f", and valid where {', '.join(conditions)}" if conditions else ""
        return [f"free sizes: planned at {planned}{where}"]


def specialise(
    program: Program,
    seen: Sequence[TensorType],
    is_lowered: IsLowered | None = None,
    exactly: bool = False,
) -> tuple[Program, FreeSizes | None]:
    """A simplified copy for inputs like those `seen`, or `exactly` like them."""
    scope, equations = SizeScope(), Equations()
    types = _with_symbols(program, seen, scope, equations, exactly)
    symbols = sorted(symbols_in(size for type in types for size in type.shape))
    free = FreeSizes(types, scope) if symbols else None
    while True:  # until the sizes that must be equal are so from the start
        solved = dict(equations.solved)
        scope.guards = {symbol.size - 1: True for symbol in symbols if symbol.hint}
        for symbol, size in solved.items():
            scope.guards |= dict.fromkeys([symbol.size - size, size - symbol.size], True)
        if exactly:
            return simplify(program, seen, is_lowered), free
        narrowed = [
            TensorType(dtype, tuple(size and equations.applied(size) for size in shape))
            for dtype, shape in types
        ]
        new_rewriter = partial(SizeRewriter, scope=scope, equations=equations)
        result = rebuilt(program, narrowed, new_rewriter, is_lowered, _ForSizes())
        if equations.solved == solved:
            return result, free


def _with_symbols(
    program: Program,
    seen: Sequence[TensorType],
    scope: SizeScope,
    equations: Equations,
    exactly: bool,
) -> list[TensorType]:
    types = []
    named: dict[str, SizeSymbol] = {}
    for value, type in zip(program.inputs, seen):
        shape = list(type.shape)
        for axis, size in enumerate(type.shape):
            if value.shape[axis] is None and size is not None:
                name = value.size_name(axis)
                label = name if name and name not in named else f"n{next(scope.bindings)}"
                symbol = SizeSymbol(scope, label, size)
                first = named.setdefault(name, symbol) if name else symbol
                if exactly or size == 0:
                    equations.solved[symbol] = size
                elif first is not symbol:
                    equations.solved[symbol] = first.size
                shape[axis] = symbol.size
        types.append(TensorType(type.dtype, tuple(shape)))
    return types


def _rewriter() -> SizeRewriter:
    builder = current_builder()
    assert isinstance(builder, SizeRewriter)
    return builder


class _ForSizes(ForExecution):
    """Also decides what depends on nothing but sizes."""

    def op(self, op: Op, operands: list[Value]) -> list[Value]:
        if op.primitive is prim.raise_ and _rewriter().size_of(operands[0]) == 0:
            return []
        results = super().op(op, operands)
        if op.primitive is bind_size:  # in a program that is simplified a second time
            op.attrs["symbol"].binder = current_builder().block.ops[-1]
        return results

    def cond(self, op: Op, operands: list[Value]) -> list[Value]:
        """A branch on sizes stays a branch, unless its arms need sizes of their own to fit."""
        rewriter, (predicate, *captured) = _rewriter(), operands
        with rewriter.scope.cautious(Caution.LOPSIDED):
            taken = rewriter.size_of(predicate)
        if taken is None:
            try:
                results = super().cond(op, operands)
            except ValueError:
                if (taken := rewriter.size_of(predicate)) is None:
                    raise
            else:
                is_sized = all(result.type.is_static for result in results)
                branch = results[0].made_by(prim.cond) if results else None
                if is_sized or not branch or (taken := rewriter.size_of(predicate)) is None:
                    return results
                rewriter.block.ops.remove(branch)
        return self.block(op.regions[0 if taken else 1], captured)

    def count(self, scalar: Value) -> int | None:
        return _rewriter().size_of(scalar)

    def same_in_each_trip(self, output: Value) -> Value | None:
        size = (op := output.made_by(size_value)) and op.attrs["size"]
        outer = [op for block in current_builder().visible for op in block.ops] if size else []
        if size and all(symbol.binder is None or symbol.binder in outer for symbol in size.symbols):
            return literal(size)
        return super().same_in_each_trip(output)
