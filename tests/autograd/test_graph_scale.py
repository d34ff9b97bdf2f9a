"""Graphs with 2**200 paths, and graphs far deeper than Python's recursion limit."""

import numpy as np
import pytest

import dy2stat as ds
from tests.autograd.support import check, compiled, leaf, record

START = np.array([0.5, 1.25])
LEVELS = 200
DEPTH = 20_000


def diamonds(x):
    for _ in range(LEVELS):
        x = (ds.sin(x) + x) * 0.5
    return x


def sines(x, depth):
    for _ in range(depth):
        x = ds.sin(x)
    return x


def derivatives(steps, share):
    """Two derivatives of v -> share * sin(v) + (1 - share) * v, iterated."""
    v, first, second = START, np.ones(2), np.zeros(2)
    for _ in range(steps):
        rate = share * np.cos(v) + (1 - share)
        second = rate * second - share * np.sin(v) * first**2
        first = rate * first
        v = share * np.sin(v) + (1 - share) * v
    return first, second


def test_diamond_chain_backward_visits_each_node_once():
    x = leaf(START)
    entry = x * 1.0
    seen = record(entry)
    diamonds(entry).backward()
    assert len(seen) == 1
    check(x.grad, derivatives(LEVELS, 0.5)[0])


def test_diamond_chain_double_grad_and_pruning():
    x, w = leaf(START), leaf(START)
    (g,) = ds.grad(diamonds(x) + diamonds(w), x, create_graph=True)
    first, second = derivatives(LEVELS, 0.5)
    check(g, first)
    check(ds.grad(g, x)[0], second)


def test_diamond_chain_double_grad_in_a_static_function():
    def f(x):
        return ds.grad(diamonds(x), x, create_graph=True)[0]

    x = leaf(START)
    g = compiled(f)(x)
    g.backward()
    first, second = derivatives(LEVELS, 0.5)
    check(g, first)
    check(x.grad, second)


def test_deep_chain_backward_and_teardown():
    x = leaf(START)
    abandoned = sines(x, DEPTH)
    del abandoned
    sines(x, DEPTH).backward()
    check(x.grad, derivatives(DEPTH, 1.0)[0])


def test_deep_chain_double_grad():
    x = leaf(START)
    (g,) = ds.grad(sines(x, DEPTH), x, create_graph=True)
    check(ds.grad(g, x)[0], derivatives(DEPTH, 1.0)[1])


@pytest.mark.parametrize("depth", [1_200, DEPTH])
def test_deep_chain_in_a_static_function(depth):
    def f(x):
        return sines(x, depth)

    x = leaf(START)
    compiled(f)(x).backward()
    check(x.grad, derivatives(depth, 1.0)[0])
