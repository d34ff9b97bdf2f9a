"""Classes, generators, context managers and the standard library."""

import collections
import contextlib
import copy
import dataclasses
import functools
import math
import operator
from typing import NamedTuple

import numpy as np

import dy2stat as ds
from tests.conversion.support import case


class Dual:
    __slots__ = ("__slope", "value")

    def __init__(self, value, slope):
        if value < 0:
            value, slope = -value, -slope
        self.value, self.__slope = value, slope

    def __mul__(self, other):
        return self.value * other.slope + self.slope * other.value

    @property
    def slope(self):
        return self.__slope if self.value < 1 else self.__slope * self.value


@case((0.5, 2), (-1.5, 1), (0.5, 0))
def slots_properties_and_private_names(t, n):
    pair = Dual(t, t * t)
    for _ in range(n):
        pair = Dual(pair.value - 1, pair * pair)
    return pair.slope


class Point(NamedTuple):
    x: ds.Tensor
    y: ds.Tensor

    def folded(self):
        return self if self.x < self.y else Point(self.y, self.x * self.y)


@dataclasses.dataclass(frozen=True)
class Solver:
    point: Point
    steps: int = 0


@case((0.5, 0.7, 3), (0.9, 0.2, 2), (0.9, 0.2, 0))
def frozen_dataclass_replaced(x, y, n):
    solver = Solver(Point(x, y))
    while solver.steps < n:
        point = solver.point.folded()
        point = point._replace(x=point.x + point.y)
        solver = dataclasses.replace(solver, point=point, steps=solver.steps + 1)
    return solver


def _terms(t, count):
    for _ in range(count):
        if t > 1:
            t = ds.log(t)
        yield t
        t = t * 3


@case(0.5, 4.0)
def generator_with_a_branch(t):
    return functools.reduce(operator.mul, map(ds.sin, _terms(t, 3)))


@contextlib.contextmanager
def _scaled(settings, factor):
    before = settings["scale"]
    settings["scale"] = factor if factor > 1 else before
    try:
        yield settings
    finally:
        settings["scale"] = before


@case(0.5, 4.0)
def generator_as_context_manager(t):
    settings = {"scale": t * t}
    with _scaled(settings, t) as inside:
        if t < 1:
            return inside["scale"] * 2
        y = inside["scale"] * t
    return y + settings["scale"]


@case((0.5, 3), (0.5, 0))
def standard_containers(t, n):
    recent = collections.deque([t, t], maxlen=2)
    totals = collections.defaultdict(float, low=t * 0)
    for _ in range(n):
        recent.append(recent[0] * recent[1] + 1)
        totals.update(low=totals["low"] + recent[-1])
    return list(recent), dict(copy.copy(totals))


@case((0.5, 3), (2.5, 7))
def python_arithmetic_on_counters(t, n):
    k = int(n)
    rate = 0.1 * math.sqrt(k) / 2**k + math.cos(t.item()) + round(k / 2) + math.floor(-k / 2)
    kinds = isinstance(k, int), isinstance(k, ds.Tensor), type(rate) is float
    return t * t * rate, divmod(-k, 2), min(k, 5), k in (1, 3), kinds


@case((0.5, 3), (2.5, 1))
def numpy_table_in_a_loop(t, n):
    weights = np.linspace(0.5, 1.5, 4)
    for i in range(n):
        t = ds.sin(t) * weights[i] + np.float64(0.25) * np.sqrt(2)
    return t


@case((0.5, 0), (0.5, 2), (0.5, 5), (-0.5, 5))
def match_on_tensors(t, k):
    match int(k), t:
        case 0, _:
            return t * t
        case ((1 | 2), v):
            return ds.sin(v)
        case _, v if v > 0:
            return ds.exp(v)
    return t * t * t


@case(0.5, -0.5)
def exception_caught_inside_an_arm(t):
    if t > 0:
        try:
            scale = {}["missing"]
        except KeyError:
            scale = 3
        else:
            return t
        t = t * scale
    return t * t


@case([0.5, 1.5, 0.2], [1.5, 0.1, 0.2])
def min_with_key(x):
    pairs = [(v, v * v) for v in x]
    return min(pairs, key=lambda pair: abs(pair[0] - 1.4))[1]


class Cube(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3 if x.sum() > 0 else -(x**3)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensor()
        if x.sum() > 0:
            return 3 * x * x * grad
        return -3 * x * x * grad


@case(([0.5, 0.9], 2), ([-0.5, -0.9], 1))
def pylayer_in_a_loop(x, n):
    for _ in range(n):
        x = Cube.apply(x) + x
    return x


@ds.no_grad()
def _scale_of(x):
    return x.max() if x.max() > 1 else x.min()


@case([0.5, 1.5], [0.5, 0.7])
def no_grad_as_decorator(x):
    return x * x / _scale_of(x)


@case(([[0.5, 1.0], [0.2, 0.3]], 2), ([[0.5, 1.0], [0.2, 0.3]], 0))
def write_through_a_view_in_a_loop(m, n):
    out = m * m
    first = out[0]
    for i in range(n):
        out[i][1] = ds.sin(out[0, 0]) * m[i, 0]
        first[0] = first[1] * 2
    return out, first * 1
