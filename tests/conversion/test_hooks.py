"""Hooks that are registered inside a compiled function, or met by a backward pass there."""

import types

import pytest

import dy2stat as ds
from dy2stat.jit import ConversionError
from dy2stat.static import InputSpec
from tests.conversion.support import assert_same, derivatives, scenario, static, tensor


def registered_and_removed(x):
    y = x * x
    handle = y.register_hook(lambda grad: grad * 10)
    loss = (3 * y).sum()
    (hooked,) = ds.grad(loss, x, create_graph=True)
    return hooked, handle.remove(), ds.grad(loss, x, create_graph=True)[0], handle.remove()


def after_the_first_use(x):
    y = x * x
    total = ds.sin(y).sum()
    y.register_hook(lambda grad: grad * total.detach())
    y.register_hook(lambda grad: grad + 1)
    return total


def removed_on_one_path(x):
    y = x * x
    handle = y.register_hook(lambda grad: grad * 3)
    if x[0] > 1:
        handle.remove()
    return ds.sin(y), ds.grad(y, x)[0]


def registered_on_one_path(x):
    y = x * x
    z = ds.sin(y)
    if x[0] > 1:
        y.register_hook(lambda grad: grad * 3)
    return z


def in_each_trip(x):
    while x.sum() > 1:
        x = x * 0.5
        z = ds.sin(x)
        x.register_hook(lambda grad: grad * 2)
        x = x * z
    return x


def stored_and_read_inside(x):
    seen, y = [], x * x
    y.register_hook(seen.append)
    y.retain_grads()
    ds.grad(ds.sin(y) if x[0] > 1 else y * y, x)
    return seen[0] * x, len(seen), y.grad


def on_a_new_leaf(x):
    leaf, seen = x.detach(), []
    leaf.stop_gradient = False
    leaf.register_hook(lambda grad: seen.append(grad) or grad * 2)
    ds.grad(leaf * leaf, leaf)
    (leaf**3).sum().backward()
    return leaf.grad, seen


def writes_to_its_argument(x):
    y = x * x

    def halve(grad):
        grad.scale_(0.5)

    y.register_hook(halve)
    return y * x


@pytest.mark.parametrize(
    "function",
    [
        registered_and_removed,
        after_the_first_use,
        removed_on_one_path,
        registered_on_one_path,
        in_each_trip,
        stored_and_read_inside,
        on_a_new_leaf,
        writes_to_its_argument,
    ],
)
def test_values_and_derivatives(function, backend):
    compiled = static(function)
    for values in ([0.7, 2.0], [1.5, 3.0]):
        assert_same(derivatives(compiled, [values], 2), derivatives(function, [values], 2))


def equilibrium(x):
    """z = z / 2 + x has the solution 2 x. The hook solves the adjoint equation by iteration."""
    z = (2 * x).detach()
    z.stop_gradient = False
    out = z / 2 + x

    def adjoint(grad):
        handle.remove()
        total = grad
        for _ in range(40):
            total = grad + ds.grad(out, z, total, retain_graph=True)[0]
        return total

    handle = out.register_hook(adjoint)
    return out * 1


@scenario
def test_a_hook_that_removes_itself_runs_in_one_pass(decorate):
    solve = decorate(equilibrium)
    for values in ([1.0, 3.0], [2.0, 0.5]):
        x = tensor(values)
        loss = (solve(x) ** 2).sum()
        yield [ds.grad(loss, x, retain_graph=True) for _ in range(2)]


@scenario
def test_a_handle_that_leaves_the_function(decorate):
    state = types.SimpleNamespace(handle=None)

    @decorate
    def scaled(x):
        if state.handle is not None:
            state.handle.remove()
        y = x * x
        state.handle = y.register_hook(lambda grad: grad * 10)
        return ds.sin(y)

    x = tensor(0.5)
    results = [scaled(x) for _ in range(3)]
    yield [ds.grad(y, x, retain_graph=True) for y in results]
    yield state.handle.remove(), state.handle.remove(), ds.grad(results[2], x)


@scenario
def test_hooks_that_store_their_gradient(decorate, backend):
    class Probe:
        calls = 0

        def keep(self, grad):
            self.grad, self.calls = grad, self.calls + 1

    probe, norms, trips = Probe(), {}, []

    @decorate
    def loss(x):
        hidden, seen = 2 * x, []
        hidden.register_hook(probe.keep)
        hidden.register_hook(lambda grad: seen.append(grad * hidden.detach()))
        while x.sum() > 2:
            x = x * hidden / 9
            x.register_hook(lambda grad: trips.append(grad.sum().item()))
        for name in "ab":
            x = ds.sin(x)
            x.register_hook(lambda grad, name=name: norms.update({name: float(grad.norm())}))
        return (hidden**2 + x).sum(), seen

    calls = [loss(tensor([start, 0.5])) for start in (1.0, 4.0, 3.0)]
    for total, seen in calls:
        total.backward()
        yield probe.grad, probe.grad.stop_gradient, probe.calls, seen, norms, trips


@scenario
def test_retained_gradient_of_a_result(decorate):
    @decorate
    def features_and_score(x):
        features = ds.sin(x)
        features.retain_grads()
        return features, (features**2).sum()

    features, score = features_and_score(tensor([1.0, 2.0]))
    score.backward()
    yield features.grad


@scenario
def test_a_hook_that_stays_on_an_argument(decorate):
    @decorate
    def square(x):
        x.register_hook(lambda grad: grad * 2)
        return x * x

    x = tensor(3.0)
    for _ in range(2):
        square(x).backward()
        yield x.grad


@scenario
def test_hooks_of_a_parameter_in_a_training_step(decorate):
    w, norms = tensor([1.0, -2.0]), []
    optimizer = ds.optimizer.SGD(0.1, parameters=[w])

    @decorate
    def step():
        (w**3).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    step()
    handles = [w.register_hook(lambda grad: norms.append(grad.norm())), w.register_hook(ds.tanh)]
    for handle in handles:
        yield step(), step(), w, norms
        handle.remove()
    yield step(), w, norms


@scenario
def test_hooks_on_parameters_for_one_step(decorate):
    net, norms = ds.nn.Linear(2, 1), []

    @decorate
    def step(x):
        handles = [
            p.register_hook(lambda grad: norms.append(grad.norm())) for p in net.parameters()
        ]
        net(x).sum().backward()
        for handle in handles:
            handle.remove()

    for _ in range(3):
        yield step(ds.ones([1, 2])), norms, net.weight.grad


def test_a_pure_hook_is_saved_and_one_with_an_effect_is_refused(tmp_path):
    spec, seen = [InputSpec([2], "float64")], []
    ds.jit.save(after_the_first_use, tmp_path / "pure", spec)
    loaded = ds.jit.load(tmp_path / "pure")
    expected = derivatives(after_the_first_use, [[0.7, 2.0]], 1)
    assert_same(derivatives(loaded, [[0.7, 2.0]], 1), expected)

    def watched(x):
        y = x * x
        y.register_hook(seen.append)
        return y

    for function in (watched, equilibrium):
        with pytest.raises(ConversionError, match="hook") as caught:
            ds.jit.save(function, tmp_path / "effect", spec)
        assert __file__ in str(caught.value)
