"""Each form of native linear algebra against the interpreter: unrolled, looped, blocked, LAPACK."""

import contextlib

import numpy as np
import pytest

from dy2stat.executor.interpreter import Interpreter
from dy2stat.executor.native import fallback
from dy2stat.executor.native.linalg import large
from dy2stat.executor.native.llvm import TARGETS, use_target
from dy2stat.executor.run import Executable
from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients import gradients
from dy2stat.program.primitives.linalg.matrices import identity_like
from dy2stat.program.simplify import simplify
from tests.program.support import build, total

BOTH = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.fixture(autouse=True)
def lapack_for_smaller_matrices(monkeypatch):
    monkeypatch.setattr(large, "LARGEST_BLOCKED", 100)


@pytest.fixture
def no_faults(monkeypatch):
    """A step that faults is redone by the interpreter, which would hide a wrong kernel."""
    monkeypatch.setattr(fallback.Rerun, "__call__", lambda *_: pytest.fail("a step faulted"))


def with_spectrum(shape, dtype, symmetric=False):
    """Random matrices whose singular values run evenly from 1 to 3."""
    rng = np.random.default_rng(0)
    left = np.linalg.qr(rng.normal(size=shape))[0]
    right = left if symmetric else np.linalg.qr(rng.normal(size=(*shape[:-2], *shape[-1:] * 2)))[0]
    return ((left * np.linspace(1, 3, shape[-1])) @ right.swapaxes(-1, -2)).astype(dtype)


def agree(function, *arrays, digits=1, unknown_sizes=False):
    """`digits` is the factor on the rounding error of a well-conditioned problem."""
    program = build(_through_a_mask(function) if unknown_sizes else function, *arrays)
    runner = Executable(program, "native").runner(arrays)
    for result, expected in zip(runner(*arrays), Interpreter(program)(*arrays), strict=True):
        limit = 60 * digits * np.finfo(arrays[0].dtype).eps * np.abs(expected).max()
        np.testing.assert_allclose(result, expected, 0, limit, strict=True)
    assert "none interpreted" in runner.explain(), runner.explain()
    return runner


def _through_a_mask(function):
    """The function, on operands whose every size is known only at run time."""

    def hidden(x):
        for axis, size in enumerate(x.shape):
            flat = prim.sum_(x * 0, axes=tuple(other for other in range(x.ndim) if other != axis))
            if size is not None:
                x = prim.take(x, prim.nonzero(prim.eq(flat, 0)), axis=axis)
        return x

    return lambda *values: function(*map(hidden, values))


def eliminations(a, b, definite):
    lower = prim.cholesky(definite, check=True)[0]
    return [
        *prim.lu(a),
        lower,
        prim.solve(a, b, transpose=False, check=True),
        prim.solve(a, b, transpose=True, check=False),
        prim.solve_triangular(lower, b, lower=True, transpose=True, unit=False, check=False),
    ]


def systems(shape, columns, dtype):
    b = np.random.default_rng(1).normal(size=(*shape[:-1], columns)).astype(dtype)
    return with_spectrum(shape, dtype), b, with_spectrum(shape, dtype, symmetric=True)


def spectra(a, symmetric):
    return [*prim.qr(a), *prim.svd(a, oriented=True), *prim.eigh(symmetric, oriented=True)]


def spectral_operands(shape, dtype):
    square = (*shape[:-2], shape[-1], shape[-1])
    return with_spectrum(shape, dtype), with_spectrum(square, dtype, symmetric=True)


@BOTH
@pytest.mark.parametrize(
    ("shape", "columns"),
    [
        ((1, 1), 1),
        ((3, 4, 4), 3),
        ((7, 7), 1),
        ((2, 18, 18), 5),
        ((43, 43), 1),
        ((91, 91), 75),
        ((103, 103), 2),
    ],
)
def test_eliminations(no_faults, shape, columns, dtype):
    agree(eliminations, *systems(shape, columns, dtype), digits=shape[-1] ** 0.5)


@BOTH
@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 3), (9, 2), (2, 7, 6), (30, 23)])
def test_spectra(no_faults, shape, dtype):
    agree(spectra, *spectral_operands(shape, dtype), digits=shape[-1])


@BOTH
@pytest.mark.parametrize(("batch", "side"), [((70,), 3), ((5, 27), 9)])
def test_a_batch_of_small_matrices_runs_in_one_tile(no_faults, batch, side, dtype):
    shape = (*batch, side, side)
    runners = [
        agree(eliminations, *systems(shape, 2, dtype), digits=3),
        agree(spectra, *spectral_operands(shape, dtype), digits=side),
    ]
    for runner in runners:
        assert " in 1 steps " in runner.explain()
        assert "tiled" in runner.explain()


@pytest.mark.parametrize("side", [3, 12, 30])
def test_sizes_that_only_the_run_knows(no_faults, monkeypatch, side):
    monkeypatch.setattr(large, "LARGEST_BLOCKED", 20)
    shape = (2, side, side)
    agree(eliminations, *systems(shape, side // 12 + 1, "float64"), digits=5, unknown_sizes=True)
    operands = spectral_operands((2, side + 1, side), "float64")
    agree(spectra, *operands, digits=side, unknown_sizes=True)


@pytest.mark.parametrize("name", [name for name in ("avx2", "sse2") if TARGETS[name].runs_here])
def test_narrower_vectors(no_faults, name):
    with use_target(name):
        agree(eliminations, *systems((27, 27), 21, "float64"), digits=5)
        agree(spectra, *spectral_operands((65, 3, 3), "float32"), digits=3)


@pytest.mark.parametrize("shape", [(5, 2), (70, 5, 2), (40, 11), (130, 101)])
def test_lu_of_a_tall_matrix(no_faults, shape):
    agree(prim.lu, with_spectrum(shape, "float64"), digits=10)


@pytest.mark.parametrize("shape", [(3, 3), (70, 5, 5), (12, 12)])
def test_values_without_their_vectors(no_faults, shape):
    def values(a, symmetric):
        return [prim.svd(a, oriented=True)[1], prim.eigh(symmetric, oriented=True)[0]]

    agree(values, *spectral_operands(shape, "float64"))


def test_a_threaded_batch(no_faults):
    agree(eliminations, *systems((40, 30, 30), 30, "float64"), digits=5)
    agree(spectra, *spectral_operands((12, 20, 20), "float64"), digits=20)


HARD = np.array(
    [
        np.zeros((3, 3)),
        np.eye(3),
        np.ones((3, 3)),
        [[1, 2, 0], [2, 4, 0], [0, 0, -5]],
        [[1, 1e-9, 0], [1e-9, 1, 0], [0, 0, 1e-20]],
        [[0, 1, 0], [1, 0, 1], [0, 1, 0]],
    ]
)


@pytest.mark.parametrize("repeats", [1, 11], ids=["alone", "in lanes"])
@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e30), ("float64", 1e-290)])
def test_factors_stay_orthogonal_at_ties_zeros_and_extreme_scales(no_faults, repeats, dtype, scale):
    a = np.tile(HARD, (repeats, 1, 1))
    given = (a * scale).astype(dtype)
    runner = Executable(build(lambda x: spectra(x, x), given), "native").runner([given])
    q, r, u, sizes, v, values, vectors = (x.astype("float64") for x in runner(given))
    limit = 50 * np.finfo(dtype).eps
    for basis in (q, u, v, vectors):
        np.testing.assert_allclose(
            basis.swapaxes(-1, -2) @ basis, np.broadcast_to(np.eye(3), a.shape), 0, limit
        )
    sizes, values = sizes[:, None] / scale, values[:, None] / scale
    for product in (
        q @ (r / scale),
        (u * sizes) @ v.swapaxes(-1, -2),
        (vectors * values) @ vectors.swapaxes(-1, -2),
    ):
        np.testing.assert_allclose(product, a, 0, limit)


FORMS = pytest.mark.parametrize(
    "shape", [(2, 3, 3), (70, 3, 3), (70, 9, 9), (2, 22, 22), (2, 101, 101)]
)


@FORMS
@pytest.mark.parametrize("entry", [-1.0, np.nan])
def test_a_status_names_the_matrix_and_the_minor(no_faults, shape, entry):
    a = with_spectrum(shape, "float64", symmetric=True)
    a[-1, -2, -2], a[0, 0, -1] = entry, np.nan  # the upper triangle is not read
    program = build(lambda x: prim.cholesky(x, check=False), a)
    for factor, status in (Executable(program, "native").runner([a])(a), Interpreter(program)(a)):
        assert status.tolist() == [0] * (shape[0] - 1) + [shape[-1] - 1]
        np.testing.assert_array_equal(factor[-1], np.eye(shape[-1]))
        np.testing.assert_allclose(factor[0], np.linalg.cholesky(a[0]), atol=1e-13)


@FORMS
@pytest.mark.parametrize(
    ("function", "entry", "message"),
    [
        (lambda a: prim.solve(a, a, transpose=False, check=True), 0, "singular"),
        (lambda a: prim.cholesky(a, check=True), 0, "not positive definite"),
        (lambda a: prim.eigh(a, oriented=True), np.inf, "NaN or infinity"),
        (lambda a: prim.svd(a, oriented=True), np.nan, "NaN or infinity"),
    ],
    ids=["solve", "cholesky", "eigh", "svd"],
)
def test_one_bad_matrix_raises_at_its_line(shape, function, entry, message):
    a = with_spectrum(shape, "float64", symmetric=True)
    a[-1, 1] = entry
    with pytest.raises(np.linalg.LinAlgError, match=message) as caught:
        Executable(build(function, a), "native").runner([a])(a)
    assert caught.value.location.file == __file__


@FORMS
def test_without_check_a_zero_pivot_counts_as_one(no_faults, shape):
    a = np.eye(shape[-1]) + with_spectrum(shape, "float64") / shape[-1]
    a[-1, 1, 1] = 0
    options = {"lower": True, "transpose": False, "unit": False, "check": False}
    agree(lambda x: prim.solve_triangular(x, x, **options), a)


@pytest.mark.parametrize("shape", [(4, 3), (70, 4, 3), (30, 3)])
def test_pivots_out_of_range_swap_nothing(no_faults, shape):
    pivots = np.broadcast_to([2**62, -(2**40), shape[-2], 3], (*shape[:-2], 4)).copy()
    agree(lambda x, p: prim.swap_rows(x, p, reverse=True), with_spectrum(shape, "float32"), pivots)


def test_sizes_that_do_not_fit_at_run_time_raise():
    function = _through_a_mask(lambda a, b: prim.solve(a, b, transpose=False, check=True))
    for shapes in ([(3, 3), (4, 1)], [(4, 3), (4, 1)], [(3, 4), (3, 1)]):
        arrays = [np.ones(shape) + np.eye(*shape) for shape in shapes]
        with pytest.raises(ValueError, match=r"fit|square|rows"):
            Executable(build(function, *arrays), "native").runner(arrays)(*arrays)


def count_of(primitive, block):
    return sum(op.primitive is primitive for op in block.walk())


def test_all_results_and_derivatives_share_one_factorisation():
    def function(a, b):
        flipped = prim.transpose(a, perm=(1, 0))
        systems = [(a, b), (flipped, b), (a, identity_like(a))]
        parts = [prim.solve(*system, transpose=False, check=True) for system in systems]
        value = sum(total(prim.sin(x)) for x in [*parts, prim.slogdet(flipped)[1]])
        value = value + total(prim.log(prim.eigh(a, oriented=True)[0]))
        for _ in range(2):
            value = total(prim.sin(gradients([value], [a])[0]))
        return value

    _, b, a = systems((5, 5), 2, "float64")
    body = simplify(build(function, a, b), is_lowered=lambda _: False).body
    assert (count_of(prim.lu, body), count_of(prim.eigh, body)) == (1, 1)
    agree(function, a, b, digits=1000)


def test_a_loop_factorises_an_unchanging_matrix_once():
    def function(a, b):
        def trip(state, _):
            return True, [prim.tanh(prim.solve(a, state[0], transpose=False, check=True))], []

        return regions.loop(trip, [b], limit=np.int64(5)).carries

    a, b, _ = systems((9, 9), 1, "float64")
    loop = agree(function, a, b, digits=5).program.body.ops[-1]
    assert count_of(prim.solve_triangular, loop.regions[0]) == 2
    assert count_of(prim.lu, loop.regions[0]) == 0


@pytest.mark.parametrize("trips", [0, 3])
def test_a_factorisation_that_may_raise_leaves_its_loop_and_raises_only_if_that_runs(trips):
    def function(a, x, count):
        def trip(state, _):
            factor, vectors = prim.cholesky(a, check=True)[0], prim.eigh(a, oriented=True)[1]
            return True, [prim.tanh(state[0] * factor + vectors)], []

        return regions.loop(trip, [x], limit=count).carries

    x, _, a = systems((4, 4), 1, "float64")
    runner = agree(function, a, x, np.array(trips), digits=5)
    (body,) = runner.program.body.ops[-1].regions
    assert (count_of(prim.cholesky, body), count_of(prim.eigh, body)) == (0, 0)
    with pytest.raises(ValueError, match="definite") if trips else contextlib.nullcontext():
        np.testing.assert_array_equal(runner(-a, x, np.array(trips))[0], x)


@BOTH
@pytest.mark.parametrize("side", [2, 3, 4, 8])
def test_a_matrix_that_eager_mode_finds_singular_is_singular(side, dtype):
    rng = np.random.default_rng(0)
    narrow, wide = (
        rng.integers(-4, 5, (200, side, side - 1)),
        rng.integers(-3, 4, (200, side - 1, side)),
    )
    matrices = (narrow @ wide).astype(dtype)
    singular = [a for a in matrices if not prim.lu(a)[0].diagonal().all()]
    runner = Executable(build(prim.lu, singular[0]), "native").runner(singular[:1])
    assert not any(runner(a)[0].diagonal().all() for a in singular)


def test_float32_cholesky_succeeds_where_eager_modes_float64_does():
    matrices = [np.float32([[k, 1], [1, 1 / k]]) for k in range(3, 100)]
    definite = [a for a in matrices if not prim.cholesky(a, check=False)[1]]
    runners = [
        Executable(build(lambda x, c=check: prim.cholesky(x, check=c), a), "native").runner([a])
        for check in (True, False)
        for a in definite[:1]
    ]
    checked, unchecked = ([int(runner(a)[1]) for a in definite] for runner in runners)
    assert any(unchecked)
    assert not any(checked)
