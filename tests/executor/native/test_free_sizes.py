"""One plan for every size: native code against the interpreter, at sizes around each edge."""

import threading

import numpy as np
import pytest

from dy2stat.executor.interpreter import Interpreter
from dy2stat.executor.native.llvm import TARGETS, use_target
from dy2stat.executor.run import Executable, run_program
from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients import gradients
from dy2stat.program.types import FLOAT64, INT64, TensorType
from tests.program.support import build, total

EDGES = [150, 149, 64, 65, 33, 16, 17, 9, 7, 3, 2, 1, 300, 1500]


def dot(a, b, transpose_a=False, transpose_b=False):
    return prim.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


class Free:
    """A program for shapes such as ("n", 3). {"m": "n"} stands for m indices below n."""

    def __init__(self, function, *shapes):
        self.shapes = shapes
        self.program = build(function, *map(self._type, shapes))
        self.executable = Executable(self.program, "native")

    @staticmethod
    def _type(shape):
        sizes = [*shape] if isinstance(shape, dict) else shape
        free = tuple(None if isinstance(size, str) else size for size in sizes)
        return TensorType(INT64 if isinstance(shape, dict) else FLOAT64, free)

    def arrays(self, **sizes):
        rng = np.random.default_rng(sum(sizes.values()))
        arrays = []
        for shape in self.shapes:
            extents = [sizes.get(size, size) for size in shape]
            if isinstance(shape, dict):
                arrays.append(rng.integers(0, max(sizes[next(iter(shape.values()))], 1), extents))
            else:
                arrays.append(0.5 * rng.normal(size=extents))
        return arrays

    def check(self, **sizes):
        arrays = self.arrays(**sizes)
        expected = Interpreter(self.program)(*arrays)
        for result, reference in zip(run_program(self.executable, arrays), expected, strict=True):
            scale = np.abs(reference[np.isfinite(reference)]).max(initial=1)
            np.testing.assert_allclose(result, reference, 0, 1e-11 * scale, strict=True)

    def check_all(self, plans=1, sizes=EDGES):
        """Then also at 0, which has a plan of its own. Returns what the first plan does."""
        for n, m in zip(sizes, [*sizes[1:], 5]):
            self.check(n=n, m=m)
        assert len(self.executable.runners) <= plans
        outline = self.executable.runners[-1].explain()
        assert "none interpreted" in outline, outline
        self.check(n=0, m=0)
        return outline


def with_gradients(function):
    def step(*inputs):
        y = function(*inputs)
        return [y, *gradients([total(prim.sin(y))], [x for x in inputs if x.is_float])]

    return step


def last_less_first(x):
    length = prim.maximum(prim.dim(x, axis=0) - 1, 0)
    first = prim.minimum(prim.dim(x, axis=0), 1)
    later, earlier = (prim.slice_(x, axis=0, step=1, sizes=(at, length)) for at in (first, 0))
    return later - earlier


def column(x):
    return prim.reshape(x, sizes=(prim.dim(x, axis=0), 1))


SWEEPS = {
    "vector": (lambda x, y: prim.tanh(x) * y, ("n",), ("n",)),
    "rows": (lambda x, b: prim.exp(x) + b, ("n", 3), (3,)),
    "outer": (lambda x, y: prim.sin(column(x) - y), ("n",), ("m",)),
    "row sums": (lambda x: prim.sum_(x * x, axes=(1,)), ("n", "m")),
    "column sums": (lambda x: prim.sum_(x * x, axes=(0,)), ("n", "m")),
    "product": (lambda x: prim.prod(1 + x / 9, axes=(0,)), ("n",)),
    "logsumexp": (lambda x: prim.logsumexp(x, axes=(1,)), (2, "n")),
    "transpose": (lambda x: prim.transpose(x, perm=(1, 0)), ("n", "m")),
    "transposed read": (lambda x: prim.transpose(x, perm=(1, 0)) * 2, (3, "n")),
    "flip": (lambda x: prim.flip(x, 0) * x, ("n",)),
    "concat": (lambda x, y: prim.tanh(prim.concat(x, y, axis=0)), ("n", 2), ("m", 2)),
    "mean": (lambda x: x / prim.cast(prim.dim(x, axis=0), dtype=FLOAT64), ("n",)),
    "iota": (lambda x: x * prim.cast(prim.iota(sizes=prim.shape_of(x)) % 7, dtype=FLOAT64), ("n",)),
}


@pytest.mark.parametrize("name", SWEEPS)
def test_fused_loops(name):
    function, *shapes = SWEEPS[name]
    Free(with_gradients(function), *shapes).check_all(plans=2 if name == "rows" else 1)


@pytest.mark.parametrize("target", ["avx2", "sse2"])
def test_short_axes_where_masks_are_dear(target):
    if not TARGETS[target].runs_here:
        pytest.skip(f"this processor has no {target}")

    def f(x, y):
        z = prim.exp(prim.flip(x, 1)) * y
        return [z, prim.sum_(z, axes=(0,)), prim.min_(z * z, axes=(1,)), dot(x, x, False, True)]

    with use_target(target):
        free = Free(f, (5, "n"), ("n",))
        for n in (40, 1, 2, 3, 4, 5, 8, 17):
            free.check(n=n)
    assert len(free.executable.runners) == 1


def test_pairs_of_points_keep_their_coordinates_first():
    def potential(x, y):
        n, m = prim.dim(x, axis=0), prim.dim(y, axis=0)
        gaps = prim.reshape(x, sizes=(n, 1, 3)) - prim.reshape(y, sizes=(1, m, 3))
        near = prim.exp(-prim.sum_(gaps * gaps, axes=(2,)))
        return prim.reshape(near, sizes=(n, m, 1)) * gaps

    assert (
        "fused over [3, n0, n1]" in Free(with_gradients(potential), ("n", 3), ("m", 3)).check_all()
    )


def test_a_stencil_needs_a_second_plan_only_for_one_item():
    Free(with_gradients(last_less_first), ("n", 2)).check_all(plans=2)


@pytest.mark.parametrize("first", [150, 3])
@pytest.mark.parametrize(
    "shapes",
    [
        (("n", "m"), ("m", "n")),
        (("n", "m"), ("m", 1)),
        ((1, "n"), ("n", "m")),
        ((3, "n"), ("n", 2)),
        (("n", 300), (300, 200)),
        (("n", 5, "m"), ("n", "m", 9)),
    ],
    ids=str,
)
def test_matmuls(shapes, first):
    Free(with_gradients(dot), *shapes).check_all(plans=3, sizes=[first, *EDGES[:-1]])


def network(x, w, b, v):
    u = dot(prim.tanh(dot(x, w) + b), v)
    (slope,) = gradients([u], [x])
    loss = total(slope * slope)
    return [slope, loss, *gradients([loss], [w, b, v])]


def test_rows_are_tiled_and_threads_are_counted_by_each_call():
    free = Free(network, ("n", 2), (2, 20), (20,), (20, 1))
    outline = free.check_all(sizes=[150, 64, 65, 17, 20_000])
    assert "tiled" in outline


def test_a_plan_made_for_few_rows_gives_way_to_a_tiled_one():
    free = Free(network, ("n", 2), (2, 20), (20,), (20, 1))
    for n in (*range(1, 200, 7), 5000, 3):
        free.check(n=n)
    assert ["tiled" in plan.explain() for plan in free.executable.runners] == [True, False]


def messages(x, senders, receivers, w):
    sent = prim.tanh(dot(prim.take(x, senders, axis=0), w))
    return prim.scatter_add(sent * sent, receivers, axis=0, sizes=(prim.dim(x, axis=0),))


def test_gathers_and_scatters_between_two_free_sizes():
    free = Free(with_gradients(messages), ("n", 8), {"m": "n"}, {"m": "n"}, (8, 12))
    for n, m in [(100, 1000), (90, 1234), (150, 700), (64, 2000)]:
        free.check(n=n, m=m)
    (plan,) = free.executable.runners
    assert "tiled" in plan.explain()
    for n, m in [(1, 1), (1, 300), (300, 1), (5, 0), (0, 0)]:
        free.check(n=n, m=m)


def test_sizes_that_were_equal_by_chance_stay_apart():
    free = Free(lambda x, y: [total(x), column(x) * y], ("n",), ("m",))
    for n, m in [(8, 8), (5, 9), (1, 1), (1, 4)]:
        free.check(n=n, m=m)
    assert len(free.executable.runners) == 1


def test_a_free_size_of_one_broadcasts():
    free = Free(with_gradients(lambda x, y: x * y), ("n", 2), ("m", 2))
    for n, m in [(1, 1), (4, 4), (1, 5), (6, 1), (1, 7), (0, 1), (9, 9)]:
        free.check(n=n, m=m)
    assert len(free.executable.runners) == 4
    with pytest.raises(ValueError, match=r"\[3, 2\] and \[4, 2\] do not broadcast"):
        free.check(n=3, m=4)


def selected(x, bound):
    return prim.take(x, prim.nonzero(prim.sum_(x, axes=(1,)) > bound), axis=0)


@pytest.mark.parametrize("bound", [-9.0, 0.0, 1.2, 9.0])
def test_sizes_that_data_decides(bound):
    def f(x, w, v):
        hidden = prim.tanh(dot(selected(x, bound), w))
        return dot(hidden - prim.logsumexp(hidden, axes=(0,)), v)

    outline = Free(with_gradients(f), ("n", 3), (3, 16), (16, 2)).check_all(plans=2)
    assert "tiled" in outline


def test_two_masks_that_must_agree_are_checked_by_each_call():
    def f(x, y):
        a, b = selected(x, 0.0), selected(y, 0.0)
        return [dot(a, b, transpose_a=True), a * b]

    free = Free(f, ("n", 2), ("n", 2))
    x = np.array([[1.0, 2], [-1, -2], [3, 4], [5, 6]])
    product, each = run_program(free.executable, [x, x[::-1]])
    np.testing.assert_allclose(product, x[[0, 2, 3]].T @ x[[3, 2, 0]])
    np.testing.assert_allclose(each, x[[0, 2, 3]] * x[[3, 2, 0]])
    with pytest.raises(ValueError, match=r"cannot multiply shapes \[3, 2\] and \[1, 2\]"):
        run_program(free.executable, [x, -x])
    assert "none interpreted" in free.executable.latest.explain()


def test_a_size_that_changes_from_trip_to_trip():
    def f(x, w):
        def trip(carries, _):
            bound, energy = carries
            return True, [bound + 0.6, energy + total(prim.tanh(dot(selected(x, bound), w)))], []

        return regions.loop(trip, [np.float64(-1), np.float64(0)], limit=np.int64(8)).carries[1]

    Free(with_gradients(f), ("n", 3), (3, 8)).check_all(plans=2)


def test_a_loop_over_free_rows_keeps_its_tape_sized():
    def f(xs, h, w):
        def trip(carries, items):
            following = prim.tanh(dot(carries[0], w) + items[0])
            return True, [following], [following]

        return regions.loop(trip, [h], [xs], limit=prim.dim(xs, axis=0)).stacked[0]

    free = Free(with_gradients(f), ("m", "n", 4), ("n", 4), (4, 4))
    for n, m in [(5, 7), (9, 2), (1, 1), (20, 3)]:
        free.check(n=n, m=m)
    (plan,) = free.executable.runners
    assert "size k" not in plan.explain() and "none interpreted" in plan.explain()


def test_a_branch_on_a_size_stays_a_branch():
    def f(x):
        is_even = prim.eq(prim.dim(x, axis=0) % 2, 0)
        return regions.cond(is_even, lambda: [prim.sin(x)], lambda: [x * x])

    assert "native cond" in Free(f, ("n",)).check_all()


def test_a_branch_that_fits_only_some_sizes():
    def f(x, y):
        is_same = prim.eq(prim.dim(x, axis=0), prim.dim(y, axis=0))
        return regions.cond(is_same, lambda: [x + y], lambda: [x * 2])

    free = Free(f, ("n",), ("m",))
    for n, m in [(3, 5), (4, 4), (7, 2), (9, 9), (1, 3)]:
        free.check(n=n, m=m)
    assert len(free.executable.runners) == 2


@pytest.mark.parametrize("image", [("n", 2, 7, 6), (2, 2, "n", "m"), ("m", 2, 3, "n")], ids=str)
def test_convolutions(image):
    settings = {"stride": (2, 1), "padding": (1, 0, 2, 1), "dilation": (1, 2), "groups": 1}
    free = Free(with_gradients(lambda x, w: prim.conv(x, w, **settings)), image, (3, 2, 3, 2))
    for n, m in [(20, 33), (2, 2), (17, 16), (70, 5), (3, 40)]:
        free.check(n=n, m=m)
    assert len(free.executable.runners) == 1
    assert "none interpreted" in free.executable.latest.explain()


def test_the_maximum_of_nothing_raises():
    free = Free(lambda x: prim.max_(selected(x, 9.0), axes=(0,)), ("n", 2))
    with pytest.raises(ValueError, match=r"shape \[0, 2\] is empty"):
        run_program(free.executable, free.arrays(n=5))


def test_threads_call_one_plan_at_sizes_of_their_own():
    free, failures = Free(network, ("n", 2), (2, 20), (20,), (20, 1)), []

    def work(first):
        try:
            for n in range(first, 1200, 97):
                free.check(n=n)
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(100 + i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert failures == [] and len(free.executable.runners) == 1
