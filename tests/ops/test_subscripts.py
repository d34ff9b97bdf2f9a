"""Indexing and item assignment, against numpy."""

import numpy as np
import pytest

import dy2stat as ds
from tests.ops.harness import Case, check_compiled, check_eager

SHAPE = (3, 4, 2)
ROWS, GRID = np.array([2, 0, -1]), np.array([[1], [0]])
MASK = np.arange(12).reshape(3, 4) % 3 == 1
at = np.s_
KEYS = [
    *(at[1], at[-1, 2, 0], at[()], at[...], at[None], at[..., 1], at[:, None, -1, None]),
    *(at[1:], at[:-1, 1:9], at[::-1], at[:, -9:3:2], at[:, 3:0:-2], at[2:1], at[:, -9::-1]),
    *(at[ROWS], at[:, ROWS], at[ROWS, ROWS], at[ROWS, :, GRID], at[:, ROWS, GRID], at[[0, 0]]),
    *(at[0, :, [1, 0]], at[:, 1, [1, 0, 1]], at[ROWS, None, ROWS], at[ROWS, ..., 1], at[[]]),
    *(at[MASK], at[MASK, 1], at[:, MASK[0]], at[MASK[:, 1], ::-1, [0]], at[True], at[0, False]),
]


def assigned(x, key, value):
    x = x * 1
    x[key] = value
    return x


def cases(key):
    def read(x):
        return x[key]

    def write(x, value):
        return assigned(x, key, value)

    part = np.zeros(SHAPE)[key].shape
    yield Case("read", read, read, SHAPE)
    for value in dict.fromkeys([part, part[-1:], ()]):
        yield Case("write", write, write, SHAPE, value)


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_a_key_reads_and_writes_as_in_numpy(key):
    for case in cases(key):
        check_eager(case)
        check_compiled(case, unknown_sizes=True)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_bounds_that_only_the_run_knows(step):
    def cut(x, start, stop):
        return x[start:stop:step], x[start::step], assigned(x, slice(None, stop, step), -1)

    compiled, x = ds.jit.to_static(cut, full_graph=True), np.arange(4)
    for start, stop in np.ndindex(11, 11):
        bounds = (start - 5, stop - 5)
        for function in (cut, compiled):
            results = function(*map(ds.to_tensor, (x, *bounds)))
            assert [y.tolist() for y in results] == [y.tolist() for y in cut(x, *bounds)]


def test_tensors_as_indices():
    def pick(x, i, rows):
        return x[i], x[rows, i], x[[i, i - 1]], x[x > 0], assigned(x, (rows, i), x[0, 0])

    check_eager(case := Case("pick", pick, pick, (3, 4), np.array(1), ROWS))
    check_compiled(case, unknown_sizes=True)


@pytest.mark.parametrize("key", [at[3], at[0, 0, 0], at[..., ...], at[1.0], at[MASK.T], at[[0, 3]]])
@pytest.mark.parametrize("columns", [4, 4000])
def test_a_bad_key_changes_nothing(key, columns):
    x = ds.zeros([3, columns])
    with pytest.raises(IndexError, match="getitem"):
        x[key]
    with pytest.raises(IndexError, match="setitem"):
        x[key] = 1
    assert not x.any()


def test_basic_indexing_gives_views_and_arrays_give_copies():
    x = ds.zeros([2, 3])
    row, column, picked = x[0], x.T[1], x[[0]]
    row[1:] = 5
    x.reshape([-1])[4] = 7
    assert (x.tolist(), column.tolist()) == ([[0, 5, 5], [0, 7, 0]], [5, 7])
    assert not picked.any()


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_a_large_tensor_is_written_without_a_copy(key):
    key = key if isinstance(key, tuple) else (key,)
    expected = np.zeros((300, *SHAPE))
    x = ds.to_tensor(expected)
    address = x._data.ctypes.data
    expected[(7, *key)] = value = np.random.default_rng(0).normal(size=expected[(7, *key)].shape)
    x[(7, *key)] = value
    assert x._data.ctypes.data == address
    np.testing.assert_array_equal(x.numpy(), expected)


@pytest.mark.parametrize("keep", [ds.clone, ds.to_tensor, np.asarray, lambda x: x.clone()[:2].T])
def test_a_write_to_a_large_tensor_spares_its_copies(keep):
    x = ds.zeros([100, 100])
    kept = keep(x)
    x[0] = 1
    x[1] = x[0]
    assert x.sum() == 200
    assert not kept.any()


def test_a_write_to_a_large_tensor_reaches_its_views_and_graphs():
    x, w = ds.zeros([100, 100]), ds.ones([100], requires_grad=True)
    row = x[0]
    x[:, 0] = 1
    assert row.sum() == 1
    y = (x * w).sum()
    x[0] = 2
    with pytest.raises(RuntimeError, match="written in place"):
        y.backward()
    x[1] = w * 3
    assert ds.grad(x, w)[0].tolist() == [3] * 100
