import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import dy2stat as ds
from dy2stat import nn
from dy2stat.nn import initializer as init


def drawn(initializer, shape):
    return ds.create_parameter(shape, "float64", default_initializer=initializer).numpy()


def uniform(limit):
    return scipy.stats.uniform(-limit, 2 * limit)


def normal(variance):
    return scipy.stats.norm(0, np.sqrt(variance))


@pytest.mark.parametrize(
    ("initializer", "shape", "distribution"),
    [
        (None, [50, 400], uniform(np.sqrt(6 / 450))),
        (init.XavierNormal(gain=2), [40, 20, 5, 5], normal(4 * 2 / 1500)),
        (init.XavierUniform(1, 2), [20_000], uniform(np.sqrt(2))),
        (init.KaimingNormal(), [50, 400], normal(2 / 50)),
        (init.KaimingNormal(mode="fan_out", nonlinearity="tanh"), [50, 400], normal(25 / 9 / 400)),
        (init.KaimingUniform(None, 1, "leaky_relu"), [40, 20, 25], uniform(np.sqrt(3 / 500))),
        (init.Normal(1, 3), [20_000], scipy.stats.norm(1, 3)),
        (init.Uniform(2, 3), [20_000], scipy.stats.uniform(2, 1)),
        (init.TruncatedNormal(1, 2), [20_000], scipy.stats.truncnorm(-1.5, 0.5, 1, 2)),
    ],
)
def test_distributions(initializer, shape, distribution):
    ds.seed(0)
    assert scipy.stats.kstest(drawn(initializer, shape).ravel(), distribution.cdf).pvalue > 1e-3


def test_convolutions_start_with_variance_two_over_their_inputs():
    ds.seed(0)
    assert nn.Conv2D(20, 100, 3).weight.numpy().var() == pytest.approx(2 / 180, rel=0.05)


def test_orthogonal():
    wide = drawn(init.Orthogonal(2), [3, 2, 4]).reshape(3, 8)
    assert_allclose(wide @ wide.T, 4 * np.eye(3), atol=1e-12)


def test_assign_keeps_every_digit_and_checks_the_size():
    assert drawn(init.Assign([0.1, 0.2]), [2, 1]).tolist() == [[0.1], [0.2]]
    with pytest.raises(ValueError, match=r"\[2\] does not fit .* \[3\]"):
        drawn(init.Assign([0.1, 0.2]), [3])


def test_an_initializer_fills_a_parameter_in_place():
    layer = nn.Linear(1, 2, ds.ParamAttr("w", init.Constant(3), trainable=False), init.Constant(4))
    assert (layer.weight.name, layer.weight.stop_gradient) == ("w", True)
    assert layer(ds.ones([1])).tolist() == [7, 7]
    init.Constant(5)(layer.bias)
    assert (layer.bias.tolist(), layer.bias.stop_gradient) == ([5, 5], False)
