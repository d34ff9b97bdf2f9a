"""What `where` does not select takes no part in any derivative."""

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.nn import functional as F
from dy2stat.static import InputSpec

NAN, INF = np.nan, np.inf
RNG = np.random.default_rng(0)
GOOD = RNG.uniform(0.5, 1.5, (4, 3))
WEIGHT = RNG.uniform(0.2, 0.6, (3, 3)) + np.eye(3)
ROWS = np.array([True, False, True, False])


def tensor(value):
    return ds.to_tensor(np.array(value, "float64"), stop_gradient=False)


def close(results, expected):
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, reference, 1e-9, 1e-11, equal_nan=False)


def static(function, spec=None):
    return ds.jit.to_static(function, spec, full_graph=True)


def derivatives(function, *inputs, order=3):
    """The value, and for each order the gradients of a scalar made of those of the order before."""
    found = latest = [function(*inputs)]
    for _ in range(order):
        total = sum(ds.sin(each).sum() for each in latest)
        latest = ds.grad(total, inputs, create_graph=True)
        found = [*found, *latest]
    return found


def spoilt(value):
    """Rows 1 and 3 are bad: one holds the value, and the other is zero but for a negative."""
    x = GOOD.copy()
    x[1], x[3] = value, [0, -1, 0]
    return x


def rows(y):
    """A condition for `y` that selects the good rows."""
    return ds.to_tensor(ROWS.reshape(-1, *[1] * (y.ndim - 1)))


def by_row(compute):
    def function(x, w):
        y = compute(x, w)
        return ds.where(rows(y), y, 2.0)

    return function


def looped(x, w):
    count = ds.zeros([], "int64")
    while count < 2:
        x, count = ds.sqrt(x) * w[0], count + 1
    return x


def branched(x, w):
    root = ds.sqrt(x)
    return ds.log(root) * w[0] if w.sum() > 0 else root


def stacked(x, w):
    parts, count = [], ds.zeros([], "int64")
    while count < 3:
        parts.append(ds.log(x[:, count]) * w[count, 0])
        count = count + 1
    return ds.stack(parts).T


def hooked(x, w):
    logarithm = ds.log(x)
    logarithm.register_hook(lambda grad: 2 * grad)
    return logarithm * w[0]


def matrices(x, w):
    return x[:, None] * ds.eye(3, dtype="float64") + w @ w.T


SIDES = {
    "roots": lambda x, w: ds.sqrt(x) * w[0] + ds.rsqrt(x) + x ** w[1],
    "logs": lambda x, w: x * ds.log(x * w[0]) + ds.log1p(x) / x + ds.lgamma(x),
    "angles": lambda x, w: ds.atan2(x[:, 0], x[:, 2] * w[0, 0]) + ds.acos(x[:, 1] / 2),
    "overflow": lambda x, w: ds.exp(ds.exp(x * w[0] / 4)) + ds.erfinv(x / 2),
    "matmuls": lambda x, w: ds.tanh(ds.log(x) @ w) @ w.T,
    "transposed_matmul": lambda x, w: ds.matmul(w, ds.sqrt(x), transpose_y=True).T[:, 1:],
    "reductions": lambda x, w: ds.log(x * w[0]).sum(1) + ds.sqrt(x).max(1) * x.prod(1) / x.std(1),
    "softmax": lambda x, w: F.softmax(ds.log(x) * w[0], 1),
    "norms": lambda x, w: ds.log(x * w[0]).norm(axis=1) + ds.hypot(ds.sqrt(x), w[1]).mean(1),
    "scans": lambda x, w: ds.log(x * w[0]).cumsum(1) + ds.sqrt(x).cumprod(1),
    "moves": lambda x, w: ds.concat([ds.log(x), x * w[0]], 1).reshape([4, 2, 3]).flip(1)[:, 0, ::2],
    "sorted": lambda x, w: ds.log(x * w[0]).sort(1)[:, [0, 2]],
    "convolution": lambda x, w: F.conv1d(ds.log(x)[:, None], w[:, None, :2]).flatten(1),
    "solve_by_column": lambda x, w: ds.linalg.solve(w, ds.log(x).T).T,
    "batch_of_matrices": lambda x, w: ds.linalg.slogdet(matrices(ds.sqrt(x), w))[1],
    "nested": lambda x, w: ds.where(x > 1, ds.log(x - 1), ds.sqrt(1 - x) * ds.log(x)) * w[0],
    "loop": looped,
    "branch": branched,
    "stacked": stacked,
    "hook": hooked,
}


def expected(side, order):
    """The bad rows change nothing, so good ones may stand in for them."""
    return derivatives(by_row(SIDES[side]), tensor(GOOD), tensor(WEIGHT), order=order)


@pytest.mark.parametrize("value", [0, -1, NAN, INF, 1e3])
@pytest.mark.parametrize("side", SIDES)
def test_eagerly_to_third_order(side, value):
    found = derivatives(by_row(SIDES[side]), tensor(spoilt(value)), tensor(WEIGHT))
    close(found, expected(side, 3))
    assert not any(each.numpy()[~ROWS].any() for each in found[1::2])


@pytest.mark.parametrize("side", SIDES)
def test_with_grad_inside(side):
    compiled = static(lambda x, w: derivatives(by_row(SIDES[side]), x, w, order=2))
    for value in (0, NAN, INF):
        close(compiled(tensor(spoilt(value)), tensor(WEIGHT)), expected(side, 2))


@pytest.mark.parametrize("side", ["roots", "matmuls", "loop"])
@pytest.mark.parametrize("compiled", ["all", "side", "where"])
def test_across_the_edge_of_a_compiled_function(side, compiled):
    choose = static(by_row(lambda y, _: y))
    function = {
        "all": static(by_row(SIDES[side])),
        "side": by_row(static(SIDES[side])),
        "where": lambda x, w: choose(SIDES[side](x, w), w),
    }[compiled]
    close(derivatives(function, tensor(spoilt(NAN)), tensor(WEIGHT), order=2), expected(side, 2))


def test_with_a_batch_of_any_size():
    def slopes(x, w, is_good):
        y = ds.where(is_good, ds.tanh(ds.log(x) @ w).sum(1), 0.0)
        return derivatives(lambda *_: y, x, w, order=2)

    spec = [
        InputSpec([None, 3], "float64"),
        InputSpec([3, 3], "float64"),
        InputSpec([None], "bool"),
    ]
    compiled = static(slopes, spec)
    for copies in (1, 40):  # the larger is tiled
        is_good = ds.to_tensor(np.tile(ROWS, copies))
        bad, good = (tensor(np.tile(x, (copies, 1))) for x in (spoilt(NAN), GOOD))
        close(compiled(bad, tensor(WEIGHT), is_good), slopes(good, tensor(WEIGHT), is_good))


def test_with_masks_inside_a_loop_and_a_branch(mode):
    def function(x, w):
        root, total, count = ds.sqrt(x), ds.zeros_like(x), ds.zeros([], "int64")
        while count < 2:
            total, count = total + ds.where(rows(x), root * w[count], 0.0), count + 1
        if w.sum() > 0:
            total = total + ds.where(rows(x), root, 1.0)
        return total

    found = mode(lambda x, w: derivatives(function, x, w, order=2))(
        tensor(spoilt(0)), tensor(WEIGHT)
    )
    close(found, derivatives(function, tensor(GOOD), tensor(WEIGHT), order=2))


def test_padded_keys_of_attention(mode):
    def attend(keys, queries):
        scores = ds.masked_fill(queries @ ds.sqrt(keys).T, ds.to_tensor(~ROWS), -INF)
        return F.softmax(scores, 1)

    found = mode(lambda *xs: derivatives(attend, *xs))(tensor(spoilt(NAN)), tensor(WEIGHT))
    close(found, derivatives(attend, tensor(GOOD), tensor(WEIGHT)))


def test_a_hole_in_an_image(mode):
    def filtered(image, w):
        is_whole = ds.to_tensor(np.array([[False, False], [False, False], [True, True]]))
        return ds.where(is_whole, F.conv2d(image[None, None], w[None, None, :2, :2]), 0.0)

    image = GOOD.copy()
    image[1, 1] = NAN
    found = mode(lambda *xs: derivatives(filtered, *xs, order=2))(tensor(image), tensor(WEIGHT))
    close(found, derivatives(filtered, tensor(GOOD), tensor(WEIGHT), order=2))


def test_in_forward_mode():
    """Many rows of a narrow input make the compiler choose it."""
    first, second = tensor(RNG.normal(size=(1, 16))), tensor(RNG.normal(size=(16, 16)))

    def curvature(t, data):
        y = ds.where(data == data, ds.tanh(ds.tanh(t @ first) @ second * data), 0.0)
        (slope,) = ds.grad(y.sum(), t, create_graph=True)
        (curve,) = ds.grad(slope.sum(), t, create_graph=True)
        return [curve, *ds.grad((curve**2).sum(), [first, second])]

    t, data = tensor(RNG.normal(size=(80, 1))), ds.to_tensor(np.tile([[1.0], [NAN]], (40, 1)))
    close(static(curvature)(t, data), curvature(t, data))


@pytest.mark.parametrize(
    "drop",
    [
        lambda y: y.masked_fill(y != y, 0.0),
        lambda y: y.nan_to_num(),
        lambda y: y.nansum(),
        lambda y: ds.fmax(y, ds.zeros_like(y)),
        lambda y: -ds.fmin(-y, ds.zeros_like(y)),
    ],
)
def test_functions_that_drop_elements(mode, drop):
    slope = mode(lambda x: ds.grad(drop(ds.sqrt(x)), x)[0])
    close([slope(tensor([-1, 4]))], [[0, 0.25]])


def test_a_selected_nan_stays(mode):
    def slopes(x, w):
        is_first = ds.to_tensor([True, False])
        pole = ds.where(is_first, ds.sqrt(x[0]) ** 2, 0.0)
        return ds.grad(pole, x)[0][0], ds.grad(ds.where(is_first, x @ w, 0.0), x)[0]

    pole, product = mode(slopes)(tensor([[0, 0], [1, 1]]), tensor([[NAN, 1], [1, 1]]))
    assert np.isnan(pole.numpy()).tolist() == [True, False]
    assert np.isnan(product.numpy()[:, 0]).all()


def test_two_sides_of_one_value_pass_no_mask_on():
    """An activation written with `where` then costs the layers before it nothing."""

    def slope(x, w):
        h = x @ w
        return ds.grad(ds.where(h > 0, h, ds.exp(h) - 1), x)[0]

    compiled = static(slope)
    compiled(tensor(GOOD), tensor(WEIGHT))
    assert "sum" not in compiled.explain()


def test_the_root_of_zero(mode):
    slope = mode(lambda x: ds.grad(ds.where(x > 0, ds.sqrt(x), 3 * x), x)[0])
    close([slope(tensor([0, 4]))], [[3, 0.25]])


def test_the_angle_of_the_origin(mode):
    def slopes(y, x):
        return ds.grad(ds.where(x * x + y * y > 0, ds.atan2(y, x), 2 * y - x), [y, x])

    close(mode(slopes)(tensor([0, 1]), tensor([0, 1])), [[2, 0.5], [-1, -0.5]])


def test_the_logarithm_of_a_negative(mode):
    slope = mode(lambda x: ds.grad(ds.where(x > 0, x * ds.log(x), -x), x)[0])
    close([slope(tensor([-2, 1]))], [[-1, 1]])


def test_with_backward_outside(mode):
    x = tensor([-1, 0, 9])
    mode(lambda x: ds.where(x > 0, x.sqrt(), ds.zeros_like(x)))(x).sum().backward()
    close([x.grad], [[0, 0, 1 / 6]])
