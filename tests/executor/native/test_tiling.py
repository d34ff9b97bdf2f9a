"""Tiled code against the interpreter."""

import numpy as np
import pytest

from dy2stat.executor.native.llvm import TARGETS, use_target
from dy2stat.executor.native.ops import is_lowered
from dy2stat.executor.native.program_code import Translation
from dy2stat.executor.native.schedule import schedule
from dy2stat.executor.native.threads import get_num_threads, set_num_threads
from dy2stat.executor.native.tiling import plan, stages
from dy2stat.executor.native.tiling.stage_step import TiledStep
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.simplify import simplify
from dy2stat.program.verifier import verify
from tests.executor.native.support import agree, compiled
from tests.program.support import build, total


@pytest.fixture(autouse=True)
def restore_threads():
    before = get_num_threads()
    yield
    set_num_threads(before)


def normal(*shapes, dtype="float64"):
    rng = np.random.default_rng(0)
    return [(0.5 * rng.normal(size=shape)).astype(dtype) for shape in shapes]


def dot(a, b, transpose_a=False, transpose_b=False):
    return prim.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def column(x, start, length=1):
    return prim.slice_(x, axis=1, step=1, sizes=(start, length))


def steps_of(function, *arrays):
    program = simplify(build(function, *arrays), is_lowered=is_lowered)
    steps = schedule(program.body, get_num_threads()).steps
    return [step for step in steps if isinstance(step, TiledStep)]


def check(function, *arrays, stages=None, includes=()):
    """Compare with the interpreter, and make sure that tiles did the work."""
    steps = steps_of(function, *arrays)
    assert len(steps) == stages if stages else steps
    assert {op.primitive for step in steps for op in step.stage.ops} >= set(includes)
    return agree(function, *arrays)


def pinn(x, *params):
    w0, b0, w1, b1, w2 = params
    u = dot(prim.sin(dot(prim.tanh(dot(x, w0) + b0), w1) + b1), w2)
    (slope,) = gradients([u], [x])
    (curve,) = gradients([column(slope, 0)], [x])
    residual = column(slope, 1) + u * column(slope, 0) - 0.1 * column(curve, 0)
    loss = total(residual * residual) / x.shape[0]
    return [residual, loss, *gradients([loss], params)]


def pinn_arrays(rows, dtype="float32", widths=(20, 13)):
    a, b = widths
    return normal((rows, 2), (2, a), (a,), (a, b), (b,), (b, 1), dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_any_row_count(dtype):
    runners = []  # while they live, their code is not compiled again
    for rows in (64, 65, 79, 95, 96, 97, 127, 128, 129, 1000):
        runners.append(check(pinn, *pinn_arrays(rows, dtype), stages=1))


def test_a_new_row_count_needs_no_new_code():
    programs = [simplify(build(pinn, *pinn_arrays(rows))) for rows in (300, 1024, 77_777)]
    assert len({str(Translation(program, 2).unit.module) for program in programs}) == 1


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_results_repeat_bit_for_bit(threads):
    set_num_threads(threads)
    arrays = pinn_arrays(20_011)
    runner = check(pinn, *arrays, stages=1)
    assert steps_of(pinn, *arrays)[0].parts >= threads
    assert len({b"".join(x.tobytes() for x in runner(*arrays)) for _ in range(8)}) == 1


@pytest.mark.parametrize("name", [name for name, target in TARGETS.items() if target.runs_here])
def test_other_targets(name):
    with use_target(name):
        check(pinn, *pinn_arrays(131), stages=1)
        check(messages, *graph_arrays(), includes=[prim.take, prim.scatter_add])


@pytest.mark.parametrize("widths", [(1, 2), (3, 17), (16, 16), (33, 5), (48, 64), (100, 10)])
def test_matmuls_of_any_width(widths):
    def matmuls(x, y, w):
        z = dot(x, w) * y
        terms = dot(x, y, transpose_a=True) + dot(x * x, z, transpose_a=True)
        return dot(z, w, transpose_b=True), terms

    k, n = widths
    arrays = normal((203, k), (203, n), (k, n), dtype="float32")
    check(matmuls, *arrays, stages=1, includes=[prim.matmul])


def test_the_terms_of_a_gradient_share_one_sum():
    program = simplify(build(pinn, *pinn_arrays(100)))
    (step,) = plan(program.body, 1)
    verify(program)
    assert [len(terms) > 1 for x, terms in step.stage.totals.items() if x.shape == (20, 13)] == [
        True
    ]


def test_scratch_does_not_grow_with_the_rows():
    small, large = (steps_of(pinn, *pinn_arrays(rows)) for rows in (100_000, 1_000_000))
    assert small[0].scratch_bytes == large[0].scratch_bytes


@pytest.mark.parametrize("target", [name for name, each in TARGETS.items() if each.runs_here])
def test_a_long_sum_keeps_its_digits(target):
    set_num_threads(1)
    x, w = np.full((2_000_000, 2), 0.1, "float32"), np.ones((2, 2), "float32")
    with use_target(target):
        (result,) = compiled(lambda x, w: dot(x, dot(x, w), transpose_a=True), x, w)(x, w)
    np.testing.assert_allclose(result, 40_000, rtol=1e-5)


def test_lanes_past_the_last_row_stay_out_of_sums():
    def singular_at_zero(x, w):
        y = dot(x, w)
        first = dot(x, y, transpose_a=True)  # leaves zeros in those lanes
        z = dot(prim.log(y * y) / y, w)
        return first, dot(1 / x, z, transpose_a=True), prim.sum_(z, axes=(0,)), total(1 / y)

    arrays = [x + 3 for x in normal((67, 3), (3, 3))]
    results = check(singular_at_zero, *arrays, stages=1)(*arrays)
    assert all(np.isfinite(result).all() for result in results)


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_special_value_spreads_as_in_the_interpreter(special):
    def spread(x, y, w):
        z = dot(y, w) + x
        extremes = [reduce(z, axes=(1,)) for reduce in (prim.max_, prim.min_, prim.logsumexp)]
        return z, prim.sum_(z, axes=(0,)), dot(x, y, transpose_a=True), *extremes

    x, y, w = normal((70, 5), (70, 7), (7, 5))
    x[69, 4] = x[3, 0] = special
    check(spread, x, y, w, stages=1)


def test_rearranging_features():
    def rearrange(x, y):
        joined = prim.concat(x, y, x, axis=1)
        odd = prim.slice_(joined, axis=1, step=-2, sizes=(9, 4))
        padded = prim.unslice(odd, axis=1, step=2, sizes=(1, 12))
        cube = prim.transpose(prim.reshape(padded, sizes=(99, 3, 4)), perm=(0, 2, 1))
        return cube * prim.reshape(x, sizes=(99, 1, 3)) + prim.reshape(y, sizes=(99, 4, 1))

    moves = [prim.concat, prim.slice_, prim.unslice, prim.transpose]
    check(rearrange, *normal((99, 3), (99, 4)), stages=1, includes=moves)


def test_columns_at_known_positions():
    def columns(x, w):
        return prim.tanh(prim.take(dot(x, w), np.array([[4, -1], [0, 4]]), axis=1))

    check(columns, *normal((99, 3), (3, 6)), stages=1, includes=[prim.take])


def test_each_row_may_have_matrices_of_its_own():
    def strain(a, b):
        y = dot(dot(a, b), dot(b, a, transpose_a=True, transpose_b=True))
        return gradients([total(prim.sin(y))], [a, b])

    check(strain, *normal((7, 10, 2, 3), (7, 10, 3, 4)), stages=1, includes=[prim.matmul])


@pytest.mark.parametrize("reduce", [prim.sum_, prim.max_, prim.min_, prim.logsumexp])
def test_reducing_features(reduce):
    def reductions(x, scale):
        results = [reduce(x * scale, axes=axes) for axes in [(1,), (3,), (1, 3), (1, 2, 3)]]
        loss = sum(total(prim.sin(result)) for result in results)
        return [*results, *gradients([loss], [x, scale])]

    check(
        reductions,
        *normal((75, 2, 2, 3), (2, 1)),
        includes=[prim.max_ if reduce is prim.logsumexp else reduce],
    )


def test_rows_may_be_several_axes():
    def layer(x, gain, w, bias):
        flat = prim.reshape(prim.tanh(x) * gain, sizes=(9 * 11, 4))
        y = prim.sigmoid(prim.reshape(dot(flat, w), sizes=(9, 11, 6)) + bias)
        return [y, *gradients([total(y * y)], [x, gain, w, bias])]

    check(layer, *normal((9, 11, 4), (9, 11, 1), (4, 6), (6,)), stages=1)


def test_other_dtypes_share_the_tile():
    def mixed(x, w, labels, keep, divisor):
        y = dot(x, w)
        hit = prim.eq(labels % divisor, prim.iota(sizes=(5,)))
        picked = prim.where(hit & keep, y, 0)
        return y > 0, prim.cast(picked, dtype=np.dtype("float64")), total(picked)

    rng = np.random.default_rng(0)
    others = rng.integers(-9, 9, (70, 1)), rng.random((70, 5)) < 0.5, rng.integers(1, 6, (70, 1))
    arrays = [*normal((70, 30), (30, 5), dtype="float32"), *others]
    runner = check(mixed, *arrays, stages=1, includes=[prim.mod])
    others[2][69] = 0
    with pytest.raises(ZeroDivisionError):
        runner(*arrays)


def messages(positions, w0, w1, bias, senders, receivers):
    offset = prim.take(positions, senders, axis=0) - prim.take(positions, receivers, axis=0)
    sent = dot(prim.tanh(dot(offset, w0)), w1) + bias
    nodes = prim.scatter_add(sent, receivers, axis=0, sizes=positions.shape[:1])
    (force,) = gradients([total(prim.sin(nodes))], [positions])
    return [nodes, force, *gradients([total(force * force)], [w0, w1, bias])]


def graph_arrays(nodes=70, edges=333):
    ends = np.random.default_rng(0).integers(-nodes, nodes, (2, edges))
    return [*normal((nodes, 3), (3, 19), (19, 6), (6,)), *ends]


@pytest.mark.parametrize(("nodes", "edges"), [(70, 333), (200, 333), (100, 100), (2, 65)])
def test_gather_and_scatter(nodes, edges):
    check(messages, *graph_arrays(nodes, edges), includes=[prim.take, prim.scatter_add])


@pytest.mark.parametrize("index", [70, -71, 2**62, -(2**63)])
@pytest.mark.parametrize("which", [0, 1])
def test_an_index_out_of_range_is_an_error(index, which):
    def move(table, w, senders, receivers):
        rows = prim.tanh(dot(prim.tanh(prim.take(table, senders, axis=0)), w))
        rows = rows - prim.keep_axes(prim.logsumexp(rows, axes=(1,)), rows, (1,))
        return prim.scatter_add(rows, receivers, axis=0, sizes=(70,))

    table, w, _, _, *ends = graph_arrays()
    runner = check(move, table, w, *ends, stages=1, includes=[prim.take, prim.scatter_add])
    ends[which][-1] = index
    with pytest.raises(IndexError, match=str(index)):
        runner(table, w, *ends)


def test_each_row_count_has_its_own_stage():
    def with_boundary(inside, edge, w0, w1):
        def net(x):
            return dot(prim.tanh(dot(x, w0)), w1)

        (slope,) = gradients([net(inside)], [inside])
        loss = total(slope * net(inside)) + total(prim.exp(net(edge)))
        return [loss, *gradients([loss], [w0, w1])]

    check(with_boundary, *normal((300, 2), (77, 2), (2, 9), (9, 2)), stages=2)


def centred(x, w0, w1):
    hidden = prim.tanh(dot(x, w0))
    y = dot(hidden - prim.sum_(hidden, axes=(0,)) / x.shape[0], w1)
    loss = total(prim.max_(y, axes=(1,)))
    return [loss, *gradients([loss], [w0, w1])]


@pytest.mark.parametrize("room", [0, 1 << 30])
def test_a_mean_over_rows_splits_the_chain(room, monkeypatch):
    monkeypatch.setattr(stages, "_MOST_KEPT_BYTES", room)
    monkeypatch.setattr(stages, "_MOST_REPEATED_WORK", 10)
    arrays = normal((300, 120), (120, 9), (9, 4))
    check(centred, *arrays, stages=3)
    kept = {x.shape for step in steps_of(centred, *arrays) for x in step.stage.stored}
    assert ((300, 9) in kept) == bool(room)


@pytest.mark.parametrize("rows", [256, 257, 319])
@pytest.mark.parametrize("faulting", [None, "writer", "reader"])
def test_a_kept_value_is_packed_even_for_a_stage_that_faults(rows, faulting, monkeypatch):
    emit = TiledStep.emit

    def emit_with_fault(step, site):
        emit(step, site)
        if faulting == ("writer" if step.stage.kept else "reader"):
            site.fault_flag().store(1)

    monkeypatch.setattr(TiledStep, "emit", emit_with_fault)
    arrays = normal((rows, 120), (120, 9), (9, 4))
    assert (rows, 9) in {x.shape for step in steps_of(centred, *arrays) for x in step.packed}
    check(centred, *arrays)


def test_a_packed_value_may_be_kept_again_in_another_shape():
    def twice_centred(x, w0, w1):
        hidden = prim.tanh(dot(x, w0))
        first = prim.sin(dot(hidden - prim.sum_(hidden, axes=(0,)) / 300, w1))
        squares = prim.reshape(hidden, sizes=(300, 3, 3))
        peaks = prim.max_(squares, axes=(1,)) * (first - prim.sum_(first, axes=(0,)) / 300)
        loss = total(prim.sin(squares * total(peaks * peaks) / 300))
        return [loss, *gradients([loss], [w0, w1])]

    check(twice_centred, *normal((300, 40), (40, 9), (9, 3)))


def test_a_kept_value_stays_row_major_between_tiles_of_different_heights():
    def widened(x, w0, w1):
        hidden = prim.tanh(dot(x, w0))
        y = hidden - prim.sum_(hidden, axes=(0,))
        return total(prim.sin(dot(prim.cast(y, dtype=w1.dtype), w1)))

    arrays = [*normal((300, 40), (40, 9), dtype="float32"), *normal((9, 50))]
    first, second = steps_of(widened, *arrays)
    assert first.stage.kept and not first.packed and not second.packed
    expected = np.tanh(arrays[0] @ arrays[1])
    expected = np.sin((expected - expected.sum(0)) @ arrays[2]).sum()
    np.testing.assert_allclose(compiled(widened, *arrays)(*arrays), [expected], atol=0.05)


def test_a_weighted_mean_runs_the_network_once():
    def weighted(x, weights, w0, w1):
        shares = prim.exp(weights)
        loss = total(dot(prim.tanh(dot(x, w0)), w1) * shares) / total(shares)
        return [loss, *gradients([loss], [w0, w1])]

    arrays = normal((300, 2), (300, 1), (2, 9), (9, 1))
    check(weighted, *arrays, stages=2)
    first, _ = steps_of(weighted, *arrays)
    assert prim.matmul not in {op.primitive for op in first.stage.ops}


def test_a_value_may_be_both_rows_and_weight():
    def square(x, v):
        y, u = prim.tanh(dot(x, column(prim.transpose(x, perm=(1, 0)), 0, 5))), prim.exp(v)
        return dot(y, dot(y, y, transpose_a=True)), prim.reshape(u, sizes=(64, 1)) * u

    check(square, *normal((64, 5), (64,)))


@pytest.mark.parametrize("shapes", [((10, 8), (8, 8)), ((64, 784), (784, 512))])
def test_few_rows_are_left_alone(shapes):
    assert not steps_of(lambda x, w: prim.tanh(dot(x, w)), *normal(*shapes))


def test_matrix_vector_matmuls_are_left_alone():
    def slope(x, w):
        return dot(x, prim.sigmoid(dot(x, w)), transpose_a=True)

    assert not steps_of(slope, *normal((100, 16), (16, 1)))


def test_an_update_of_weights_is_left_alone():
    assert not steps_of(lambda w, g: w - 0.1 * g / prim.sqrt(g * g + 1), *normal(*[(256, 64)] * 2))
