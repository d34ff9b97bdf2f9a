"""Derivatives at special points, and the functions that compute whole matrices of them."""

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.autograd import hessian, jacobian
from dy2stat.incubate.autograd import jvp, vjp
from tests.autograd.support import check, compiled, const, leaf

MIX = np.array([[1.0, 2.0, 0.0], [0.5, -1.0, 3.0]])
POINTS = np.array([[0.1, 0.2, 0.3], [-0.4, 0.5, 0.6]])

both_ways = pytest.mark.parametrize("run", [lambda f: f, compiled], ids=["eager", "compiled"])


@both_ways
@pytest.mark.parametrize("p", [2, 1, 3, 1.5, np.inf])
def test_every_derivative_of_a_norm_is_zero_at_zero(run, p):
    def derivatives(x):
        results = [ds.norm(x, p)]
        for _ in range(3):
            results += ds.grad(results[-1].sum() + 0 * x.exp().sum(), x, create_graph=True)
        return results

    assert not any(each.any() for each in run(derivatives)(leaf([0, 0])))


@pytest.mark.parametrize(
    ("function", "point", "slope"),
    [
        (lambda x: x.clip(0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (ds.max, [1, 1, 0], [0.5, 0.5, 0]),
        (lambda x: x.cumprod(0), [2, 0, 3], [1, 8, 0]),
        (lambda x: ds.logaddexp(x[0], x[1]), [1, 1], [0.5, 0.5]),
        (lambda x: ds.scatter(x.detach(), [0, 0], x), [1, 2], [0, 1]),
        (ds.linalg.det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        (ds.linalg.eigvalsh, np.eye(2), np.eye(2)),
        (lambda x: ds.linalg.cholesky(x) ** 2, [[4, 9], [2, 3]], np.eye(2)),
    ],
)
def test_gradients_at_ties_zeros_and_singular_points(function, point, slope):
    x = leaf(point)
    check(ds.grad(function(x), x)[0], slope)


@both_ways
@pytest.mark.parametrize("key", [np.s_[:], np.s_[:, 1], np.s_[0, ::-1, 1:], np.s_[..., 2]])
def test_a_batched_jacobian(run, key):
    def part(x):
        return jacobian(x.sin() @ const(MIX.T), x, batch_axis=0)[key]

    check(run(part)(leaf(POINTS)), (MIX * np.cos(POINTS)[:, None])[key])


def test_a_jacobian_computes_only_the_rows_asked_for_and_each_once():
    x, passes = leaf(POINTS[0]), []
    y = const(MIX) @ x
    y.register_hook(lambda grad: passes.append(grad.tolist()))
    matrix = jacobian(y, x)
    check(matrix[1, 0] + matrix[-1, 2], 3.5)
    assert passes == [[0, 1]]
    assert matrix.shape == [2, 3]
    check(2 * matrix - matrix, MIX)
    check(matrix.numpy(), MIX)


@both_ways
def test_hessians(run):
    def blocks(x, y):
        (xx, xy), (_, yy) = hessian((x**3).sum() + x[0] * y, [x, y])
        return xx[:], xy[:], yy[()], ds.grad(xx[1, 1], x)[0]

    for block, expected in zip(
        run(blocks)(leaf([1, 2]), leaf(3)), [np.diag([6, 12]), [1, 0], 0, [0, 6]]
    ):
        check(block, expected)


def test_a_batched_hessian():
    x = leaf(POINTS)
    check(hessian(x.exp().sum(1, keepdim=True), x, 0)[:], np.exp(POINTS)[:, None] * np.eye(3))
    with pytest.raises(ValueError, match=r"hessian: .*\[2, 3\]"):
        hessian(x, x, 0)


@both_ways
def test_products_with_the_jacobian(run):
    def function(x):
        return const(MIX) @ x.sin()

    def products(x, u, v):
        forward = jvp(function, x, u)[1]
        return forward, vjp(function, x.detach(), v)[1], ds.grad(forward, x)[0]

    x, u, v = POINTS[0], POINTS[1], np.array([2.0, -1.0])
    forward, backward, second = run(products)(leaf(x), const(u), const(v))
    check(forward, MIX * np.cos(x) @ u)
    check(backward, v @ MIX * np.cos(x))
    check(second, -MIX.sum(0) * np.sin(x) * u)


def test_each_argument_of_vjp_has_a_derivative_of_its_own():
    x = leaf(3)
    assert [each.item() for each in vjp(lambda a, b, _: a * b * b, [x, x, x])[1]] == [9, 18, 0]
