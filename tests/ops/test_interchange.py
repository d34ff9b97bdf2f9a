"""Tensors among NumPy's arrays and other libraries', in eager mode and compiled."""

import types

import numpy as np
import pytest

import dy2stat as ds

TABLE = np.arange(12.0).reshape(3, 4)
SQUARE = np.array([[7, 8, 9]])
NAMES = np.array(["a", "b", "c"])


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    if request.param == "eager":
        return lambda function, *args: function(*args)
    return lambda function, *args: ds.to_static(function, backend="interpreter", full_graph=True)(
        *args
    )


def same(got, expected):
    assert isinstance(got, ds.Tensor) == isinstance(expected, ds.Tensor)
    np.testing.assert_array_equal(got, expected, strict=True)


def picks(index):
    written = np.zeros((1, 3))
    written[index] = 1
    held = types.SimpleNamespace(array=SQUARE)
    return SQUARE[index], SQUARE.T[:, index], held.array[index].std(), NAMES[:1][index], written


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # for the spread of no elements
@pytest.mark.parametrize("index", [[False], [True], [0], [[0]], [0, -1], 0, True, False], ids=str)
def test_a_tensor_indexes_an_array_as_its_array_does(run, index):
    results = zip(run(picks, ds.to_tensor(index)), picks(np.array(index)), strict=True)
    for got, expected in results:
        same(got, expected)


def test_python_still_takes_one_element_for_an_int(run):
    names, one = ["a", "b", "c"], ds.to_tensor([1])
    held = types.SimpleNamespace(names=names)

    def positions(i):
        return names[i], held.names[i], ("x", "y")[i], [len(names), 0][i], sum(1 for _ in range(i))

    assert run(positions, one) == ("b", "b", "y", 0, 1)
    assert (names[:one], len(TABLE[one:])) == (["a"], 2)
    with pytest.raises(TypeError, match=r"write int\(\)"):
        sorted(names)[one > 0]


def test_a_container_may_be_any_expression(run):
    batch, key, x = {"x": TABLE, "names": ["a", "b"], "both": [TABLE, "ab"]}, "x", ds.eye(2, 3)

    def positions(i):
        named = batch["names"][i], batch["both"][1][i], sorted(batch["names"])[i], key.join("ab")[i]
        return *named, x.shape[i], TABLE.shape[i], [key, "y"][i]

    def rows(i):
        made = np.arange(5)[i], (2 * TABLE)[i], TABLE.T[i]
        return *made, batch["x"][i], batch[key][i], batch["both"][0][i], x.numpy()[i]

    one = ds.to_tensor([1])
    assert run(positions, one) == positions(1)
    assert (x.tolist()[one], TABLE.tolist()[one]) == (x.tolist()[1], TABLE.tolist()[1])
    for got, expected in zip(rows(one), rows(np.array([1])), strict=True):
        same(got, expected)
    assert np.array([7])[ds.to_tensor([False])].size == (lambda: NAMES[:1])()[one > 1].size == 0


def statistics(x):
    spreads = np.std(x), np.var(x, axis=0, ddof=1), np.std(x, 1, keepdims=True, dtype="float32")
    masked = np.max(x, initial=20), np.sum(x, where=TABLE > 5), np.mean(x, axis=())
    return *spreads, *masked, np.transpose(x), np.nonzero(x), np.argwhere(x), np.median(x)


def test_numpys_functions_give_numpys_values(run):
    for got, expected in zip(run(statistics, ds.to_tensor(TABLE)), statistics(TABLE), strict=True):
        assert np.asarray(got).shape == np.shape(expected)
        np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-6)


def test_numpys_reductions_have_gradients(run):
    x = ds.to_tensor(TABLE, stop_gradient=False)
    run(lambda x: np.var(x), x).backward()
    np.testing.assert_allclose(x.grad.numpy(), (TABLE - 5.5) / 6)


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_unsigned_arrays_convert_where_a_dtype_is_known(run, dtype):
    largest, places = np.array([np.iinfo(dtype).max], dtype), np.array([2, 0], dtype)

    def convert(x):
        y = x.clone()
        y[:1] = largest
        return ds.to_tensor(largest, "int64"), x[places], ds.gather(x, places), y

    got = [each.tolist() for each in run(convert, ds.arange(3))]
    assert got == [largest.tolist(), [2, 0], [2, 0], [largest[0], 1, 2]]
    for fails in (lambda x: ds.to_tensor(largest), lambda x: x + largest):
        with pytest.raises(TypeError, match=f"no tensor holds {dtype}: give a dtype"):
            run(fails, ds.ones([1]))


def test_dlpack_capsules(run):
    def there_and_back(x):
        copy = ds.utils.dlpack.from_dlpack(ds.utils.dlpack.to_dlpack(x.T))
        return copy + ds.from_dlpack(x).T + ds.from_dlpack(TABLE.__dlpack__()).T

    same(run(there_and_back, ds.to_tensor(TABLE)), ds.to_tensor(3 * TABLE.T))
    capsule = run(lambda x: ds.to_dlpack(x + 1), ds.to_tensor([1, 2]))
    assert ds.from_dlpack(capsule).tolist() == [2, 3]
    with pytest.raises(ValueError, match="used up"):
        ds.from_dlpack(capsule)
    with pytest.raises(TypeError, match="not list"):
        ds.from_dlpack([1])
