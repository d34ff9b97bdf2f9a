"""What no static program can express is refused at the user's line, or run eagerly."""

import collections
import decimal
import io
import logging
import os
import random
import time
import traceback
import warnings

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.jit import ConversionError, ConversionWarning
from tests.conversion.support import static, tensor

GENERATOR = np.random.default_rng(0)
BATCHES = iter(range(1000))


def dtype_changes(x):
    total = ds.zeros([], "int64")
    while total < x:
        total = total + x
    return total


def rank_differs(x):
    if x > 0:
        x = x.reshape([1])
    return x


def caught_raise(x):
    try:
        if x < 0:
            raise ValueError
    except ValueError:
        return -x
    return x


def caught_failure(x):
    try:
        return ds.linalg.cholesky(x.reshape([1, 1]))
    except Exception:
        return x


def swallowed_refusal(x):
    try:
        return x * float(x.numpy())
    except Exception:
        return x


def write_to_either(x):
    a, b = x * ds.ones([2]), x * ds.ones([2])
    chosen = a if x > 0 else b
    chosen[0] = 5
    return a


def append_to_either(x):
    a, b = [x], [x * 2]
    (a if x > 0 else b).append(x)
    return len(a)


def iterator_in_a_loop(x):
    steps = iter([1, 2, 3])
    while x < 3:
        x = x + next(steps)
    return x


def array_written_in_a_branch(x):
    counts = np.zeros(2)
    if x > 0:
        counts[0] += 1
    return x * counts


def hook_that_records(x):
    seen, y = [], x * x
    y.register_hook(lambda grad: seen.append(grad))
    return y


def unequal_items(x):
    items = []
    while x.sum() < 3:
        items += [x, x.reshape([1])]
        x = x + 1
    return len(items)


def recursion_on_a_tensor(x):
    return x if x > 3 else recursion_on_a_tensor(x + 1)


def gradient_over_earlier_iterations(x):
    y, total = x * 1, 0
    while y < 9:
        y = y + x
        total = total + ds.grad(y, x)[0]
    return total


def gradient_of_the_last_iteration(x):
    y = x * x
    while y > 0.1:
        x = x - 0.1 * ds.grad(y, x)[0]
        y = x * x
    return x


def gradient_within_an_ended_branch(x):
    if x > 0:
        z = x * 2
        y = z * z
    else:
        z = x * 3
        y = z * z * z
    return ds.grad(y, z, allow_unused=True)[0]


def iterator_used_after_a_break(x):
    steps = iter([1, 2, 3])
    for _, step in enumerate(steps):
        if x * step > 1:
            break
    return sum(steps)


def generator_with_effects_and_a_break(x):
    def steps():
        for step in range(3):
            seen.append(step)
            yield step

    seen = []
    for step in steps():
        if x * step > 0:
            break
    return len(seen)


def deque_that_grows(x):
    items = collections.deque()
    while len(items) < x:
        items.append(x)
    return len(items)


def gradient_for_an_item_of_a_grown_list(x):
    items = []
    while x < 3:
        x = x * 2
        items.append(x)
    return ds.grad(x * x, items[0], allow_unused=True)


REFUSED = [
    (lambda x: x * x.numpy(), "needs the data"),
    (lambda x: np.sin(x), "needs the data"),
    (lambda x: x + np.random.rand(), "rand"),
    (lambda x: x + GENERATOR.random(), "random"),
    (lambda x: x + random.random(), "random"),
    (lambda x: x + float(decimal.Decimal(1) / 3), "every call"),  # It reads a context's precision.
    (lambda x: x + time.perf_counter(), "perf_counter"),
    (lambda x: x + len(os.environ.get("HOME", "")), "every call"),
    (lambda x: logging.getLogger().debug("step"), "every call"),
    (lambda x: print(x, file=io.StringIO()), "every call"),
    (lambda x: x + next(BATCHES), "iterator"),
    (lambda x: x + len(str(x)), "string"),
    (lambda x: x + len({int(x), 1}), "member of a set"),
    (lambda x: sorted([x, x * x]), "needs the data"),
    (lambda x: lambda: x, "made anew"),
    (lambda x: ds.nn.Linear(1, 1), "outside"),
    (lambda x: locals()["x"], "locals"),
    (dtype_changes, "`total` enters this loop as a tensor of int64"),
    (rank_differs, r"`x` is a tensor of float64\[1\] if"),
    (caught_raise, "catches"),
    (caught_failure, "catches"),
    (swallowed_refusal, "needs the data"),
    (write_to_either, "in place"),
    (append_to_either, "in place"),
    (iterator_in_a_loop, "iterator"),
    (array_written_in_a_branch, "ndarray"),
    (gradient_of_the_last_iteration, "that has ended"),
    (gradient_within_an_ended_branch, "that has ended"),
    (hook_that_records, "a hook changes"),
    (lambda x: [1.0] * int(x), "needs the data"),
    (iterator_used_after_a_break, "iterator"),
    (generator_with_effects_and_a_break, "side effects"),
    (deque_that_grows, "deque"),
    (gradient_for_an_item_of_a_grown_list, "item of a list"),
    (unequal_items, "alike"),
    (recursion_on_a_tensor, "calls itself"),
    (gradient_over_earlier_iterations, "reaches back"),
]


@pytest.mark.parametrize(("function", "reason"), REFUSED)
def test_refused_under_full_graph(function, reason):
    with pytest.raises(ConversionError, match=reason) as caught:
        static(function)(tensor(1.0))
    assert __file__ in str(caught.value)
    assert "hint: " in str(caught.value)
    frames = traceback.extract_tb(caught.tb)
    assert [frame.name for frame in frames if frame.filename != __file__] == ["__call__"]


@pytest.mark.parametrize("function", [function for function, _ in REFUSED])
def test_otherwise_warns_once_and_runs_eagerly(function):
    compiled = ds.jit.to_static(function)
    with pytest.warns(ConversionWarning, match="runs eagerly") as caught:
        results = [compiled(tensor(1.0)) for _ in range(3)]
    assert [warning.filename for warning in caught] == [__file__]
    assert type(results[-1]) is type(function(tensor(1.0)))


def test_a_failed_trace_leaves_nothing_behind(capsys):
    log, counts, weight = [], {"calls": 0}, ds.zeros([1])
    generator, twin = np.random.default_rng(1), np.random.default_rng(1)

    def step(x):
        log.append(x)
        counts["calls"] += 1
        weight.add_(ds.ones([1]))
        print("step")
        return generator.random()

    with pytest.raises(ConversionError):
        static(step)(tensor(1.0))
    assert (log, counts, weight.tolist(), capsys.readouterr().out) == ([], {"calls": 0}, [0], "")
    with pytest.warns(ConversionWarning):
        assert ds.jit.to_static(step)(tensor(1.0)) == twin.random()
    assert (len(log), counts["calls"], weight.tolist()) == (1, 1, [1])
    assert capsys.readouterr().out == "step\n"
    assert "__getattribute__" not in vars(ds.nn.Layer)


def test_argument_computed_from_another():
    slope, x = ds.jit.to_static(lambda a, b: ds.grad(a * b, a)[0]), tensor(2.0)
    with warnings.catch_warnings(action="error"):
        assert float(slope(x, tensor(3.0))) == 3
    with pytest.warns(ConversionWarning):
        assert float(slope(x, x * x)) == 12


def test_write_to_a_tensor_whose_view_is_read():
    @static
    def shift(x, part):
        x.add_(ds.ones([2]))
        return part * 1

    x = ds.zeros([2])
    shift(x, ds.zeros([1]))
    with pytest.raises(ConversionError, match="view"):
        shift(x, x[:1])


@pytest.mark.parametrize("full_graph", [True, False])
def test_a_mistake_raises_what_eager_mode_raises(full_graph):
    def mismatched(x):
        for _ in range(2):
            if x.ndim == 1:
                x = x @ ds.ones([3], "float64")
        return x

    with pytest.raises(ValueError, match="matmul") as caught:
        ds.jit.to_static(mismatched, full_graph=full_graph)(tensor([1.0, 2.0]))
    lines = [f.line for f in traceback.extract_tb(caught.tb) if f.name == "mismatched"]
    assert lines == ['x = x @ ds.ones([3], "float64")']


def test_gradient_of_a_result_that_fed_another():
    @static
    def square_and_cube(x):
        square = x * x
        return square, square * x

    square, cube = square_and_cube(tensor(2.0))
    assert float(ds.grad(square * 3, square)[0]) == 3
    with pytest.raises(ConversionError, match="another of its results"):
        ds.grad(square + cube, square)
    square.register_hook(lambda grad: grad * 10)
    with pytest.raises(ConversionError, match="another of its results"):
        (square + cube).backward()


def clipped_square(x):
    y = x * x
    y.register_hook(lambda grad: grad.clip(-1, 1))
    return ds.sin(y)


def test_a_nonlinear_hook_is_never_given_its_gradient_in_parts():
    def penalty_and_loss(function):
        x = tensor(1.3)
        y = function(x)
        (slope,) = ds.grad(y, x, create_graph=True)
        return x, slope**2, y

    (x, penalty, y), (x0, penalty0, _) = map(
        penalty_and_loss, (static(clipped_square), clipped_square)
    )
    assert float(ds.grad(penalty, x)[0]) == pytest.approx(float(ds.grad(penalty0, x0)[0]))
    with pytest.raises(ConversionError, match="in parts"):
        ds.grad(penalty + y, x)

    x, penalty, _ = penalty_and_loss(static(lambda x: clipped_square(x) if x > 0 else x))
    with pytest.raises(RuntimeError, match="in parts"):
        ds.grad(penalty, x)


def penalised_gradient(hook, wrap):
    def function(x):
        y = x * x
        y.register_hook(lambda grad: hook(grad, x.detach()))
        return ds.sin(y).sum()

    x = tensor([1.3, 0.4])
    y = wrap(function)(x)
    (slope,) = ds.grad(y, x, create_graph=True)
    return ds.grad((slope * slope).sum() + y, x)[0].numpy()


class Double(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def repeatedly(update, grad, x):
    scale, done = ds.ones_like(x), ds.zeros_like(x[0])
    while done < x[0]:
        grad, scale, done = grad * scale, update(grad, x), done + 1
    return grad


@pytest.mark.parametrize(
    "hook",
    [
        lambda g, x: g.max().expand([2]),
        lambda g, x: (g @ g).expand([2]),
        lambda g, x: g.sort(),
        lambda g, x: g + x,
        lambda g, x: x,
        lambda g, x: g * g if x[0] > 0 else g,
        lambda g, x: repeatedly(lambda g, x: g, g, x),
    ],
)
def test_every_kind_of_nonlinear_hook_is_seen(hook):
    with pytest.raises(ConversionError, match="in parts"):
        penalised_gradient(hook, static)


@pytest.mark.parametrize(
    "hook",
    [
        lambda g, x: (g @ x).expand([2]) - g.mean(),
        lambda g, x: g.flip(0).cumsum(0) / x,
        lambda g, x: ds.where(x > 1, g, 0.0) + ds.zeros_like(g),
        lambda g, x: Double.apply(g),
        lambda g, x: g * 2 if x[0] > 0 else g,
        lambda g, x: repeatedly(lambda g, x: x, g, x),
    ],
)
def test_a_linear_hook_may_get_its_gradient_in_parts(hook):
    expected = penalised_gradient(hook, lambda function: function)
    assert penalised_gradient(hook, static) == pytest.approx(expected)
