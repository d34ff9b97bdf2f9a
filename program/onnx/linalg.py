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


def _best_pivot(matrix: Wire, rows: Wire, k: Wire) -> Wire:
    candidates: Wire = (rows < k).where(-1, abs(_column(matrix, k)))
    return candidates.to("ArgMax", axis=-2, dtype=INT64)


def _swapped(matrix: Wire, rows: Wire, k: Wire, other: Wire) -> Wire:
    chosen = rows.equals(other).where(matrix, 0).to("ReduceSum", [-2])
    return rows.equals(k).where(chosen, rows.equals(other).where(_row(matrix, k), matrix))


def _eliminate(graph: Graph, square: Wire, augmented: Wire) -> list[Wire]:
    """Gauss-Jordan with partial pivoting: the reduced matrix, and a column of the pivots.

    A pivot is negated if it took a swap, so their product is the determinant.
    """
    rows, _ = _coordinates(graph, square)

    def step(k: Wire, matrix: Wire, pivots: Wire) -> list[Wire]:
        best = _best_pivot(matrix, rows, k)
        swapped = _swapped(matrix, rows, k, best)
        chosen = _row(swapped, k)
        pivot = _column(chosen, k)
        unit = chosen / pivot.equals(0).where(1, pivot)
        return [
            rows.equals(k).where(unit, swapped - _column(swapped, k) * unit),
            rows.equals(k).where(best.equals(k).where(pivot, -pivot), pivots),
        ]

    pivots = graph.zeros([*square.sizes()[:-1], 1], square.dtype)
    return _for_each_column(graph, square, [augmented, pivots], step)


def _fail_if_singular(pivots: Wire) -> None:
    fail_if(_any(pivots.equals(0)), "ValueError: the matrix is singular")


def _solution(graph: Graph, a: Wire, b: Wire) -> list[Wire]:
    """The solution, and the pivots of `_eliminate`."""
    reduced, pivots = _eliminate(graph, a, a.to("Concat", b, axis=-1))
    side = a.size(-1)
    return [reduced.to("Slice", [side], [side + b.size(-1)], [-1]), pivots]


def _product(pivots: Wire, ndim: int, keepdims: int = 0) -> Wire:
    return pivots.to("ReduceProd", [ndim - 2, ndim - 1], keepdims=keepdims)


def _identity(graph: Graph, square: Wire) -> Wire:
    rows, columns = _coordinates(graph, square)
    return rows.equals(columns).cast(square.dtype).to("Expand", square.dims())


@lowers(prim.solve)
def _solve(graph: Graph, a: Wire, b: Wire, *, transpose: bool, check: bool) -> Wire:
    x, pivots = _solution(graph, _transposed(a, a.ndim).shaped(a.shape) if transpose else a, b)
    if check:
        _fail_if_singular(pivots)
    return x


@lowers(prim.solve_triangular)
def _solve_triangular(
    graph: Graph, a: Wire, b: Wire, *, lower: bool, transpose: bool, unit: bool, check: bool
) -> Wire:
    rows, columns = _coordinates(graph, a)
    triangle, diagonal = a.to("Trilu", upper=int(not lower)), rows.equals(columns)
    if unit or not check:
        triangle = (diagonal if unit else diagonal & a.equals(0)).where(1, triangle)
    return _solve(graph, triangle.shaped(a.shape), b, transpose=transpose, check=check)


@lowers(prim.det)
def _det(graph: Graph, a: Wire) -> Wire:
    return _product(_eliminate(graph, a, a)[1], a.ndim)


@lowers(prim.slogdet)
def _slogdet(graph: Graph, a: Wire) -> list[Wire]:
    pivots = _eliminate(graph, a, a)[1]
    logarithm = abs(pivots).to("Log").to("ReduceSum", [a.ndim - 2, a.ndim - 1], keepdims=0)
    return [_product(pivots.to("Sign"), a.ndim), logarithm]


def _determinant_and_inverse_transposed(graph: Graph, a: Wire) -> list[Wire]:
    """A singular matrix fails. Its cofactors would take an SVD, which ONNX lacks."""
    inverse, pivots = _solution(graph, a, _identity(graph, a).shaped(a.shape))
    _fail_if_singular(pivots)
    return [_product(pivots, a.ndim, keepdims=1), _transposed(inverse, a.ndim)]


@lowers(prim.cofactors)
def _cofactors(graph: Graph, a: Wire) -> Wire:
    determinant, inverse = _determinant_and_inverse_transposed(graph, a)
    return determinant * inverse


@lowers(prim.cofactors_slope)
def _cofactors_slope(graph: Graph, a: Wire, direction: Wire) -> Wire:
    determinant, inverse = _determinant_and_inverse_transposed(graph, a)
    trace = (inverse * direction).to("ReduceSum", [a.ndim - 2, a.ndim - 1])
    inverse_slope = inverse.to("MatMul", _transposed(direction, a.ndim)).to("MatMul", inverse)
    return determinant * (trace * inverse - inverse_slope)


def _row_numbers(graph: Graph, x: Wire) -> Wire:
    return graph.arange(x.size(-2)).to("Unsqueeze", [1])


@lowers(prim.lu)
def _lu(graph: Graph, a: Wire) -> list[Wire]:
    rows, columns = _row_numbers(graph, a), graph.arange(a.size(-1))

    def step(k: Wire, matrix: Wire, swaps: Wire) -> list[Wire]:
        best = _best_pivot(matrix, rows, k)
        matrix = _swapped(matrix, rows, k, best)
        pivot = _column(_row(matrix, k), k)
        factors = _column(matrix, k) / pivot.equals(0).where(1, pivot)
        updated = (columns > k).where(matrix - factors * _row(matrix, k), matrix)
        matrix = (rows > k).where(columns.equals(k).where(factors, updated), matrix)
        return [matrix, columns.equals(k).where(best, swaps)]

    swaps = graph.zeros([*a.sizes()[:-2], 1, a.size(-1)], INT64)
    factors, swaps = _for_each_column(graph, a, [a, swaps], step)
    return [factors, swaps.to("Squeeze", [a.ndim - 2])]


@lowers(prim.swap_rows)
def _swap_rows(graph: Graph, x: Wire, pivots: Wire, *, reverse: bool) -> Wire:
    rows, height = _row_numbers(graph, x), graph.lift(x.size(-2))
    listed = pivots.to("Unsqueeze", [x.ndim - 2]).shaped((*pivots.shape[:-1], 1, pivots.shape[-1]))

    def step(k: Wire, matrix: Wire) -> list[Wire]:
        k = pivots.size(-1) - 1 - k if reverse else k
        other = _column(listed, k)
        return [_swapped(matrix, rows, k, ((other > k) & (other < height)).where(other, k))]

    return _for_each_column(graph, listed, [x], step)[0]


@lowers(prim.cholesky)
def _cholesky(graph: Graph, a: Wire, *, check: bool) -> list[Wire]:
    rows, columns = _coordinates(graph, a)

    def step(k: Wire, rest: Wire, factor: Wire, status: Wire) -> list[Wire]:
        pivot = _row(_column(rest, k), k)
        column = (rows < k).where(0, _column(rest, k) / pivot.to("Sqrt"))
        return [
            rest - column * _transposed(column, a.ndim),
            columns.equals(k).where(column, factor),
            (status.equals(0) & ~(pivot > 0)).where(k + 1, status),
        ]

    status = graph.zeros([*a.sizes()[:-2], 1, 1], INT64)
    _, factor, status = _for_each_column(graph, a, [a, a, status], step)
    if check:
        fail_if(_any(status > 0), "ValueError: the matrix is not positive definite")
    else:
        factor = (status > 0).where(_identity(graph, a), factor)
    return [factor, status.to("Squeeze", [a.ndim - 2, a.ndim - 1])]
