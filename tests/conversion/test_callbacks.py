"""A call that cannot be folded runs as often, and in the same order, as in eager mode."""

import contextlib
import contextvars
import dataclasses
import io
import itertools
import logging
import math
import queue
import random
import threading
import time
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
from scipy.stats import qmc
from tqdm import tqdm

import dy2stat as ds
from dy2stat.jit import ConversionError, ConversionWarning
from dy2stat.static import InputSpec
from tests.conversion.support import assert_same, derivatives, scenario, static, tensor, traces_of


class Tape(io.StringIO):
    """An opaque object that remembers its calls."""

    def note(self, *values):
        return self.write(f"{values} ")


# The prelude


@scenario
def test_collocation_points_in_a_training_step(decorate):
    net, sampler = ds.nn.Linear(2, 1), qmc.Sobol(2, seed=1)
    optimizer, rng = ds.optimizer.SGD(0.1, parameters=net.parameters()), np.random.default_rng(0)

    @decorate
    def step():
        points = qmc.scale(sampler.random(8), [-1, 0], [1, 2]) + 0.1 * rng.normal(size=(8, 2))
        x = ds.to_tensor(points.astype("float32"), stop_gradient=False)
        loss = (ds.grad(ds.tanh(net(x)), x, create_graph=True)[0] ** 2).mean() * rng.random()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss, points

    for _ in range(4):
        yield step()


def test_fresh_numbers_and_arrays_are_inputs_of_one_program():
    rng = np.random.default_rng(0)
    noisy = static(lambda x: x * rng.random() + ds.to_tensor(rng.normal(size=2)) + time.time())
    assert traces_of(noisy, [[tensor([1.0, 2.0])]] * 5) == 1
    lines = [line for line in noisy.explain().splitlines() if "calls back" in line]
    for name in ("Generator.random", "Generator.normal", "time.time"):
        assert sum(name in line and __file__ in line for line in lines) == 1


@scenario
def test_results_that_change_their_kind(decorate):
    rng, words = random.Random(3), itertools.cycle(["a", "bb", None, 2, (1.5, 2)])

    @decorate
    def vary(x):
        word, count = next(words), rng.randint(1, 3)
        scale = len(word) if isinstance(word, str | tuple) else word or -1
        return x[:count] * scale, ds.to_tensor([rng.random() for _ in range(2)] * 1), word

    for _ in range(11):
        yield vary(tensor([1.0, 2.0, 3.0]))


@scenario
def test_a_result_that_python_must_know(decorate):
    rng = np.random.default_rng(0)
    reduced = decorate(lambda x: x.sum(axis=int(rng.integers(2))) * len("a" * rng.choice([1, 2])))
    for _ in range(6):
        yield reduced(tensor([[1.0, 2.0], [3.0, 5.0]]))


@scenario
def test_arrays_of_changing_length(decorate):
    rng = np.random.default_rng(0)

    @decorate
    def inside(x):
        points = rng.uniform(size=(9, 2))
        points = points[np.linalg.norm(points, axis=1) < 0.9]
        return (ds.to_tensor(points) * x).sum(0), len(points)

    for _ in range(5):
        yield inside(tensor([1.0, 2.0]))


@scenario
def test_arrays_written_in_place(decorate):
    rng = np.random.default_rng(0)

    @decorate
    def batch(x):
        order, points = np.arange(3), np.zeros((3, 2))
        rng.shuffle(order)
        points[:, 0] = rng.random(3)
        column = points[:, 1]
        column += 1
        total = points.sum()
        points -= total
        return x[order] * ds.to_tensor(points).sum(1), total

    for _ in range(3):
        yield batch(tensor([1.0, 2.0, 3.0]))


@scenario
def test_iterators_and_loaders_from_outside(decorate):
    loader = ds.io.DataLoader(ds.io.TensorDataset([ds.arange(6.0)]), batch_size=2)
    batches, numbers = itertools.cycle(loader), (i * 0.5 for i in range(99))

    @decorate
    def step(x):
        (batch,) = next(batches)
        return sum(x * each.sum() for (each,) in loader) + batch * next(numbers)

    for _ in range(4):
        yield step(ds.ones([2]))


@scenario
def test_files_and_context_managers(decorate, tmp_path):
    path, lock = tmp_path / "gain.txt", threading.Lock()

    @decorate
    def scaled(x):
        try:
            with lock, open(path) as file:
                gain = float(file.read())
        except FileNotFoundError:
            gain = -1.0
        with contextlib.redirect_stdout(io.StringIO()) as shown:
            print("gain", gain, x.sum().item())
        return x * gain, shown.getvalue()

    path.unlink(missing_ok=True)
    for text in ("1.5", "2", "7"):
        yield scaled(tensor(2.0)), lock.locked()
        path.write_text(text)


# Calls from the running program


@scenario
def test_calls_in_branches_and_loops_keep_their_order(decorate, backend):
    tape, rng = Tape(), np.random.default_rng(0)

    @decorate
    def halve(x):
        tape.note("start")
        while x > 1:
            x = x / 2 + 0.01 * rng.random()
            if x > 3:
                tape.note("large", round(x.item(), 6), rng.integers(9))
            print(f"{x:.3f}", file=tape)
        tape.note("end", rng.random())
        return x

    for value in (0.5, 2.0, 9.0, 0.1, 20.0):
        yield derivatives(halve, [value], 2), tape.getvalue()


@scenario
def test_a_loop_over_a_progress_bar(decorate, backend):
    tape = Tape()

    @decorate
    def grow(x):
        for step in (bar := tqdm(range(50), file=io.StringIO())):
            x = x * 1.5 + step
            bar.set_postfix(x=x.item())
            tape.note(step, bar.postfix)
            if x > 900:
                break
        return x

    for value in (1.0, 2000.0, -1e9):
        yield derivatives(grow, [value], 1), tape.getvalue()


@scenario
def test_rejection_sampling_and_callbacks_that_draw(decorate):
    rng = np.random.default_rng(0)

    @decorate
    def sample(x):
        first = sorted([1, 2, 3], key=lambda _: rng.random())[0]
        while (point := rng.random(2)).sum() > 0.7:
            x = x * 1.1
        return x * ds.to_tensor(point) * first * np.clip(rng.random(), 0, 0.5)

    for _ in range(5):
        yield derivatives(sample, [1.0], 1)


def test_logging_and_a_progress_bar(caplog, backend):
    caplog.set_level(logging.INFO)
    log, bar = logging.getLogger("solver"), tqdm(total=9, file=io.StringIO())

    @static
    def total(x):
        logging.info("doubling %d values", x.shape[0])
        log.info("total %.1f", x.sum().item())
        bar.update(1)
        bar.set_postfix(loss=f"{x.sum():.1f}")
        return x * 2

    assert traces_of(total, [[tensor([1.0, k])] for k in (2.0, 6.0, 8.0)]) == 1
    assert caplog.messages[::2] == ["doubling 2 values"] * 3
    assert caplog.messages[1::2] == ["total 3.0", "total 7.0", "total 9.0"]
    assert {(x.pathname, x.funcName) for x in caplog.records} == {(__file__, "total")}
    assert (bar.n, bar.postfix) == (3, "loss=9.0")
    assert "host_call" not in str(total.concrete_program), "they do not split the program"
    assert all(name in total.explain() for name in ("logging.info", "Logger.info", "tqdm.update"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.numpy()[0] > 0 else -x,
        lambda x: x - 1 if float(x.mean().numpy()) > 0 else x * x,
        lambda x: x * (x.numpy() * 2 + 1)[1] / x.sum().numpy(),
    ],
)
def test_elements_and_arithmetic_of_numpy_stay_in_the_program(function):
    compiled = static(function)
    for values in ([1.0, 2.0], [-5.0, 2.0]):
        assert_same(derivatives(compiled, [values], 1), derivatives(function, [values], 1))
    assert "calls back" not in compiled.explain()


def filled(x):
    values = x.numpy()
    values[0] = 7
    return x * ds.to_tensor(values)


def iterated(x):
    values = x.numpy()
    while values.sum() > 1:
        values = np.sqrt(np.abs(values)) / 2
    return x * ds.to_tensor(values)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * np.median(x.numpy()),
        lambda x: ds.to_tensor(np.median(x.numpy())),
        lambda x: x * ds.to_tensor(scipy.special.j0(np.asarray(x))),
        lambda x: x * math.gamma(abs(x[0].item())),
        lambda x: x[np.argsort(x.numpy())[::-1].copy()] * sum(x.tolist()),
        lambda x: x[ds.to_tensor(np.flatnonzero(x.numpy() > 0))],
        lambda x: sum(x * value for value in x.numpy()[x.numpy() > 0]),
        lambda x: x * 2 if (x.numpy() > 0).all() else x,
        lambda x: sorted([x[0], x[1] * x[0], x[2]])[1],
        lambda x: x * scipy.optimize.brentq(lambda r: r**3 - x[2].item(), -9, 9),
        lambda x: (x.numpy(), x.tolist(), x.item(1)),
        filled,
        iterated,
    ],
)
def test_the_data_of_a_tensor(function):
    compiled = static(function, backend="interpreter")
    for values in ([1.5, 0.7, 3.0], [-1.5, 2.0, 1.0], [4.0, -2.0, -8.0]):
        assert_same(derivatives(compiled, [values], 2), derivatives(function, [values], 2))


@scenario
def test_a_callee_sees_what_has_been_written(decorate):
    class Report:
        def __str__(self):
            return f"{self.step} {self.weight.item():.2f} {len(self.losses)}"

    report, tape = Report(), Tape()
    report.step, report.weight, report.losses = ds.zeros([]), ds.ones([]), []

    @decorate
    def step(x):
        report.step = report.step + 1
        report.weight.scale_(0.5)
        report.losses.append(x)
        logging.StreamHandler(tape).emit(logging.makeLogRecord({"msg": "%s", "args": (report,)}))

    for _ in range(3):
        yield step(tensor(1.0)), tape.getvalue()


@scenario
def test_context_variables(decorate, backend):
    variable = contextvars.ContextVar("level", default=0.0)
    add = decorate(lambda x: x * variable.get() if variable.set(variable.get() + x.item()) else x)
    for value in (1.0, 2.0):
        yield add(tensor(value)), variable.get()


@scenario
def test_a_dataclass_that_holds_a_generator(decorate):
    @dataclasses.dataclass(frozen=True)
    class Chain:
        x: ds.Tensor
        rng: np.random.Generator
        seen: list = dataclasses.field(default_factory=list)

        def __post_init__(self):
            self.seen.append(self.x if self.x > 0.5 else -self.x)

    step = decorate(lambda old: dataclasses.replace(old, x=old.x * old.rng.random(), seen=[]))
    chain = Chain(tensor(1.0), np.random.default_rng(0))
    for _ in range(3):
        chain = step(chain)
        yield chain.x, chain.seen


# Nothing is called twice


def refused_late(tape, rng):
    def function(x):
        tape.note(rng.random())
        points = rng.random(2)
        points *= 2
        print(points.sum(), np.median(x.numpy()), file=tape)
        return x * ds.to_tensor(points) * locals()["x"]

    return function


def changes_its_argument(tape, rng):
    order = [0, 1]

    def function(x):
        first = order[0]
        tape.note(rng.shuffle(order))
        return x[order] * first

    return function


def fails_in_the_callee(tape, rng):
    def function(x):
        tape.note(rng.random())
        try:
            return x * scipy.optimize.brentq(lambda r: r - x[0].item(), 0, 9)
        except ValueError as error:
            tape.note(str(error))
            return -x

    return function


def fails_a_check(tape, rng):
    def function(x):
        tape.note(rng.random(), x[1].item())
        assert x[0] > 0, "negative"
        tape.note("passed")
        return x

    return function


@pytest.mark.parametrize(
    "make", [refused_late, changes_its_argument, fails_in_the_callee, fails_a_check]
)
def test_a_call_that_eager_mode_finishes(make, backend):
    def play(decorate):
        tape, seen = Tape(), []
        function = decorate(make(tape, np.random.default_rng(0)))
        for first in (1.0, -1.0, 2.0, -3.0):
            try:
                seen.append(derivatives(function, [[first, 5.0]], 1))
            except AssertionError as error:
                seen.append(str(error)[:8])
        return seen, tape.getvalue()

    with warnings.catch_warnings(action="ignore", category=ConversionWarning):
        assert_same(play(ds.jit.to_static), play(lambda function: function))


def test_a_guard_that_fails_after_a_call_does_not_repeat_it():
    tape, settings = Tape(), {"gain": 1}
    scaled = static(lambda x: x * tape.note() * settings["gain"])
    for settings["gain"] in (1, 2, 1, 3, 2):
        assert float(scaled(tensor(1.0))) == 3 * settings["gain"]
    assert tape.getvalue() == "() " * 5


def test_a_refusal_leaves_no_lock_held():
    lock = threading.Lock()

    def locked(x):
        with lock:
            return locals()

    with pytest.raises(ConversionError, match="locals"):
        static(locked)(tensor(1.0))
    assert not lock.locked()


def test_a_call_that_changes_what_the_function_reads_is_refused():
    function = changes_its_argument(Tape(), np.random.default_rng(3))
    compiled = static(function)
    with pytest.raises(ConversionError, match=r"shuffle\(\) changes order") as caught:
        for _ in range(20):
            compiled(tensor([1.0, 2.0]))
    assert "rng.shuffle(order)" in str(caught.value)


# Saving


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.rand(),
        lambda x: x + time.time(),
        lambda x: logging.info("called") or x,
        lambda x: x * np.median(x.numpy()),
    ],
)
def test_saving_a_call_back_is_refused_at_its_line(function, tmp_path):
    with pytest.raises(ConversionError, match="saved program") as caught:
        ds.jit.save(function, tmp_path / "model", [InputSpec([2], "float64")])
    assert caught.value.location.line == function.__code__.co_firstlineno
    assert list(tmp_path.iterdir()) == []


def test_a_constant_function_is_called_once_and_saved(tmp_path):
    calls = Tape()

    @ds.jit.constant
    def rule(count):
        calls.note(count)
        return scipy.special.roots_legendre(count)

    def integral(x):
        nodes, weights = rule(3)
        return (ds.to_tensor(weights) * (x * ds.to_tensor(nodes)) ** 2).sum()

    compiled = static(integral)
    assert [float(compiled(tensor(k))) for k in (1.0, 3.0)] == pytest.approx([2 / 3, 6])
    assert (calls.getvalue(), "calls back" in compiled.explain()) == ("(3,) ", False)
    ds.jit.save(integral, tmp_path / "model", [InputSpec([], "float64")])
    assert float(ds.jit.load(tmp_path / "model")(tensor(3.0))) == pytest.approx(6)
    with pytest.raises(TypeError, match="takes a function"):
        ds.jit.constant(3)


def test_a_constant_function_of_a_tensor_runs_on_every_call():
    median = ds.jit.constant(lambda x: float(np.median(x)))
    compiled = static(lambda x: x.sum() * median(x))
    assert [float(compiled(tensor([k, k]))) for k in (1.0, 3.0)] == [2, 18]


def test_an_argument_that_a_call_leaves_unused_gets_no_gradient(backend):
    def function(x, y):
        for _ in range(2):
            x = sorted([x, y], key=float)[1] ** 2
        return x

    compiled = static(function)
    for values in ([2.0, 1.0], [-1.0, 3.0]):
        assert_same(derivatives(compiled, values, 2), derivatives(function, values, 2))
        x, y = map(tensor, values)
        compiled(x, y).backward()
        assert (x.grad is None, y.grad is None) == (values[0] < values[1], values[0] > values[1])


def test_a_trace_that_fails_after_a_call_is_refused_and_not_run_eagerly_in_silence():
    windows = queue.SimpleQueue()
    windows.put(slice(2))
    with pytest.raises(ds.jit.ConversionError, match="cannot index"):
        static(lambda x: x[windows.get()])(ds.ones([4]))


def test_numpys_spelling_of_a_slice_needs_no_call():
    function = static(lambda x: x[np.s_[:2, ::2]])
    assert function(ds.ones([4, 4])).shape == [2, 2]
    assert "calls back" not in function.explain()
