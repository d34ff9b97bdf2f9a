"""Distributions inside compiled and saved functions."""

import functools

import numpy as np

import dy2stat as ds
from dy2stat import distribution as D
from tests.conversion.support import assert_same, derivatives, scenario, static, tensor

interpreted = functools.partial(static, backend="interpreter")


def families(a, p):
    matrix = ds.eye(2, dtype=a.dtype) + a[:2, None] * a[:2]
    return [
        *[each(p, a) for each in (D.Normal, D.LogNormal, D.Laplace, D.Cauchy, D.Gumbel, D.Beta)],
        *[each(p) for each in (D.Bernoulli, D.ContinuousBernoulli, D.Geometric, D.Exponential)],
        *[D.Uniform(-a, p), D.Chi2(a), D.StudentT(a, p, 2), D.Poisson(a), D.Binomial(4, p)],
        *[D.Categorical(a), D.Multinomial(3, p), D.MultivariateNormal(p[:2], matrix)],
        D.StickBreakingTransform()(D.Independent(D.Normal(p, a), 1)),
    ]


def everything(a, p):
    terms = []
    for each, other in zip(families(a, p), families(a + 1, (p + 1) / 2)):
        terms.append(each.log_prob(each.sample([2])).sum())
        if type(each) is not D.TransformedDistribution:
            terms.append(each.entropy().sum())
            if not isinstance(each, D.StudentT | D.Multinomial):
                terms.append(D.kl_divergence(each, other).sum())
    return ds.stack(terms)


def same_draws(function, reference, values, order):
    seen = []
    for each in (function, reference):
        ds.seed(3)
        seen.append(derivatives(each, values, order))
    assert_same(*seen)


def test_every_family_is_saved_with_a_free_size(tmp_path):
    ds.jit.save(everything, tmp_path / "model", [ds.static.InputSpec(["n"], "float64")] * 2)
    loaded = ds.jit.load(tmp_path / "model", backend="interpreter").train()
    same_draws(loaded, everything, [[1.5, 0.4, 3.0], [0.2, 0.5, 0.7]], order=1)


def slope_of_draws(a):
    return ds.grad((D.Gamma(a, 2.0).rsample([3]) ** 2).sum(), a, create_graph=True)[0]


def test_gamma_draws_to_third_order_and_saved(tmp_path):
    same_draws(interpreted(slope_of_draws), slope_of_draws, [[0.4, 6.0]], order=2)
    spec = ds.static.InputSpec([None], "float64", stop_gradient=False)
    ds.jit.save(slope_of_draws, tmp_path / "model", [spec])
    loaded = ds.jit.load(tmp_path / "model", backend="interpreter").train()
    same_draws(loaded, slope_of_draws, [[0.4, 6.0]], order=1)


@scenario
def test_one_made_outside_the_step_follows_its_parameters(decorate):
    loc, concentration = (ds.create_parameter([2], "float64", is_bias=True) for _ in range(2))
    concentration.set_value(np.array([2.0, 3.0]))
    posterior, noise = D.Normal(loc, 0.5), D.Gamma(concentration, 1.0)
    priors = [D.Normal(np.ones(2), 2.0)]
    sgd = ds.optimizer.SGD(0.1, parameters=[loc, concentration])

    @decorate
    def step():
        loss = (posterior.rsample() * noise.rsample() + D.kl_divergence(posterior, priors[0])).sum()
        loss.backward()
        sgd.step()
        sgd.clear_grad()
        return loss

    for _ in range(3):
        yield step(), posterior.mean, noise.mean
        priors[0] = D.Normal(priors[0].loc + 1, 2.0)


def test_a_distribution_is_chosen_by_a_branch_and_returned():
    def policy(x):
        spread = D.Normal(x, x * x) if x.sum() > 0 else D.Normal(-x, x.exp())
        return D.TanhTransform()(spread)

    compiled, action = interpreted(policy), np.array([0.3, -0.5])
    for values in ([1.0, 2.0], [-1.0, 0.5]):
        seen = [
            derivatives(lambda x, make=make: make(x).log_prob(action), [values], 2)
            for make in (compiled, policy)
        ]
        assert_same(*seen)


def test_the_users_classes_and_divergences_are_converted_and_watched():
    class Folded(D.Normal):
        def log_prob(self, value):
            return super().log_prob(value if value > 0 else -value)

    class Cube(D.Transform):
        def _forward(self, x):
            return x**3

        def _inverse(self, y):
            return y ** (1 / 3) if y > 0 else -((-y) ** (1 / 3))

        def _forward_log_det_jacobian(self, x):
            return ds.log(3 * x**2)

    def function(x):
        folded = Folded(x, 1.0)
        return Cube()(folded).log_prob(x), D.kl_divergence(folded, D.Normal(0.0, 1.0))

    compiled = interpreted(function)
    assert_same(compiled(tensor(-2.0)), function(tensor(-2.0)))
    D.register_kl(Folded, D.Normal)(lambda p, q: p.kl_divergence(q) * (5 if p.loc > 0 else 7))
    for x, expected in [(2.0, 10.0), (-2.0, 14.0)]:
        assert_same(compiled(tensor(x)), (function(tensor(x))[0], tensor(expected)))


def test_each_lane_of_a_vmap_has_its_own_draws():
    def draw(a):
        return D.Gamma(a, 1.0).rsample() + D.Poisson(a).sample()

    draws = ds.func.vmap(draw, randomness="different")(ds.full([2000], 3.0)).numpy()
    np.testing.assert_allclose([draws.mean(), draws.var()], [6, 6], rtol=0.15)
