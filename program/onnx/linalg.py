"""ONNX rules for the linear algebra that takes a fixed number of steps, as loops over columns."""

from collections.abc import Callable

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.onnx.graph import Graph, Wire
from dy2stat.program.onnx.lowering import lowers
from dy2stat.program.onnx.subgraphs import fail_if, repeat
from dy2stat.program.types import INT64


def _coordinates(graph: Graph, square: Wire) -> tuple[Wire, Wire]:
    columns = graph.arange(square.size(-1))
    return columns.to("Unsqueeze", [1]), columns


def _column(x: Wire, k: Wire) -> Wire:
    return x.to("Gather", [k], axis=-1)


def _row(x: Wire, k: Wire) -> Wire:
    return x.to("Gather", [k], axis=-2)


def _transposed(x: Wire, ndim: int) -> Wire:
    return x.to("Transpose", perm=[*range(ndim - 2), ndim - 1, ndim - 2])


def _any(mask: Wire) -> Wire:
    return mask.cast(INT64).to("ReduceSum", keepdims=0) > 0


def _for_each_column(
    graph: Graph, square: Wire, matrices: list[Wire], step: Callable[..., list[Wire]]
) -> list[Wire]:
    always = graph.constant(np.True_)
    carries = [each.shaped((None,) * square.ndim) for each in matrices]
    count = graph.lift(square.size(-1))
    return repeat(graph, count, always, carries, lambda k, state: [always, *step(k, *state)])


def _eliminate(graph: Graph, square: Wire, augmented: Wire) -> list[Wire]:
    """Gauss-Jordan with partial pivoting: the reduced matrix, and a column of the pivots.

    A pivot is negated if it took a swap, so their product is the determinant.
    """
    rows, _ = _coordinates(graph, square)

    def step(k: Wire, matrix: Wire, pivots: Wire) -> list[Wire]:
        candidates = (rows < k).where(-1, abs(_column(matrix, k)))
        best = candidates.to("ArgMax", axis=-2, dtype=INT64)
        chosen = rows.equals(best).where(matrix, 0).to("ReduceSum", [-2])
        swapped = rows.equals(best).where(_row(matrix, k), matrix)
        pivot = _column(chosen, k)
        unit = chosen / pivot.equals(0).where(1, pivot)
        return [
            rows.equals(k).where(unit, swapped - _column(swapped, k) * unit),
            rows.equals(k).where(best.equals(k).where(pivot, -pivot), pivots),
        ]

    pivots = graph.zeros([*square.sizes()[:-1], 1], square.dtype)
    return _for_each_column(graph, square, [augmented, pivots], step)


@lowers(prim.solve)
def _solve(graph: Graph, a: Wire, b: Wire) -> Wire:
    reduced, pivots = _eliminate(graph, a, a.to("Concat", b, axis=-1))
    fail_if(_any(pivots.equals(0)), "ValueError: the matrix is singular")
    side = a.size(-1)
    return reduced.to("Slice", [side], [side + b.size(-1)], [-1])


@lowers(prim.solve_triangular)
def _solve_triangular(graph: Graph, a: Wire, b: Wire, *, lower: bool) -> Wire:
    return _solve(graph, a.to("Trilu", upper=int(not lower)).shaped(a.shape), b)


@lowers(prim.det)
def _det(graph: Graph, a: Wire) -> Wire:
    return _eliminate(graph, a, a)[1].to("ReduceProd", [a.ndim - 2, a.ndim - 1], keepdims=0)


@lowers(prim.slogdet)
def _slogdet(graph: Graph, a: Wire) -> Wire:
    pivots, axes = _eliminate(graph, a, a)[1].to("Unsqueeze", [0]), [a.ndim - 1, a.ndim]
    sign = pivots.to("Sign").to("ReduceProd", axes, keepdims=0)
    return sign.to("Concat", abs(pivots).to("Log").to("ReduceSum", axes, keepdims=0), axis=0)


@lowers(prim.cholesky)
def _cholesky(graph: Graph, a: Wire) -> Wire:
    rows, columns = _coordinates(graph, a)

    def step(k: Wire, rest: Wire, factor: Wire) -> list[Wire]:
        pivot = _row(_column(rest, k), k)
        fail_if(_any(~(pivot > 0)), "ValueError: the matrix is not positive definite")
        column = (rows < k).where(0, _column(rest, k) / pivot.to("Sqrt"))
        return [
            rest - column * _transposed(column, a.ndim),
            columns.equals(k).where(column, factor),
        ]

    return _for_each_column(graph, a, [(a + _transposed(a, a.ndim)) / 2, a], step)[1]
