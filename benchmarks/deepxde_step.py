"""Time one Adam step of DeepXDE's Burgers example on `paddle`, `dy2stat` or `dy2stat-compiled`."""

import importlib
import os
import statistics
import sys
import time

import numpy as np


def burgers_model(dde):
    def pde(x, u):
        u_x, u_t = dde.grad.jacobian(u, x, j=0), dde.grad.jacobian(u, x, j=1)
        return u_t + u * u_x - 0.01 / np.pi * dde.grad.hessian(u, x, i=0, j=0)

    domain = dde.geometry.GeometryXTime(
        dde.geometry.Interval(-1, 1), dde.geometry.TimeDomain(0, 0.99)
    )
    conditions = [
        dde.icbc.DirichletBC(domain, lambda x: 0, lambda _, on_boundary: on_boundary),
        dde.icbc.IC(domain, lambda x: -np.sin(np.pi * x[:, 0:1]), lambda _, on_start: on_start),
    ]
    data = dde.data.TimePDE(
        domain, pde, conditions, num_domain=2540, num_boundary=80, num_initial=160
    )
    return dde.Model(data, dde.nn.FNN([2, 20, 20, 20, 1], "tanh", "Glorot normal"))


def main(engine):
    os.environ["DDE_BACKEND"] = "paddle"
    if engine != "paddle":
        compat = importlib.import_module("dy2stat.compat")
        compat.install()
    model = burgers_model(importlib.import_module("deepxde"))
    model.compile("adam", lr=1e-3, verbose=0)
    if engine == "dy2stat-compiled":
        compat.compile_deepxde(model, full_graph=True)
    batch, seconds = model.data.train_next_batch(), []
    for _ in range(200):
        start = time.perf_counter()
        model.train_step(*batch)
        seconds.append(time.perf_counter() - start)
    print(f"{engine}: step {statistics.median(seconds) * 1e3:.2f} ms, first {seconds[0]:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
