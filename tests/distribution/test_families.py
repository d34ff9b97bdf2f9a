"""Each family against scipy.stats, eagerly."""

import numpy as np
import pytest
from scipy import special, stats

import dy2stat as ds
from dy2stat import distribution as D
from dy2stat.distribution import _implicit_gamma, _sampling

COVARIANCE = np.array([[2.0, 0.6], [0.6, 0.5]])


def continuous_bernoulli(p):
    class Tilted(stats.rv_continuous):
        def _pdf(self, x):
            return np.exp(special.logit(p) * x) / special.exprel(special.logit(p))

        def _cdf(self, x):
            return x * special.exprel(special.logit(p) * x) / special.exprel(special.logit(p))

    return Tilted(a=0, b=1)()


# Each with scipy's form, and two sets of parameters.
SCALAR = {
    D.Normal: (stats.norm, (0.3, 1.5), (-1, 0.7)),
    D.LogNormal: (lambda m, s: stats.lognorm(s, scale=np.exp(m)), (0.3, 0.5), (-1, 0.7)),
    D.Uniform: (lambda a, b: stats.uniform(a, b - a), (-1, 2), (-2, 3)),
    D.Laplace: (stats.laplace, (0.3, 1.5), (-1, 0.7)),
    D.Cauchy: (stats.cauchy, (0.3, 1.5), (-1, 0.7)),
    D.Gumbel: (stats.gumbel_r, (0.3, 0.7), (-1, 1.5)),
    D.Exponential: (lambda rate: stats.expon(scale=1 / rate), (2.5,), (0.4,)),
    D.Gamma: (lambda a, rate: stats.gamma(a, scale=1 / rate), (0.6, 2), (30, 0.5)),
    D.Chi2: (stats.chi2, (3,), (7.5,)),
    D.Beta: (stats.beta, (0.7, 2), (5, 3)),
    D.StudentT: (stats.t, (4.5, 0.3, 1.5), (2.5, -1, 0.7)),
    D.ContinuousBernoulli: (continuous_bernoulli, (0.2,), (0.5005,)),
    D.Bernoulli: (stats.bernoulli, (0.3,), (0.9,)),
    D.Geometric: (lambda p: stats.geom(p, loc=-1), (0.3,), (0.6,)),
    D.Poisson: (stats.poisson, (0.4,), (350,)),
    D.Binomial: (stats.binom, (7, 0.9), (400, 0.3)),
}


def made(family, parameters):
    return family(*[ds.to_tensor(x, "float64") for x in parameters])


def log_density(reference, x):
    return reference.logpmf(x) if hasattr(reference, "pmf") else reference.logpdf(x)


def close(actual, expected, tolerance=1e-7):
    np.testing.assert_allclose(np.asarray(actual), expected, tolerance, tolerance / 100)


@pytest.mark.parametrize("family", SCALAR)
def test_a_batch_of_two_agrees_with_scipy(family):
    form, *parameters = SCALAR[family]
    batch, references = made(family, zip(*parameters)), [form(*each) for each in parameters]
    draws = batch.sample([3000]).numpy()
    assert (batch.batch_shape, batch.event_shape, draws.shape) == ((2,), (), (3000, 2))
    for i, reference in enumerate(references):
        x = draws[:5, i]
        close(batch.log_prob(draws[:5])[:, i], log_density(reference, x))
        close(batch.entropy()[i], reference.entropy())
        if family is not D.Cauchy:
            close([batch.mean[i], batch.variance[i]], [reference.mean(), reference.var()])
        if hasattr(batch, "cdf"):
            close(batch.cdf(draws[:5])[:, i], reference.cdf(x))
        if hasattr(batch, "icdf"):
            close(batch.icdf(batch.cdf(draws[:5]))[:, i], x)
        levels, counts = np.unique(draws[:, i], return_counts=True)
        assert abs(counts.cumsum() / 3000 - reference.cdf(levels)).max() < 0.04


@pytest.mark.parametrize("family", [family for family in SCALAR if family is not D.StudentT])
def test_the_divergence_is_the_mean_of_the_logarithms_of_the_ratio(family):
    form, p, q = SCALAR[family]
    first, second = form(*p), form(*q)
    ends = (-4, 60) if family is D.Gumbel else (-60, 60) if family is D.Laplace else (None, None)
    expected = first.expect(lambda x: log_density(first, x) - log_density(second, x), *ends)
    close(D.kl_divergence(made(family, p), made(family, q)), expected, 1e-6)


@pytest.mark.parametrize(
    ("ours", "reference"),
    [
        (D.Dirichlet(np.array([0.5, 2, 4])), stats.dirichlet([0.5, 2, 4])),
        (D.Multinomial(6, np.array([1.0, 0, 3])), stats.multinomial(6, [0.25, 0, 0.75])),
        *[
            (D.MultivariateNormal([1, 2], **matrix), stats.multivariate_normal([1, 2], COVARIANCE))
            for matrix in [
                {"covariance_matrix": COVARIANCE},
                {"precision_matrix": np.linalg.inv(COVARIANCE)},
                {"scale_tril": np.linalg.cholesky(COVARIANCE)},
            ]
        ],
    ],
)
def test_families_of_vectors(ours, reference):
    draws, others = ours.sample([4000]).numpy(), reference.rvs(4000, random_state=0)
    log_prob = getattr(reference, "logpmf", None) or reference.logpdf
    close(ours.log_prob(draws[:4]), [*map(log_prob, draws[:4])])
    close(ours.entropy(), reference.entropy())
    for sample in (draws, others):
        np.testing.assert_allclose(sample.mean(0), ours.mean, atol=0.1)
        np.testing.assert_allclose(sample.var(0), ours.variance, rtol=0.15, atol=1e-9)
    np.testing.assert_allclose(np.cov(draws.T), np.cov(others.T), atol=0.2)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (D.Dirichlet([0.5, 2, 4]), D.Dirichlet([2, 2, 1])),
        (D.MultivariateNormal([1, 2], COVARIANCE), D.MultivariateNormal([0, 1], 2 * np.eye(2))),
        (D.Independent(D.Normal([0, 1], 1), 1), D.Independent(D.Normal([1, 1], 2), 1)),
    ],
)
def test_divergences_of_vectors(p, q):
    draws = p.sample([20000])
    close(D.kl_divergence(p, q), (p.log_prob(draws) - q.log_prob(draws)).mean().item(), 0.03)


def test_categorical_follows_paddle_and_is_consistent_with_probs():
    logits = np.array([[1.0, 3.0, 4.0], [2.0, 1.0, 1.0]])
    shares, given = special.softmax(logits, -1), D.Categorical(logits)
    close(given.probs(np.array([2, 0])), [[0.5, 0.125], [0.25, 0.5]])
    close(given.entropy(), stats.entropy(shares, axis=-1))
    other = D.Categorical(probs=logits)
    close(given.kl_divergence(other), stats.entropy(shares, logits, axis=-1)[:, None])
    close(
        D.Categorical(probs=shares).log_prob(np.array([[1], [0]])),
        np.log(shares[:, [1, 0]]).diagonal()[:, None],
    )
    draws = given.sample([50, 80]).numpy()
    np.testing.assert_allclose((draws[..., None] == range(3)).mean((0, 1)), shares, atol=0.03)
    masked = D.Categorical([0.0, -np.inf, 0.0])
    close(masked.entropy(), np.log(2), 1e-6)
    assert 1 not in masked.sample([200]).tolist()


def test_the_bound_of_the_ratio_of_uniforms_holds():
    references = [stats.poisson(rate) for rate in np.geomspace(1e-4, 300, 40)]
    references += [stats.binom(n, p) for n in (1, 2, 5, 90) for p in np.linspace(0.001, 0.999, 15)]
    for reference in references:
        k, centre = np.arange(600), reference.mean() + 0.5
        probs = reference.pmf(k)
        needed = np.maximum(abs(k - centre), abs(k + 1 - centre)) * np.sqrt(probs / probs.max())
        assert needed.max() <= _sampling.ratio_width(ds.to_tensor(reference.var())).item()


def test_gamma_draws_keep_their_quantile_to_third_order():
    start = np.repeat([0.05, 0.6, 1.0, 3.5, 40.0, 3000.0], 20)
    a = ds.to_tensor(start, stop_gradient=False)
    results = [_implicit_gamma.log_standard_gamma(a, a.shape)]
    for _ in range(3):
        results += ds.grad(results[-1].sum(), a, create_graph=True)
    quantiles, steps = (
        special.gammainc(start, np.exp(results[0].numpy())),
        np.linspace(-0.1, 0.1, 17),
    )
    moved = np.log(special.gammaincinv(start * (1 + steps[:, None]), quantiles))
    fitted = np.polynomial.polynomial.polyfit(steps, moved, 10)
    for order in (1, 2, 3):
        close(results[order] * start**order, fitted[order] * special.factorial(order), 1e-6)


@pytest.mark.parametrize(
    ("family", "parameters"),
    [(D.Gamma, (0.7, 2)), (D.Beta, (0.7, 2)), (D.StudentT, (9, 1, 2)), (D.Dirichlet, ([1, 3],))],
)
def test_gradients_of_draws_are_unbiased(family, parameters):
    tensors = [ds.to_tensor(x, "float64", stop_gradient=False) for x in parameters]
    each = family(*tensors)
    drawn = ds.grad((each.rsample([20000]) ** 2).mean(0).flatten()[0], tensors)
    exact = ds.grad((each.variance + each.mean**2).flatten()[0], tensors)
    for pair in zip(drawn, exact):
        np.testing.assert_allclose(*pair, rtol=0.12)


def test_draws_stay_inside_the_support_in_float32():
    for each in (D.Gamma(1e-3, 1.0), D.Beta(1e-3, 1e-3), D.Dirichlet([1e-4] * 3)):
        assert each.log_prob(each.sample([200])).isfinite().all()
    assert D.Poisson(0.0).sample([3]).tolist() == [[0]] * 3
    assert D.Binomial(5, [0.0, 1.0]).sample().tolist() == [0, 5]


@pytest.mark.parametrize(
    "use",
    [
        lambda: D.Gamma(-1.0, 1.0).sample(),
        lambda: D.Poisson(np.nan).sample(),
        lambda: D.Binomial(3, 1.5).sample(),
        lambda: D.Categorical(probs=[0.0, 0.0]).sample(),
        lambda: D.Normal([0, 1], [1, 2, 3]),
        lambda: D.MultivariateNormal([0, 1, 2], COVARIANCE),
        lambda: D.Independent(D.Normal(0, 1), 1),
        lambda: D.Chi2(0),
        lambda: D.Cauchy(0, 1).mean,
    ],
)
def test_bad_parameters_raise(use):
    with pytest.raises(ValueError):
        use()


TRANSFORMS = [
    D.AffineTransform(1.0, -2.0),
    D.ExpTransform(),
    D.PowerTransform(2.5),
    D.SigmoidTransform(),
    D.TanhTransform(),
    D.StickBreakingTransform(),
    D.ReshapeTransform([3], [1, 3]),
    D.IndependentTransform(D.AffineTransform(0.0, 3.0), 1),
    D.StackTransform([D.ExpTransform(), D.TanhTransform(), D.SigmoidTransform()], -1),
    D.AffineTransform(0.5, 2.0)(D.StickBreakingTransform()),
]


@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda each: type(each).__name__)
def test_a_transform_changes_the_density_by_its_determinant(transform):
    x = ds.to_tensor([0.3, 0.9, 1.4], "float64", stop_gradient=False)
    y = transform(x)
    rows = [ds.grad(each, x, retain_graph=True)[0] for each in y.flatten()[:3]]
    expected = np.linalg.slogdet(ds.stack(rows).numpy())[1]
    close(transform.forward_log_det_jacobian(x).sum(), expected)
    close(transform.inverse_log_det_jacobian(y).sum(), -expected)
    close(transform.inverse(y), x.numpy())
    moved = transform(D.Independent(D.Normal(np.zeros(3), 1), 1))
    close(moved.log_prob(y), stats.norm.logpdf(x.numpy()).sum() - expected)
    assert moved.sample([2]).shape == [2, *moved.event_shape] == [2, *y.shape]


def test_an_error_in_a_constructor_names_the_family():
    with pytest.raises(np.linalg.LinAlgError, match=r"^MultivariateNormal: .* positive definite"):
        ds.distribution.MultivariateNormal(ds.zeros([2]), -ds.eye(2))
