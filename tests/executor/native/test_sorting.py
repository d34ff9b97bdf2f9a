import numpy as np
import pytest

import dy2stat as ds
from dy2stat.executor.native.llvm import TARGETS, use_target
from dy2stat.program import primitives as prim
from tests.executor.native.support import agree, compiled
from tests.executor.native.test_math import edge_values

DTYPES = ["bool", "uint8", "int16", "int32", "int64", "float32", "float64"]


def mixed(dtype, *shape):
    """Elements of all sizes, with many ties and with the dtype's edge values."""
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        spread = (rng.normal(size=300) * 10.0 ** rng.integers(0, 9, 300)).astype(dtype)
    return rng.choice(np.concatenate([spread, *[edge_values(dtype)] * 5]), shape)


def first(x, count):
    """The first rows, of a count that is known only at run time."""
    return prim.slice_(x, axis=0, step=1, sizes=(0, count))


@pytest.mark.parametrize("dtype", DTYPES)
def test_orders_of_every_length(dtype):
    def orders(x, count, k):
        x = first(x, count)
        tops = [prim.argtopk(x, axis=0, largest=each, sizes=(k,)) for each in (False, True)]
        return [prim.argsort(x, axis=0), *tops]

    x = mixed(dtype, 3000, 2)
    runner = agree(orders, x, np.array(5), np.array(2))
    for count in (0, 1, 7, 16, 17, 100, 256, 257, 3000):
        for k in {0, min(count, 1), count // 20, count // 2, count}:
            arguments = x, np.array(count), np.array(k)
            for found, expected in zip(runner(*arguments), orders(*arguments)):
                np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("target", [name for name in TARGETS if TARGETS[name].runs_here])
@pytest.mark.parametrize("axis", range(3))
def test_each_axis_on_each_target(axis, target):
    def orders(x):
        return [prim.argsort(x, axis=axis), prim.argtopk(x, axis=axis, largest=True, sizes=(3,))]

    with use_target(target):
        agree(orders, mixed("float32", 5, 300, 70))


@pytest.mark.parametrize("x", [np.arange(5000.0), -np.arange(5000.0), np.ones(5000)])
def test_lines_that_are_in_order_already(x):
    agree(lambda x: [prim.argsort(x, axis=0), prim.argtopk(x, axis=0, largest=True, sizes=(9,))], x)


@pytest.mark.parametrize(("k", "error"), [(-1, ValueError), (5, IndexError)])
def test_asking_for_more_than_there_is(k, error):
    arrays = np.ones(4), np.array(k)
    runner = compiled(lambda x, k: [prim.argtopk(x, axis=0, largest=True, sizes=(k,))], *arrays)
    with pytest.raises(error, match=str(k)):
        runner(*arrays)


@pytest.mark.parametrize("dtype", DTYPES)
def test_searching_bounds_of_every_length(dtype):
    def places(bounds, values, count):
        return [prim.searchsorted(first(bounds, count), values, right=r) for r in (False, True)]

    bounds, values = np.sort(mixed(dtype, 70)), mixed(dtype, 9001)
    runner = agree(places, bounds, values, np.array(70))
    for count in map(np.array, (0, 1, 2, 3, 33)):
        np.testing.assert_array_equal(runner(bounds, values, count), places(bounds, values, count))


def test_searching_each_row_in_its_own_bounds():
    bounds, values = np.sort(mixed("float32", 3, 50, 9)), mixed("float32", 3, 50, 53)
    agree(lambda *xs: [prim.searchsorted(*xs, right=True)], bounds, values)


@pytest.mark.parametrize("dtype", DTYPES)
def test_running_extremes(dtype):
    x = mixed(dtype, 9, 21)
    agree(lambda x: [prim.cummax(x, axis=axis) for axis in range(2)], x)
    values, places = ds.cummin(ds.to_tensor(x), 1)
    np.testing.assert_array_equal(values.numpy(), np.minimum.accumulate(x, 1), strict=True)
    np.testing.assert_array_equal(np.take_along_axis(x, places.numpy(), 1), values.numpy())


def test_the_last_of_equal_extremes_is_named():
    assert ds.cummax(ds.to_tensor([1, 3, 3, 2, 3]))[1].tolist() == [0, 1, 2, 2, 4]


def test_logcumsumexp_of_extreme_elements():
    x = np.array([-np.inf, -np.inf, -2000, -1999, 5, -np.inf, 3000, 2999, np.inf, 1])
    for function in (ds.logcumsumexp, ds.jit.to_static(lambda x: x.logcumsumexp())):
        np.testing.assert_allclose(function(ds.to_tensor(x)), np.logaddexp.accumulate(x))
