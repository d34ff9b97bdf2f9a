"""Loops of run-time length, whose items stay connected to what they were taken from."""

import bisect
import collections
import itertools

import dy2stat as ds
from tests.conversion.support import case

counts = case(*[([0.5, -1.2, 0.8], n) for n in (0, 1, 3)])


def slope(y, x):
    return ds.grad(y, x, create_graph=True)[0]


@counts
def gradient_of_each_row(x, n):
    total = x * 0
    for row in (x * x)[:n]:
        total = total + slope(row * row, x)
    return total


@counts
def gradient_of_each_item(x, n):
    total = x * 0
    for item in [x * i for i in range(n)]:
        total = total + slope(item * item + x, x)
    return total


@counts
def backward_from_each_row(x, n):
    leaf = x.detach()
    leaf.stop_gradient, leaf.grad = False, ds.zeros_like(x)
    for _, row in zip(range(n), leaf):
        (row * row + leaf.sum()).backward()
    return leaf.grad


@counts
def rows_are_views(x, n):
    table = ds.outer(x, x)
    for _, row in zip(range(n), table):
        row[0] = x[1]
    return table


@counts
def rows_see_earlier_writes(x, n):
    table, total = ds.outer(x, x)[:n] + 1, 0.0
    for row in reversed(table):
        total = total + row.sum()
        table[0] = total
    return table, total


@counts
def zip_with_unlike_items(x, n):
    for _, step, function in zip(range(n), itertools.count(3), [ds.sin, ds.cos, ds.tanh]):
        x = function(x) * step
    return x


@counts
def new_items_may_be_written(x, n):
    states = []
    for _ in range(n):
        x = x.clone()
        x[1:] = x[:-1] + 1
        states.append({"x": x})
    return sum([state["x"] for state in states], x)


@counts
def powers_of_numbers(x, n):
    k = int(n)
    return x * 2**-k, 2.0 ** (k - 2), (k - 2) ** 3, (k - 2.0) ** 2.0, k**0.5


@counts
def sequences_compare_by_their_items(x, n):
    steps, part = [i for i in range(n)], x[:n]
    assert part.shape == (part * 2).shape
    return steps == [], steps != [0], part.shape == (3,), (len(part), 1) == (1, 1)


@counts
def library_code_writes_on_one_path(x, n):
    items, layers, table = [1, 3], collections.ChainMap({"a": 1}), {"a": 1, "b": 2}
    if n > 0:
        bisect.insort_left(items, 2)
        layers["a"] = 5
        table["a"] = table.pop("a") + 1
    return items, layers["a"], table["a"]


@case(*[([0.5, -1.2, 0.8, 0.1, 0.4], n) for n in (1, 2, 5)])
def chunks_of_unequal_length(x, n):
    table = ds.outer(x, x)[:n]
    rows = [ds.sin(table[i : i + 2]) for i in range(0, len(table), 2)]
    columns = [table[:, : i + 1] * i for i in range(n)]
    return ds.concat(rows), ds.concat([table, *columns], axis=1), len(rows)
