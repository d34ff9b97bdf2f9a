"""Fused loops, small matmuls and copies, on shapes around the edges of a vector."""

import itertools

import numpy as np
import pytest

from dy2stat.executor.native.llvm import TARGETS, assembly, use_target
from dy2stat.executor.native.program_code import Translation
from dy2stat.executor.native.threads import get_num_threads, set_num_threads
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.regions import cond, loop
from dy2stat.program.simplify import simplify
from tests.executor.native.support import agree, randoms
from tests.program.support import build, total

EDGES = [1, 3, 8, 17, 64, 300]
FLAGS = list(itertools.product([False, True], repeat=2))


def matmul(a, b, transpose_a=False, transpose_b=False):
    return prim.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@pytest.fixture(autouse=True)
def _without_tiles(monkeypatch):
    monkeypatch.setattr("dy2stat.executor.native.schedule.PLANNERS", [])


@pytest.fixture
def three_threads():
    before = get_num_threads()
    set_num_threads(3)
    yield
    set_num_threads(before)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", EDGES)
def test_a_chain_with_broadcasts_and_sums(width, dtype):
    def f(x, row, column):
        y = prim.tanh(x * row + column)
        return [y, y > 0, prim.sum_(y * x, axes=(0,)), prim.sum_(y, axes=(1,)), total(y * y)]

    agree(f, *randoms((5, width), (width,), (5, 1), dtype=dtype))


def test_a_chain_and_its_sum_are_one_step():
    runner = agree(lambda x, y: total(prim.exp(x) * y - x), *randoms((7, 9), (9,)))
    assert "in 1 steps" in runner.explain()


@pytest.mark.parametrize("dtype", ["float32", "int64", "int8"])
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_reductions(axes, dtype):
    (x,) = randoms((2, 3, 5), dtype=dtype)
    agree(lambda v: [p(v, axes=axes) for p in (prim.sum_, prim.prod, prim.max_, prim.min_)], x)


def test_extremes_keep_nan_and_take_bools():
    (x,) = randoms((3, 21))
    x[1, 20] = x[1, 4] = np.nan

    def f(v):
        positions = [p(v, axis=axis) for p in (prim.argmax, prim.argmin) for axis in (0, 1)]
        extremes = [p(u, axes=(1,)) for p in (prim.max_, prim.min_) for u in (v, v > 2.9)]
        return [*positions, *extremes]

    agree(f, x)


def test_a_long_float32_sum_keeps_its_digits():
    x = np.full((400_000, 2), 0.1, "float32")
    agree(lambda v: [total(v), prim.sum_(v, axes=(0,))], x)
    agree(lambda v: matmul(v, v, transpose_a=True), x[:100_000] * 0 + 1.25)


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("shape", [(100_003,), (7, 9001), (9001, 7)])
def test_large_work_is_shared_among_threads(shape):
    def f(x):
        y = prim.sin(prim.flip(x, 0))
        return [y, *(prim.sum_(prim.exp(y + axis), axes=(axis,)) for axis in range(x.ndim))]

    assert "threaded" in agree(f, *randoms(shape)).explain()


@pytest.mark.parametrize("perm", [(0, 2, 1), (2, 1, 0), (1, 0, 2)])
def test_views_are_read_in_place_or_copied(perm):
    def f(x):
        transposed = prim.transpose(x, perm=perm)
        every_other = prim.slice_(x, axis=2, step=2, sizes=(1, 8))
        row = prim.slice_(x, axis=0, step=1, sizes=(1, 1))
        flat = prim.reshape(transposed, sizes=(3 * 9 * 17,))
        return [
            transposed,
            flat * 2,
            every_other + 1,
            prim.flip(x, 2) * x,
            row,
            prim.exp(row),
            x,
            x,
        ]

    agree(f, *randoms((3, 9, 17)))


@pytest.mark.parametrize(("transpose_a", "transpose_b"), FLAGS)
@pytest.mark.parametrize(
    "sizes",
    [
        (1, 9, 1),
        (1, 19, 35),
        (37, 21, 1),
        (3, 2, 3),
        (4, 33, 7),
        (11, 13, 40),
        (9, 5, 150),
        (35, 17, 3),
        (3, 300, 301),
    ],
)
def test_matmuls(sizes, transpose_a, transpose_b):
    m, k, n = sizes
    shapes = (k, m) if transpose_a else (m, k), (n, k) if transpose_b else (k, n)

    def f(a, b, batch_a, batch_b):
        return [matmul(*pair, transpose_a, transpose_b) for pair in [(a, b), (batch_a, batch_b)]]

    batched = randoms(*[(2, *shape) for shape in shapes], dtype="float64")
    agree(f, *randoms(*shapes), *batched)


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("sizes", [(2, 16, 4), (7, 131, 1302), (13, 128, 7)])
@pytest.mark.parametrize(("batch", "dtype"), [((), "float32"), ((3,), "float64")])
@pytest.mark.parametrize("target", [name for name, x in TARGETS.items() if x.runs_here])
def test_a_few_rows_times_a_transposed_matrix(sizes, batch, dtype, target):
    m, k, n = sizes
    arrays = randoms((*batch, m, k), (*batch, n, k), dtype=dtype)
    with use_target(target):
        runner = agree(lambda a, b: matmul(a, b, transpose_b=True), *arrays)
    assert "dot products" in runner.explain()


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("sizes", [(203, 1301, 2), (2, 17, 1100, 2), (300, 4, 65, 3)])
def test_long_rows_times_a_few_columns(sizes):
    *batch, m, k, n = sizes
    is_transposed = m < 17
    arrays = randoms((*batch, m, k), (*batch, *(k, n)[:: -1 if is_transposed else 1]))
    runner = agree(lambda a, b: matmul(a, b, transpose_b=is_transposed), *arrays)
    assert "dot products" in runner.explain()


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize(("shape", "axis"), [((101, 70), 0), ((9001,), 0), ((7, 50, 11), 1)])
def test_large_gathers_and_scatters(shape, axis):
    """Positions repeat, and the last `put` to each must win on any thread."""
    count = 300_000 * shape[axis] // np.prod(shape)
    index = np.random.default_rng(0).integers(-shape[axis], shape[axis], count)
    x, updates = randoms(shape, (*shape[:axis], count, *shape[axis + 1 :]), dtype="float64")

    def f(x, index, updates):
        scatters = prim.scatter_add, prim.scatter_max
        scattered = [op(updates, index, axis=axis, sizes=(shape[axis],)) for op in scatters]
        return [prim.take(x, index, axis=axis), prim.put(x, index, updates, axis=axis), *scattered]

    agree(f, x, index, updates)


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("shape", [(2, 120_000), (3001, 70), (5, 3000, 19)])
def test_large_scans_and_windows(shape):
    def f(x):
        spread = prim.unslice(x, axis=1, step=2, sizes=(1, 2 * shape[1] + 3))
        scans = [op(x, axis=1) for op in (prim.cumsum, prim.cummax, prim.argmax)]
        return [*scans, prim.recurrence(x / 4, x, axis=1), spread, prim.concat(x, x, x * x, axis=1)]

    agree(f, *randoms(shape, dtype="float64"))


def test_a_large_result_starts_on_a_cache_line():
    (x,) = randoms((5000,))
    results = [y for _ in range(8) for y in agree(prim.neg, x)(x)]
    assert {y.ctypes.data % 64 for y in results} == {0}


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("sizes", [(5003, 70, 3), (1, 700, 1301), (3, 70_001, 5)])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_large_narrow_matmuls(sizes, dtype):
    agree(matmul, *randoms(sizes[:2], sizes[1:], dtype=dtype))


@pytest.mark.parametrize("inner", [1, 3, 21])
def test_indexing_and_joining(inner):
    def f(x, index, start):
        rows = prim.take(x, index, axis=1)
        return [
            prim.scatter_add(rows, index, axis=1, sizes=(6,)),
            prim.put(x * 2, index, rows, axis=1),
            prim.put(x, index, rows + 1, axis=1),
            prim.unslice(prim.concat(x, rows, axis=1), axis=1, step=-2, sizes=(start * 11, 30)),
            prim.slice_(prim.cumsum(x, axis=1), axis=1, step=1, sizes=(start, 3)),
            prim.nonzero(index > 0),
        ]

    agree(f, *randoms((2, 6, inner)), np.array([5, -1, 0, 2, 2]), np.array(2))


def test_empty_tensors():
    def f(x, y):
        return [prim.exp(x), prim.sum_(x, axes=(0,)), prim.concat(x, y, axis=0), matmul(x, y)]

    agree(f, *randoms((0, 3), (3, 3)))


def training_step(x, w, count):
    def step(state, _):
        y = prim.tanh(matmul(state[0], w))
        return True, cond(total(y) > 0, lambda: [y * x], lambda: [prim.exp(-y)]), []

    (y,) = loop(step, [x], limit=count).carries
    return gradients([total(y * y) + prim.max_(y, axes=(0, 1))], [x, w])


@pytest.mark.parametrize("name", TARGETS)
def test_every_target(name):
    arrays = [*randoms((5, 19), (19, 19), dtype="float64"), np.array(2)]
    arrays[1] /= 10
    with use_target(name) as target:
        if target.runs_here:
            assert name in agree(training_step, *arrays).explain()
        else:
            translation = Translation(simplify(build(training_step, *arrays)), threads=2)
            assert "main" in assembly(translation.unit.module)


def test_a_new_batch_size_changes_only_data():
    def text(rows):
        def f(x, bias):
            return [total(prim.tanh(x + bias)) / rows, prim.concat(x, x, axis=0)]

        program = simplify(build(f, *randoms((rows, 8), (8,))))
        return str(Translation(program, threads=1).unit.module)

    assert text(300) == text(333)


def test_logsumexp_of_infinities():
    x = np.array([[1, 2, 900], [-np.inf] * 3, [np.inf, 0, -np.inf], [np.nan, 0, 1]])
    agree(lambda v: prim.logsumexp(v, axes=(1,)), x)


def test_a_program_with_many_kinds_of_step_shares_its_heavy_functions():
    def f(x):
        pieces = [prim.slice_(x, axis=0, step=1, sizes=(0, length)) for length in range(16, 200)]
        return [prim.tanh(piece) for piece in pieces]

    (x,) = randoms((200,))
    agree(f, x)
    text = str(Translation(simplify(build(f, x)), 1).unit.module)
    assert text.count('@"tanh.') > 30


@pytest.mark.parametrize("flag", [False, True])
def test_a_loop_that_reads_its_own_result_shares_no_code_with_one_that_reads_an_input(flag):
    def f(choice, a, b, c, d):
        def chained():
            first = a - b
            return [first, c - first]

        def apart():
            first = a - b
            return [first, c - d]

        return cond(choice, chained, apart)

    agree(f, np.array(flag), *randoms([], [], [], []))
