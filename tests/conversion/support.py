"""Compares compiled functions with what they do in eager mode."""

import dataclasses
import functools
import inspect

import numpy as np

import dy2stat as ds

static = functools.partial(ds.jit.to_static, full_graph=True)


def case(*input_sets, max_order=2):
    """Attach inputs of one type, which take different paths, to a function or a Layer class."""

    def attach(target):
        target.input_sets = [s if isinstance(s, tuple) else (s,) for s in input_sets]
        target.max_order = max_order
        return target

    return attach


def pattern(shape, seed):
    """Irregular but repeatable values in [-1, 1]."""
    index = np.arange(1, np.prod(shape, dtype=int) + 1)
    return np.sin(0.37 * index**2 + 1.9 * seed * index + seed).round(3).reshape(shape)


def tensor(value):
    """Python floats become float64, and take gradients."""
    array = np.asarray(value)
    return ds.to_tensor(array, stop_gradient=array.dtype.kind != "f")


def flatten(value):
    if dataclasses.is_dataclass(value):
        return [type(value).__name__, *flatten(vars(value))]
    if isinstance(value, dict):
        return [*value, *flatten(list(value.values()))]
    if isinstance(value, list | tuple):
        return [type(value), *(leaf for item in value for leaf in flatten(item))]
    return [value]


def assert_same(actual, expected):
    """The same structure and values. A number on one path may be a tensor on all."""
    for got, wanted in zip(flatten(actual), flatten(expected), strict=True):
        if isinstance(wanted, ds.Tensor):
            assert got is not None, f"None in place of {wanted}"
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if isinstance(wanted, ds.Tensor | float | np.ndarray):
            got, wanted = np.asarray(got), np.asarray(wanted)
            tolerance = 1e-4 if got.dtype == np.float32 else 1e-8
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance / 10)
        else:
            assert got is None if wanted is None else got == wanted


def derivatives(function, values, order):
    """The result, then the gradient of a weighted sum of it, then that of the gradient."""
    arguments = [tensor(value) for value in values]
    floats = [x for x in arguments if not x.stop_gradient]
    results = [function(*arguments)]
    for _ in range(order):
        tracked = [
            y for y in flatten(results[-1]) if isinstance(y, ds.Tensor) and not y.stop_gradient
        ]
        terms = [(y * pattern(y.shape, 1).astype(y.dtype)).sum() for y in tracked]
        grads = [None] * len(floats)
        if terms:
            grads = ds.grad(sum(terms), floats, create_graph=True, allow_unused=True)
        results.append(list(grads))
    return results


def scenario(play):
    """A test: `play(decorate, *fixtures)` yields the same with `to_static` as with no decorator."""

    def observe(decorate, fixtures):
        ds.seed(0)
        return [
            [leaf.clone() if isinstance(leaf, ds.Tensor) else leaf for leaf in flatten(seen)]
            for seen in play(decorate, **fixtures)
        ]

    def test(**fixtures):
        expected = observe(lambda function, **_: function, fixtures)
        assert expected
        assert_same(observe(static, fixtures), expected)

    signature = inspect.signature(play)
    test.__signature__ = signature.replace(parameters=[*signature.parameters.values()][1:])
    return test


def traces_of(compiled, calls):
    programs = set()
    for arguments in calls:
        compiled(*arguments)
        programs.add(compiled.concrete_program)
    return len(programs)
