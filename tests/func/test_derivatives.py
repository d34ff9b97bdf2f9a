"""The transforms that differentiate, against closed forms and against `ds.grad`."""

import itertools

import numpy as np
import pytest

import dy2stat as ds
from dy2stat import func
from dy2stat.static import InputSpec
from tests.conversion.support import assert_same, derivatives, pattern, static, tensor


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    """Calls a function in one of the two modes."""

    def call(function, *arguments):
        is_eager = request.param == "eager"
        return (function if is_eager else static(function, backend="interpreter"))(*arguments)

    return call


def data(*shape, seed=1):
    return ds.to_tensor(pattern(shape, seed))


def test_grad_takes_containers_and_gives_zeros_for_what_is_unused(run):
    def loss(weights, x, unused):
        return (weights["a"] * x).sum() + weights["b"][0] ** 2, {"x": x, "name": "aux"}

    weights, x = {"a": data(2), "b": [data()]}, data(2, seed=2)
    gradients, (value, aux) = run(func.grad_and_value(loss, (0, 2), True), weights, x, x)
    assert_same(gradients, ({"a": x, "b": [2 * weights["b"][0]]}, ds.zeros_like(x)))
    assert_same((value, aux), loss(weights, x, None))
    assert_same(run(func.grad(lambda x: ds.ones([])), x), ds.zeros_like(x))


def test_results_take_gradients_only_if_something_outside_does(run):
    w, x = tensor(2.0), data()
    assert run(func.grad(func.grad(ds.sin)), x).stop_gradient
    assert run(lambda x: func.jvp(ds.sin, (x,), (x,))[1], x).stop_gradient
    assert run(func.hessian(lambda x: ds.sin(x).sum()), data(3)).stop_gradient
    run(func.grad(lambda x: w * w * x), x).backward()
    assert float(w.grad) == 4
    with ds.no_grad():
        slope = run(func.grad(lambda x: w * x), x)
    assert (float(slope), slope.stop_gradient) == (2, True)


def test_an_argument_that_is_also_captured_counts_once(run):
    assert float(run(lambda x: func.grad(lambda y: x * y)(x), tensor(3.0))) == 3
    nested = func.grad(lambda x: x * func.grad(lambda y: x + y)(x))
    assert float(run(nested, tensor(3.0))) == 1


def field(x):
    y = ds.sin(x * x.sum())
    while abs(y).sum() < 4:
        y = y * 1.7 + x
    return y[:2] * y[1:] if y[0] > 0 else y[:2] ** 2


def test_products_with_the_jacobian(run):
    x, u, v = tensor(pattern([3], 1)), data(2), data(3, seed=3)
    jacobian = ds.autograd.jacobian(field(x), x)[:]
    assert_same(run(lambda x: func.jvp(field, (x,), (v,)), x), (field(x), jacobian @ v))
    assert_same(run(lambda x: func.vjp(field, x)[1](u), x), (u @ jacobian,))
    rows = run(lambda x: func.vmap(func.vjp(field, x)[1])(ds.eye(2, dtype="float64")), x)
    assert_same(rows, (jacobian,))


@pytest.mark.parametrize(
    "transforms",
    [*itertools.product([func.jacrev, func.jacfwd], repeat=2)],
    ids=["rr", "rf", "fr", "ff"],
)
def test_jacobians_compose(transforms, run):
    def by_rows(x):
        first = ds.autograd.jacobian(field(x), x)[:]
        return ds.autograd.jacobian(first, x)[:].reshape([2, 3, 3])

    outer, inner = transforms
    values = [pattern([3], 1)]
    composed = derivatives(lambda x: run(outer(inner(field)), x), values, 1)
    assert_same(composed, derivatives(by_rows, values, 1))


@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd])
def test_a_jacobian_has_the_containers_of_the_result_and_then_of_the_arguments(transform, run):
    def function(a, b):
        return {"product": a @ b["v"], "sum": a.sum()}, b["v"] * 2

    a, v = data(2, 3), data(3)
    jacobian, aux = run(transform(function, (0, 1), has_aux=True), a, {"v": v})
    by_a = ds.eye(2, dtype="float64")[:, :, None] * v
    expected = {"product": (by_a, {"v": a}), "sum": (ds.ones_like(a), {"v": ds.zeros_like(v)})}
    assert_same((jacobian, aux), (expected, v * 2))


def test_the_hessian_of_each_row(run):
    points = data(4, 3)
    hessians = run(func.vmap(func.hessian(lambda x: (x**3).sum() + x.prod())), points)
    for x, hessian in zip(points.numpy(), hessians.numpy()):
        mixed = x.prod() / np.outer(x, x) * (1 - np.eye(3))
        np.testing.assert_allclose(hessian, np.diag(6 * x) + mixed)


def test_the_program_of_a_hessian_does_not_grow_with_its_rows():
    def hessian(x):
        return ds.autograd.hessian(ds.cos(ds.cdist(x, x + 1)).sum(), x)[:]

    sizes = []
    for atoms in (3, 12):
        compiled, x = static(hessian, backend="interpreter"), tensor(pattern([atoms, 3], 1))
        assert_same(compiled(x), hessian(x))
        assert compiled(x).shape == [3 * atoms] * 2
        sizes.append(sum(1 for _ in compiled.concrete_program.body.walk()))
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("batch_axis", [None, 0])
@pytest.mark.parametrize(("inputs", "outputs"), [(2, 9), (9, 6)], ids=["tall", "wide"])
def test_a_compiled_jacobian_in_either_mode(inputs, outputs, batch_axis):
    w = data(inputs, outputs)

    def jacobians(x):
        whole = ds.autograd.jacobian(ds.tanh(x @ w), x, batch_axis)
        return whole[:], whole[:, 1:] if batch_axis == 0 else whole[1:]

    values = [pattern([2, inputs], 1)]
    compiled = static(jacobians, backend="interpreter")
    assert_same(derivatives(compiled, values, 1), derivatives(jacobians, values, 1))


def test_a_hessian_is_saved_with_a_free_size(tmp_path):
    hessian = func.hessian(lambda x: ds.sin(x * x.sum()).sum())
    ds.jit.save(hessian, str(tmp_path / "model"), [InputSpec([None], "float64")])
    loaded = ds.jit.load(str(tmp_path / "model"), backend="interpreter")
    for size in (4, 1):
        assert_same(loaded(data(size)), hessian(data(size)))


def test_an_ensemble(run):
    def network():
        return ds.nn.Sequential(ds.nn.Linear(3, 4), ds.nn.BatchNorm1D(4), ds.nn.Linear(4, 1)).eval()

    models, x = [network() for _ in range(3)], ds.randn([5, 3])
    models[1][1]._mean.set_value(ds.ones([4]))
    parameters, buffers = func.stack_module_state(models)

    def predict(parameters, buffers):
        return func.functional_call(models[0], (parameters, buffers), x, strict=True)

    own = models[0].parameters()
    predictions = run(func.vmap(predict), parameters, buffers)
    assert_same(predictions, ds.stack([model(x) for model in models]))
    predictions.sum().backward()
    assert_same(parameters["0.weight"].grad[2], ds.grad(models[2](x).sum(), models[2][0].weight)[0])
    assert all(a is b and a.grad is None for a, b in zip(own, models[0].parameters()))


def test_tied_weights_are_replaced_together(run):
    net = ds.nn.Sequential(ds.nn.Linear(1, 1, bias_attr=False), ds.nn.Linear(1, 1, bias_attr=False))
    net[1].weight = net[0].weight
    call = lambda w: func.functional_call(net, {"0.weight": w}, ds.ones([1]))  # noqa: E731
    assert float(run(call, ds.full([1, 1], 3.0))) == 9


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: func.grad(ds.sin)(x), ValueError, "0-d tensor"),
        (lambda x: func.grad(ds.sum, 1)(x), ValueError, "argnums"),
        (lambda x: func.grad(ds.sum)(x.astype("int64")), TypeError, "make it a float"),
        (lambda x: func.grad(ds.sum, has_aux=True)(x), TypeError, "pair"),
        (lambda x: func.grad(ds.sum)(1.0), TypeError, "only tensors"),
        (lambda x: func.jvp(ds.sin, x, x), TypeError, "tuples"),
        (lambda x: func.jvp(ds.sin, (x,), (x[:1],)), ValueError, "has shape"),
        (lambda x: func.jvp(ds.zeros_like, (x,), (x,), strict=True), ValueError, "strict"),
        (lambda x: func.vjp(ds.sin, x)[1]((x, x)), ValueError, "does not match"),
        (lambda x: func.functional_call(ds.nn.Tanh(), {"w": x}, x, strict=True), ValueError, "'w'"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(data(2))
