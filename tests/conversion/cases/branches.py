"""if / elif / else on the value of a tensor."""

import numpy as np

import dy2stat as ds
from tests.conversion.support import case


@case([0.5, 1.2, -0.3], [-0.8, 0.1, -0.6])
def if_else(x):
    if x.sum() > 0:
        y = ds.sin(x) * x
    else:
        y = ds.exp(x) - 1
    return y


@case(([3.0, -4.0, 1.0], 2.0), ([0.3, 0.2, -0.4], 2.0))
def if_without_else(g, max_norm):
    norm = ds.sqrt((g * g).sum())
    if norm > max_norm:
        g = g * (max_norm / norm)
    return g, norm


@case(-2.5, -0.4, 0.6, 3.0)
def elif_chain(t):
    if t < -1:
        y = ds.exp(t + 1)
    elif t < 0:
        y = t**3 + 2
    elif t < 1:
        y = 2 * ds.cos(t)
    else:
        y = ds.log(t) + 1
    return y


@case(
    ([1.0, 0.5], [0.2, 0.9]),
    ([1.0, 0.5], [-0.7, 0.1]),
    ([-1.0, 0.3], [0.4, 0.8]),
    ([-1.0, 0.3], [-2.0, -0.2]),
)
def nested_if(x, y):
    if x.mean() > 0:
        if y.mean() > 0:
            z = x * y
        else:
            z = x * x - y
        z = ds.tanh(z)
    else:
        z = y * y
        if z.sum() > 2:
            z = z / z.sum() + x
    return z


@case(([0.4, -1.1], True), ([0.4, -1.1], False))
def bool_input(x, centre):
    if centre:
        x = x - x.mean()
    return x * ds.exp(x)


@case((2.0, 0.7), (0.3, 1.9))
def swap_in_branch(a, b):
    swapped = False
    if a < b:
        a, b = b, a
        swapped = True
    ratio = b / a
    return a * ds.sqrt(1 + ratio * ratio), swapped


def _affine(x, scale=None, shift=None):
    if scale is not None:
        x = x * scale
    if shift is not None and shift.sum() > 0:
        x = x + shift
    return x


@case(([0.3, 0.8], [0.5, 0.25]), ([0.3, 0.8], [-0.5, 0.25]))
def python_tests_skip_invalid_code(x, b):
    if x.ndim == 2:
        x = x[:, 0]
    return ds.sin(_affine(x, shift=b)) + _affine(x, scale=b)


@case(([0.2, 0.7, -0.1], [3]), ([0.2, 0.7, -0.1], [0]))
def truth_of_one_element_tensor(x, count):
    if count:
        x = x * x / count.astype(x.dtype)
    return ds.tanh(x)


@case(np.float32([0.5, 2.5, -1.0]), np.float32([0.2, -0.4, 0.1]))
def float32_stays_float32(x):
    scale = 0.5
    if x.abs().max() > 1:
        scale = 0.1
    return ds.tanh(x * scale) * x
