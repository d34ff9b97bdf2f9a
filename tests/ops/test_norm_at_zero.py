"""A smooth function of a norm has its true Hessian at zero."""

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.static import InputSpec
from tests.ops.test_unselected import close, static, tensor

# Each with its second derivative at zero.
PROFILES = {
    "gaussian": (lambda r: ds.exp(-(r**2) / 2), -1),
    "square": (ds.square, 2),
    "cosine": (lambda r: ds.cos(3 * r), -9),
    "matern": (lambda r: (1 + 5**0.5 * r + 5 / 3 * r * r) * ds.exp(-(5**0.5) * r), -5 / 3),
    "cube": (lambda r: r**3, 0),
}


def curvature(function, x, direction):
    (slope,) = ds.grad(function(x), x, create_graph=True)
    return ds.grad((slope * direction).sum(), x, create_graph=True)[0]


@pytest.mark.parametrize("name", PROFILES)
def test_the_whole_hessian(mode, name):
    profile, second = PROFILES[name]
    hessian = mode(lambda x: ds.autograd.hessian(profile(ds.linalg.norm(x)), x)[:])
    close([hessian(tensor([0, 0, 0]))], [second * np.eye(3)])


@pytest.mark.parametrize("axis", [0, 1])
def test_rows_at_zero_among_others(mode, axis):
    def waves(x):
        return ds.cos(ds.linalg.vector_norm(x if axis else x.T, axis=axis)).sum()

    product = mode(lambda x, v: curvature(waves, x, v))
    x, v = tensor([[np.pi, 0], [0, 0], [0, 0]]), tensor([[2, 5], [2, -5], [0, 0]])
    close([product(x, v)], [[[2, 0], [-2, 5], [0, 0]]])


def test_with_the_derivatives_outside_and_any_number_of_rows():
    waves = static(lambda x: ds.cos(x.norm(axis=1)), [InputSpec([None, 2], "float64")])
    for rows in (1, 100):
        v = np.random.default_rng(0).normal(size=(rows, 2))
        close([curvature(waves, tensor(np.zeros((rows, 2))), tensor(v))], [-v])


@pytest.mark.parametrize(
    ("function", "second"),
    [
        (lambda x: x.norm() * (2 * x).norm(), 4),
        (lambda x: ds.cosh(ds.hypot(x[0], x[1])), 1),
        (lambda x: ds.dist(x, ds.zeros_like(x)) ** 2, 2),
        (lambda x: ds.exp(-(ds.cdist(x[None], ds.zeros([3, 2], "float64")) ** 2)), -6),
        (lambda x: ds.linalg.matrix_norm(x[None]) ** 2, 2),
        (lambda x: ds.where(x.sum() < 1, x.norm() ** 2, ds.log(x).norm()), 2),
    ],
)
def test_other_ways_to_a_norm(mode, function, second):
    product = mode(lambda x, v: curvature(function, x, v))
    close([product(tensor([0, 0]), tensor([1, -2]))], [[second, -2 * second]])


def test_the_norm_compiled_and_the_function_outside():
    distances = static(lambda x: 2 * x.norm(axis=1))
    x, v = tensor([[np.pi / 2, 0], [0, 0]]), tensor([[1, 3], [1, 3]])
    close([curvature(lambda x: ds.cos(distances(x)), x, v)], [[[4, 0], [-4, -12]]])


def test_training_on_a_laplacian_at_the_centre(mode):
    def step(x, rate):
        def bump(x):
            return ds.exp(-rate * x.norm() ** 2)

        laplacian = sum(curvature(bump, x, ds.eye(2, dtype="float64")[i])[i] for i in range(2))
        return laplacian, *ds.grad(laplacian, [x, rate])

    close(mode(step)(tensor([0, 0]), tensor(3)), [-12, [0, 0], -4])


def test_the_product_is_linear_in_a_direction_of_zero(mode):
    slope = mode(lambda x, v: ds.grad(curvature(lambda y: y.norm() ** 2, x, v), v)[0])
    close([slope(tensor([0, 0]), tensor([0, 0]))], [[2, 2]])


@pytest.mark.parametrize("power", [0.5, 1, 1.5])
def test_a_derivative_that_does_not_exist_is_zero(mode, power):
    def both(x, v):
        return ds.grad(x.norm() ** power, x)[0], curvature(lambda y: y.norm() ** power, x, v)

    close(mode(both)(tensor([0, 0]), tensor([1, 2])), [[0, 0], [0, 0]])


def test_distances_of_points_from_themselves_add_nothing(mode):
    def step(x, rate, weights):
        (force,) = ds.grad((ds.exp(-rate * ds.cdist(x, x)) * weights).sum(), x, create_graph=True)
        return ds.grad((force**2).sum(), [x, rate])

    x, rate = tensor(np.random.default_rng(0).normal(size=(4, 2))), tensor(0.7)
    close(mode(step)(x, rate, tensor(np.ones((4, 4)))), step(x, rate, tensor(1 - np.eye(4))))


@pytest.mark.parametrize(
    "norm", [lambda x: x.norm(axis=1, keepdim=True), lambda x: ds.hypot(x[:, :1], x[:, 1:])]
)
def test_a_norm_may_be_written_to_before_backward(norm):
    x = tensor([[0, 0], [3, 4]])
    lengths = norm(x)
    lengths[lengths == 0] = 1.0
    lengths.sum().backward()
    close([x.grad], [[[0, 0], [0.6, 0.8]]])
