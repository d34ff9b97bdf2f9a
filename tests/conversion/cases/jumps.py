"""break, continue, early return and the else clause of loops."""

import dy2stat as ds
from tests.conversion.support import case


@case([0.9, 1.4], [0.3, 0.5], [0.01, 0.02])
def break_from_python_range(x):
    for _ in range(6):
        x = x + x * x
        if x.sum() > 3:
            break
    return x


@case(0.3, 2.0, -1.1)
def while_true_with_break(t):
    term = ds.ones_like(t)
    total = term
    k = 1
    while True:
        term = term * t / k
        if ds.abs(term) < 1e-4:
            break
        total = total + term
        k += 1
    return total, k


@case([0.5, -1.0, 2.0, 0.3], [-0.5, 1.5, -2.0, -0.3], [-1.0, -2.0, -0.1, -0.7])
def continue_skips_items(p):
    entropy = ds.zeros([], dtype="float64")
    for i in range(p.shape[0]):
        if p[i] <= 0:
            continue
        entropy = entropy - p[i] * ds.log(p[i])
    return entropy


@case(
    ([0.5, -1.0, 1.2, 0.9, 0.4], 5),
    ([0.2, 0.3, -0.4, 0.1, 0.6], 4),
    ([2.0, 0.3, 0.4, 0.1, 0.6], 5),
)
def break_and_continue(costs, n):
    spent = ds.zeros([], dtype="float64")
    i = 0
    while i < n:
        cost = costs[i]
        i += 1
        if cost < 0:
            continue
        if spent + cost * cost > 2:
            break
        spent = spent + cost * cost
    return spent, i


@case(
    [[0.5, -0.2, 0.9], [0.3, 0.8, 0.6]],
    [[-0.5, 0.2, 0.9], [1.3, 0.8, -0.6]],
)
def break_leaves_inner_loop_only(table):
    total = ds.zeros([], dtype="float64")
    for row in table:
        product = ds.ones([], dtype="float64")
        for value in row:
            if value < 0:
                break
            product = product * value
        total = total + product * product
    return total


@case([3.0, 4.0], [0.0, 0.0])
def guard_clause(x):
    square = (x * x).sum()
    if square < 1e-3:
        return x
    return x / ds.sqrt(square)


@case((1.0, -3.0, 1.0), (1.0, 3.0, 1.0), (2.0, 1.0, 3.0))
def returns_at_several_depths(a, b, c):
    discriminant = b * b - 4 * a * c
    if discriminant > 0:
        root = ds.sqrt(discriminant)
        if b < 0:
            return (root - b) / (2 * a), 2
        return -2 * c / (b + root), 2
    return -b / (2 * a), 0


@case((0.7, 20), (0.1, 20), (0.1, 3))
def return_inside_loop(x, limit):
    for _ in range(limit):
        following = ds.cos(x)
        if ds.abs(following - x) < 0.02:
            return following
        x = following
    return x * x


@case(
    ([[0.1, 0.4], [1.5, 0.2]], 1.0),
    ([[0.1, 2.4], [1.5, 0.2]], 1.0),
    ([[0.1, 0.4], [0.5, 0.2]], 1.0),
)
def return_from_nested_loops(grid, level):
    for i in range(2):
        for j in range(2):
            if grid[i, j] > level:
                return (grid[i, j] - level) ** 2, i, j
    return (grid * grid).mean(), -1, -1


@case([0.2, 1.7, 0.4], [0.2, 0.7, 0.4], [3.0, 0.1, 2.0])
def for_else(x):
    for value in x:
        if value > 1:
            scale = value
            break
    else:
        scale = x.sum()
    return x / scale


@case(([1.5, 2.0], 8), ([1.5, 2.0], 1), ([0.2, 0.1], 0))
def while_else(x, attempts):
    while attempts > 0:
        x = x / (1 + x.mean())
        if x.sum() < 0.6:
            break
        attempts = attempts - 1
    else:
        x = -x * x
    return x
