"""Loops give eager mode's results, with work and memory that are linear in the trips."""

import re
from contextlib import contextmanager

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.executor.native.runner import NativeRunner
from dy2stat.program import primitives as prim
from dy2stat.program.loops.in_place import add_at
from tests.program.loop_patterns import PATTERNS, derivatives
from tests.program.test_onnx import session

TRIPS = 101


def arguments(trips=TRIPS, as_tensor=False, width=4):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(trips + 2, width)), 0.3 * rng.normal(size=(width, width))
    floats = [ds.to_tensor(array, stop_gradient=False) for array in (x, w)]
    return *floats, ds.to_tensor(trips) if as_tensor else trips


def compiled(function, **options):
    return ds.to_static(function, full_graph=True, backend="native", **options)


def assert_close(results, expected):
    for result, each in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.numpy(), each.numpy(), rtol=1e-9, atol=1e-11)


@pytest.fixture
def plans(monkeypatch):
    """The programs that the native back end runs."""
    found, build = [], NativeRunner.__init__

    def recording(self, program, free=None):
        build(self, program, free)
        found.append(program)

    monkeypatch.setattr(NativeRunner, "__init__", recording)
    return found


@contextmanager
def tape_budget(size):
    before = ds.get_tape_budget()
    ds.set_tape_budget(size)
    try:
        yield
    finally:
        ds.set_tape_budget(before)


def ops_in_loops(program):
    loops = [op for op in program.body.walk() if op.primitive is prim.loop]
    assert loops
    return [op for loop in loops for op in loop.regions[0].walk()]


def assert_trips_touch_only_rows(program):
    """No trip makes or tapes an array as long as the loop, unless it updates one."""
    for op in ops_in_loops(program):
        if op.primitive not in (prim.constant, prim.put, add_at, prim.cond, prim.loop):
            assert not any(TRIPS + 2 in x.shape or None in x.shape for x in op.results), op
    for op in program.body.walk():
        if op.primitive is prim.loop:
            for stack in prim.loop_outputs(op, op.results).stacked:
                assert all(type(size) is int and size < TRIPS for size in stack.shape[1:]), stack


# These keep a whole array for each outer trip at second order, or slice by run-time sizes.
UNCHECKED = {("nested", 2), ("selected_rows", 2), ("windows", 1), ("windows", 2)}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", PATTERNS)
def test_pattern_matches_eager_and_touches_only_rows(name, order, plans):
    step = derivatives(PATTERNS[name], order)
    given = arguments(as_tensor=(order + len(name)) % 2 or name == "stops_early")
    assert_close(compiled(step)(*given), step(*given))
    if (name, order) not in UNCHECKED:
        assert_trips_touch_only_rows(plans[-1])


@pytest.mark.parametrize("name", ["last_state", "writes_and_reads", "appends_at_times"])
def test_two_derivatives_taken_outside(name, plans):
    given = arguments()
    results = derivatives(compiled(PATTERNS[name]), 2)(*given)
    assert_close(results, derivatives(PATTERNS[name], 2)(*given))
    for program in plans:
        assert_trips_touch_only_rows(program)


@pytest.mark.parametrize("name", ["last_two_states", "state_by_position", "appends_at_times"])
def test_lists_after_no_trip_and_in_the_interpreter(name):
    step = ds.to_static(PATTERNS[name], full_graph=True, backend="interpreter")
    x, w, _ = arguments()
    for trips in (0, 1, 2, 7):
        assert_close([step(x, w, ds.to_tensor(trips))], [PATTERNS[name](x, w, trips)])


@pytest.mark.parametrize("name", ["last_two_states", "writes_and_reads", "appends_at_times"])
def test_pattern_and_its_gradient_are_saved_and_exported(name, tmp_path):
    def step(x, w):
        return tuple(derivatives(PATTERNS[name], 1)(x, w, TRIPS))

    given = arguments()[:2]
    specs = [ds.static.InputSpec(x.shape, "float64") for x in given]
    ds.jit.save(ds.to_static(step, input_spec=specs), tmp_path / "model")
    loaded = ds.jit.load(tmp_path / "model")
    assert_close(loaded(*given), step(*given))
    ds.onnx.export(loaded, tmp_path / "model.onnx")
    runtime = session(tmp_path / "model.onnx")
    feed = {entry.name: x.numpy() for entry, x in zip(runtime.get_inputs(), given, strict=True)}
    assert_close(map(ds.to_tensor, runtime.run(None, feed)), step(*given))


def reads_too_far_back(x, w, n):
    states = [x[0]]
    if n < 0:
        states.append(x[1])
    for _ in range(n):
        states.append(states[-2] + 1)  # fails
    return ds.stack(states)


def reads_too_far_ahead(x, w, n):
    states = [x[0]]
    for t in range(n):
        states.append(states[2 * t] + 1)  # fails
    return ds.stack(states)


def runs_off_the_series(x, w, n):
    h = x[0]
    for t in range(n):
        h = h @ w + x[2 * t]  # fails
    return ds.grad(h.sum(), [x])[0]


@pytest.mark.parametrize("step", [reads_too_far_back, reads_too_far_ahead, runs_off_the_series])
def test_bad_index_raises_at_its_line(step):
    function, (x, w, n) = compiled(step), arguments(as_tensor=True)
    function(x, w, n * 0)
    with pytest.raises(IndexError) as raised:
        function(x, w, n)
    assert any("# fails" in str(entry.statement) for entry in raised.traceback)


def test_invariant_that_would_raise_waits_for_a_trip():
    def step(x, n, position):
        total = x[0]
        for _ in range(n):
            total = total + x[position]
        return total, ds.grad(total.sum(), [x])[0]

    x, function = arguments()[0], compiled(step)
    assert_close(function(x, ds.to_tensor(0), ds.to_tensor(999)), step(x, 0, 999))
    with pytest.raises(IndexError):
        function(x, ds.to_tensor(1), ds.to_tensor(999))


def test_update_in_place_spares_an_array_that_is_still_read():
    def step(x, n):
        out = x * 2
        before, other = out.clone(), x * 3
        for t in range(n):
            old = out.clone()
            if t % 2 == 0:
                out[t] = out[t] + other[t + 1]
            else:
                out, other = other.clone(), out.clone()
            other[t] = old[t] * 0.5
        return out, other, before

    x, _, n = arguments(as_tensor=True)
    kept = x.numpy().copy()
    assert_close(compiled(step)(x, n), step(x, n))
    np.testing.assert_array_equal(x.numpy(), kept)


@pytest.mark.parametrize("batch", [(), (4,)])
def test_weight_gradient_is_one_matmul(batch, plans):
    def step(series, w):
        h = ds.zeros([*batch, 32], "float64")
        for x in series:
            h = ds.tanh(h @ w + x)
        return ds.grad(h.sum(), [w, series])

    rng = np.random.default_rng(1)
    shapes = (TRIPS, *batch, 32), (32, 32)
    given = [ds.to_tensor(0.2 * rng.normal(size=shape), stop_gradient=False) for shape in shapes]
    assert_close(compiled(step)(*given), step(*given))
    in_loops = ops_in_loops(plans[-1])
    assert not any(x.shape == (32, 32) for op in in_loops for x in op.results)
    assert sum(op.primitive is prim.matmul for op in in_loops) == 2  # none is computed again


CHECKPOINTED = {
    1: ["append", "writes_and_reads", "appends_at_times", "stops_early"],
    2: ["last_state", "rows", "stops_early"],
}


@pytest.mark.parametrize(("name", "order"), [(x, n) for n in (1, 2) for x in CHECKPOINTED[n]])
def test_checkpoints_change_no_result(name, order):
    step = derivatives(PATTERNS[name], order)
    given = arguments(as_tensor=order == 1 or name == "stops_early")
    with tape_budget(0):
        function = compiled(step)
        assert_close(function(*given), step(*given))
    assert "keeps a checkpoint every" in function.explain()


def diffuse(u, rate, n):
    for _ in range(n):
        u = u + rate * ds.sin(ds.roll(u, 1, 0) - u)
    return u.square().sum()


def peak_memory(function):
    return int(re.search(r"peak memory: ([\d,]+)", function.explain())[1].replace(",", ""))


@pytest.mark.parametrize("order", [1, 2])
def test_memory_stays_within_the_budget(order):
    step, peaks, results = derivatives(diffuse, order), [], []
    u = ds.to_tensor(np.random.default_rng(2).normal(size=(16, 16)), stop_gradient=False)
    rate = ds.full([16, 16], 1e-3, "float64")
    rate.stop_gradient = False
    for budget in (2**30, 2**21):
        with tape_budget(budget):
            function = compiled(step)
            results.append(function(u, rate, 3000))
        peaks.append(peak_memory(function))
    assert peaks[0] > 2999 * 16 * 16 * 8 * 0.99 and peaks[1] < 2**21
    assert_close(*results)


def test_checkpointed_loop_takes_any_count_and_prints_once(capsys):
    def step(u, rate, n):
        for t in range(n):
            u = ds.sin(u * rate)
            if t == 2:
                print("third")
        return ds.grad(u.sum(), [rate], allow_unused=True)[0] if n > 0 else u

    u, rate = (ds.to_tensor([a, 1.1], "float64", stop_gradient=False) for a in (0.5, 1.2))
    with tape_budget(0):
        function = compiled(step)
        function(u, rate, ds.to_tensor(1))
    chunk = int(re.search(r"every (\d+) trips", function.explain() + "every 64 trips")[1])
    for trips in (0, 3, chunk - 1, chunk, chunk + 1, 2 * chunk):
        result = function(u, rate, ds.to_tensor(trips))
        assert capsys.readouterr().out == "third\n" * (trips > 2)
        assert_close([result], [step(u, rate, trips)])
        capsys.readouterr()


def test_free_length_checkpoints_only_when_it_passes_the_budget():
    def step(x, w):
        h = x[0]
        for t in range(x.shape[0]):
            h = ds.tanh(h @ w + x[t])
        return ds.grad(h.sum(), [x, w])

    specs = [ds.static.InputSpec(shape, "float64") for shape in ([None, 4], [4, 4])]
    function = compiled(step, input_spec=specs)
    with tape_budget(20_000):
        for trips, checkpoints in ((100, False), (157, False), (900, True), (811, True)):
            x, w, _ = arguments(trips)
            assert_close(function(x, w), step(x, w))
            assert ("keeps a checkpoint" in function.explain()) == checkpoints


def test_bad_budget_is_refused():
    with pytest.raises(ValueError, match="number of bytes"):
        ds.set_tape_budget(-1)
    with pytest.raises(TypeError):
        ds.set_tape_budget("1 GB")


def random_tensors(*shapes):
    rng = np.random.default_rng(3)
    return [ds.to_tensor(0.2 * rng.normal(size=shape), stop_gradient=False) for shape in shapes]


@pytest.mark.parametrize("as_columns", [False, True])
def test_items_and_outputs_are_multiplied_for_all_trips_at_once(as_columns, plans):
    def step(series, inward, w, outward):
        h, outputs = ds.zeros([20], "float64"), []
        for t in range(TRIPS - 1, 0, -1):
            x = inward.T @ series[t] if as_columns else series[t - 1] @ inward
            h = ds.tanh(h @ w + x)
            outputs.append(outward.T @ h if as_columns else h @ outward)
        loss = ds.stack(outputs).square().sum()
        return [loss, *ds.grad(loss, [series, inward, w, outward])]

    given = random_tensors((TRIPS, 24), (24, 20), (20, 20), (20, 18))
    assert_close(compiled(step)(*given), step(*given))
    assert sum(op.primitive is prim.matmul for op in ops_in_loops(plans[-1])) == 2


def batched_cell(mix):
    def step(series, w, bias):
        h, loss = series[:, 0], 0
        for t in range(series.shape[1]):
            h = mix(ds.tanh(h @ w + series[:, t] + bias), t)
            loss = loss + (h * h).mean()
        return [h, loss, *ds.grad(loss, [series, w, bias])]

    return step


MIXES = {
    "nothing": (lambda h, t: h, True),
    "features": (lambda h, t: ds.nn.functional.softmax(h, 1) + h[:, :1] * (t / 100), True),
    "mean of rows": (lambda h, t: h - h.mean(0), False),
    "first row": (lambda h, t: h - 0.5 * h[:1], False),
    "transpose": (lambda h, t: h + 0.1 * h.T, False),
    "row numbers": (lambda h, t: h * ds.linspace(0.5, 1, 32, "float64").reshape([32, 1]), False),
}


@pytest.mark.parametrize("name", MIXES)
def test_threads_share_the_rows_only_if_they_never_meet(name):
    mix, is_split = MIXES[name]
    step, given = batched_cell(mix), random_tensors((32, TRIPS, 32), (32, 32), (32,))
    function = compiled(step)
    assert_close(function(*given), step(*given))
    assert function.explain().count("side by side") == 2 * is_split


def test_rows_are_shared_at_any_length():
    step = batched_cell(lambda h, t: h)
    shapes = [64, None, 32], [32, 32], [32]
    function = compiled(step, input_spec=[ds.static.InputSpec(x, "float64") for x in shapes])
    for length in (TRIPS, 70):
        given = random_tensors((64, length, 32), (32, 32), (32,))
        assert_close(function(*given), step(*given))
        assert function.explain().count("4 parts of the batch side by side") == 2
