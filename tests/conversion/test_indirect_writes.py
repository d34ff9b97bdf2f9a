"""A write happens once in each call, even if no converted statement makes it."""

import collections
import contextlib
import functools
import heapq
import operator
import types

import numpy as np
import pytest

import dy2stat as ds
from tests.conversion.support import assert_same, static, tensor


def world():
    """Some state, a function that observes it, and ways to change it."""
    counts = types.SimpleNamespace(calls=0)
    module = types.ModuleType("counters")
    table, items, array = {}, [], np.zeros(2)
    groups, total = collections.defaultdict(list), ds.zeros([])
    view = memoryview(array)
    append, append_one = items.append, functools.partial(items.append, 1)

    def count(*_):
        counts.calls += 1
        return {len(table): 1}

    class Slotted:
        __slots__ = ("calls",)

    class Counted:
        calls = 0
        attribute = property(fdel=count)

    slotted, counted = Slotted(), Counted()
    module.calls = slotted.calls = 0

    def on_a_class():
        Counted.calls += 1

    def on_a_module():
        module.calls += 1

    def in_a_slot():
        slotted.calls += 1

    def on_a_function():
        count.calls = getattr(count, "calls", 0) + 1

    def through_vars():
        vars(counts).update(calls=counts.calls + 1)

    def by_a_deleter():
        del counted.attribute

    def by_a_callback():
        with contextlib.ExitStack() as stack:
            stack.callback(count)

    def union_with_a_result():
        alias = table
        alias |= count()

    def in_a_class_body():
        class Local:
            counts.calls += 1

    def by_a_class_decorator():
        @count
        class Local:
            pass

    def around_a_tensor_write():
        counts.calls += 1
        total.add_(ds.ones([]))
        counts.calls += 1

    @ds.jit.to_static
    def doubled(x):
        return x * 2 if x > 0 else x

    def around_a_converted_branch():
        counts.calls += 1
        doubled(total)
        counts.calls += 1

    writes = {
        "update from a generator": lambda: table.update((len(table) + i, 1) for i in range(1)),
        "update from zip": lambda: table.update(zip([len(table)], [1])),
        "setattr on a class": lambda: setattr(Counted, "calls", Counted.calls + 1),
        "setattr on a module": lambda: setattr(module, "calls", module.calls + 1),
        "operator.setitem": lambda: operator.setitem(table, len(table), 1),
        "heappush": lambda: heapq.heappush(items, 1),
        "copyto": lambda: np.copyto(array, array + 1),
        "memoryview": lambda: operator.setitem(view, 0, view[0] + 1),
        "defaultdict": lambda: groups[len(groups)],
        "bound method": lambda: append(1),
        "partial": lambda: append_one(),
        "vectorize": lambda: np.vectorize(count, otypes=[object])(1),
    }
    for write in (
        *(on_a_class, on_a_module, in_a_slot, on_a_function, through_vars, by_a_deleter),
        *(by_a_callback, union_with_a_result, around_a_tensor_write, around_a_converted_branch),
        *(in_a_class_body, by_a_class_decorator),
    ):
        writes[write.__name__] = write

    def observe():
        calls = [getattr(each, "calls", 0) for each in (counts, module, slotted, Counted, count)]
        return [*calls, len(table), len(items), len(groups), float(array[0]), float(total)]

    return observe, writes


@pytest.mark.parametrize(
    "mark", [lambda write: write, ds.jit.not_to_static], ids=["converted", "unconverted"]
)
@pytest.mark.parametrize("name", world()[1])
def test_each_call_writes_once(name, mark):
    def play(decorate):
        observe, writes = world()
        write = mark(writes[name])

        @decorate
        def step(x):
            write()
            return x * 2

        seen = [observe()]
        for _ in range(3):
            step(tensor(1.0))
            seen.append(observe())
        return seen

    expected = play(lambda function: function)
    assert expected[0] != expected[1]
    assert_same(play(functools.partial(static, backend="interpreter")), expected)


def test_a_dict_updated_from_a_generator_in_one_branch():
    def weigh(x):
        weights = {"a": x, "b": x}
        if x > 0:
            weights.update((name, x * x) for name in "ab")
        return weights["a"] + weights["b"]

    compiled = static(weigh)
    assert [float(compiled(tensor(value))) for value in (3.0, -3.0)] == [18, -6]
