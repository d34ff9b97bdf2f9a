"""Brings the programs of format version 1 up to date.

Each of its ops had one result, so factorisations stacked their parts, and they took the symmetric
part of a matrix. Those ops are primitives outside the table, which decompose into today's.
"""

from collections.abc import Callable
from typing import NoReturn

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Builder, Op, Program, Value
from dy2stat.program.primitive import Operand, Primitive, Rule
from dy2stat.program.primitives.linalg.matrices import (
    as_row,
    solution_type,
    square_type,
    symmetric_part,
    tall_type,
)
from dy2stat.program.regions import Replay
from dy2stat.program.types import TensorType

RETIRED: dict[str, Primitive] = {}


class _Retired(Primitive):
    def __post_init__(self) -> None:
        RETIRED[self.name] = self


def migrate(program: Program) -> Program:
    """The same function without the `RETIRED` primitives."""
    if not any(isinstance(op.primitive, _Retired) for op in program.body.walk()):
        return program
    with Builder() as builder:
        block = builder.block
        block.results = _Migration().block(program.body, block.add_params_like(program.inputs))
    return Program(block, program.name, program.assumptions)


class _Migration(Replay):
    def op(self, op: Op, operands: list[Value]) -> list[Value]:
        if isinstance(op.primitive, _Retired) and op.primitive.decomposition:
            return [op.primitive.decomposition(*operands, **op.attrs)]
        return super().op(op, operands)


def _never_runs(*_: object, **__: object) -> NoReturn:
    raise TypeError("an op of format version 1 has to be migrated before it runs")


def _retire(name: str, infer: Callable[..., TensorType], replacement: Rule) -> None:
    _Retired(name, infer, _never_runs, decomposition=replacement)


def _triangular_type(a: TensorType, b: TensorType, *, lower: bool) -> TensorType:
    return solution_type(a, b)


def _stacked_type(a: TensorType, squares: int, rows: int) -> TensorType:
    """The rows of `a`, followed by that many square blocks and further rows."""
    *batch, height, width = tall_type(a).shape
    total = None if height is None or width is None else height + squares * width + rows
    return TensorType(a.dtype, (*batch, total, width))


def _stacked(*parts: Value) -> Operand:
    return prim.concat(*parts, axis=parts[0].ndim - 2)


def _slogdet(a: Value) -> Operand:
    parts = [prim.reshape(x, sizes=(1, *prim.shape_of(x))) for x in prim.slogdet(a)]
    return prim.concat(*parts, axis=0)


def _eigh(a: Value) -> Operand:
    values, vectors = prim.eigh(symmetric_part(a), oriented=False)
    return _stacked(vectors, as_row(values))


def _svd(a: Value) -> Operand:
    u, values, v = prim.svd(a, oriented=False)
    return _stacked(u, v, as_row(values))


_retire("solve", solution_type, lambda a, b: prim.solve(a, b, transpose=False, check=True))
_retire(
    "solve_triangular",
    _triangular_type,
    lambda a, b, lower: prim.solve_triangular(
        a, b, lower=lower, transpose=False, unit=False, check=True
    ),
)
_retire("slogdet", lambda a: TensorType(square_type(a).dtype, (2, *a.shape[:-2])), _slogdet)
_retire("cholesky", square_type, lambda a: prim.cholesky(symmetric_part(a), check=True)[0])
_retire("eigh", lambda a: _stacked_type(square_type(a), squares=0, rows=1), _eigh)
_retire("qr", lambda a: _stacked_type(a, squares=1, rows=0), lambda a: _stacked(*prim.qr(a)))
_retire("svd", lambda a: _stacked_type(a, squares=1, rows=1), _svd)
