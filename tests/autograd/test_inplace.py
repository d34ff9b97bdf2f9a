"""In-place writes are either differentiated correctly or reported."""

import numpy as np
import pytest

import dy2stat as ds
from tests.autograd.support import check, compiled, const, leaf


def test_overwriting_a_saved_input_or_output_is_detected():
    x = leaf([1.0, 2.0])
    saved_input = x * 2
    square = saved_input * saved_input
    saved_input[0] = 7.0
    with pytest.raises(RuntimeError):
        square.sum().backward()
    saved_output = ds.exp(x)
    saved_output.scale_(2.0)
    with pytest.raises(RuntimeError):
        saved_output.sum().backward()


def test_write_through_detach_or_under_no_grad_is_detected():
    x, w = leaf([1.0]), leaf([1.0])
    from_x, from_w = x * x, w * w
    x.detach().add_(const([1.0]))
    with ds.no_grad():
        w.add_(const([1.0]))
    check(x, [2.0])
    for result in (from_x, from_w):
        with pytest.raises(RuntimeError):
            result.backward()


def test_trainable_leaf_cannot_be_written_while_recording():
    x = leaf([1.0, 2.0])
    with pytest.raises(ValueError):
        x.add_(const([1.0, 1.0]))
    with pytest.raises(ValueError):
        x[0] = 5.0


def test_writes_to_an_unsaved_tensor_are_differentiated():
    x, w = leaf([1.0, 2.0, 3.0]), leaf([10.0])
    y = x * 2
    earlier = y + 1
    assert y.add_(x) is y
    y[0:1] = w
    ((y * y).sum() + earlier.sum()).backward()
    check(x.grad, [2.0, 18 * 2.0 + 2, 18 * 3.0 + 2])
    check(w.grad, [20.0])


def test_write_after_a_static_call_never_gives_a_wrong_gradient():
    def cube(x):
        return x * x * x

    x = leaf([2.0])
    hidden = x * 1.0
    y = compiled(cube)(hidden)
    hidden.add_(const([1.0]))
    try:
        y.backward()
    except RuntimeError:
        assert x.grad is None
    else:
        check(x.grad, [12.0])


def test_optimizer_step_before_a_retained_backward_never_gives_a_wrong_gradient():
    w = leaf([2.0])
    optimizer = ds.optimizer.SGD(learning_rate=0.25, parameters=[w])
    loss = (w * w).sum()
    loss.backward(retain_graph=True)
    optimizer.step()
    optimizer.clear_grad()
    try:
        loss.backward()
    except RuntimeError:
        check(w, [1.0])
    else:
        check(w.grad, [4.0])


def test_set_value_before_backward_never_gives_a_wrong_gradient():
    w = leaf([2.0])
    loss = w * w
    w.set_value(np.array([5.0]))
    try:
        loss.backward()
    except RuntimeError:
        check(w, [5.0])
    else:
        check(w.grad, [4.0])
