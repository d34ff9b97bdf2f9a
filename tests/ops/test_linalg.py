"""Linear algebra where the textbook rule breaks: ties, singular matrices and unused results."""

import numpy as np
import pytest
import scipy.linalg

import dy2stat as ds
from dy2stat import linalg

TURN = np.linalg.qr(np.array([[2.0, -1, 3], [1, 4, -2], [0.5, 1, 1]]))[0]
DIRECTION = np.array([[1.0, 2, 3], [2, 0, -1], [3, -1, 4]])


def static(function):
    return ds.jit.to_static(function, full_graph=True)


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    return static if request.param == "compiled" else lambda function: function


def leaf(value, dtype="float64"):
    return ds.to_tensor(np.array(value, dtype), stop_gradient=False)


def close(result, expected, tolerance=1e-8):
    np.testing.assert_allclose(result.numpy(), expected, tolerance, tolerance)


def slope(function, x):
    return ds.grad(function(x), x)[0]


def curvature(function, x, direction):
    """The Hessian of `function` at `x`, times `direction`."""
    (first,) = ds.grad(function(x), x, create_graph=True)
    return ds.grad((first * direction).sum(), x, create_graph=True)[0]


# Ties

TIES = pytest.mark.parametrize(
    "matrix",
    [
        np.eye(3),
        np.diag([2.0, 2, 5]),
        (TURN * [2, 2, 5]) @ TURN.T,
        (TURN * [3, 3 + 1e-11, 3]) @ TURN.T,
    ],
    ids=["identity", "one pair", "turned", "nearly"],
)


def of_eigenvalues(a):
    values = linalg.eigvalsh(a)
    return (values**3).sum() + values.log().sum() * values.sum() + values.prod()


def of_entries(a):
    """The same function, with no eigenvalue in it."""
    a = (a + a.T) / 2
    return ds.trace(a @ a @ a) + linalg.det(a).log() * ds.trace(a) + linalg.det(a)


@TIES
def test_a_function_of_eigenvalues_has_its_hessian_at_a_tie(mode, matrix):
    expected = curvature(of_entries, leaf(matrix), leaf(DIRECTION)).numpy()
    product = mode(lambda a, v: curvature(of_eigenvalues, a, v))
    close(product(leaf(matrix), leaf(DIRECTION)), expected)


@pytest.mark.parametrize("spectrum", [[1, 1, 1], [2, 2, 5], [0, 0, 0]])
def test_hessian_of_the_squared_eigenvalues(mode, spectrum):
    def energy(a):
        return (linalg.eigvalsh((a + a.T) / 2) ** 2).sum()

    product = mode(lambda a, v: curvature(energy, a, v))
    close(product(leaf(np.diag(spectrum)), leaf(DIRECTION)), 2 * DIRECTION)


def in_a_branch(a):
    return of_eigenvalues(a) if a.sum() > 0 else a.sum()


def by_pieces(a):
    x, y, z = linalg.eigvalsh(a).unbind()
    return x**3 + y**3 + z**3 + (x * y * z).log() * (x + y + z) + x * y * z


@pytest.mark.parametrize("function", [of_eigenvalues, in_a_branch, by_pieces])
def test_a_tie_with_both_derivatives_taken_outside(function):
    matrix = (TURN * [2, 2, 5]) @ TURN.T
    expected = curvature(of_entries, leaf(matrix), leaf(DIRECTION)).numpy()
    close(curvature(static(function), leaf(matrix), leaf(DIRECTION)), expected)


def test_a_tie_in_every_trip_of_a_loop(mode):
    def relaxed(energy):
        def run(a, steps):
            x = a
            while steps > 0:
                x = x - 0.01 * ds.grad(energy(x), x, create_graph=True)[0]
                steps = steps - 1
            return (x * ds.to_tensor(DIRECTION)).sum()

        return run

    a, steps = leaf(np.eye(3)), ds.to_tensor(3)
    expected = ds.grad(relaxed(of_entries)(a, steps), a)[0].numpy()
    close(ds.grad(mode(relaxed(of_eigenvalues))(a, steps), a)[0], expected)


def test_ties_in_a_batch_of_float32(mode):
    def energy(a):
        return linalg.eigvalsh(a).exp().sum()

    spectra = np.random.default_rng(0).integers(0, 3, (70, 1, 3)) / 2
    a = (TURN * spectra) @ TURN.T
    expected = [scipy.linalg.expm_frechet(each, DIRECTION)[1] for each in a]
    product = mode(lambda a, v: curvature(energy, a, v))
    close(product(leaf(a, "float32"), leaf(DIRECTION, "float32")), expected, 1e-4)


@pytest.mark.parametrize("matrix", [TURN, TURN[:, :2], np.ones((4, 3)), np.zeros((2, 3))])
def test_a_function_of_singular_values_has_its_hessian_at_ties_and_zeros(mode, matrix):
    def of_values(a):
        squares = linalg.svdvals(a) ** 2
        return (squares**2).sum() + squares.sum().sin()

    direction = leaf(np.sin(np.arange(matrix.size) ** 2).reshape(matrix.shape))
    expected = curvature(
        lambda a: ((a.T @ a) ** 2).sum() + (a * a).sum().sin(), leaf(matrix), direction
    )
    close(mode(lambda a, v: curvature(of_values, a, v))(leaf(matrix), direction), expected.numpy())


def test_close_eigenvalues_that_a_function_tells_apart_keep_their_large_curvature(mode):
    product = mode(lambda a, v: curvature(lambda x: linalg.eigvalsh(x)[-1], a, v))
    result = product(leaf(np.diag([1, 1 + 2.0**-30])), leaf([[0, 1], [1, 0]]))
    close(result, [[0, 2.0**30], [2.0**30, 0]])


def test_tiny_eigenvalues_are_no_tie_to_a_logarithm(mode):
    spectrum = np.array([1e-9, 2e-9, 1])
    product = mode(lambda a, v: curvature(lambda x: linalg.eigvalsh(x).log().sum(), a, v))
    close(
        product(leaf(np.diag(spectrum)), leaf(DIRECTION)), -DIRECTION / np.outer(spectrum, spectrum)
    )


def test_what_cannot_be_known_at_a_tie_is_not_a_number():
    a, v, values = leaf(np.eye(3)), leaf(DIRECTION), static(linalg.eigvalsh)
    beyond_a_boundary = curvature(lambda x: (values(x) ** 2).sum(), a, v)
    pieces = static(lambda x: linalg.eigvalsh(x).unbind())
    beyond_in_pieces = curvature(lambda x: sum(piece**2 for piece in pieces(x)), a, v)
    third = ds.grad((curvature(of_eigenvalues, a, v) * v).sum(), a)[0]
    for result in (beyond_a_boundary, beyond_in_pieces, third):
        assert not np.isfinite(result.numpy()).all()


def test_vectors_that_are_used_with_tied_values_give_no_number(mode):
    def root(a):
        values, vectors = linalg.eigh(a)
        return (((vectors * values.sqrt()) @ vectors.T) * ds.to_tensor(DIRECTION)).sum()

    assert np.isnan(mode(lambda a: slope(root, a))(leaf(np.eye(3))).numpy()).any()


def test_a_vector_has_a_gradient_while_other_values_tie(mode):
    def leading(a):
        values, vectors = linalg.eigh(a)
        return values[-1] + vectors[0, -1] * vectors[2, -1]

    close(
        mode(lambda a: slope(leading, a))(leaf(np.diag([1, 1, 3]))),
        [[0, 0, 0.25], [0, 0, 0], [0.25, 0, 1]],
    )


def test_the_nearest_rotation_has_a_gradient_at_a_rotation(mode):
    def aligned(a):
        u, _, vh = linalg.svd(a)
        return ((u @ vh) * ds.to_tensor(DIRECTION)).sum()

    expected = (DIRECTION - TURN @ DIRECTION.T @ TURN) / 2
    close(mode(lambda a: slope(aligned, a))(leaf(TURN)), expected)


def test_the_pseudo_inverse_has_a_gradient_at_ties(mode):
    weighted = mode(lambda a: slope(lambda x: (linalg.pinv(x) * ds.to_tensor(DIRECTION)).sum(), a))
    close(weighted(leaf(TURN)), -TURN @ DIRECTION @ TURN)


# Singular matrices


def cofactors(a):
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(len(a))] for i in range(len(a))]
    return np.linalg.det(minors) * (-1.0) ** np.indices(a.shape).sum(0)


@pytest.mark.parametrize("side", [4, 11])
def test_det_has_two_derivatives_at_singular_matrices(mode, side):
    regular = np.sin(np.arange(side * side) ** 2).reshape(side, side)
    repeated, dependent = regular.copy(), regular.copy()
    repeated[1], dependent[:, 2] = regular[0], 0.3 * regular[:, 0] - regular[:, 1]
    batch = [regular, repeated, dependent, np.eye(side, k=1), np.ones_like(regular), 0 * regular]
    batch.append(np.diag([0, 0, *range(1, side - 1)]) / 3)
    result = mode(lambda a: slope(linalg.det, a))(leaf(batch))
    close(result, [cofactors(each) for each in batch])

    # Along a direction of rank 1 the cofactors are linear, so their difference is the derivative.
    direction = np.outer(regular[1], regular[:, 2] + 1)
    product = mode(lambda a, v: curvature(linalg.det, a, v))(leaf(batch), leaf(direction))
    close(product, [cofactors(each + direction) - cofactors(each) for each in batch])


def factor_if_regular(matrix):
    _, r = linalg.qr(matrix)
    if abs(linalg.det(matrix)) > 1e-6:
        return r.sum()
    return (matrix * matrix).sum()


def test_an_unused_qr_of_a_singular_matrix_with_grad_inside(mode):
    matrix = np.diag([3.0, 0.0])
    close(mode(lambda a: slope(factor_if_regular, a))(leaf(matrix)), 2 * matrix)


def test_an_unused_qr_of_a_singular_matrix_with_backward_outside():
    matrix = leaf(np.diag([1.0, 2.0, 0.0]))
    static(factor_if_regular)(matrix).backward()
    close(matrix.grad, np.diag([2.0, 4.0, 0.0]))


def test_columns_before_a_dependent_one_keep_their_gradient(mode):
    matrix = leaf([[3, 0], [4, 0], [0, 0]])
    first = mode(lambda a: slope(lambda x: linalg.qr(x)[1][0, 0], a))(matrix)
    close(first, [[-0.6, 0], [-0.8, 0], [0, 0]])
    assert np.isnan(mode(lambda a: slope(lambda x: linalg.qr(x)[1].sum(), a))(matrix).numpy()).all()


def test_slogdet_of_a_singular_matrix_spoils_only_what_uses_it(mode):
    def slopes(a):
        logarithms = linalg.slogdet(a)[1]
        return ds.grad(logarithms[0], a, retain_graph=True)[0], ds.grad(logarithms, a)[0]

    first, both = mode(slopes)(leaf([2 * np.eye(2), np.ones((2, 2))]))
    close(first, [np.eye(2) / 2, np.zeros((2, 2))])
    assert np.isnan(both.numpy()).reshape(2, 4).tolist() == [[False] * 4, [True] * 4]


# Statuses

GOOD_AND_BAD = [[[4.0, 2], [2, 5]], [[1.0, 1], [1, 1]]]


@pytest.mark.parametrize(
    ("checked", "unchecked"),
    [
        (linalg.cholesky, linalg.cholesky_ex),
        (linalg.inv, linalg.inv_ex),
        (lambda a: linalg.solve(a, a[..., :1] + 1), lambda a: linalg.solve_ex(a, a[..., :1] + 1)),
    ],
    ids=["cholesky", "inv", "solve"],
)
def test_a_status_takes_the_place_of_the_error(mode, checked, unchecked):
    def step(a):
        result, status = unchecked(a)
        loss = ds.where(status == 0, result.sum((1, 2)), 0.0).sum()
        return result, status, ds.grad(loss, a)[0]

    result, status, grad = mode(step)(leaf(GOOD_AND_BAD))
    good = leaf(GOOD_AND_BAD[0])
    assert (status.tolist(), status.dtype) == ([0, 2], "int32")
    close(result, [checked(good).numpy(), np.full(result.shape[1:], np.nan)])
    close(grad, [slope(checked, good).numpy(), np.zeros((2, 2))])
    with pytest.raises(np.linalg.LinAlgError, match=r"singular|not positive definite"):
        mode(checked)(leaf(GOOD_AND_BAD))


def test_a_compiled_loop_rejects_an_indefinite_proposal():
    def damped(a):
        shift = ds.zeros([], "float64")
        while linalg.cholesky_ex(a + shift * ds.eye(2, dtype="float64"))[1] != 0:
            shift = shift + 0.75
        return shift

    compiled = ds.jit.to_static(damped, full_graph=True, backend="native")
    assert compiled(leaf([[1, 3], [3, 1]])).item() == 2.25
    assert "none interpreted" in compiled.explain()


def test_lu_reports_its_first_zero_pivot(mode):
    status = mode(lambda a: linalg.lu(a, get_infos=True)[2])
    assert status(leaf([np.eye(3), np.diag([1, 0, 0]), np.zeros((3, 3))])).tolist() == [0, 2, 1]


# The rest


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_matrix_exp_at_every_scale(mode, dtype):
    batch = [np.zeros((2, 2)), [[0, 20], [-20, 0]], [[1, 1e8], [0, -1]], [[-49, 24], [-64, 31]]]
    batch = np.array([*batch, [[-30, 0], [1, -31]], [[0, 1e-12], [0, 0]]])
    results = mode(linalg.matrix_exp)(leaf(batch, dtype)).numpy()
    for result, expected in zip(results, scipy.linalg.expm(batch)):
        limit = 500 * np.finfo(dtype).eps * np.abs(expected).max()
        np.testing.assert_allclose(result, expected, 0, limit)


def test_least_squares_without_full_rank(mode):
    a, b = np.array([[1.0, 2], [2, 4], [3, 6]]), np.array([[1.0], [0], [2]])
    solution, residuals, rank, _ = mode(linalg.lstsq)(leaf(a), leaf(b))
    close(solution, np.linalg.lstsq(a, b, rcond=None)[0])
    close(residuals, [1.5])
    assert rank.item() == 1


def test_right_hand_sides_that_share_a_matrix_share_its_factorisation():
    a, b = leaf(np.stack([TURN, DIRECTION])[:, None]), leaf(np.ones((2, 5, 3, 4)).cumsum(1))
    compiled = ds.jit.to_static(linalg.solve, full_graph=True, backend="native")
    close(compiled(a, b), np.linalg.solve(a.numpy(), b.numpy()))
    assert "lu(float64[2, 3, 3])" in compiled.explain()


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3)])
def test_empty_matrices(mode, shape):
    def everything(a):
        parts = [linalg.inv(a), linalg.cholesky(a), linalg.matrix_exp(a), linalg.pinv(a)]
        parts += [*linalg.qr(a), *linalg.eigh(a), *linalg.svd(a), linalg.lu(a)[0]]
        total = sum(part.sum() for part in [*parts, linalg.slogdet(a)[1]])
        return total, linalg.det(a), linalg.inv_ex(a)[1], ds.grad(total, a)[0]

    total, determinant, status, grad = mode(everything)(leaf(np.zeros(shape)))
    assert (total.item(), tuple(grad.shape)) == (0, shape)
    assert (determinant.tolist(), status.tolist()) == (
        ([], []) if shape[0] == 0 < shape[1] else (1, 0)
    )


def test_each_result_of_an_op_has_hooks_and_a_gradient_of_its_own():
    a, seen = leaf(DIRECTION), []
    q, r = linalg.qr(a)
    r.register_hook(lambda grad: seen.append(grad.numpy()))
    (first,) = ds.grad((q * a.detach()).sum(), a, create_graph=True)
    assert not seen
    (by_r,) = ds.grad((first * first).sum() + r.sum(), r)
    assert len(seen) == 1
    close(by_r, seen[0])
    assert not np.allclose(seen[0], 1)  # the rule of `qr` reads R too


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_gradient_of_matrix_exp_at_every_scale_of_the_loss(mode, scale):
    a = np.array([[1, 1e4, 0], [0, -1, 2], [0, 0, 0.5]])
    weighted = mode(lambda a, w: ds.grad((linalg.matrix_exp(a) * w).sum(), a)[0])
    expected = scipy.linalg.expm(np.block([[a.T, DIRECTION], [0 * a, a.T]]))[:3, 3:]
    close(weighted(leaf(a), leaf(DIRECTION * scale)) / scale, expected, 1e-10)
