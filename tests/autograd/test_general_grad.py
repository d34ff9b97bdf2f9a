"""ds.grad: arguments, errors, pruning and higher derivatives."""

import numpy as np
import pytest

import dy2stat as ds
from tests.autograd.support import RELEASED_GRAPH, Tap, check, const, leaf, numpy_grad


def test_returns_a_list_in_input_order_and_leaves_dot_grad_alone():
    x, w = leaf([2.0, 3.0]), leaf([5.0, 7.0])
    (w * 100).sum().backward()
    result = ds.grad(x * x * w, (w, x))
    assert isinstance(result, list)
    check(result[0], [4.0, 9.0])
    check(result[1], [20.0, 42.0])
    assert all(g.stop_gradient for g in result)
    assert x.grad is None
    check(w.grad, [100.0, 100.0])


def test_grad_outputs_weight_each_output_and_are_not_modified():
    x, cotangent = leaf([1.0, 2.0]), const([10.0, 100.0])
    square = x * x
    (g,) = ds.grad([square, square * 3], [x], grad_outputs=[cotangent, None])
    check(g, [13 * 2.0, 103 * 4.0])
    check(cotangent, [10.0, 100.0])


def test_result_is_differentiable_with_respect_to_grad_outputs():
    x, cotangent = leaf([3.0]), leaf([2.0])
    (g,) = ds.grad(x * x, x, grad_outputs=cotangent, create_graph=True)
    d_cotangent, d_x = ds.grad(g, [cotangent, x])
    check(d_cotangent, [6.0])
    check(d_x, [4.0])


def test_an_output_may_also_be_an_input():
    x = leaf([3.0])
    check(ds.grad(x, x)[0], [1.0])
    check(ds.grad([x * x, x], [x])[0], [7.0])


def test_inputs_that_depend_on_each_other_get_total_derivatives():
    x = leaf([2.0])
    a = x * x
    b = a * x
    d_x, d_b, d_a = ds.grad(a * b, [x, b, a])
    check(d_b, [4.0])
    check(d_a, [8.0 + 4.0 * 2.0])
    check(d_x, [5 * 2.0**4])


def test_unreachable_input_is_an_error_unless_allow_unused():
    x, other, frozen = leaf([3.0]), leaf([1.0]), const([2.0])
    for missing in (other, frozen):
        with pytest.raises(ValueError):
            ds.grad(x * frozen, [x, missing])
    result = ds.grad(x * frozen, [other, x, frozen], allow_unused=True)
    assert result[0] is None and result[2] is None
    check(result[1], [2.0])


def test_duplicate_inputs_or_outputs_are_rejected():
    x = leaf([3.0])
    y = x * x
    with pytest.raises(RuntimeError):
        ds.grad(y, [x, x])
    with pytest.raises(RuntimeError):
        ds.grad([y, y], x)
    check(ds.grad(y, x)[0], [6.0])


def test_malformed_arguments_are_rejected():
    x = leaf([3.0])
    y = x * x
    for mistake in (
        {"outputs": None},
        {"outputs": []},
        {"outputs": [y, 1.0]},
        {"inputs": None},
        {"inputs": []},
        {"inputs": np.ones(1)},
        {"grad_outputs": [const([1.0]), const([1.0])]},
        {"grad_outputs": [1.0]},
        {"no_grad_vars": 1},
        {"no_grad_vars": [1]},
        {"create_graph": 1},
        {"retain_graph": "yes"},
        {"allow_unused": None},
        {"only_inputs": False},
    ):
        with pytest.raises(AssertionError):
            ds.grad(**{"outputs": y, "inputs": x, **mistake})


def test_no_grad_vars_are_constants_for_that_call_only():
    x = leaf([2.0])
    a, b = x * 3, x * x
    y = a * b
    for blocked in (b, [b], (b,), {b}):
        check(ds.grad(y, x, retain_graph=True, no_grad_vars=blocked)[0], [12.0])
    cut = ds.grad(y, x, retain_graph=True, allow_unused=True, no_grad_vars=[a, b])
    assert cut[0] is None
    assert b.stop_gradient is False
    check(ds.grad(y, x)[0], [36.0])


def test_no_grad_vars_may_be_the_only_input_of_an_op():
    x = leaf([2.0])
    blocked = x * x
    check(ds.grad(ds.tanh(blocked) + x, x, no_grad_vars=[blocked])[0], [1.0])


def test_retain_graph_follows_create_graph():
    x = leaf([2.0])
    y = x * x * x
    (first,) = ds.grad(y, x, create_graph=True)
    assert first.stop_gradient is False
    check(ds.grad(y, x, retain_graph=True)[0], [12.0])
    (y + first).backward()
    check(x.grad, [24.0])


def test_repeating_grad_without_retain_graph_never_gives_a_wrong_answer():
    x = leaf([2.0])
    y = ds.exp(x * x)
    check(ds.grad(y, x)[0], [4 * np.exp(4.0)])
    try:
        (again,) = ds.grad(y, x)
    except RELEASED_GRAPH:
        return
    check(again, [4 * np.exp(4.0)])


def test_only_nodes_between_outputs_and_inputs_run():
    log = []
    x, w = leaf([2.0]), leaf([5.0])
    target = Tap.apply(x, log, "before the input") * 3
    side = Tap.apply(w, log, "side branch")
    side.register_hook(lambda g: log.append("side hook"))
    y = Tap.apply(target * side, log, "on the path")
    check(ds.grad(y, target)[0], [5.0])
    assert log == ["on the path"]


def test_inputs_that_are_outputs_of_one_op():
    x = leaf([1.0, 2.0])
    a, b = ds.split(x, 2)
    y = a * 3 + b * 5
    d_a, d_b, d_x = ds.grad(y, [a, b, x], retain_graph=True)
    check(d_a, [3.0])
    check(d_b, [5.0])
    check(d_x, [3.0, 5.0])
    check(ds.grad(y, b)[0], [5.0])


def tanh_fourth(v):
    t = np.tanh(v)
    return 8 * t * (1 - t * t) * (2 - 3 * t * t)


@pytest.mark.parametrize(
    ("function", "fourth"),
    [
        pytest.param(ds.tanh, tanh_fourth, id="tanh"),
        pytest.param(lambda x: ds.exp(x * 2), lambda v: 16 * np.exp(2 * v), id="exp"),
        pytest.param(ds.sqrt, lambda v: -15 / 16 * v**-3.5, id="sqrt"),
        pytest.param(lambda x: 1 / x, lambda v: 24 / v**5, id="divide"),
    ],
)
def test_fourth_derivative(function, fourth):
    values = np.array([0.5, 1.25])
    x = leaf(values)
    y = function(x)
    for _ in range(3):
        (y,) = ds.grad(y, x, create_graph=True)
    check(ds.grad(y, x)[0], fourth(values))


def test_hessian_of_logsumexp():
    values, direction = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, -3.0])
    x = leaf(values)
    (g,) = ds.grad(ds.logsumexp(x), x, create_graph=True)
    expected = numpy_grad(lambda v: np.exp(v) @ direction / np.exp(v).sum(), values)
    check(ds.grad(g, x, const(direction))[0], expected)
