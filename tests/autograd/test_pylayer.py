"""User-defined forward and backward: ds.autograd.PyLayer."""

import numpy as np
import pytest

import dy2stat as ds
from tests.autograd.support import check, compiled, const, leaf


class Cube(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensor()
        return g * 3 * x * x


class Exp(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        y = ds.exp(x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, g):
        (y,) = ctx.saved_tensor()
        return g * y


class Reverse(ds.autograd.PyLayer):
    """Doubles its input but reports a gradient of -strength."""

    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x * 2

    @staticmethod
    def backward(ctx, g):
        return g * -ctx.strength


class AddPassingGradientOn(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, a, b):
        return a + b

    @staticmethod
    def backward(ctx, g):
        return g, g


def test_custom_backward_replaces_the_true_derivative():
    x = leaf([1.0, 2.0])
    y = Reverse.apply(x, strength=0.5)
    (y * const([1.0, 10.0])).sum().backward()
    check(y, [2.0, 4.0])
    check(x.grad, [-0.5, -5.0])


def test_unused_output_gets_zeros_and_a_constant_input_takes_none():
    received = []

    class Pair(ds.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x, scale):
            assert not ds.is_grad_enabled()
            ctx.save_for_backward(scale)
            return x * scale, x + scale

        @staticmethod
        def backward(ctx, g_product, g_sum):
            received.append(np.array(g_sum.numpy()))
            return g_product * ctx.saved_tensor()[0] + g_sum, None

    x = leaf([1.0, 2.0])
    product, _ = Pair.apply(x, const([3.0, 4.0]))
    product.sum().backward()
    check(np.array(received), [[0.0, 0.0]])
    check(x.grad, [3.0, 4.0])


def test_backward_must_return_one_gradient_per_tensor_input():
    class TooFew(ds.autograd.PyLayer):
        @staticmethod
        def forward(ctx, a, b):
            return a + b

        @staticmethod
        def backward(ctx, g):
            return g

    y = TooFew.apply(leaf([1.0]), leaf([2.0]))
    with pytest.raises(ValueError):
        y.backward()


def test_double_grad_through_a_saved_input_and_a_saved_output():
    x = leaf([0.5, 1.0])
    (first,) = ds.grad(Cube.apply(x) + Exp.apply(x), x, create_graph=True)
    v = np.array([0.5, 1.0])
    check(first, 3 * v**2 + np.exp(v))
    check(ds.grad(first, x)[0], 6 * v + np.exp(v))


def test_custom_backward_is_honoured_in_a_static_function():
    def f(x):
        return Reverse.apply(x, 0.5) * x

    x = leaf([3.0])
    compiled(f)(x).backward()
    check(x.grad, [-0.5 * 3.0 + 6.0])


def test_context_survives_a_backward_that_retains_the_graph():
    x = leaf([2.0])
    y = Reverse.apply(Cube.apply(x), 0.5)
    y.backward(retain_graph=True)
    y.backward()
    check(x.grad, [-12.0])


def test_one_tensor_returned_for_two_inputs_does_not_tie_their_grads():
    a, b = leaf([1.0]), leaf([1.0])
    AddPassingGradientOn.apply(a, b).backward()
    (a * 5).backward()
    check(a.grad, [6.0])
    check(b.grad, [1.0])


@pytest.mark.parametrize("form", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_an_unused_output_may_get_none(form):
    class Pair(ds.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return x * 2, x * 3

        @staticmethod
        def backward(ctx, first, second):
            return first * (7 if second is None else 2)

    x = leaf([1.0, 2.0])
    form(lambda x: Pair.apply(x)[0])(x).sum().backward(ds.full([1], 2.0))
    check(x.grad, [14, 14])


def test_an_input_marked_not_inplace_comes_back_as_another_tensor():
    class Same(ds.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_not_inplace(x)
            return x

    for x in (leaf([1.0]), ds.ones([1])):
        assert Same.apply(x) is not x and Same.apply(x).item() == 1
