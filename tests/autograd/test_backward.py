"""Tensor.backward and what decides whether a graph is recorded."""

import numpy as np
import pytest

import dy2stat as ds
from tests.autograd.support import RELEASED_GRAPH, B, W, X, check, const, leaf, slope


def test_defaults_of_new_tensors():
    assert ds.to_tensor([1.5]).dtype == ds.float32
    assert ds.to_tensor([1]).dtype == ds.int64
    assert ds.to_tensor(np.ones(2)).dtype == ds.float64
    assert ds.to_tensor([1.5]).stop_gradient is True
    x = leaf([1.0, 2.0])
    total = (x * const([3.0, 4.0])).sum()
    assert x.is_leaf and x.grad is None
    assert not total.is_leaf and total.stop_gradient is False
    assert list(total.shape) == []


def test_chain_rule_through_matmul_and_broadcasting():
    x, w, b = leaf(X), leaf(W), leaf(B)
    ds.tanh(ds.matmul(x, w) + b).sum().backward()
    inner = 1 - np.tanh(X @ W + B) ** 2
    check(x.grad, slope())
    check(w.grad, X.T @ inner)
    check(b.grad, inner.sum(0))


def test_root_of_any_shape_starts_from_ones_or_the_given_tensor():
    x, z = leaf([1.0, 2.0]), leaf([1.0, 2.0])
    (x * x).backward()
    (z * z).backward(const([10.0, -1.0]))
    check(x.grad, [2.0, 4.0])
    check(z.grad, [20.0, -4.0])
    with pytest.raises(AssertionError):
        (x * x).backward(const([1.0, 2.0, 3.0]))


def test_stop_gradient_and_detach_cut_the_graph():
    x, c = leaf([3.0]), const([2.0])
    stopped = x * 5
    stopped.stop_gradient = True
    (x * c + x * stopped + x * (x * x).detach()).backward()
    check(x.grad, [2.0 + 15.0 + 9.0])
    assert c.grad is None


def test_no_grad_nests_decorates_and_is_restored_after_an_error():
    x = leaf([1.0])

    @ds.no_grad()
    def double(t):
        return t * 2

    assert double(x).stop_gradient is True
    with pytest.raises(KeyError), ds.no_grad():
        assert not ds.is_grad_enabled()
        with ds.enable_grad():
            assert (x * 2).stop_gradient is False
        assert (x * 2).stop_gradient is True
        raise KeyError("leave the block")
    assert (x * 2).stop_gradient is False


def test_backward_releases_the_graph_unless_asked_to_retain_it():
    x = leaf([3.0])
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    check(x.grad, [12.0])
    with pytest.raises(RELEASED_GRAPH):
        y.backward()
    check(x.grad, [12.0])


def test_several_roots_where_one_feeds_the_other():
    x = leaf([2.0])
    inner = x * x
    outer = inner * x
    ds.autograd.backward([inner, outer], [const([10.0]), None])
    check(x.grad, [10 * 4.0 + 12.0])


def test_floats_promote_and_each_gradient_keeps_its_leafs_dtype():
    single, double = leaf([2.0], "float32"), leaf([3.0])
    product = single * double
    product.backward()
    assert product.dtype == ds.float64
    assert (single * 0.5).dtype == ds.float32
    assert single.grad.dtype == ds.float32 and double.grad.dtype == ds.float64
    check(single.grad, [3.0])
    check(double.grad, [2.0])
