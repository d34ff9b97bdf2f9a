"""Linear algebra: one large matrix beside LAPACK, and steps on small ones beside JAX.

Name `large` or `small` to run only that.
"""

import sys
from functools import partial
from timeit import timeit

import numpy as np
import scipy.linalg

import dy2stat as ds

rng = np.random.default_rng(0)


def seconds(*functions):
    """The best round of each. They take turns, so that a slow spell hits them all."""
    for function in functions:
        function()
    calls = [max(1, int(0.02 / timeit(function, number=1))) for function in functions]
    rounds = [[timeit(f, number=n) / n for f, n in zip(functions, calls)] for _ in range(7)]
    return np.min(rounds, axis=0)


def compiled(function, *arrays):
    tensors = [ds.to_tensor(x, stop_gradient=x.dtype.kind != "f") for x in arrays]
    return partial(ds.jit.to_static(function, full_graph=True), *tensors)


def definite(*shape, dtype="float64"):
    x = rng.normal(size=shape)
    return (x @ x.swapaxes(-1, -2) / shape[-1] + np.eye(shape[-1])).astype(dtype)


def large(sides=(250, 500, 1000)):
    ours, theirs, unchecked = ds.linalg, scipy.linalg, {"check_finite": False}
    pairs = {
        "lu": (lambda a: ours.lu(a), theirs.lu_factor),
        "solve": (
            lambda a: ours.solve(a, a[0]),
            lambda a, **options: theirs.lu_solve(theirs.lu_factor(a, **options), a[0], **options),
        ),
        "inv": (lambda a: ours.inv(a), partial(theirs.inv, assume_a="general")),
        "cholesky": (lambda a: ours.cholesky(a), partial(theirs.cholesky, lower=True)),
        "triangular_solve": (
            lambda a: ours.triangular_solve(a, a),
            lambda a, **options: theirs.solve_triangular(a, a, **options),
        ),
        "qr": (lambda a: ours.qr(a), partial(theirs.qr, mode="economic")),
        "eigh": (lambda a: ours.eigh(a), partial(theirs.eigh, driver="evd")),
        "eigvalsh": (lambda a: ours.eigvalsh(a), partial(theirs.eigvalsh, driver="evd")),
        "svd": (lambda a: ours.svd(a), theirs.svd),
    }
    print("time over LAPACK's, float64", *(f"{side:6}" for side in sides))
    matrices = [definite(side, side) for side in sides]
    for name, (function, reference) in pairs.items():
        ratios = [
            np.divide(*seconds(compiled(function, a), partial(reference, a, **unchecked)))
            for a in matrices
        ]
        print(f"{name:27}", *(f"{ratio:6.2f}" for ratio in ratios), flush=True)


def riccati_step(lib, cost, motion, control):
    """One step of the backward pass of an iLQR controller."""
    cross = control.T @ cost @ motion
    effort = lib.eye(control.shape[1], dtype="float64") + control.T @ cost @ control
    cost = motion.T @ cost @ motion - cross.T @ lib.linalg.solve(effort, cross)
    return lib.eye(motion.shape[0], dtype="float64") + 0.5 * (cost + cost.T)


def small():
    import jax

    jax.config.update("jax_enable_x64", True)

    def report(name, ours, theirs, *arrays):
        ours = compiled(ours, *arrays)
        theirs = partial(jax.jit(theirs), *map(jax.numpy.asarray, arrays))
        np.testing.assert_allclose(ours().numpy(), theirs(), 1e-3, 1e-4)
        mine, other = seconds(ours, lambda: theirs().block_until_ready())
        print(f"{name:52}{mine * 1e6:9.0f} us  {other / mine:5.1f} times JAX", flush=True)

    losses = {
        "solve": lambda lib, a: (lib.linalg.solve(a, a[..., :1] + 1) ** 2).sum(),
        "cholesky": lambda lib, a: lib.sin(lib.linalg.cholesky(a)).sum(),
        "eigvalsh": lambda lib, a: (lib.log(lib.linalg.eigvalsh(a)) ** 2).sum(),
    }
    for count, side, dtype in [(10_000, 3, "float32"), (2000, 12, "float64"), (200, 24, "float64")]:
        for name, loss in losses.items():
            report(
                f"gradient through {name}, {count} of {side} by {side}, {dtype}",
                lambda a, loss=loss: ds.grad(loss(ds, a), a)[0],
                jax.grad(partial(loss, jax.numpy)),
                definite(count, side, side, dtype=dtype),
            )

    def backward_pass(cost, motions, controls, steps):
        for t in range(steps):
            cost = riccati_step(ds, cost, motions[t], controls[t])
        return cost

    def scanned(cost, motions, controls, _):
        def step(cost, pair):
            return riccati_step(jax.numpy, cost, *pair), None

        return jax.lax.scan(step, cost, (motions, controls))[0]

    for states, inputs in [(6, 2), (30, 10)]:
        motions = np.eye(states) + 0.05 * rng.normal(size=(100, states, states))
        arrays = np.eye(states), motions, rng.normal(size=(100, states, inputs)), np.array(100)
        report(
            f"100 Riccati steps, {states} states, {inputs} inputs", backward_pass, scanned, *arrays
        )


if __name__ == "__main__":
    for measurement in (large, small):
        if measurement.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            measurement()
