"""The errors that docs/accuracy.md states, against mpmath."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest

from dy2stat.executor.native.llvm import TARGETS, use_target
from dy2stat.program.primitive import PRIMITIVES
from tests.executor.native.test_math import FLOATS, edge_values, run

SAMPLES = 40  # from each range


class Case(NamedTuple):
    name: str
    attrs: dict
    exact: Callable
    ulps: float
    points: Callable
    floor: Callable = lambda x: 0  # an error counts in the last places of this, if it is larger


def any_size(rng, dtype, count):
    info = np.finfo(dtype)
    return 2 ** rng.uniform(np.log2(info.smallest_subnormal), np.log2(info.max) - 0.01, count)


def positive(rng, dtype, count):
    roots = rng.choice([1, 1.4616321449683623, 2, 4], count)
    near_roots = roots + rng.choice([-1, 1], count) * 2 ** rng.uniform(-50, -1, count)
    return [
        any_size(rng, dtype, count),
        near_roots,
        *(rng.uniform(0, n, count) for n in (2, 6, 60)),
    ]


def negative(rng, dtype, count):
    near_poles = -rng.integers(0, 20, count) - 2 ** rng.uniform(-40, 0, count)
    points = np.concatenate([near_poles, *(rng.uniform(-n, 0, count) for n in (4, 40))])
    return [x[x != np.round(x)] for x in [points.astype(dtype)]]


def real(*limits):
    def points(rng, dtype, count):
        small = np.minimum(any_size(rng, dtype, count), limits[-1])
        return [small, *(rng.uniform(-n, n, count) for n in limits)]

    return points


def inside_one(rng, dtype, count):
    near_one = 1 - 2 ** rng.uniform(np.log2(np.finfo(dtype).epsneg), 0, 2 * count)
    return [near_one, rng.uniform(-1, 1, 2 * count), 1 / (2 + any_size(rng, dtype, count))]


def gamma_cases(name, attrs, exact, ulps):
    """At a negative point the terms of the reflection formula may cancel."""

    def floor(x):
        return max(abs(exact(1 - x)), abs(exact(mp.mpf(0.5))), 1)

    return [
        Case(name, attrs, exact, ulps, positive),
        Case(name, attrs, exact, 2 * ulps, negative, floor),
    ]


def bessel_cases(order, ulps):
    def scaled(x):
        return mp.besseli(order, x) * mp.exp(-abs(x))

    return [
        Case(
            "bessel_i", {"order": order}, lambda x: mp.besseli(order, x), ulps, real(2, 12, 90, 720)
        ),
        Case("bessel_ie", {"order": order}, scaled, ulps, real(2, 12, 90, 1e30)),
    ]


CASES = [
    Case("erfc", {}, mp.erfc, 4, real(1, 4, 11, 28)),
    Case("erfinv", {}, mp.erfinv, 4, inside_one),
    *gamma_cases("lgamma", {}, lambda x: mp.loggamma(x).real, 5),
    *gamma_cases("polygamma", {"order": 0}, mp.digamma, 5),
    *(
        case
        for n in (1, 2, 3, 7, 40)
        for case in gamma_cases("polygamma", {"order": n}, functools.partial(mp.psi, n), 4 + 2 * n)
    ),
    *(case for order in (0, 1) for case in bessel_cases(order, 6)),
    *(case for order in (2, 3, 8) for case in bessel_cases(order, 10)),
]
NUMBERED = [
    pytest.param(
        number, id="-".join([case.name, *map(str, case.attrs.values()), case.points.__name__])
    )
    for number, case in enumerate(CASES)
]


@functools.cache
def reference(number, dtype, count=SAMPLES):
    """Points, the exact results as a rounded part and a remainder, and the size of an ulp."""
    case = CASES[number]
    x = np.concatenate(case.points(np.random.default_rng(number), dtype, count)).astype(dtype)
    x = x[x != 0]
    with mp.workdps(36):
        points = [mp.mpf(float(each)) for each in x]
        exact = [case.exact(each) for each in points]
        rounded = np.array([float(each) for each in exact]).astype(dtype)
        sizes = np.maximum(abs(rounded), np.array([float(case.floor(p)) for p in points], dtype))
        ulps = np.spacing(np.minimum(sizes, np.finfo(dtype).max / 1.5))
        rest = [float((y - float(r)) / float(ulp)) for y, r, ulp in zip(exact, rounded, ulps)]
    return x, rounded, np.array(rest), ulps


def errors_in_ulps(number, dtype, lanes, count=SAMPLES):
    case, (x, rounded, rest, ulps) = CASES[number], reference(number, dtype, count)
    actual, _ = run(case.name, x, lanes=lanes, **case.attrs)
    if actual is None:  # compiled for another processor
        return np.zeros(1)
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~is_finite], rounded[~is_finite])
    return abs((actual - rounded) / ulps - rest)[is_finite]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("number", NUMBERED)
def test_errors_in_ulps(number, dtype):
    for name in TARGETS:
        with use_target(name) as target:
            assert (
                errors_in_ulps(number, dtype, target.lanes(dtype)).max(initial=0)
                <= CASES[number].ulps
            )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("number", NUMBERED)
def test_poles_and_limits_are_those_of_eager_mode(number, dtype):
    case, x = CASES[number], edge_values(dtype)
    x = x[(x == np.round(x)) & (abs(x) < 10) | ~np.isfinite(x)]
    expected = PRIMITIVES[case.name].numpy(x, **case.attrs)
    is_special = ~np.isfinite(expected) | (expected == 0) | (expected == 1)
    for lanes in (1, 4):
        actual, _ = run(case.name, x, lanes=lanes, **case.attrs)
        np.testing.assert_array_equal(actual[is_special], expected[is_special], strict=True)
