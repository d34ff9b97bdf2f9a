"""Reading and writing parts of a tensor at positions known only at run time."""

import dy2stat as ds
from tests.conversion.support import case


@case(
    ([[0.1, 0.5, 0.9], [1.2, -0.4, 0.3]], 0, 2),
    ([[0.1, 0.5, 0.9], [1.2, -0.4, 0.3]], 1, -2),
)
def index_by_tensor(m, i, j):
    return ds.sin(m[i]) * m[i, j], m[:, j] ** 2


@case([0.1, 0.9, 0.4, 0.2], [0.1, 0.3, 0.8, 0.7], [0.1, 0.3, 0.5, 0.9])
def index_by_argmax(y):
    k = ds.argmax(y)
    if k == 0 or k == len(y) - 1:
        return y[k] * y[k]
    slope = (y[k + 1] - y[k - 1]) / 2
    return y[k] - slope * slope / (2 * (y[k + 1] - 2 * y[k] + y[k - 1]))


@case(([0.3, 0.1, 0.8, 0.5, 0.9], 0, 2), ([0.3, 0.1, 0.8, 0.5, 0.9], 1, 5))
def slice_with_tensor_bounds(x, start, stop):
    window = x[start:stop]
    return ds.exp(window), (x[:stop] ** 2).mean()


@case(([0.3, 0.1, 0.8, 0.5, 0.9], 2), ([0.3, 0.1, 0.8, 0.5, 0.9], 4))
def sliding_window(x, width):
    best, best_start = ds.zeros([], dtype="float64"), -1
    for start in range(len(x) - width + 1):
        energy = (x[start : start + width] ** 2).sum()
        if energy > best:
            best, best_start = energy, start
    return best, best_start


@case(([0.5, -0.2, 0.8, 0.1], 4), ([0.5, -0.2, 0.8, 0.1], 2), ([0.5, 0.2, 0.8, 0.1], 0))
def item_assignment_in_loop(x, n):
    out = ds.zeros_like(x)
    level = ds.zeros([], dtype="float64")
    for i in range(n):
        level = ds.tanh(level + x[i])
        out[i] = level
    return out


@case([[0.5, 1.0], [2.0, 0.3]], [[-0.5, 0.2], [0.1, 0.3]])
def slice_assignment_in_branch(m):
    out = m * m
    if m[0].sum() > 0:
        out[0] = ds.sin(m[1])
    else:
        out[:, 1] = 0.0
    return out


@case(([0.5, 1.2, 0.8, 0.1], [0, 2, 0, 1], 4), ([0.5, 1.2, 0.8, 0.1], [1, 1, 2, 0], 3))
def augmented_item_assignment(values, bins, n):
    totals = ds.zeros([3], dtype="float64")
    for i in range(n):
        totals[bins[i]] += values[i] ** 2
    return totals


@case(([0.5, 1.2], 1), ([0.5, 1.2], 3))
def augmented_assignment(x, n):
    y = x + 1
    for _ in range(n):
        y *= x
        y += 0.5
        y /= 1 + x * x
        y -= 0.1 * x
        y **= 2
    return y


@case(([0.5, -1.2, 0.8, 0.1], [3, 0, 0]), ([-0.5, -1.2, 0.8, -0.1], [1, 2, 3]))
def mask_and_index_array(x, picks):
    positive = x[x > 0]
    return ds.log(positive).sum(), x[picks] ** 3
