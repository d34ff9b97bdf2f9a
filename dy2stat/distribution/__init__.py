"""Probability distributions, whose methods compile and have derivatives of any order."""

from dy2stat.distribution._base import Distribution, kl_divergence, register_kl
from dy2stat.distribution._bernoulli import Bernoulli, ContinuousBernoulli, Geometric
from dy2stat.distribution._categorical import Categorical, Multinomial
from dy2stat.distribution._counts import Binomial, Poisson
from dy2stat.distribution._gamma import Beta, Chi2, Dirichlet, Exponential, Gamma, StudentT
from dy2stat.distribution._independent import Independent
from dy2stat.distribution._location_scale import Cauchy, Gumbel, Laplace, LogNormal, Normal, Uniform
from dy2stat.distribution._multivariate_normal import MultivariateNormal
from dy2stat.distribution._transformed import ChainTransform, Transform, TransformedDistribution
from dy2stat.distribution.transform import (
    AbsTransform,
    AffineTransform,
    ExpTransform,
    IndependentTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    StackTransform,
    StickBreakingTransform,
    TanhTransform,
)

__all__ = [
    "AbsTransform", "AffineTransform", "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy",
    "ChainTransform", "Chi2", "ContinuousBernoulli", "Dirichlet", "Distribution", "ExpTransform",
    "Exponential", "Gamma", "Geometric", "Gumbel", "Independent", "IndependentTransform", "Laplace",
    "LogNormal", "Multinomial", "MultivariateNormal", "Normal", "Poisson", "PowerTransform",
    "ReshapeTransform", "SigmoidTransform", "SoftmaxTransform", "StackTransform",
    "StickBreakingTransform", "StudentT", "TanhTransform", "Transform", "TransformedDistribution",
    "Uniform", "kl_divergence", "register_kl",
]  # fmt: skip
