"""The names of Paddle that dy2stat promises, and the keywords that all functions share."""

import functools
import inspect
from pathlib import Path

import numpy as np
import pytest

import dy2stat as ds

NAMES = Path(__file__).with_name("api_names.txt").read_text().split()[1::2]


@pytest.mark.parametrize("name", NAMES)
def test_the_name_resolves(name):
    functools.reduce(getattr, name.split("."), ds)


def test_every_exported_function_has_a_docstring():
    functions = [f for name in ds.__all__ if inspect.isfunction(f := getattr(ds, name))]
    assert [f.__name__ for f in functions if not f.__doc__] == []


def test_keywords_by_other_names():
    x = ds.arange(6.0).reshape(2, 3)
    assert x.sum(dim=1, keepdim=True, name="total").tolist() == [[3], [12]]
    assert ds.add(input=x, other=x, alpha=2).tolist() == (3 * x).tolist()
    assert ds.concat(tensors=[x, x], dim=1).shape == [2, 6]
    assert x.transpose(dim0=0, dim1=1).shape == [3, 2]
    assert not ds.zeros(2, 3, requires_grad=True, device="cpu").stop_gradient


def test_out_receives_the_result():
    out = ds.zeros([2])
    assert ds.exp(ds.zeros([2]), out=out) is out
    assert out.tolist() == [1, 1]


def test_pytorchs_order_of_axis_and_index():
    x, index = ds.arange(6).reshape([2, 3]), ds.to_tensor([[2], [0]])
    assert ds.gather(x, 1, index).tolist() == x.gather(dim=1, index=index).tolist() == [[2], [3]]
    assert ds.gather(x, index, 1).tolist() == [[2, 0], [5, 3]]
    assert ds.index_select(x, 1, index[:, 0]).tolist() == [[2, 0], [5, 3]]
    assert ds.scatter(x, 1, index, -index).tolist() == [[0, 1, -2], [0, 4, 5]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x @ x, ValueError, r"matmul: .*\[2, 3\] and \[2, 3\]"),
        (lambda x: x.sum(2), ValueError, "sum: axis 2 is out of range"),
        (lambda x: x.mean([0, -2]), ValueError, "mean: .*twice"),
        (lambda x: x.max(dim=1), TypeError, "max .*axis="),
        (lambda x: x.sum(axes=1), TypeError, "axes"),
        (lambda x: x[:0].max(), ValueError, r"max: shape \[0, 3\] is empty"),
        (lambda x: x.reshape([4, -1]), ValueError, r"reshape: .*\[2, 3\] to \[4, -1\]"),
        (lambda x: x.transpose([0]), ValueError, "transpose: .*permutation"),
        (lambda x: x.expand([4, 3]), ValueError, r"expand: .*\[2, 3\] to \[4, 3\]"),
        (lambda x: x.split(2, 1), ValueError, r"split: .*\[2, 3\] into 2"),
        (lambda x: ds.concat([x, x.T]), ValueError, r"concat: .*\[2, 3\] and \[3, 2\]"),
        (lambda x: ds.stack([x, x.T]), ValueError, r"stack: .*\[2, 3\] and \[3, 2\]"),
        (lambda x: x.gather(x[0]), TypeError, "gather: .*float32"),
        (lambda x: x.gather([2]), IndexError, "index 2 is out of range"),
        (lambda x: x.index_add([0], 0, x), ValueError, r"index_add: .*\[1, 3\], not \[2, 3\]"),
        (lambda x: x.repeat_interleave([1, -1], 0), ValueError, "repeat_interleave: .*negative"),
        (lambda x: ds.where(x, x, x), TypeError, "where: .*bool"),
        (lambda x: ds.einsum("ij,jk", x, x), ValueError, r"einsum: shapes \[2, 3\] and \[2, 3\]"),
        (lambda x: ds.linalg.inv(x), ValueError, r"inv: .*square.*\[2, 3\]"),
        (lambda x: ds.linalg.inv(x @ x.T), ValueError, "singular"),
        (lambda x: ds.linalg.triangular_solve(0 * x @ x.T, x), ValueError, "singular"),
        (lambda x: ds.linalg.cholesky(-x @ x.T), ValueError, "not positive definite"),
        (lambda x: ds.multinomial(-x), ValueError, "multinomial: .*negative"),
        (lambda x: x.astype("int64").add_(x), TypeError, "float32 result .* int64"),
        (lambda x: x[0].add_(x), ValueError, r"\[2, 3\] does not fit .*\[3\]"),
        (lambda x: x.astype("datetime64"), TypeError, "not supported"),
        (lambda x: x.to("gpu"), ValueError, "CPU alone"),
        (lambda x: ds.zeros([-1]), ValueError, "zeros: .*negative"),
        (lambda x: ds.to_tensor([[1], [1, 2]]), ValueError, "to_tensor: .*differ in length"),
        (lambda x: ds.to_tensor(None), TypeError, "to_tensor: .*None"),
    ],
)
@pytest.mark.parametrize("compiled", [False, True])
def test_bad_input_is_explained(call, error, message, compiled):
    with pytest.raises(error, match=message):
        (ds.jit.to_static(call) if compiled else call)(ds.to_tensor(np.ones((2, 3), "float32")))
