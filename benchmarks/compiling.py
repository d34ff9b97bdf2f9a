"""The time to compile programs in which no loop can roll, at one length and at four times that.

It is the time of the first two calls, each program in a process of its own. Name some of them to
run only those.
"""

import subprocess
import sys
import time
from itertools import pairwise

import numpy as np

import dy2stat as ds

RNG = np.random.default_rng(0)


def leaf(*shape):
    return ds.to_tensor(RNG.uniform(-0.5, 0.5, shape), "float32", stop_gradient=False)


def names(count):
    """A loop over strings is unrolled."""
    return [f"item {number}" for number in range(count)]


def training(tensors, widths=(32,)):
    """Adam with clipping by the global norm, on a deep network."""
    sizes = [widths[layer % len(widths)] for layer in range(tensors // 2 + 1)]
    layers = [(ds.nn.Linear(a, b), ds.nn.Tanh()) for a, b in pairwise(sizes)]
    net = ds.nn.Sequential(*(layer for pair in layers for layer in pair))
    clip = ds.nn.ClipGradByGlobalNorm(1.0)
    adam = ds.optimizer.Adam(1e-3, parameters=net.parameters(), grad_clip=clip)

    def step(x):
        loss = (net(x) ** 2).mean()
        loss.backward()
        adam.step()
        adam.clear_grad()
        return loss

    return step, leaf(32, sizes[0]).detach()


def training_unlike(tensors):
    """The same with 23 widths, so that few layers share their code."""
    return training(tensors, [16 + 7 * number % 23 for number in range(23)])


def chain(depth):
    """Small matmuls, each with a weight of its own."""
    weights = {name: leaf(8, 8) for name in names(depth)}

    def step(x):
        for name in weights:
            x = ds.tanh(x @ weights[name])
        return ds.grad(x.sum(), list(weights.values()))

    return step, leaf(8, 8)


def stacked(length):
    """A recurrent cell whose states are all stacked."""
    weight, inputs = leaf(16, 16), {name: leaf(8, 16).detach() for name in names(length)}

    def step(state):
        states = []
        for name in inputs:
            state = ds.tanh(state @ weight + inputs[name])
            states.append(state)
        return ds.grad((ds.stack(states) ** 2).sum(), weight)

    return step, leaf(8, 16)


def scalars(trips):
    """A ring of 60 coupled scalars: 600 ops a trip, with the gradient."""
    ring, times = names(60), names(trips)
    start = {name: leaf().detach() for name in ring}

    def step(coupling):
        x = start
        for _ in times:
            x = {a: x[a] + coupling * ds.sin(x[b]) * 0.01 for a, b in zip(ring, ring[1:] + ring)}
        return ds.grad(sum(x.values()), coupling)

    return step, leaf()


PROGRAMS = {
    build.__name__: (build, length)
    for build, length in [
        (training, 100), (training_unlike, 100), (chain, 500), (stacked, 500), (scalars, 15)
    ]
}  # fmt: skip


def measure(name, length):
    ds.to_static(lambda x: x @ x)(ds.ones([2, 2]))  # loads LLVM
    function, argument = PROGRAMS[name][0](length)
    compiled, times = ds.to_static(function, full_graph=True), []
    for _ in range(22):
        started = time.perf_counter()
        compiled(argument)
        times.append(time.perf_counter() - started)
    print(f"{name:16} {length:5}: {sum(times[:2]):5.2f} s, then {1e3 * min(times):.2f} ms a call")


def main():
    if sys.argv[1:2] == ["--one"]:
        return measure(sys.argv[2], int(sys.argv[3]))
    for name in sys.argv[1:] or PROGRAMS:
        for factor in (1, 4):
            command = [sys.executable, __file__, "--one", name, str(factor * PROGRAMS[name][1])]
            subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
