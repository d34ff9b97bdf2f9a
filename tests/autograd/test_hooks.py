"""Gradient hooks: Tensor.register_hook."""

import numpy as np
import pytest

import dy2stat as ds
from tests.autograd.support import (
    Dense,
    Tap,
    W,
    X,
    check,
    compiled,
    const,
    dense,
    leaf,
    record,
)


def test_hook_on_an_intermediate_replaces_only_what_flows_through_it():
    x, w = leaf([2.0]), leaf([5.0])
    hidden = x * 3
    hidden.register_hook(lambda g: g * 10)
    (hidden * w + x).backward()
    check(x.grad, [5.0 * 10 * 3 + 1])
    check(w.grad, [6.0])


def test_hooks_chain_in_registration_order_and_none_keeps_the_gradient():
    x = leaf([1.0])
    x.register_hook(lambda g: g + 1)
    seen = record(x)
    x.register_hook(lambda g: g * 10)
    (x * 2).backward()
    check(np.array(seen), [[3.0]])
    check(x.grad, [30.0])


def test_hook_sees_the_summed_gradient_once():
    x = leaf([2.0])
    hidden = x * 1.0
    at_hidden, at_leaf = record(hidden), record(x)
    (hidden * hidden + hidden * 3 + ds.exp(hidden * 0.0) + x * 100).backward()
    check(np.array(at_hidden), [[7.0]])
    check(np.array(at_leaf), [[107.0]])


def test_hook_runs_before_the_node_that_made_its_tensor():
    log = []
    x = leaf([1.0])
    first = Tap.apply(x, log, "first node")
    root = Tap.apply(first, log, "root node")
    x.register_hook(lambda g: log.append("leaf hook"))
    first.register_hook(lambda g: log.append("first hook"))
    root.register_hook(lambda g: log.append("root hook"))
    root.backward()
    assert log == ["root hook", "root node", "first hook", "first node", "leaf hook"]


def test_leaf_hook_applies_to_each_pass_until_removed():
    x = leaf([1.0])
    handle = x.register_hook(lambda g: g * 10)
    x.register_hook(lambda g: g + 1)
    (x * 2).backward()
    (x * 3).backward()
    check(x.grad, [21.0 + 31.0])
    assert handle.remove() is True
    assert handle.remove() is False
    (x * 4).backward()
    check(x.grad, [52.0 + 5.0])


def test_hook_belongs_to_one_output_of_a_multi_output_op():
    x = leaf([1.0, 2.0, 3.0])
    first, second, _ = ds.split(x, 3)
    second.register_hook(lambda g: g * 10)
    (first * 2 + second * 3).backward()
    check(x.grad, [2.0, 30.0, 0.0])


def test_hook_needs_a_tensor_that_takes_gradients():
    with pytest.raises(RuntimeError):
        const([1.0]).register_hook(lambda g: g)


def test_grad_applies_hooks_of_intermediates_but_not_of_leaves():
    x = leaf([3.0])
    at_leaf = record(x)
    hidden = x * 2
    hidden.register_hook(lambda g: g * 10)
    d_hidden, d_x = ds.grad(hidden * hidden, [hidden, x])
    check(d_hidden, [120.0])
    check(d_x, [240.0])
    assert at_leaf == []


def test_hook_runs_in_both_passes_of_a_double_grad():
    x = leaf([2.0])
    hidden = x * 3
    at_hidden, at_leaf = record(hidden), record(x)
    (first,) = ds.grad(hidden * hidden * hidden, x, create_graph=True)
    first.backward()  # first = 9 hidden^2
    check(np.array(at_hidden), [[108.0], [108.0]])
    check(np.array(at_leaf), [[324.0]])
    check(x.grad, [324.0])


def test_hooks_on_input_parameter_and_output_of_a_static_layer():
    net = compiled(Dense())
    x = leaf(X, "float32")
    x.register_hook(lambda g: g * 2)
    net.fc.bias.register_hook(lambda g: g * 3)
    at_weight = record(net.fc.weight)
    y = net(x)
    y.register_hook(lambda g: g * 5)
    y.sum().backward()
    inner = 5 * (1 - dense() ** 2)
    check(x.grad, 2 * inner @ W.T)
    check(net.fc.bias.grad, 3 * inner.sum(0))
    check(np.array(at_weight), [X.T @ inner])


def test_hook_registered_inside_a_static_function():
    def f(x):
        hidden = x * 2
        hidden.register_hook(lambda g: g * 10)
        return hidden * hidden

    f = compiled(f)
    for value in (2.0, 3.0):
        x = leaf([value])
        f(x).backward()
        check(x.grad, [80 * value])


def test_hook_may_remove_itself():
    x = leaf([1.0])

    def once(g):
        handle.remove()
        return g * 10

    handle = x.register_hook(once)
    (x * 2).backward()
    (x * 2).backward()
    check(x.grad, [22.0])
