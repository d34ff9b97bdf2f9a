"""The distributions of random draws, and that they repeat."""

import numpy as np
import pytest
from scipy import stats

import dy2stat as ds

COUNT = 20_000


@pytest.fixture(autouse=True)
def seeded():
    ds.seed(0)


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda: ds.rand([COUNT]), stats.uniform()),
        (lambda: ds.uniform([COUNT], "float64", -2, 3), stats.uniform(-2, 5)),
        (lambda: ds.randn([COUNT]), stats.norm()),
        (lambda: ds.normal(ds.ones([COUNT], "float64"), 2.0), stats.norm(1, 2)),
        (lambda: ds.zeros([COUNT]).normal_(1, 2), stats.norm(1, 2)),
        (lambda: ds.zeros([COUNT]).uniform_(1, 2), stats.uniform(1, 1)),
        (lambda: ds.zeros([COUNT]).exponential_(4), stats.expon(0, 0.25)),
    ],
)
def test_continuous_distributions(draw, distribution):
    first, second = draw().numpy(), draw().numpy()
    assert stats.kstest(first, distribution.cdf).pvalue > 1e-3
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


@pytest.mark.parametrize(
    ("draw", "shares"),
    [
        (lambda: ds.randint(1, 3, [COUNT]), [0, 0.5, 0.5]),
        (lambda: ds.bernoulli(ds.full([COUNT], 0.2)), [0.8, 0.2]),
        (lambda: ds.multinomial([1.0, 0.0, 3.0], COUNT, True), [0.25, 0, 0.75]),
        (lambda: ds.multinomial(ds.tile([1.0, 0.0, 3.0], [COUNT, 1]), 2)[:, 1], [0.75, 0, 0.25]),
    ],
)
def test_discrete_distributions(draw, shares):
    np.testing.assert_allclose(np.bincount(draw().astype("int64")) / COUNT, shares, rtol=0.05)


def test_a_permutation():
    order = ds.randperm(50).tolist()
    assert sorted(order) == list(range(50)) != order


def test_a_seed_or_a_saved_state_repeats_the_draws():
    state, first = ds.get_rng_state(), ds.rand([3]).tolist()
    ds.seed(1)
    assert ds.rand([3]).tolist() != first
    for restore in (lambda: ds.seed(0), lambda: ds.set_rng_state(state)):
        restore()
        assert ds.rand([3]).tolist() == first


def test_compiled_draws_equal_eager_ones_call_after_call():
    def draw(x):
        picks = ds.multinomial(x, 2)
        return ds.concat([ds.randn_like(x), ds.randperm(3), ds.randint(9, shape=[2]), picks])

    def three_calls(function):
        ds.seed(5)
        return [function(ds.ones([4])).numpy() for _ in range(3)]

    compiled = ds.jit.to_static(draw, full_graph=True)
    np.testing.assert_allclose(three_calls(compiled), three_calls(draw), atol=1e-5)
