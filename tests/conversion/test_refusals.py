"""What no static program can express is refused at the user's line, or run eagerly."""

import collections
import io
import traceback
import warnings

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.jit import ConversionError, ConversionWarning
from tests.conversion.support import static, tensor

LINES = io.StringIO("a")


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
        return x * locals()["x"]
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


def hook_that_records_in_a_trip(x):
    seen = []
    while x < 3:
        x = x * 2
        x.register_hook(seen.append)
    return x, seen


def hook_added_in_each_trip(x):
    y, total = x * x, x
    while total < 3:
        y.register_hook(lambda grad: grad * 2)
        total = total + y
    return total


def handle_from_a_branch(x):
    handle = None
    if x > 0:
        x = x * 2
        handle = x.register_hook(lambda grad: grad * 2)
    return x, handle


def outside_iterator_in_a_branch(x):
    if x > 0:
        for _, line in enumerate(LINES):
            x = x + len(line)
    return x


def unequal_items(x):
    items = []
    while x.sum() < 3:
        items += [x, x.reshape([1])]
        x = x + 1
    return len(items)


def recursion_on_a_tensor(x):
    return x if x > 3 else recursion_on_a_tensor(x + 1)


def gradient_of_ever_higher_order(x):
    y = x * 1
    while y < 9:
        y = y * x + ds.grad(y, x, create_graph=True)[0]
    return y


def gradient_of_the_last_trip(x):
    y = x * x
    while y < 9:
        old, x = x, x * 2
        y = x * old
    return ds.grad(y, x)[0]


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
    (lambda x: x + len(str(x)), "string"),
    (lambda x: x + len({int(x), 1}), "member of a set"),
    (lambda x: iter([x]), "made anew"),
    (lambda x: x.reshape([1]).sum(axis=int(x) - 1), "needs the data"),
    (outside_iterator_in_a_branch, "how many items"),
    (lambda x: ds.nn.Linear(1, 1), "outside"),
    (lambda x: locals()["x"], "locals"),
    (dtype_changes, "`total` enters this loop as a tensor of int64"),
    (rank_differs, r"`x` is a tensor of float64\[1\] if"),
    (caught_raise, "catches"),
    (caught_failure, "catches"),
    (swallowed_refusal, "locals"),
    (write_to_either, "in place"),
    (append_to_either, "in place"),
    (iterator_in_a_loop, "iterator"),
    (array_written_in_a_branch, "ndarray"),
    (gradient_of_the_last_trip, "that has ended"),
    (hook_that_records_in_a_trip, "this hook changes"),
    (hook_added_in_each_trip, "each trip"),
    (handle_from_a_branch, "outlives the branch"),
    (iterator_used_after_a_break, "iterator"),
    (generator_with_effects_and_a_break, "side effects"),
    (deque_that_grows, "deque"),
    (gradient_for_an_item_of_a_grown_list, "item of a list"),
    (unequal_items, "alike"),
    (recursion_on_a_tensor, "calls itself"),
    (gradient_of_ever_higher_order, "higher order"),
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
        return generator.random() + len(locals()) * 0

    with pytest.raises(ConversionError):
        static(step)(tensor(1.0))
    assert (log, counts, weight.tolist()) == ([], {"calls": 0}, [0])
    # What has been handed to Python cannot be taken back.
    assert capsys.readouterr().out == "step\n"
    twin.random()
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


def clipped_in_a_branch(x):
    if x > 0:
        y = x * x
        y.register_hook(lambda grad: grad.clip(-1, 1))
        x = ds.sin(y) * 3
    return x


def test_a_nonlinear_hook_is_never_given_its_gradient_in_parts():
    def penalised(x):
        y = clipped_in_a_branch(x)
        return ds.grad(y, x, create_graph=True)[0] ** 2 + y

    x = tensor(1.3)
    with pytest.raises(RuntimeError, match="in parts"):
        ds.grad(static(penalised)(x), x)
    with pytest.warns(ConversionWarning, match="in parts"):
        assert float(ds.grad(ds.jit.to_static(penalised)(x), x)[0]) == ds.grad(penalised(x), x)[0]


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
    expected = penalised_gradient(hook, lambda function: function)
    assert penalised_gradient(hook, static) == pytest.approx(expected)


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
