"""In eager mode two names can be one object. Where a program's copies would differ, it refuses."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.jit import ConversionError
from tests.conversion.support import static, tensor

REFUSED = []


def refused(reason):
    def register(function):
        REFUSED.append(pytest.param(function, reason, id=function.__name__))

    return register


def multiples(x, n):
    return [x * i for i in range(n)]


@refused("iterator")
def zip_used_twice(x, n):
    pairs = zip(range(n), x)
    return len([1 for _ in pairs]), len([1 for _ in pairs])


@refused("iterator")
def rest_of_a_zipped_iterator(x, n):
    steps = iter([1, 2, 3])
    for _ in zip(range(n), steps):
        x = x + 1
    return sum(steps)


@refused("side effects")
def zipped_generator_with_effects(x, n):
    seen = []
    for _ in zip(range(n), (seen.append(k) for k in range(4))):
        x = x + 1
    return len(seen)


@refused("no end")
def zipped_endless_iterator(x, n):
    return [step for _, step in zip(range(n), itertools.cycle([1, 2]))]


@refused("while a loop goes through it")
def grown_list_that_grows_on(x, n):
    items = multiples(x, n)
    for item in items:
        if len(items) < 5:
            items.append(item)


@refused("while a loop goes through it")
def plain_list_that_grows_on(x, n):
    items = [x]
    for count, item in enumerate(items):
        if count < n:
            items.append(item)


@refused("while a loop goes through it")
def zipped_list_that_changes(x, n):
    items = [1, 2]
    for _, item in zip(range(n), items):
        x, items[1] = x + item, 10
    return x


@refused("in place")
def item_written(x, n):
    items = multiples(x, n)
    items[-1].add_(x)
    return items


@refused("in place")
def item_written_through_a_slice(x, n):
    items = [SimpleNamespace(x=x) for _ in range(n)]
    for item in items[1:]:
        item.x = item.x * 2
    return [item.x for item in items]


@refused("in place")
def written_after_it_was_appended(x, n):
    items, y = [], x * 1
    for _ in range(n):
        items.append(y)
        y.add_(x)
    return items


@refused("in place")
def list_changed_after_it_was_appended(x, n):
    rows, row = [], [1]
    for _ in range(n):
        rows.append(row)
        row[0] += 1
    return rows


@refused("in place")
def base_of_appended_views_written(x, n):
    base = x * 1
    views = [base[i] for i in range(n)]
    base[0] = 5.0
    return views


@refused("in place")
def gradient_stopped_under_one_name(x, n):
    y = x * 2
    chosen = y if n > 0 else x * 3
    chosen.stop_gradient = True
    return y * chosen


@refused("no_grad_vars")
def constant_under_one_name(x, n):
    y = x * 2
    chosen = y if n > 0 else x * 3
    return ds.grad(y * chosen * x, x, no_grad_vars=[chosen])


@refused("the tensor of this hook")
def hook_under_one_name(x, n):
    y = x * 2
    chosen = y if n > 0 else x * 3
    chosen.register_hook(lambda grad: grad * 10)
    return y * chosen


@refused("hook is on an item")
def hook_on_an_item(x, n):
    items = multiples(x, n)
    items[-1].register_hook(lambda grad: grad * 10)
    return items


@refused("which gradient")
def grad_attribute_of_an_item(x, n):
    leaves, total = [], 0.0
    for _ in range(n):
        leaves.append(x.detach().requires_grad_())
        total = total + (leaves[-1] ** 2).sum()
    total.backward()
    return leaves[0].grad


@refused("order of this dict")
def keys_made_in_either_order(x, n):
    return list({"a": 1, "b": 2} if n > 0 else {"b": 2, "a": 1})


@refused("order of this dict")
def key_moved_on_one_path(x, n):
    table = {"a": 1, "b": 2}
    if n > 0:
        table["a"] = table.pop("a")
    return [*table.values()]


@refused("ndarray is changed")
def array_as_the_output_of_a_ufunc(x, n):
    array = np.ones(2)
    if n > 0:
        np.negative(array, array)
    return array


@refused("cannot be taken back")
def attribute_of_an_array_set(x, n):
    array = np.ones(2)
    array.flat = 2


@pytest.mark.parametrize(("function", "reason"), REFUSED)
def test_refused(function, reason):
    arguments = tensor([1.0, 2.0, 3.0]), tensor(2)
    function(*arguments)
    with pytest.raises(ConversionError, match=reason):
        static(function)(*arguments)


def test_an_item_that_a_zip_does_not_reach_gets_no_gradient(backend):
    @static
    def total(items, n):
        return sum([item * item for _, item in zip(range(n), items)])

    items = [tensor(2.0), tensor(3.0)]
    first, second = ds.grad(total(items, tensor(1)), items, allow_unused=True)
    assert (float(first), second) == (4, None)
