"""Finds which of a traced program's unknown sizes are equal, or sums and products of others.

A traced type says only None. Here the type rules run again, on a symbol for each such size.
"""

from collections.abc import Sequence

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.simplify.size_values import as_size
from dy2stat.program.sizes import (
    Caution,
    Dim,
    Equations,
    SizeScope,
    SizeSymbol,
    UndecidedSize,
    at_most,
    greatest,
)
from dy2stat.program.types import COUNT, TensorType


class SizeAnalysis:
    """Answers for any value of `root`, or of a region under way in it, while it is being built.

    `examples` has the shapes of inputs in the call being traced, if `decide` may go by them.
    """

    def __init__(self, root: Block) -> None:
        self.scope = SizeScope()
        self.scope.caution = Caution.NONE
        self.sources: dict[SizeSymbol, tuple[Value, int]] = {}  # the input and its axis
        self.examples: dict[Value, Sequence[int]] = {}
        self._root = root
        self._equations = Equations()
        self._shapes: dict[Value, tuple[int, ...]] = {}
        self._scalars: dict[Value, int] = {}
        self._named: dict[str, int] = {}

    def shape(self, value: Value) -> tuple[int, ...]:
        """Ints and Dims. Two that are `==` are equal in every call that does not raise."""
        if value.type.is_static:
            return value.static_shape
        self._visit(value)
        return tuple(map(self._equations.applied, self._shapes[value]))

    def learn(self, op: Op) -> None:
        """Take in what the op shows about its operands, even if nothing asks for its results."""
        for result in op.results:
            self.shape(result)

    def size(self, scalar: Value) -> int:
        """An int64 scalar as a size."""
        if scalar not in self._scalars:
            size = as_size(scalar, self._known)
            self._scalars[scalar] = self._fresh() if size is None else size
        return self._equations.applied(self._scalars[scalar])

    def decide(self, condition: Value) -> bool | None:
        """A bool scalar in this call, if the inputs' sizes decide it. `scope` gains the guards."""
        with self.scope.cautious(Caution.ANY):
            holds = as_size(condition, lambda x: self._known(x) if x.made_by(prim.dim) else None)
        return None if holds is None else bool(holds)

    def _known(self, scalar: Value) -> int | None:
        if read := scalar.made_by(prim.dim):
            with self.scope.cautious(Caution.NONE):
                return self.shape(read.operands[0])[read.attrs["axis"]]
        return self.size(scalar) if scalar in self._scalars else None

    def _fresh(self) -> Dim:
        return SizeSymbol(self.scope, f"k{next(self.scope.bindings)}", 0, binder=self).size

    def _visit(self, value: Value) -> None:
        """Without recursion, since a value may have any number of ancestors."""
        pending = [value]
        while pending:
            x = pending[-1]
            op = x.producer
            if x in self._shapes:
                pending.pop()
            elif op is None:
                self._shapes[x] = self._param_shape(x)
            elif unseen := [y for y in _shaped_sources(op) if y not in self._shapes]:
                pending += unseen
            else:
                for result, shape in zip(op.results, self._result_shapes(op)):
                    self._shapes[result] = tuple(self._fresh() if n is None else n for n in shape)

    def _param_shape(self, param: Value) -> tuple[int, ...]:
        if param.block is not self._root:
            return tuple(self._fresh() if size is None else size for size in param.shape)
        return tuple(
            self._input_size(param, i) if n is None else n for i, n in enumerate(param.shape)
        )

    def _input_size(self, param: Value, axis: int) -> int:
        name, example = param.size_name(axis), self.examples.get(param)
        if name in self._named:
            return self._named[name]
        label = name or f"{param.name}.shape[{axis}]"
        symbol = SizeSymbol(
            self.scope, label, example[axis] if example else 0, None if example else self
        )
        symbol.low = 0
        self.sources[symbol] = param, axis
        return self._named.setdefault(name, symbol.size) if name else symbol.size

    def _result_shapes(self, op: Op) -> list[Sequence[int | None]]:
        if op.primitive is prim.custom_vjp:
            return [self.shape(x) for x in op.operands[: len(op.results)]]
        declared: list[Sequence[int | None]] = [result.shape for result in op.results]
        if op.regions:
            return declared
        operands = op.operands[: len(op.operands) - op.size_operands]
        types, attrs = [TensorType(x.dtype, self.shape(x)) for x in operands], op.attrs
        if op.size_operands:
            attrs = attrs | {"sizes": tuple(map(self._length, op.sizes))}
        self.scope.doubts.clear()
        try:
            inferred = op.primitive.infer(*types, **attrs)
        except (UndecidedSize, TypeError, ValueError):
            return declared
        if op.results[0].block is self._root:  # an op in a region may never run
            for pair in self.scope.doubts:
                self._equations.add(*pair)
        return [type.shape for type in (inferred if isinstance(inferred, list) else [inferred])]

    def _length(self, size: int | Value) -> int:
        if not isinstance(size, Value):
            return size
        length = self.size(size)
        # The op has run, so it is not negative, though that may be hard to prove.
        return length if at_most(0, length) else greatest(length, 0)


def _shaped_sources(op: Op) -> list[Value]:
    """The operands of unknown shape, and the scalars that may have been computed from such."""
    return [x for x in op.operands if not x.type.is_static or (x.type == COUNT and x.producer)]
