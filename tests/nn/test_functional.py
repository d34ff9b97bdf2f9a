"""Every function to third order, in each way it can be run; then edge cases and errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dy2stat as ds
from dy2stat.nn import functional as F
from tests.nn.table import CASES, warped
from tests.ops.harness import check_compiled, check_eager, check_saved

each_case = pytest.mark.parametrize("case", CASES, ids=repr)


def test_the_table_holds_every_function():
    assert set(F.__all__) == {case.name for case in CASES}


@each_case
def test_eager(case):
    check_eager(case)


@each_case
def test_compiled(case):
    check_compiled(case)


@pytest.mark.sampled
@each_case
def test_saved_with_unknown_sizes(case, tmp_path):
    check_saved(case, tmp_path)


def value_and_slope(function, values):
    x = ds.to_tensor(values, stop_gradient=False)
    y = function(x)
    return y.numpy(), ds.grad(y, x)[0].numpy()


@pytest.mark.parametrize(
    "name",
    [
        "relu",
        "leaky_relu",
        "elu",
        "selu",
        "celu",
        "sigmoid",
        "log_sigmoid",
        "silu",
        "gelu",
        "softplus",
        "mish",
        "hardtanh",
    ],
)
def test_activations_keep_nan_and_survive_large_inputs(name):
    value, slope = value_and_slope(getattr(F, name), [np.nan, -1e4, 1e4])
    assert value.dtype == np.float32
    assert np.isnan(value[0])
    assert np.isfinite([value[1:], slope[1:]]).all()


def test_slopes_at_kinks():
    assert value_and_slope(F.relu, [0.0])[1] == 0
    assert value_and_slope(F.leaky_relu, [0.0])[1] == 1
    assert_array_equal(value_and_slope(F.hardtanh, [-1.0, 1.0])[1], [0, 0])


def test_losses_survive_extreme_logits():
    value, slope = value_and_slope(
        lambda x: F.cross_entropy(x, ds.to_tensor([1])), [[1e4, 0, -np.inf]]
    )
    assert (value, slope.tolist()) == (1e4, [[1, -1, 0]])
    soft = ds.to_tensor([[0.5, 0.5, 0.0]])
    assert_allclose(
        F.cross_entropy(ds.to_tensor([[1, 1, -np.inf]]), soft, soft_label=True), np.log(2), 1e-6
    )
    value, slope = value_and_slope(
        lambda x: F.binary_cross_entropy_with_logits(x, ds.ones([2]), reduction="none"), [-1e4, 1e4]
    )
    assert (value.tolist(), slope.tolist()) == ([1e4, 0], [-1, 0])
    value, slope = value_and_slope(
        lambda p: F.binary_cross_entropy(p, ds.ones([2]), reduction="none"), [0.0, 1.0]
    )
    assert (value.tolist(), slope.tolist()) == ([100, 0], [0, -1])


def test_a_batch_of_ignored_labels_has_no_loss():
    assert F.cross_entropy(ds.ones([2, 3]), ds.to_tensor([-100, -100])) == 0


def test_the_first_of_equal_maxima_takes_the_gradient_and_nan_wins():
    image = [[[[0.0, 1.0, 5.0, np.nan], [1.0, 1.0, 2.0, 9.0]]]]
    value, slope = value_and_slope(lambda x: F.max_pool2d(x, 2), image)
    assert_array_equal(value, [[[[1, np.nan]]]])
    assert_array_equal(slope[0, 0, :, :2], [[0, 1], [0, 0]])


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("align_corners", [False, True])
def test_grid_sample_in_every_mode(rank, align_corners):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 2, 4, 5, 3)[: 2 + rank])
    grid = rng.uniform(-3, 3, (2, *[4] * rank, rank))
    reflection = "mirror" if align_corners else "reflect"
    paddings = {"zeros": "grid-constant", "border": "nearest", "reflection": reflection}
    for padding, in_scipy in paddings.items():
        for order, mode in enumerate(["nearest", "bilinear"]):
            result = F.grid_sample(x, grid, mode, padding, align_corners)
            assert_allclose(result, warped(x, grid, order, in_scipy, align_corners), atol=1e-12)


def test_bicubic_grid_sample_on_a_regular_grid_is_interpolate():
    x = ds.to_tensor(np.random.default_rng(0).normal(size=(1, 2, 4, 5)))
    grid = F.affine_grid(np.eye(3)[None, :2], [1, 2, 7, 8], align_corners=False)
    expected = F.interpolate(x, [7, 8], mode="bicubic")
    assert_allclose(F.grid_sample(x, grid, "bicubic", "border", False), expected, atol=1e-12)


def test_grid_sample_at_places_that_are_no_numbers():
    grid = [[[[np.inf, 0], [-1e30, 0], [np.nan, 0]]]]
    assert_array_equal(F.grid_sample(ds.ones([1, 1, 2, 2]), grid)[0, 0, 0], [0, 0, np.nan])


def test_normalizing_a_zero_vector_stays_finite():
    assert np.isfinite(value_and_slope(F.normalize, [[0.0, 0.0]])).all()


def test_dropout_keeps_the_mean_and_its_gradient_uses_the_same_mask():
    ds.seed(0)
    value, slope = value_and_slope(lambda x: F.dropout(x, 0.2), np.ones(20_000))
    assert set(value) == {0, 1.25}
    assert value.mean() == pytest.approx(1, abs=0.02)
    assert_array_equal(slope, value)


def test_dropout_along_an_axis_drops_whole_slices():
    ds.seed(0)
    channels = F.dropout2d(ds.ones([4, 8, 3, 3])).numpy().reshape(32, 9)
    assert set(channels.sum(1)) == {0, 18}


def test_in_place_forms():
    x = ds.ones([3])
    assert F.dropout(x, 1, inplace=True) is F.silu(x, inplace=True) is x
    assert x.tolist() == [0, 0, 0]


IMAGE = ds.ones([1, 2, 3, 3])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: F.linear(ds.ones([2, 3]), ds.ones([4, 5])),
            ValueError,
            r"linear: .*\[2, 3\].*\[4, 5\]",
        ),
        (
            lambda: F.conv2d(IMAGE, ds.ones([1, 3, 2, 2])),
            ValueError,
            r"conv2d: .*\[1, 2, 3, 3\].*\[1, 3, 2, 2\]",
        ),
        (lambda: F.conv2d(IMAGE[0], IMAGE), ValueError, r"conv2d: needs 4 axes.*\[2, 3, 3\]"),
        (lambda: F.conv2d(IMAGE, IMAGE, padding=[1, 2, 3]), ValueError, "conv2d: padding"),
        (
            lambda: F.conv2d_transpose(IMAGE, ds.ones([2, 1, 2, 2]), output_size=9),
            ValueError,
            "less than the stride",
        ),
        (lambda: F.conv3d(IMAGE[None], ds.ones([1, 1, 3, 1, 1])), ValueError, "conv3d: .*not fit"),
        (lambda: F.grid_sample(IMAGE, IMAGE), ValueError, r"grid_sample: grid must have shape"),
        (lambda: F.max_pool2d(IMAGE, 4), ValueError, "max_pool2d: a window of 4"),
        (lambda: F.pad(IMAGE, [3, 0, 0, 0], "reflect"), ValueError, "pad: cannot reflect"),
        (lambda: F.interpolate(IMAGE), ValueError, "interpolate: give exactly one"),
        (lambda: F.layer_norm(IMAGE, 4), ValueError, r"layer_norm: .*\[1, 2, 3, 4\]"),
        (lambda: F.softmax(IMAGE, 4), ValueError, "softmax: axis 4"),
        (lambda: F.dropout(IMAGE, 1.5), ValueError, "dropout: p must"),
        (lambda: F.mse_loss(IMAGE, IMAGE, "avg"), ValueError, "mse_loss: reduction"),
        (
            lambda: F.cross_entropy(ds.ones([2, 3]), ds.ones([2])),
            TypeError,
            "cross_entropy: .*float32",
        ),
        (
            lambda: F.cross_entropy(ds.ones([2, 3]), ds.arange(3)),
            ValueError,
            r"label must have shape \[2\], not \[3\]",
        ),
        (
            lambda: F.cross_entropy(ds.ones([1, 3]), ds.to_tensor([3])),
            IndexError,
            "cross_entropy: index 3",
        ),
        (
            lambda: F.embedding(ds.to_tensor([-1]), ds.ones([3, 2])),
            IndexError,
            "embedding: index -1 ",
        ),
    ],
)
def test_errors_name_the_function_and_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
