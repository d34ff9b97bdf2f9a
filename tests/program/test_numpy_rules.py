"""Kernels keep their dtypes and their silence on every numpy, and leave the user's rules alone."""

import warnings

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.program.gradients import gradients
from dy2stat.program.numpy_rules import quiet
from dy2stat.program.primitive import listed
from dy2stat.program.simplify import simplify
from tests.program.support import build
from tests.program.test_primitives import DIFFERENTIABLE, as_function, operands


def users_rules():
    return np.geterr(), (np.float32(1) * 2.0).dtype, (np.ones(1, "float32") * np.float64(2)).dtype


@pytest.mark.parametrize("form", [lambda f: f, ds.to_static], ids=["eager", "compiled"])
def test_a_scalar_keeps_its_dtype_through_a_step(form):
    before, weight = users_rules(), ds.create_parameter([], "float32", is_bias=True)
    optimizer = ds.optimizer.Adam(0.5, parameters=[weight])
    with warnings.catch_warnings(action="error"):
        loss, pole = form(lambda w: ((w.tanh() - 0.1) ** 2 / 3, 1 / w))(weight)
        (slope,) = ds.grad(pole, weight)
        loss.backward()
        optimizer.step()
    assert {x.dtype for x in (loss, pole, slope, weight.grad, weight)} == {ds.float32}
    assert (pole.item(), slope.item(), round(weight.item(), 4)) == (np.inf, -np.inf, 0.5)
    assert users_rules() == before


@pytest.mark.parametrize(("primitive", "sample"), DIFFERENTIABLE)
def test_no_kernel_rule_or_decomposition_widens_float32(primitive, sample):
    function, arrays = as_function(primitive, sample), operands(primitive, sample, "float32")

    def with_gradients(differentiate, *inputs):
        results = [y for y in listed(function(*inputs)) if y.dtype.kind == "f"]
        grads = differentiate(results, [x for x in inputs if x.dtype.kind == "f"])
        return [*results, *(grad for grad in grads if grad is not None)]

    tensors = [ds.to_tensor(x, stop_gradient=x.dtype.kind != "f") for x in arrays]
    eager = with_gradients(lambda ys, xs: ds.grad(ys, xs, allow_unused=True), *tensors)
    program = build(lambda *values: with_gradients(gradients, *values), *arrays)
    decomposed = simplify(program, is_lowered=lambda _: False)
    assert {x.dtype for x in (*eager, *decomposed.outputs)} == {ds.float32}


def test_the_rules_nest_and_end_with_an_error():
    before = users_rules()
    with pytest.raises(KeyError), quiet():
        with quiet():
            pass
        assert users_rules()[1:] == (np.float32, np.float64)
        raise KeyError
    assert users_rules() == before


def test_the_users_own_arithmetic_follows_the_installed_numpy():
    def mixed(x):
        return x.numpy() * np.float64(0.1), x.numpy()[0] * 0.1

    x = ds.ones([2])
    for result, expected in zip(ds.to_static(mixed, full_graph=True)(x), mixed(x)):
        np.testing.assert_array_equal(result, expected, strict=True)
