"""What docs/derivatives.md says is returned where a derivative does not exist."""

import numpy as np
import pytest
import scipy.special

import dy2stat as ds
from dy2stat.nn import functional as F
from tests.ops.test_unselected import close, tensor

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("function", "point", "slope"),
    [
        (lambda x: abs(x) + ds.i0e(x), [0], [0]),
        (lambda x: x.norm(1) + x.norm(2) + x.norm(3) + x.norm(INF), [0, 0], [0, 0]),
        (lambda x: F.relu(x[0]) + F.relu6(x[1]) + F.hardtanh(x[2]), [0, 6, -1], [0, 0, 0]),
        (lambda x: F.leaky_relu(x[0]) + x[1:].clip(0, 1).sum(), [0, 0, 1], [1, 1, 1]),
        (lambda x: ds.maximum(x[0], x[1]) + x.min(), [1, 1], [1, 1]),
        (lambda x: ds.fmax(x[0], x[1]) + ds.fmin(x[0], x[1]), [1, 1], [2, 0]),
        (lambda x: x.sort()[0] + x.topk(1)[0] + x.cummax()[0][1], [1, 1], [2, 1]),
        (lambda x: x.floor() + x.ceil() + (x + 0.5).round() + x.sign(), [0], [0]),
        (lambda x: x % 1, [1], [1]),
        (lambda x: x[0] ** x[1], [0, 0], [0, 0]),
        (lambda x: x[0].sqrt() + x[1].log(), [0, 0], [INF, INF]),
        (lambda x: x[0].acos() + x[1].erfinv(), [1, 1], [-INF, INF]),
        (lambda x: x.sqrt() ** 2, [0], [NAN]),
        (lambda x: ds.atan2(x[0], x[1]), [0, 0], [NAN, NAN]),
        (lambda x: x.std(), [1, 1], [NAN, NAN]),
        (lambda x: x.logsumexp(), [-INF, -INF], [NAN, NAN]),
    ],
)  # fmt: skip
def test_the_documented_slope(mode, function, point, slope):
    found = mode(lambda x: ds.grad(function(x), x)[0])(tensor(point))
    np.testing.assert_array_equal(found.numpy(), slope)


@pytest.mark.parametrize("order", [0, 1])
def test_bessel_functions_to_sixth_order_at_and_near_zero(mode, order):
    def derivatives(x):
        found = [(ds.i1 if order else ds.i0)(x)]
        for _ in range(6):
            found += ds.grad(found[-1], x, create_graph=True)
        return found

    points = [0, 1e-200, -1e-8, 0.5, -30]
    close(
        mode(derivatives)(tensor(points)), [scipy.special.ivp(order, points, n) for n in range(7)]
    )


def test_a_scaled_bessel_function_with_its_scale_undone_is_smooth_at_zero(mode):
    def curvature(x):
        (slope,) = ds.grad(ds.log(ds.i0e(x)) + abs(x), x, create_graph=True)
        return slope, ds.grad(slope, x)[0], ds.grad(ds.i1e(x), x)[0]

    close(mode(curvature)(tensor(0)), [0, 0.5, 0.5])
