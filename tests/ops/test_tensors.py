"""Making tensors, getting data out of them, and writing to them."""

import copy
import pickle

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.static import InputSpec


def same(tensor, expected, dtype=None):
    np.testing.assert_allclose(tensor.numpy(), np.asarray(expected, dtype), 1e-6, strict=True)


@pytest.mark.parametrize(
    ("make", "expected", "dtype"),
    [
        (lambda n: ds.to_tensor([1, 2.5]), [1, 2.5], "float32"),
        (lambda n: ds.to_tensor([[n, 1], [0, n]]), [[3, 1], [0, 3]], "int64"),
        (lambda n: ds.to_tensor([0.1], "float64") == 0.1, [True], "bool"),
        (lambda n: ds.zeros([n, 1]), np.zeros((3, 1)), "float32"),
        (lambda n: ds.ones(2, n, dtype="int8"), np.ones((2, 3)), "int8"),
        (lambda n: ds.full([2], n), [3, 3], "float32"),
        (lambda n: ds.full([], True), True, "bool"),
        (lambda n: ds.full_like(n, 2.5), 2, "int64"),
        (lambda n: ds.arange(n), [0, 1, 2], "int64"),
        (lambda n: ds.arange(8, n, -2), [8, 6, 4], "int64"),
        (lambda n: ds.arange(n, 1), [], "int64"),
        (lambda n: ds.arange(0, n / 2, 0.5), [0, 0.5, 1], "float32"),
        (lambda n: ds.arange(1, 1.3, 0.1), [1, 1.1, 1.2], "float32"),
        (lambda n: ds.linspace(n, 0, n), [3, 1.5, 0], "float32"),
        (lambda n: ds.linspace(n, 0, 1, "float64"), [3], "float64"),
        (lambda n: ds.logspace(0, 2, n), [1, 10, 100], "float32"),
        (lambda n: ds.eye(2, n), np.eye(2, 3), "float32"),
        (lambda n: ds.shape(ds.zeros([2, n])), [2, 3], "int64"),
        (lambda n: ds.zeros([2, n]).numel(), 6, "int64"),
        (lambda n: ds.ones([n], "int32").sum(), 3, "int64"),
        (lambda n: ds.ones([n - 3], "bool").all(), True, "bool"),
        (lambda n: ds.sqrt(n + 1), 2, "float32"),
        (lambda n: ds.full([n * 100], 1000, "float16").mean(), 1000, "float16"),
        (lambda n: np.float64(2) * ds.ones([n]), [2, 2, 2], "float32"),
        (lambda n: np.ones((1, 3), "float32") @ ds.ones([n]), [3], "float32"),
    ],
)
def test_values_and_dtypes_eager_and_with_a_run_time_size(make, expected, dtype):
    for function in (make, ds.jit.to_static(make, full_graph=True)):
        same(function(ds.to_tensor(3)), expected, dtype)


def test_sizes_stay_known_under_a_trace():
    def rows(x):
        flat = x.reshape([x.shape[0], -1])
        return flat.unbind(1)[-1] + ds.ones([ds.shape(x)[1]]).unbind()[0]

    compiled = ds.jit.to_static(rows, [InputSpec([None, 2, 3])], full_graph=True)
    for count in (0, 2):
        same(compiled(ds.ones([count, 2, 3])), [2] * count, "float32")


def test_a_split_of_an_unknown_size_is_checked_when_it_runs():
    compiled = ds.jit.to_static(lambda x: x.split(2), [InputSpec([None])], full_graph=True)
    with pytest.raises(ValueError, match=r"\[3\]"):
        compiled(ds.ones([3]))


def test_no_data_is_shared_with_numpy():
    array = np.zeros(2)
    x = ds.to_tensor(array)
    for each in (array, x.numpy(), np.asarray(x)):
        each[0] = 1
    assert x.tolist() == np.from_dlpack(x).tolist() == [0, 0]
    same(ds.from_dlpack(array), array)


def test_python_protocols():
    x = ds.to_tensor([[1.5, 2.0]])
    assert (len(x), x.size, x.size(1), x.size(), x.item(0, 1)) == (1, 2, 2, [1, 2], 2)
    assert [row.tolist() for row in x] == [[1.5, 2]]
    assert (float(x[0, 0]), int(x[0, 0]), bool(x[0, 0]), 2 in x) == (1.5, 1, True, True)
    assert "abc"[ds.to_tensor(1)] == "b"
    assert (f"{x[0, 0]:.2f}", f"{x[0, 0]}") == ("1.50", "1.5")
    assert repr(x).startswith("Tensor(shape=[1, 2], dtype=float32, stop_gradient=True")
    for convert, error in [(bool, ValueError), (ds.Tensor.item, ValueError), (range, TypeError)]:
        with pytest.raises(error, match=r"\[1, 2\]"):
            convert(x)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_an_independent_leaf_of_the_same_class(clone):
    parameter = ds.create_parameter([2], "float32", is_bias=True)
    view = (parameter + 1)[:1]
    for x in (parameter, view):
        before, other = x.tolist(), clone(x)
        assert (type(other), other.stop_gradient, other.is_leaf) == (type(x), False, True)
        assert other.tolist() == before
        other.set_value(other + 5)
        assert x.tolist() == before


def test_data_and_detach_share_elements_but_no_history():
    x = ds.ones([2], requires_grad=True)
    x.data.scale_(3)
    x.detach()[0] = 1
    assert x.tolist() == [1, 3]
    assert x.detach().stop_gradient
    x.data = np.zeros(2)
    same(x, [0, 0], "float32")
    with pytest.raises(ValueError, match=r"set_value: shape \[3\]"):
        x.set_value(np.zeros(3))


@pytest.mark.parametrize("compiled", [False, True])
def test_in_place_methods_are_differentiated(compiled):
    def compute(x):
        y = x.clone()
        y.multiply_(y).add_(x, alpha=2).clip_(max=10)
        y[:1].copy_(x[1] * 3)
        return y, ds.grad(y, x)[0]

    function = ds.jit.to_static(compute, full_graph=True) if compiled else compute
    y, slope = function(ds.to_tensor([1.0, 2.0, 3.0], stop_gradient=False))
    assert (y.tolist(), slope.tolist()) == ([6, 8, 10], [0, 9, 0])


def test_filling():
    x = ds.empty([2, 2])
    assert x.fill_(2).fill_diagonal_(1).tolist() == [[1, 2], [2, 1]]
    assert not x.zero_().any()


def test_to():
    x = ds.ones([1])
    assert x.to("cpu") is x.to(x.place) is x
    assert x.to("cpu", "float64").dtype == x.to(dtype=ds.float64).dtype == x.double().dtype
    assert x.to(ds.arange(1)).dtype == ds.int64
