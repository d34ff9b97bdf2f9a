"""Gradients through finite-difference solvers, as plain loops here and as `scan` in JAX.

Name some of them to run only those. JAX is left out where it is not installed.
"""

import sys
import time
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np

import dy2stat as ds
from dy2stat.nn import functional as F


def gray_scott(lib, feed, u, v):
    def laplacian(x):
        return sum(lib.roll(x, by, axis) for axis in (0, 1) for by in (1, -1)) - 4 * x

    reaction = u * v * v
    u = u + 0.16 * laplacian(u) - reaction + 0.1 * feed * (1 - u)
    return u, v + 0.08 * laplacian(v) + reaction - (0.1 * feed + 0.06) * v


def heat(lib, rate, u):
    mid = slice(1, -1)
    curve = u[2:, mid, mid] + u[:-2, mid, mid] + u[mid, 2:, mid] + u[mid, :-2, mid]
    curve = curve + u[mid, mid, 2:] + u[mid, mid, :-2] - 6 * u[mid, mid, mid]
    return (lib.with_interior(u, u[mid, mid, mid] + 0.25 * rate[mid, mid, mid] * curve),)


def allen_cahn(lib, rate, u):
    wide = lib.reflect(u)
    curve = wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:] - 4 * u
    return (u + 0.4 * rate * curve + 0.01 * (u - u * u * u),)


def burgers(lib, viscosity, u):
    wide = lib.concat([u[-1:], u, u[:1]])
    flux = 0.25 * (wide[1:] * wide[1:] + wide[:-1] * wide[:-1])
    return (u - 0.1 * (flux[1:] - flux[:-1]) + 0.5 * viscosity * (wide[2:] - 2 * u + wide[:-2]),)


# One time step, the grid, the number of fields and the number of steps.
SOLVERS = {
    "burgers": (burgers, (4096,), 1, 400),
    "gray_scott": (gray_scott, (128, 128), 2, 200),
    "allen_cahn": (allen_cahn, (512, 512), 1, 50),
    "heat": (heat, (48, 48, 48), 1, 50),
}


def ours(update, steps):
    def with_interior(u, interior):
        u = u.clone()
        u[1:-1, 1:-1, 1:-1] = interior
        return u

    lib = SimpleNamespace(
        roll=ds.roll,
        concat=ds.concat,
        reflect=lambda u: F.pad(u, [1, 1, 1, 1], "reflect"),
        with_interior=with_interior,
    )

    @ds.to_static(full_graph=True)
    def gradient(coefficient, *fields):
        for _ in range(steps):
            fields = update(lib, coefficient, *fields)
        return ds.grad((fields[-1] * fields[-1]).sum(), coefficient)[0]

    def run(coefficient, *fields):
        leaf = ds.to_tensor(coefficient, stop_gradient=False)
        return gradient(leaf, *map(ds.to_tensor, fields)).numpy()

    return run


def in_jax(update, steps):
    import jax
    import jax.numpy as jnp

    lib = SimpleNamespace(
        roll=jnp.roll,
        concat=jnp.concatenate,
        reflect=lambda u: jnp.pad(u, 1, "reflect"),
        with_interior=lambda u, interior: u.at[1:-1, 1:-1, 1:-1].set(interior),
    )

    def loss(coefficient, *fields):
        last, _ = jax.lax.scan(
            lambda fields, _: (update(lib, coefficient, *fields), None), fields, length=steps
        )
        return (last[-1] * last[-1]).sum()

    gradient = jax.jit(jax.grad(loss))
    return lambda *arrays: np.asarray(gradient(*arrays))


def timed(run, arrays):
    started = time.perf_counter()
    return run(*arrays), time.perf_counter() - started


def main():
    engines = {"dy2stat": ours, **({"JAX": in_jax} if find_spec("jax") else {})}
    for name in sys.argv[1:] or SOLVERS:
        update, grid, count, steps = SOLVERS[name]
        arrays = np.random.default_rng(0).uniform(0.2, 0.5, (1 + count, *grid)).astype("float32")
        results, figures = [], []
        for engine, build in engines.items():
            run = build(update, steps)
            result, first = timed(run, arrays)
            best = min(timed(run, arrays)[1] for _ in range(9))
            results.append(result)
            figures.append(f"{engine} {1e3 * best:7.2f} ms, first call {first:4.2f} s")
        np.testing.assert_allclose(results[0], results[-1], atol=5e-3 * abs(results[0]).max())
        print(f"{name:12}", "    ".join(figures), flush=True)


if __name__ == "__main__":
    main()
