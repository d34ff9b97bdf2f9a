"""A write reaches every tensor that shares the elements, and their gradients."""

import gc
import weakref

import pytest

import dy2stat as ds
from tests.autograd.support import check, compiled, const, leaf


def test_a_write_to_a_view_reaches_its_base_and_its_siblings():
    base = const([[1.0, 2.0], [3.0, 4.0]])
    flat, column = base.reshape([4]), base[:, 1]
    base[1][1] = 9.0
    check(base, [[1.0, 2.0], [3.0, 9.0]])
    check(flat, [1.0, 2.0, 3.0, 9.0])
    check(column, [2.0, 9.0])


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_a_write_to_a_view_is_differentiated(wrap):
    def f(x, w):
        base = x * 1.0
        other = base.reshape([2, 2])
        base[1:3].add_(w * w)
        return base.sum() + 10 * other[1].sum()

    x, w = leaf([1.0, 2.0, 3.0, 4.0]), leaf([5.0, 7.0])
    wrap(f)(x, w).backward()
    check(x.grad, [1.0, 1.0, 11.0, 11.0])
    check(w.grad, [10.0, 11 * 14.0])


def test_a_view_of_a_trainable_leaf_is_written_only_without_recording():
    x = leaf([1.0, 2.0])
    with pytest.raises(ValueError, match="no_grad"):
        x[0:1].zero_()
    x[0:1].detach().zero_()
    check(x, [0.0, 2.0])
    assert x.is_leaf


def test_a_detached_tensor_does_not_keep_the_graph():
    gc.disable()
    try:
        y = ds.exp(leaf([1.0]))
        node, kept = weakref.ref(y._node), y.detach()
        del y
        assert node() is None
        assert kept.stop_gradient
    finally:
        gc.enable()
