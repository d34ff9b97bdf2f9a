"""while and for loops whose trip count depends on a tensor."""

import dy2stat as ds
from tests.conversion.support import case


@case([3.0, -2.0, 5.0], [0.9, 0.8, 0.1], [0.1, 0.2, -0.3])
def while_until_small(x):
    while (x * x).sum() > 1:
        x = 0.5 * x + 0.1 * ds.sin(x)
    return x


@case(([0.2, 0.6], 1), ([0.2, 0.6], 5), ([0.3, 0.7], 0))
def for_range_of_tensor(x, n):
    for _ in range(n):
        x = 2.8 * x * (1 - x)
    return x


@case((0.7, 1, 8, 2), (0.9, 2, 5, 1), (0.5, 4, 3, 1), (0.8, 7, 0, -3))
def range_with_start_stop_step(t, start, stop, step):
    total = ds.zeros_like(t)
    for k in range(start, stop, step):
        total = total + ds.sin(k * t) / k
    return total


@case(
    [[0.1, 0.9], [1.5, -0.2], [0.3, 0.4]],
    [[-1.0, 0.2], [0.5, 0.6], [-0.3, -0.4]],
)
def for_over_rows(rows):
    state = ds.zeros([2], dtype="float64")
    for row in rows:
        if row.sum() > 0:
            state = ds.tanh(state + row)
        else:
            state = state * row
    return state


@case(2.0, 90.0, 0.04)
def newton_square_root(a):
    root = (a + 1) / 2
    while ds.abs(root * root - a) > 1e-9:
        root = (root + a / root) / 2
    return root


@case(([0.5, -0.3], 6), ([0.5, -0.3], 5), ([0.5, -0.3], 1))
def branch_in_loop(x, n):
    while n != 1:
        if n % 2 == 0:
            n = n // 2
            x = ds.sin(x) + 0.1
        else:
            n = 3 * n + 1
            x = x * x - 0.5
    return x


@case([2.0, 3.5], [-0.4, 0.1], [0.6, 0.9])
def loop_in_branch(x):
    if x.min() > 0:
        while x.sum() > 1:
            x = ds.log(1 + x)
    else:
        x = x * x
    return x


@case(([0.4, 0.8], 2), ([0.4, 0.8], 4))
def triangular_nested_loops(x, n):
    total = ds.zeros_like(x)
    for i in range(n):
        for j in range(i + 1):
            total = total + ds.cos(x * i - j) / (1 + i + j)
    return total, i


@case(([0.3, -0.8], 2), ([0.3, -0.8], 6), ([0.9, 0.1], 1))
def two_term_recurrence(x, degree):
    previous, current = ds.ones_like(x), x
    for _ in range(degree - 1):
        previous, current = current, 2 * x * current - previous
    return current


@case(([0.5, 0.2], 1), ([0.5, 0.2], 3))
def tensor_grows_in_loop(x, n):
    for _ in range(n):
        x = ds.concat([x, ds.sin(x[-1:] + x[:1])])
    return x


@case(([1.0, 0.0], 15.005), ([0.4, 0.3], 0.035))
def many_trips(state, duration):
    angle, speed = state[0], state[1]
    t = ds.zeros_like(duration)
    while t < duration:
        speed = speed - 0.01 * ds.sin(angle)
        angle = angle + 0.01 * speed
        t = t + 0.01
    return angle, speed
