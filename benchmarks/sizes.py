"""Steps on free sizes beside the same steps compiled for exactly their sizes.

Each gives a function's value and its gradients. Name some of them to run only those.
"""

import statistics
import sys
import time
import timeit

import numpy as np

import dy2stat as ds
from dy2stat.nn import functional as F


def laplacian(x, w, v):
    u = ds.tanh(ds.tanh(x @ w) @ v).sum()
    (slope,) = ds.grad(u, x, create_graph=True)
    return sum(ds.grad(slope[:, i], x, create_graph=True)[0][:, i] for i in range(2))


def pairs(x):
    gaps = x[:, None] - x[None]
    return (1 / ds.sqrt((gaps * gaps).sum(-1) + 0.1)).sum()


def neighbours(x, w):
    i, j = ds.nonzero(((x[:, None] - x[None]) ** 2).sum(-1) < 0.15, as_tuple=True)
    return ds.tanh((x[i] - x[j]) @ w).sum(0)


def diffusion(u):
    for _ in range(5):
        u = u + 0.1 * F.pad(u[2:] - 2 * u[1:-1] + u[:-2], [1, 1])
    return u


def two_layers(x, w, v):
    return ds.tanh(x @ w) @ v


# The function, the shapes of its inputs, and the size that stands for each None.
STEPS = {
    "laplacian": (laplacian, [(None, 2), (2, 32), (32, 32)], 5000),
    "pairs": (pairs, [(None, 3)], 300),
    "neighbours": (neighbours, [(None, 3), (3, 32)], 300),
    "attention": (lambda q, k, v: F.softmax(q @ k.T, -1) @ v, [(None, 32)] * 3, 200),
    "diffusion": (diffusion, [(None,)], 20_000),
    "wide": (two_layers, [(None, 512), (512, 512), (512, 10)], 100),
    "tiny": (two_layers, [(None, 16), (16, 64), (64, 4)], 20),
    "conv_batch": (F.conv2d, [(None, 16, 16, 16), (16, 16, 3, 3)], 32),
    "conv_image": (F.conv2d, [(4, 16, None, None), (16, 16, 3, 3)], 60),
}


def compiled(function):
    def step(*inputs):
        y = function(*inputs)
        return [y, *ds.grad((y * y).sum(), list(inputs))]

    return ds.to_static(step, full_graph=True)


def inputs(shapes, size):
    rng = np.random.default_rng(size)
    arrays = [0.3 * rng.normal(size=[n or size for n in shape]) for shape in shapes]
    return [ds.to_tensor(array, "float32", stop_gradient=False) for array in arrays]


def seconds(step, arguments):
    start = time.perf_counter()
    step(*arguments)
    return time.perf_counter() - start


def measure(function, shapes, size):
    """A step at exact and at free sizes, and what a size that is new adds to the latter."""
    exact, free, arguments = compiled(function), compiled(function), inputs(shapes, size)
    free(*inputs(shapes, size + 1))
    number = max(int(0.002 / min(seconds(step, arguments) for step in [exact, free] * 2)), 1)
    rounds = [
        [timeit.timeit(lambda f=step: f(*arguments), number=number) for step in (exact, free)]
        for _ in range(50)
    ]
    gaps = []
    for other in np.random.default_rng(0).permutation(range(size - 16, size + 16)).tolist():
        if other not in (size, size + 1):
            fresh = inputs(shapes, other)
            first = seconds(free, fresh)
            free(*arguments)  # so that both timings follow a call of another size
            gaps.append(first - seconds(free, inputs(shapes, other)))
            free(*arguments)
    return (*(min(times) / number for times in zip(*rounds)), statistics.median(gaps))


if __name__ == "__main__":
    for name in sys.argv[1:] or STEPS:
        exact, free, gap = (1e6 * each for each in measure(*STEPS[name]))
        times = f"exact {exact:7.1f} us   free {free:7.1f} us   ratio {free / exact:.2f}"
        print(f"{name:11} {times}   a new size {gap:+.1f} us", flush=True)
