"""Checks one call of a function: its value and three derivatives, in every way it can be run."""

import numpy as np

import dy2stat as ds

_STEP = 1e-6


class Case:
    """`function` on tensors must give what `reference` gives on arrays.

    An input is an array, or a shape that stands for random floats from `domain`. When the call is
    traced with unknown dimensions, those axes that `known` lists keep their size.
    """

    def __init__(self, name, function, reference, *inputs, domain=(-2, 2), known=()):
        self.name, self.function, self.reference, self.known = name, function, reference, known
        rng = np.random.default_rng(0)
        self.arrays = [
            rng.uniform(*domain, x) if isinstance(x, tuple) else np.asarray(x) for x in inputs
        ]
        self.moves = [rng.normal(size=x.shape) for x in self.arrays if x.dtype.kind == "f"]

    def __repr__(self):
        return self.name

    def arguments(self, step=0.0):
        """The inputs, moved by `step` in a fixed direction, followed by that direction."""
        moves = iter(self.moves)
        moved = [x + step * next(moves) if x.dtype.kind == "f" else x for x in self.arrays]
        return [ds.to_tensor(np.asarray(x), stop_gradient=x.dtype.kind != "f") for x in moved] + [
            ds.to_tensor(np.asarray(move)) for move in self.moves
        ]

    def specs(self):
        return [
            ds.static.InputSpec(
                [n if {i, i - x.ndim} & set(self.known) else None for i, n in enumerate(x.shape)],
                x.dtype,
                stop_gradient=x.stop_gradient,
            )
            for x in self.arguments()
        ]


def _listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def _with_derivatives(function, inputs, moves):
    """The results; then a number made from them, and its first three directional derivatives."""
    results = _listed(function(*inputs))
    floats = [x for x in inputs if x.is_floating_point()]
    numbers = [sum([y.astype("float64").sin().sum() for y in results])]
    for _ in range(3):
        slope = ds.zeros([], "float64")
        if floats:
            grads = ds.grad(numbers[-1], floats, create_graph=True, allow_unused=True)
            for each, move in zip(grads, moves):
                if each is not None:
                    slope = slope + (each * move).sum()
        numbers.append(slope)
    return [*results, ds.stack(numbers)]


def _step(case):
    function, count = case.function, len(case.arrays)

    def step(*arguments):
        return _with_derivatives(function, arguments[:count], arguments[count:])

    return step


def _eager(case, distance=0.0):
    return _step(case)(*case.arguments(distance))


def _assert_same(results, expected):
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.numpy(), np.asarray(reference), 1e-8, 1e-9, strict=True)


def check_eager(case):
    """The value against the reference, and each derivative against differences of the last."""
    *results, numbers = _eager(case)
    _assert_same(results, _listed(case.reference(*case.arrays)))
    differences = (_eager(case, _STEP)[-1] - _eager(case, -_STEP)[-1]).numpy() / (2 * _STEP)
    np.testing.assert_allclose(numbers.numpy()[1:], differences[:-1], rtol=2e-5, atol=1e-6)


def check_compiled(case, unknown_sizes=False):
    """The same results from `to_static`, with the derivatives taken inside."""
    specs = case.specs() if unknown_sizes else None
    compiled = ds.jit.to_static(_step(case), specs, full_graph=True)
    _assert_same(compiled(*case.arguments()), _eager(case))


def check_saved(case, folder):
    """The same results from a program that was traced with unknown sizes, saved and loaded."""
    path = str(folder / "model")
    ds.jit.save(_step(case), path, case.specs())
    _assert_same(ds.jit.load(path)(*case.arguments()), _eager(case))
