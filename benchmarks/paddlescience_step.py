"""Time one Adam step of PaddleScience's Solver, with its data loading and its logging of losses.

The engine is `paddle` or `dy2stat`, and with `-static` after it the Solver has `to_static=True`.
"""

import importlib
import statistics
import sys
import time

import numpy as np
import sympy


def constraints(ppsci, equations, outputs, domain, interior, boundary):
    def points(count):
        return {"dataset": "IterableNamedArrayDataset", "batch_size": count, "iters_per_epoch": 1}

    loss, kinds = ppsci.loss.MSELoss(), ppsci.constraint
    values = {name: lambda out, name=name: out[name] for name in outputs}
    labels = {name: lambda point: np.cos(point["x"]) for name in outputs}
    zeros = dict.fromkeys(equations, 0)
    return {
        "inside": kinds.InteriorConstraint(equations, zeros, domain, points(interior), loss),
        "edge": kinds.BoundaryConstraint(values, labels, domain, points(boundary), loss),
    }


def problems(ppsci):
    """The network and the constraints of each."""
    square, mlp = ppsci.geometry.Rectangle((0, 0), (1, 1)), ppsci.arch.MLP
    x, y = sympy.symbols("x y")
    u = sympy.Function("u")(x, y)
    burgers = {"burgers": u.diff(y) + u * u.diff(x) - 0.01 / np.pi * u.diff(x, 2)}
    laplace = ppsci.equation.Laplace(2).equations
    flow = ppsci.equation.NavierStokes(0.01, 1.0, 2, False).equations
    for name, equations, outputs, layers, width, interior, boundary in [
        ("burgers", burgers, ("u",), 3, 20, 2540, 240),
        ("small", burgers, ("u",), 3, 20, 128, 32),
        ("laplace", laplace, ("u",), 5, 20, 9801, 400),
        ("navier-stokes", flow, ("u", "v", "p"), 9, 50, 2500, 400),
    ]:
        held = constraints(ppsci, equations, outputs[:2], square, interior, boundary)
        yield name, mlp(("x", "y"), outputs, layers, width), held

    fields = np.random.default_rng(0).normal(size=(2, 16, 1, 32, 32)).astype("float32")
    pairs = {"name": "NamedArrayDataset", "input": {"a": fields[0]}, "label": {"u": fields[1]}}
    loading = {"dataset": pairs, "batch_size": 16, "num_workers": 0}
    held = {"pairs": ppsci.constraint.SupervisedConstraint(loading, ppsci.loss.MSELoss())}
    yield "fourier", ppsci.arch.TFNO2dNet(("a",), ("u",), 16, 16, 32, 1, 1, 256, 64), held


def main(engine, *chosen):
    if engine.startswith("dy2stat"):
        importlib.import_module("dy2stat.compat").install()
    ppsci = importlib.import_module("ppsci")
    ppsci.utils.logger.init_logger(log_level="error")
    for name, model, held in problems(ppsci):
        if chosen and name not in chosen:
            continue
        optimizer, static = ppsci.optimizer.Adam(1e-3)(model), engine.endswith("-static")
        solver = ppsci.solver.Solver(
            model, held, None, optimizer, iters_per_epoch=1, to_static=static
        )
        solver.max_steps, seconds = 200, []
        while len(seconds) < 10 or (len(seconds) < solver.max_steps and sum(seconds[1:]) < 3):
            start = time.perf_counter()
            solver.train_epoch_func(solver, 1, log_freq=100)
            seconds.append(time.perf_counter() - start)
        step = statistics.median(seconds) * 1e3
        print(f"{name} on {engine}: step {step:.2f} ms, first {seconds[0]:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
