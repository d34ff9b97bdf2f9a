"""Steps built from `dy2stat.func`, beside the same in JAX. Prints milliseconds and first calls."""

import sys
import time
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

import dy2stat as ds

RNG = np.random.default_rng(0)


def normal(*shape):
    return (RNG.normal(size=shape) / np.sqrt(shape[0])).astype(np.float32)


def network(lib, weights, x):
    for w in weights[:-1]:
        x = lib.tanh(x @ w)
    return x @ weights[-1]


def jacobians(lib):
    """The 16 x 16 Jacobian of a flow's layer, at each of 512 points."""

    def step(weights, points):
        return lib.vmap(lib.jacrev(lambda x: network(lib, weights, x)))(points)

    return step, [[normal(16, 64), normal(64, 64), normal(64, 16)], normal(512, 16) * 20]


def curvature(lib):
    """The Hessian of a loss on 200 rows by a layer of 256 weights."""

    def step(w, rest, x):
        return lib.hessian(lambda w: (network(lib, [w, *rest], x) ** 2).mean())(w)

    return step, [normal(8, 32), [normal(32, 32), normal(32, 1)], normal(200, 8) * 14]


def ensemble(lib):
    """The gradients of 32 networks on one batch."""

    def step(weights, x):
        return lib.vmap(lib.grad(lambda each: (network(lib, each, x) ** 2).mean()))(weights)[0]

    shapes = (8, 32), (32, 32), (32, 1)
    return step, [[normal(32, *shape) for shape in shapes], normal(128, 8) * 11]


def orbits(lib):
    """Kepler's equation for 10,000 orbits, each with as many Newton steps as it needs."""

    def anomaly(mean, eccentricity):
        def miss(x):
            return x - eccentricity * lib.sin(x) - mean

        def improved(x):
            return x - miss(x) / (1 - eccentricity * lib.cos(x))

        return lib.while_loop(lambda x: abs(miss(x)) > 1e-5, improved, mean + eccentricity)

    return lib.vmap(anomaly), [*RNG.uniform(0, [[3], [0.9]], (2, 10_000)).astype(np.float32)]


def plain_while(test, body, x):
    while test(x):
        x = body(x)
    return x


def library(functions, transforms, while_loop):
    members = {name: getattr(functions, name) for name in ("tanh", "sin", "cos")}
    members |= {name: getattr(transforms, name) for name in ("vmap", "grad", "jacrev", "hessian")}
    return SimpleNamespace(**members, while_loop=while_loop)


ENGINES = {
    "dy2stat": (library(ds, ds.func, plain_while), ds.jit.to_static, ds.to_tensor),
    "jax": (library(jnp, jax, jax.lax.while_loop), jax.jit, jnp.asarray),
}


def measure(workload, arrays, engine):
    lib, compiled, as_tensor = ENGINES[engine]
    step, arguments, times = compiled(workload(lib)[0]), jax.tree.map(as_tensor, arrays), []
    for _ in range(40):
        start = time.perf_counter()
        result = np.asarray(step(*arguments))
        times.append(time.perf_counter() - start)
    return result, f"{engine} {np.median(times[1:]) * 1e3:.3f} ms, first {times[0]:.2f} s"


def main():
    for workload in (jacobians, curvature, ensemble, orbits):
        if workload.__name__ in (sys.argv[1:] or [workload.__name__]):
            arrays = workload(ENGINES["jax"][0])[1]
            results, reports = zip(*[measure(workload, arrays, engine) for engine in ENGINES])
            np.testing.assert_allclose(*results, atol=1e-3 * abs(results[1]).max())
            print(f"{workload.__name__:10}", "; ".join(reports))


if __name__ == "__main__":
    main()
