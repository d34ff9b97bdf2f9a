"""What libraries hold, draw or read is followed on every call, also with `full_graph`."""

import collections
import datetime
import functools
import os
import time

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.polynomial import Polynomial
from scipy.spatial.transform import Rotation
from scipy.stats import qmc

import dy2stat as ds

STIFFNESS = scipy.sparse.csr_matrix(np.eye(3))
PROFILE = Polynomial([1.0, 1.0])
DENSITY = 1.0
X = ds.to_tensor(np.array([1.0, 2.0, 3.0]))

static = functools.partial(ds.jit.to_static, full_graph=True, backend="interpreter")


def close(result, expected):
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-9)


def follows(function, change):
    """`change(k)` alters what `function` reads, and the compiled form must notice."""
    compiled, previous = static(function), None
    for k in (2.0, 3.0, 5.0):
        change(k)
        expected = function(X).numpy()
        assert not np.array_equal(expected, previous), "the change shows in eager mode"
        close(compiled(X), expected)
        previous = expected


def advances(make):
    """`make()` builds a function with a state of its own, which each call moves on."""
    eager, compiled = make(), static(make())
    expected = [eager(X).numpy() for _ in range(3)]
    assert not np.array_equal(*expected[:2]), "eager calls differ"
    for each in expected:
        close(compiled(X), each)


def draws(function):
    """`function` draws from numpy's global generator."""
    seen = []
    for form in (function, static(function)):
        np.random.seed(0)
        seen.append([form(X).numpy() for _ in range(3)])
    assert not np.array_equal(*seen[0][:2]), "eager calls differ"
    np.testing.assert_allclose(seen[1], seen[0], rtol=1e-9)


def test_latin_hypercube_points():
    def make():
        sampler = qmc.LatinHypercube(d=3, seed=7)
        return lambda x: x * ds.to_tensor(sampler.random(4))

    advances(make)


def test_sobol_points():
    def make():
        sampler = qmc.Sobol(d=3, seed=7)
        return lambda x: x * ds.to_tensor(sampler.random(1))

    advances(make)


def test_sobol_points_without_scrambling():
    def make():
        sampler = qmc.Sobol(d=3, scramble=False)
        return lambda x: x + ds.to_tensor(sampler.random(1))

    advances(make)


def test_latin_hypercube_made_inside_without_a_seed():
    def jitter(x):
        return x + ds.to_tensor(qmc.LatinHypercube(d=3).random(1))

    compiled = static(jitter)
    assert not np.array_equal(compiled(X).numpy(), compiled(X).numpy())


def test_random_rotation():
    draws(lambda x: ds.to_tensor(Rotation.random().as_matrix()) @ x)


def test_random_sparse_matrix():
    def make():
        rng = np.random.default_rng(3)
        return lambda x: ds.to_tensor(scipy.sparse.random(3, 3, 0.7, rng=rng).toarray()) @ x

    advances(make)


def test_random_sparse_matrix_from_the_global_generator():
    draws(lambda x: ds.to_tensor(scipy.sparse.random(3, 3, density=0.7).toarray()) @ x)


def test_global_sparse_matrix_whose_data_is_overwritten():
    def change(k):
        STIFFNESS.data[:] = k

    follows(lambda x: x * ds.to_tensor(STIFFNESS @ np.ones(3)), change)


def test_global_sparse_matrix_with_one_entry_set():
    def change(k):
        STIFFNESS[1, 1] = k

    follows(lambda x: x + ds.to_tensor(STIFFNESS @ np.arange(3.0)), change)


def test_square_of_a_polynomial():
    def change(k):
        PROFILE.coef[1] = k

    follows(lambda x: x * ds.to_tensor((PROFILE * PROFILE).coef), change)


def test_user_list_plus_a_list():
    weights = collections.UserList([1.0, 1.0])

    def change(k):
        weights[0] = k

    follows(lambda x: x * sum(weights + [0.5]), change)  # noqa: RUF005


def test_matrix_market_file_that_is_rewritten(tmp_path):
    path = str(tmp_path / "mass.mtx")
    follows(
        lambda x: ds.to_tensor(scipy.io.mmread(path)) @ x,
        lambda k: scipy.io.mmwrite(path, np.full((3, 3), k)),
    )


def test_cached_text_file_that_is_rewritten(tmp_path):
    path = str(tmp_path / "loads.txt")

    @functools.cache
    def loads():
        return np.loadtxt(path)

    def change(k):
        np.savetxt(path, np.full(3, k))
        loads.cache_clear()

    follows(lambda x: x * ds.to_tensor(loads()), change)


@pytest.mark.parametrize(
    "read",
    [time.time, time.perf_counter_ns, lambda: datetime.datetime.now().timestamp()],
    ids=["time", "perf_counter_ns", "datetime"],
)
def test_clock(read):
    compiled = static(lambda x: (x * 2, read()))
    for _ in range(3):
        assert read() <= compiled(X)[1] <= read()


@pytest.mark.parametrize(
    "read", [lambda: np.datetime64("now"), lambda: np.array("now", "datetime64[s]")]
)
def test_numpy_clock(read):
    compiled = static(lambda x: x * int(read().astype("int64")))
    compiled(X)
    assert "calls back into Python" in compiled.explain()


def test_expanded_environment_variable(monkeypatch):
    follows(
        lambda x: x * float(os.path.expandvars("$REYNOLDS_NUMBER")),
        lambda k: monkeypatch.setenv("REYNOLDS_NUMBER", str(k)),
    )


def test_cache_that_is_cleared_after_a_global_changes(monkeypatch):
    @functools.lru_cache
    def mass(volume):
        return DENSITY * volume

    def change(k):
        monkeypatch.setitem(globals(), "DENSITY", k)
        mass.cache_clear()

    follows(lambda x: x * mass(4), change)


def test_patched_forward_of_a_builtin_layer(monkeypatch):
    layer = ds.nn.Tanh()
    compiled = static(lambda x: layer(x))
    close(compiled(X), np.tanh(X.numpy()))
    monkeypatch.setattr(ds.nn.Tanh, "forward", lambda self, x: ds.sin(x))
    close(compiled(X), np.sin(X.numpy()))


def test_patched_function_of_a_library(monkeypatch):
    follows(lambda x: x * np.cbrt(8.0), lambda k: monkeypatch.setattr(np, "cbrt", lambda _: k))


def test_patched_forward_of_a_layer_in_a_sequence(monkeypatch):
    net = ds.nn.Sequential(ds.nn.ReLU(), ds.nn.Tanh())
    follows(
        lambda x: net(x),
        lambda k: monkeypatch.setattr(ds.nn.Tanh, "forward", lambda self, x: ds.tanh(x / k)),
    )


def test_negated_sparse_matrix():
    matrix = scipy.sparse.csr_matrix(np.eye(3))
    follows(lambda x: ds.to_tensor((-matrix).toarray()) @ x, lambda k: matrix.data.fill(k))


def test_sparse_archive_that_is_rewritten(tmp_path):
    path = str(tmp_path / "graph.npz")
    follows(
        lambda x: ds.to_tensor(scipy.sparse.load_npz(path).toarray()) @ x,
        lambda k: scipy.sparse.save_npz(path, scipy.sparse.csr_array(k * np.eye(3))),
    )


def test_difference_of_old_style_polynomials():
    curve = np.poly1d([1.0, 1.0, 1.0])

    def change(k):
        curve[0] = k

    follows(lambda x: x * ds.to_tensor((curve - 1).coeffs), change)


def test_numpy_print_options():
    with np.printoptions():
        follows(
            lambda x: x * len(np.array2string(np.array([1 / 7]))),
            lambda k: np.set_printoptions(precision=int(k)),
        )


def test_repeated_user_string():
    pattern = collections.UserString("a")

    def change(k):
        pattern.data = "a" * int(k)

    follows(lambda x: x * len(pattern * 2), change)
