"""Steps over all pairs of points, compiled, beside the same code under `jax.jit`.

The argument is the number of points.
"""

import re
import sys
import time
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

import dy2stat as ds

OURS = SimpleNamespace(
    exp=ds.exp,
    softmax=ds.nn.functional.softmax,
    logsumexp=ds.logsumexp,
    grad=lambda f, *xs: ds.grad(f(*xs), list(xs), create_graph=True),
)
JAX = SimpleNamespace(
    exp=jnp.exp,
    softmax=jax.nn.softmax,
    logsumexp=jax.nn.logsumexp,
    grad=lambda f, *xs: jax.grad(f, range(len(xs)))(*xs),
)


def steps(lib, n):
    """Each step, with the shapes of its inputs."""

    def kernel(x, y):
        return lib.exp(-((x[:, None] - y[None]) ** 2).sum(-1))

    def kernel_by_matmul(x, y):
        return lib.exp((2 * x @ y.T - (x * x).sum(1)[:, None] - (y * y).sum(1)) / 32)

    def forces(x):
        return lib.grad(lambda x: kernel(x, x).sum(), x)

    def force_matching(x, scale):
        return lib.grad(lambda scale: (forces(x * scale)[0] ** 2).mean(), scale)

    def radial_basis(x, centres, weights):
        return lib.grad(lambda c, w: ((kernel(x, c) @ w) ** 2).mean(), centres, weights)

    def discrepancy(x, y):
        return lib.grad(lambda x: (kernel_by_matmul(x, x) - 2 * kernel_by_matmul(x, y)).mean(), x)

    def stein(x, scores):
        k = kernel_by_matmul(x, x)
        return [k @ scores + k.sum(1)[:, None] * x - k @ x]

    def attention(q, k, v):
        return lib.grad(lambda q, k, v: ((lib.softmax(q @ k.mT / 4) @ v) ** 2).sum(), q, k, v)

    def contrastive(x, y):
        return lib.grad(lambda x, y: (lib.logsumexp(x @ y.T, 1) - (x * y).sum(1)).mean(), x, y)

    return {
        forces: [(n, 3)],
        force_matching: [(n, 3), (3,)],
        radial_basis: [(2 * n, 2), (n // 2, 2), (n // 2, 1)],
        discrepancy: [(n, 16)] * 2,
        stein: [(n, 8)] * 2,
        attention: [(4, n, 16)] * 3,
        contrastive: [(n, 64)] * 2,
    }


def measure(step, inputs):
    """The first result, and the best time in milliseconds."""
    times = []
    while len(times) < 4 or sum(times[1:]) < 0.4:
        start = time.perf_counter()
        results = [np.asarray(x) for x in step(*inputs)]
        times.append(time.perf_counter() - start)
    return results[0], 1e3 * min(times)


def main(n):
    rng = np.random.default_rng(0)
    print("| Step | dy2stat, ms | JAX | Scratch memory, MB |\n| --- | --: | --: | --: |")
    for (ours, shapes), theirs in zip(steps(OURS, n).items(), steps(JAX, n)):
        arrays = [rng.normal(0, 0.7, shape).astype("float32") for shape in shapes]
        compiled = ds.jit.to_static(ours, full_graph=True)
        result, mine = measure(compiled, [ds.to_tensor(x, stop_gradient=False) for x in arrays])
        expected, other = measure(jax.jit(theirs), [jnp.asarray(x) for x in arrays])
        np.testing.assert_allclose(result, expected, atol=2e-3 * np.abs(expected).max())
        scratch = re.search(r"scratch memory: ([\d,]+)", compiled.explain())[1].replace(",", "")
        print(f"| {ours.__name__} | {mine:.1f} | {other:,.1f} | {int(scratch) / 1e6:.1f} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
