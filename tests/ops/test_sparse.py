"""Sparse tensors against scipy's and against dense ones."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import dy2stat as ds
from dy2stat import sparse
from tests.ops.harness import Case, check_eager, check_saved

PLACES = np.array([[2, 0, 2, 0, 2], [1, 3, 0, 0, 1]])  # out of order, with one place twice


def matrix(rows, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, rows)) * (rng.random((rows, rows)) < 0.5)


def test_three_orders_by_the_values_and_the_dense_side(tmp_path):
    def products(values, x, places):
        a = sparse.sparse_coo_tensor(places, values, [3, x.shape[0]])
        return sparse.matmul(a, x), sparse.mv(a.to_sparse_csr(), x[:, 0]), x[:3].T @ a

    def dense(values, x, places):
        a = scipy.sparse.coo_array((values, tuple(places))).toarray()
        return a @ x, a @ x[:, 0], x[:3].T @ a

    case = Case("sparse", products, dense, (5,), (4, 2), PLACES, known=[0])
    check_eager(case)
    check_saved(case, tmp_path)


def test_layouts(mode):
    expected = scipy.sparse.coo_array((np.arange(1.0, 6), tuple(PLACES))).tocsr()

    @mode
    def convert(values):
        a = sparse.sparse_coo_tensor(PLACES, values).to_sparse_csr()
        again = sparse.sparse_csr_tensor(a.crows(), a.cols(), a.values(), [3, 4])
        return again, again.to_dense().to_sparse_csr()

    for a in convert(ds.arange(1.0, 6)):
        assert (a.shape, a.nnz(), a.is_sparse_csr()) == ([3, 4], 4, True)
        assert a.crows().tolist() == expected.indptr.tolist()
        assert a.cols().tolist() == expected.indices.tolist()
        assert a.values().tolist() == expected.data.tolist()


def test_batches_and_dense_slices():
    batch = np.stack([matrix(3), matrix(3, 1)])
    a = ds.to_tensor(batch).to_sparse_csr()
    a = sparse.sparse_csr_tensor(a.crows(), a.cols(), a.values(), [2, 3, 3])
    for x in (batch + 1, batch[0] + 1, batch[0, 0] + 1):
        assert_allclose(a @ x, batch @ x)
        assert_allclose(x @ a, x @ batch)
    assert_allclose(batch @ ds.to_tensor(batch[0]).to_sparse_coo(), batch @ batch[0])
    assert_allclose(ds.to_tensor(batch).to_sparse_coo(2).to_dense(), batch)


def test_backward_gives_a_sparse_gradient_of_a_matrix_too_large_to_be_dense():
    a = sparse.sparse_coo_tensor([[7], [10**5]], [3.0], [10**6, 10**6], stop_gradient=False)
    (a @ ds.arange(1e6)).sum().backward()
    assert (a.grad.indices().tolist(), a.grad.values().tolist()) == ([[7], [10**5]], [1e5])


GLOBAL = None


def test_a_compiled_function_follows_each_matrix_with_one_program():
    layer = ds.nn.Layer()

    def apply(a, x):
        return a @ (layer.matrix @ (GLOBAL @ x))

    global GLOBAL
    compiled, programs = ds.jit.to_static(apply, full_graph=True, backend="native"), []
    for rows in (5, 5, 6, 7, 9):
        dense = [matrix(rows, seed + len(programs)) for seed in (0, 10, 20)]
        a, layer.matrix, GLOBAL = (ds.to_tensor(each).to_sparse_csr() for each in dense)
        x = ds.ones([rows, 2], "float64")
        for scale in (1, 8):
            assert_allclose(compiled(a, x), scale * np.linalg.multi_dot([*dense, x.numpy()]))
            for each in (a, layer.matrix, GLOBAL):
                each.values().scale_(2)
        programs.append(compiled.concrete_program)
    assert programs[-1] is programs[-2]
    assert "none interpreted" in compiled.explain()


def test_a_saved_layer_holds_its_matrix_and_vmap_goes_through(tmp_path):
    a, x = ds.to_tensor(matrix(4)).to_sparse_coo(), ds.to_tensor(matrix(4, 1))
    mapped = ds.func.vmap(lambda row: a @ row)
    ds.jit.save(lambda x: mapped(x), str(tmp_path / "a"), [ds.static.InputSpec([None, 4], x.dtype)])
    for form in (mapped, ds.jit.load(tmp_path / "a")):
        assert_allclose(form(x), x.numpy() @ matrix(4).T)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sparse.sparse_coo_tensor([[0], [2]], [1.0], [2, 2]), IndexError, "index 2"),
        (lambda: sparse.sparse_coo_tensor([[0], [-1]], [1.0], [2, 2]), IndexError, "negative"),
        (lambda: sparse.sparse_coo_tensor([[0], [1]], [1.0, 2]), ValueError, "a column for each"),
        (lambda: sparse.sparse_csr_tensor([0, 2, 1], [0], [1.0]), ValueError, "never fall"),
        (lambda: sparse.sparse_csr_tensor([0, 1], [0], [1.0], [2, 2]), ValueError, "one more"),
        (lambda: ds.eye(2).to_sparse_csr() @ ds.eye(3), ValueError, r"\[2, 2\] and \[3, 3\]"),
        (lambda: np.asarray(ds.eye(2).to_sparse_csr()), TypeError, "to_dense"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
