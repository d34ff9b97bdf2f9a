"""How gradients land in .grad, reduce hooks, and the lifetime of the graph."""

import gc
import weakref

import numpy as np
import pytest

import dy2stat as ds
from tests.autograd.support import check, const, leaf


class Marker:
    """Lives exactly as long as the graph node that holds it."""


class MarkedExp(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, refs, save_output):
        ctx.marker = Marker()
        ctx.saved_output = save_output
        refs.append(weakref.ref(ctx.marker))
        y = ds.exp(x)
        ctx.save_for_backward(y if save_output else x)
        return y

    @staticmethod
    def backward(ctx, g):
        (saved,) = ctx.saved_tensor()
        return g * (saved if ctx.saved_output else ds.exp(saved))


@pytest.fixture
def refcount_only():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_leaf_accumulates_until_cleared():
    x = leaf([1.0, 2.0])
    for factor in (1.0, 2.0, 3.0):
        (x * x * factor).sum().backward()
    check(x.grad, [12.0, 24.0])
    x.clear_grad()
    check(x.grad, [0.0, 0.0])
    (x * 5).sum().backward()
    check(x.grad, [5.0, 5.0])
    x.clear_gradient(False)
    assert x.grad is None


def test_intermediate_has_a_grad_only_after_retain_grads():
    x = leaf([2.0])
    kept = x * 3
    dropped = kept * kept
    kept.retain_grads()
    (dropped + kept).backward()
    check(kept.grad, [13.0])
    assert dropped.grad is None
    check(x.grad, [39.0])


def test_retained_grad_is_overwritten_and_sees_only_earlier_hooks():
    x = leaf([2.0])
    hidden = x * 3
    hidden.register_hook(lambda g: g + 1)
    hidden.retain_grads()
    hidden.register_hook(lambda g: g * 10)
    y = hidden * hidden
    y.backward(retain_graph=True)
    y.backward()
    check(hidden.grad, [13.0])
    check(x.grad, [2 * 390.0])


def test_two_leaves_and_the_cotangent_share_no_gradient_storage():
    a, b, cotangent = leaf([1.0, 1.0]), leaf([1.0, 1.0]), const([3.0, 4.0])
    (a + b).backward(cotangent)
    a.backward(cotangent)
    check(a.grad, [6.0, 8.0])
    check(b.grad, [3.0, 4.0])
    b.clear_grad()
    check(a.grad, [6.0, 8.0])
    check(cotangent, [3.0, 4.0])


def test_accumulation_never_writes_into_a_tensor_returned_by_a_hook():
    x, replacement = leaf([1.0]), const([3.0])
    x.register_hook(lambda g: replacement)
    for _ in range(3):
        (x * 2).backward()
    check(replacement, [3.0])
    check(x.grad, [9.0])


def test_reduce_hook_fires_once_per_pass_after_accumulation():
    x = leaf([2.0])
    log = []
    x._register_backward_hook(lambda: log.append(("first", x.grad.item())))
    x._register_backward_hook(lambda: log.append(("second", x.grad.item())))
    x.register_hook(lambda g: g * 10)
    (x * x + x).backward()
    (x * 3).backward()
    assert log == [("first", 50), ("second", 50), ("first", 80), ("second", 80)]


def test_reduce_hook_is_for_trainable_leaves_and_for_backward_only():
    x = leaf([2.0])
    calls = []
    x._register_backward_hook(lambda: calls.append("reduce"))
    check(ds.grad(x * x, x)[0], [4.0])
    assert calls == []
    for tensor in (x * 2, const([1.0])):
        with pytest.raises(ValueError):
            tensor._register_backward_hook(lambda: None)


@pytest.mark.usefixtures("refcount_only")
@pytest.mark.parametrize(
    "save_output",
    [False, True],
    ids=["saves_input", "saves_output"],
)
def test_dropping_the_result_frees_the_graph(save_output):
    x, refs = leaf([0.5]), []
    y = ds.tanh(ds.exp(MarkedExp.apply(x, refs, save_output)))
    assert refs[0]() is not None
    del y
    assert refs[0]() is None


@pytest.mark.usefixtures("refcount_only")
def test_no_cycle_keeps_a_leaf_or_a_retained_tensor_alive():
    x = leaf([0.5])
    hidden = ds.exp(x)
    hidden.retain_grads()
    hidden.register_hook(lambda g: g * 2)
    y = hidden * hidden
    y.backward(retain_graph=True)
    check(x.grad, [4 * np.e])
    refs = [weakref.ref(t) for t in (x, hidden, y)]
    del x, hidden, y
    assert [ref() is None for ref in refs] == [True, True, True]
