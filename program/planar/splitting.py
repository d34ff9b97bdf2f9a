"""Replaces each complex value by its real and its imaginary part."""

from collections.abc import Callable, Sequence
from typing import Any

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Builder, Op, Value, literal, originating
from dy2stat.program.planar.arithmetic import FORMULAS, Parts, of_real
from dy2stat.program.planar.ops import deinterleave, fft, interleave
from dy2stat.program.primitive import Primitive, listed, merge_sizes
from dy2stat.program.regions import emit_like, zeros_like
from dy2stat.program.sizes.ops import forget_sizes, with_sizes
from dy2stat.program.types import BOOL, DType, TensorType, real_dtype


def has_complex(block: Block) -> bool:
    return any(x.is_complex for op in block.walk() for x in (*op.operands, *op.results))


def split_complex(root: Block) -> None:
    """The program's own inputs and results stay complex, and so does what Python is handed."""
    splitter = _Splitter()
    with Builder(root):
        splitter.split_ops(root)
        root.results = [*map(splitter.whole, root.results)]


class _Splitter:
    """Splits one block. A complex value with no entry in `_new` lies interleaved in memory."""

    def __init__(self) -> None:
        self._new: dict[Value, Value | Parts] = {}

    def whole(self, x: Value) -> Value:
        new = self._new.get(x, x)
        return prim.as_complex(interleave(new.re, new.im)) if isinstance(new, Parts) else new

    def _split(self, x: Value) -> Any:
        """`Parts` for a complex value, and otherwise the value that has taken its place."""
        if x in self._new or not x.is_complex:
            return self._new.get(x, x)
        return Parts(*deinterleave(prim.as_real(x)))

    def _flat(self, values: Sequence[Value]) -> list[Value]:
        return [part for x in values for part in _listed(self._split(x))]

    def _define_flat(self, values: Sequence[Value]) -> list[Value]:
        """Two new params or results in the place of each complex one."""
        for x in values:
            if x.is_complex:
                type = TensorType(real_dtype(x.dtype), x.shape)
                self._new[x] = Parts(*[Value(type, x.block, x.producer) for _ in range(2)])
        return self._flat(values)

    def split_ops(self, block: Block) -> None:
        ops, block.ops = block.ops, []
        for op in ops:
            with originating(op.origin):
                if op.regions:
                    self._split_ports(op)
                elif (result := self._result(op)) is not None:
                    self._new[op.result] = result
                    continue
                else:
                    op.operands = [*map(self.whole, op.operands)]
            block.ops.append(op)

    def _split_ports(self, op: Op) -> None:
        if op.primitive is prim.loop:
            groups = prim.loop_inputs(op, op.operands[2:])[:2]
            carries, sequences = (sum(1 + x.is_complex for x in group) for group in groups)
            op.attrs = op.attrs | {"carries": carries, "sequences": sequences}
        op.operands, op.results = self._flat(op.operands), self._define_flat(op.results)
        for region in op.regions:
            inner = _Splitter()
            with Builder(region):
                region.params = inner._define_flat(region.params)
                inner.split_ops(region)
                region.results = inner._flat(region.results)

    def _result(self, op: Op) -> Parts | Value | None:
        """What replaces an op's result, or None if it stays and takes complex operands whole."""
        primitive = op.primitive
        if not any(x.is_complex for x in (*op.operands, *op.results)):
            return None
        if primitive is prim.constant:
            return Parts(*[literal(part(op.attrs["value"]).copy()) for part in _BOTH_PARTS])
        if primitive in (prim.dim, prim.as_real):
            z = self._new.get(op.operands[0], op.operands[0])
            if primitive is prim.dim:
                return emit_like(op, [z.re if isinstance(z, Parts) else prim.as_real(z)])[0]
            return interleave(z.re, z.im) if isinstance(z, Parts) else None
        if rule := _RULES.get(primitive):
            operands, attrs = merge_sizes([*map(self._split, op.operands)], op.attrs)
            return rule(*operands, **attrs)
        if (primitive.is_linear and primitive is not prim.as_complex) or primitive in _RENAMINGS:
            sides = [_listed(self._split(x)) for x in op.operands]
            return Parts(*[emit_like(op, [each[i] for each in sides])[0] for i in (0, -1)])
        return None


def _listed(x: Parts | Value) -> list[Value]:
    return [x.re, x.im] if isinstance(x, Parts) else [x]


def _complex(re: Value, im: Value) -> Parts:
    if re.shape == im.shape and re.type.is_static:
        return Parts(re, im)
    return Parts(re + zeros_like(im), im + zeros_like(re))


def _cast(x: Parts | Value, dtype: DType) -> Parts | Value:
    parts = [prim.cast(part, dtype=real_dtype(dtype)) for part in _listed(x)]
    if dtype == BOOL:
        return parts[0] | parts[1]
    return Parts(*parts) if isinstance(x, Parts) else of_real(*parts)


def _fourier(
    x: Parts | Value, axis: int, inverse: bool, real: bool, sizes: Sequence[Any], **_: Any
) -> Parts | Value:
    """`choose_algorithms` has taken the scaling out. An inverse is the transform of the mirror."""
    if inverse and isinstance(x, Parts):
        x = x.conj() if real else x.swapped()
    results: list[Value] = listed(fft(*_listed(x), axis=axis, real=real, sizes=sizes))
    if real:
        return results[0]
    y = Parts(*results)
    return y if not inverse else y.swapped() if isinstance(x, Parts) else y.conj()


_BOTH_PARTS = (prim.real, prim.imag)
_RENAMINGS = (with_sizes, forget_sizes)
_RULES: dict[Primitive, Callable[..., Parts | Value]] = {
    **FORMULAS,
    prim.complex_: _complex,
    prim.cast: _cast,
    prim.fourier: _fourier,
}
