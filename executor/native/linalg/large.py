"""Each primitive for one matrix that is too large for its routine on grids."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dy2stat.executor.native.linalg import blocked, elimination, orthogonal
from dy2stat.executor.native.linalg.grids import Grid, Loops
from dy2stat.executor.native.linalg.householder import Householder
from dy2stat.executor.native.linalg.lapack import Lapack
from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.matrix import Matrix, call_shared
from dy2stat.executor.native.site import Condition, Size
from dy2stat.program import primitives as prim
from dy2stat.program.primitive import Attrs, Primitive

LARGEST_BLOCKED = 500  # columns; beyond, LAPACK's packed and threaded matmuls are faster


def either_way(f: Function, condition: Condition) -> Iterator[bool]:
    """Yields the value of a condition that is known, and else both values, each in its branch."""
    if not isinstance(condition, Numeric):
        yield bool(condition)
        return
    branch = f.branch(condition)
    with branch.then():
        yield True
    with branch.otherwise():
        yield False


def _matrix(grid: Grid) -> Matrix:
    return Matrix(grid.data, grid.columns)


@dataclass
class LargeKernels:
    """The methods take an op's operands and then its results, as contiguous grids."""

    loops: Loops
    fail_if: Callable[[Numeric], None]
    needs_vectors: bool
    threads: int
    workspace: Pointer | None  # for `Householder`, if that is to take LAPACK's place

    def emit(self, primitive: Primitive, grids: Sequence[Grid], attrs: Attrs) -> None:
        kernels: dict[Primitive, Callable[..., None]] = {
            prim.lu: self.lu,
            prim.swap_rows: self.swap_rows,
            prim.solve_triangular: self.solve_triangular,
            prim.cholesky: self.cholesky,
            prim.qr: self.qr,
            prim.eigh: self.eigh,
            prim.svd: self.svd,
        }
        kernels[primitive](*grids, **attrs)

    @property
    def f(self) -> Function:
        return self.loops.f

    def _lapack(self, like: Grid) -> Lapack:
        return Lapack(self.f, like.data, self.fail_if)

    def _orthogonal(self, like: Grid) -> Lapack | Householder:
        if self.workspace is None:
            return self._lapack(like)
        return Householder(self.f, self.workspace.cast(like.dtype), self.threads, self.fail_if)

    def _is_blocked(self, side: Size) -> Condition:
        return self.f.module.is_standalone or side <= LARGEST_BLOCKED

    def _copy(self, goal: Grid, source: Grid) -> Matrix:
        self.f.copy(goal.data, source.data, source.rows * source.columns)
        return _matrix(goal)

    def lu(self, a: Grid, factors: Grid, pivots: Grid) -> None:
        for is_blocked in either_way(self.f, self._is_blocked(a.columns)):
            if is_blocked:
                call_shared(self.f, blocked.lu, self._copy(factors, a), pivots.data, *a.shape)
                self.fail_if(elimination.has_doubtful_pivot(self.loops, factors))
            else:
                self._lapack(a).lu(_matrix(a), _matrix(factors), pivots.data, *a.shape)

    def swap_rows(self, b: Grid, pivots: Grid, result: Grid, *, reverse: bool) -> None:
        x = self._copy(result, b)
        blocked.swap_rows(self.f, x, pivots.data, *b.shape, pivots.columns, reverse)

    def solve_triangular(
        self,
        a: Grid,
        b: Grid,
        result: Grid,
        *,
        lower: bool,
        transpose: bool,
        unit: bool,
        check: bool,
    ) -> None:
        f, x = self.f, self._copy(result, b)
        if check and not unit:
            self.fail_if(elimination.has_zero_pivot(self.loops, a))
        for is_vector in either_way(f, b.columns == 1):
            if is_vector:
                form = {"lower": lower, "transpose": transpose, "unit": unit}
                call_shared(f, blocked.solve_vector, _matrix(a), x.data, a.rows, **form)
                continue
            is_ours = self._is_blocked(a.rows)
            if not (unit or check or is_ours is True):  # to BLAS, a zero pivot does not count as 1
                is_ours = elimination.has_zero_pivot(self.loops, a) | is_ours
            for is_blocked in either_way(f, is_ours):
                if is_blocked:
                    triangle, form = _matrix(a).transposed(transpose), {"lower": lower != transpose}
                    blocked.solve_in_parts(
                        f, triangle, x, *b.shape, self.threads, **form, unit=unit
                    )
                else:
                    self._lapack(a).solve_triangular(
                        a.data, x.data, *b.shape, lower, transpose, unit
                    )

    def cholesky(self, a: Grid, factor: Grid, status: Grid, *, check: bool) -> None:
        arguments = _matrix(a), _matrix(factor), status.data, a.rows
        for is_blocked in either_way(self.f, self._is_blocked(a.rows)):
            if is_blocked:
                call_shared(self.f, blocked.cholesky, *arguments)
            else:
                self._lapack(a).cholesky(*arguments)
        if check:
            self.fail_if(status.data[0] != 0)
        else:
            with self.f.when(status.data[0] != 0):
                self.loops.set_identity(factor)

    def qr(self, a: Grid, q: Grid, r: Grid) -> None:
        self._orthogonal(a).qr(_matrix(a), _matrix(q), _matrix(r), *a.shape)

    def eigh(self, a: Grid, values: Grid, vectors: Grid, *, oriented: bool) -> None:
        for _ in self._if_finite(a, only_lower=True):
            wanted = _matrix(vectors) if self.needs_vectors else None
            self._orthogonal(a).eigh(_matrix(a), values.data, wanted, a.rows)
            if oriented and self.needs_vectors:
                orthogonal.orient(self.loops, vectors)

    def svd(self, a: Grid, u: Grid, values: Grid, v: Grid, *, oriented: bool) -> None:
        for _ in self._if_finite(a, only_lower=False):
            wanted = _matrix(v) if self.needs_vectors else None
            self._orthogonal(a).svd(_matrix(a), _matrix(u), values.data, wanted, *a.shape)
            if oriented and self.needs_vectors:
                orthogonal.orient(self.loops, v, u)

    def _if_finite(self, a: Grid, only_lower: bool) -> Iterator[None]:
        """LAPACK may never return from a matrix that is not."""
        _, is_invalid = orthogonal.survey(self.loops, a, only_lower)
        self.fail_if(is_invalid)
        with self.f.when(~is_invalid):
            yield
