"""Gradients that cross the edge of a trip, of a branch or of the compiled function."""

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.static import InputSpec
from tests.conversion.support import assert_same, derivatives, scenario, static, tensor


def sensitivities(x):
    y, total = x * 1, 0
    while y.sum() < 9:
        y = y * x + 0.5
        total = total + ds.grad(y, x, create_graph=True)[0] ** 2
    return total


def only_through_the_carry(x):
    y, slopes = x * x, []
    while y.sum() < 9:
        y = y * 1.5 + ds.sin(y)
        slopes.append(ds.grad(y, x)[0])
    return ds.stack(slopes)


def second_order_inside(x):
    y, total = x * 1, 0
    for row in ds.stack([x, x * x, ds.cos(x)])[: int(x[0] * 2)]:
        y = ds.sin(y) * row
        (slope,) = ds.grad(y, x, create_graph=True)
        total = total + ds.grad(slope, x, create_graph=True)[0]
    return total


def fed_back(x):
    y = x * 1
    while y.sum() < 9:
        y = y * (1.2 + 0.1 * ds.tanh(ds.grad(y, x)[0])) + x
    return y


def ends_on_the_gradient(x):
    y, trips = x * 1, 0
    while trips < 20:
        y, trips = y * x + ds.rand([2], "float64"), trips + 1
        if ds.grad(y, x)[0].sum() > 12:
            break
    return y, trips


def nested(x):
    y, total = x * 1, 0
    while y.sum() < 6:
        y = y + x
        for _ in range(int(x[0] * 2)):
            y = y * 1.05
            total = total + ds.grad(y * y, x, create_graph=True)[0]
    return total


def descent(x):
    y, step = (x**4).sum(), 0
    while y > 0.5:
        x = x - 0.02 * ds.grad(y, x, create_graph=True)[0]
        step += 1
        y = (x * x).sum() * (1 + 1 / step)
    return x, ds.grad(y, x, create_graph=True)[0]


def after_a_branch(x):
    if x[0] > 1.2:
        z = x * 2
        y = z * z * x
    else:
        z = x * 3
        y = ds.sin(z)
    return ds.grad((y * z).sum(), z, create_graph=True)[0]


CROSSING = [
    sensitivities,
    only_through_the_carry,
    second_order_inside,
    fed_back,
    ends_on_the_gradient,
    nested,
    descent,
    after_a_branch,
]


def seeded(function, values):
    ds.seed(0)
    return derivatives(function, [values], 2)


@pytest.mark.parametrize("function", CROSSING)
def test_inside(function):
    compiled, programs = static(function, backend="interpreter"), set()
    for values in ([1.1, 1.3], [1.6, 1.2]):
        assert_same(seeded(compiled, values), seeded(function, values))
        programs.add(compiled.concrete_program)
    assert len(programs) == 1


@pytest.mark.parametrize("function", [sensitivities, fed_back, descent])
def test_saved_and_native(function, tmp_path):
    ds.jit.save(function, tmp_path / "model", [InputSpec([2], "float64")])
    loaded = ds.jit.load(tmp_path / "model", backend="native")
    expected = derivatives(function, [[1.1, 1.3]], 1)
    assert_same(derivatives(loaded, [[1.1, 1.3]], 1), expected)


def chain(x):
    features = ds.tanh(x)
    hidden = ds.exp(features * x)
    return (hidden * features).sum(), hidden, features


def chain_in_a_loop(x):
    features, hidden = ds.tanh(x), x * x
    while features.sum() < 2:
        features = features + 0.4 * x
        hidden = ds.exp(features)
    return (hidden * features).sum(), hidden, features


@pytest.mark.parametrize("function", [chain, chain_in_a_loop])
def test_one_result_by_another(function, backend):
    def play(form):
        for values in ([0.5, 0.7], [0.2, 0.1]):
            x, seen = tensor(values), []
            score, hidden, features = form(x)
            (slope,) = ds.grad(score, x, create_graph=True)
            yield ds.grad(score, features, retain_graph=True)
            yield ds.grad((slope * slope).sum() + score, [hidden, features, x])
            (inner,) = ds.grad(hidden, features, create_graph=True)
            yield ds.grad(inner, [x, hidden])

            score, hidden, features = form(x)
            features.register_hook(lambda grad, seen=seen: seen.append(grad) or grad * 10)
            hidden.retain_grads()
            (score + hidden.sum()).backward()
            yield x.grad, hidden.grad, seen

    assert_same([*play(static(function))], [*play(function)])


def clipped_square(x):
    y = x * x
    y.register_hook(lambda grad: grad.clip(-1, 1))
    return ds.sin(y) * 3


def penalised_gradient(function):
    x = tensor([1.3, 0.4])
    y = function(x).sum()
    (slope,) = ds.grad(y, x, create_graph=True)
    return ds.grad((slope * slope).sum() + y, x)[0]


@pytest.mark.parametrize(
    "function", [clipped_square, lambda x: clipped_square(x) if x[0] > 0 else x]
)
def test_a_nonlinear_hook_gets_its_whole_gradient(function):
    assert_same(penalised_gradient(static(function)), penalised_gradient(function))


class Shrinker(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        start = ds.nn.initializer.Constant(0.6)
        self.rate = self.create_parameter([2], dtype="float64", default_initializer=start)
        self.shift = self.create_parameter([2], dtype="float64", default_initializer=start)

    def forward(self, x):
        while x.abs().max() > 1:
            x = x * self.rate
        return x + self.shift


@pytest.mark.parametrize("set_to_zero", [True, False])
@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_training_step_of_a_model_with_a_while(name, set_to_zero):
    def train(decorate):
        model, clip = Shrinker(), ds.nn.ClipGradByGlobalNorm(1.0)
        options = {"parameters": model.parameters(), "weight_decay": 0.5, "grad_clip": clip}
        optimizer = getattr(ds.optimizer, name)(0.01, **options)

        @decorate
        def step(x):
            (model(x) ** 2).sum().backward()
            ds.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
            has_gradient = model.rate.grad is not None
            optimizer.step()
            optimizer.clear_grad(set_to_zero)
            return has_gradient

        for size in (0.5, 5.0, 0.2, 9.0):
            yield step(ds.to_tensor(np.array([size, 1.0]))), model.rate * 1, model.rate.grad

    assert_same([*train(static)], [*train(lambda step: step)])


@scenario
def test_backward_twice_where_the_path_decides(decorate):
    w = tensor(2.0)

    @decorate
    def accumulate(x):
        for limit in (1, 2):
            (w * x if x > limit else x * x).backward()

    for value in (0.5, 1.5, 3.0):
        w.grad = None
        yield accumulate(tensor(value)), w.grad
