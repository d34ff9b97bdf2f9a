"""Ordinary DeepXDE problems. Prints the losses of each, trained eagerly and compiled, as JSON."""

import contextlib
import json
import sys
import warnings

import deepxde as dde
import numpy as np

from dy2stat.compat import compile_deepxde
from dy2stat.jit import ConversionWarning

INTERVAL = dde.geometry.Interval(-1, 1)


def everywhere(_, on_boundary):
    return on_boundary


def burgers():
    def pde(x, u):
        u_x, u_t = dde.grad.jacobian(u, x, j=0), dde.grad.jacobian(u, x, j=1)
        return u_t + u * u_x - 0.1 * dde.grad.hessian(u, x, i=0, j=0)

    domain = dde.geometry.GeometryXTime(INTERVAL, dde.geometry.TimeDomain(0, 1))
    conditions = [
        dde.icbc.DirichletBC(domain, lambda x: 0, everywhere),
        dde.icbc.IC(domain, lambda x: -np.sin(np.pi * x[:, 0:1]), everywhere),
    ]
    data = dde.data.TimePDE(domain, pde, conditions, 100, 10, 20)
    return data, [2, 12, 12, 1], {}, [dde.callbacks.PDEPointResampler(period=15)]


def inverse_poisson():
    source = dde.Variable(1.0, "float64")
    observed = np.linspace(-1, 1, 5)[:, None]
    conditions = [
        dde.icbc.PointSetBC(observed, observed**2),
        dde.icbc.NeumannBC(INTERVAL, lambda x: 2, everywhere),
        dde.icbc.RobinBC(INTERVAL, lambda x, u: 2 * u, everywhere),
    ]
    data = dde.data.PDE(INTERVAL, lambda x, u: dde.grad.hessian(u, x) - source, conditions, 20, 2)
    options = {"external_trainable_variables": source, "loss_weights": [1, 5, 1, 1]}
    return data, [1, 12, 1], options, []


class Curriculum(dde.callbacks.Callback):
    """Changes a loss weight at every step, and a coefficient of the equation once."""

    rate = 1.0

    def on_epoch_end(self):
        if self.model.opt_name == "adam":
            self.model.loss_weights[1] *= 0.98
            self.rate = 1.0 if self.model.train_state.step < 25 else 0.5


def changing_problem():
    curriculum, observed = Curriculum(), np.linspace(-1, 1, 12)[:, None]
    batches = dde.icbc.PointSetBC(observed, np.exp(observed / 2), batch_size=4)

    def pde(x, u):
        return dde.grad.jacobian(u, x) - curriculum.rate * u

    resampler = dde.callbacks.PDEPointResampler(period=1, bc_points=True)
    data = dde.data.PDE(INTERVAL, pde, [batches], 20, train_distribution="pseudo")
    return data, [1, 12, 1], {"loss_weights": [1.0, 2.0]}, [curriculum, resampler]


def train(problem, is_compiled):
    dde.config.set_random_seed(1)
    data, sizes, options, callbacks = problem()
    model = dde.Model(data, dde.nn.FNN(sizes, "tanh", "Glorot normal"))
    if is_compiled:
        compile_deepxde(model, full_graph=True)
    model.compile("adam", lr=1e-2, **options)
    model.train(iterations=40, display_every=20, callbacks=callbacks)
    model.compile("L-BFGS", **options)
    history, _ = model.train()
    if is_compiled:
        assert "matmul" in str(model.train_step.compiled.concrete_program)
    return [float(sum(losses)) for losses in history.loss_train]


warnings.simplefilter("error", ConversionWarning)  # such as for compiling again and again
dde.config.set_default_float("float64")
dde.optimizers.set_LBFGS_options(maxiter=25)
dde.optimizers.LBFGS_options.update(iter_per_step=25, fun_per_step=50)
with contextlib.redirect_stdout(sys.stderr):
    problems = burgers, inverse_poisson, changing_problem
    report = {p.__name__: [train(p, False), train(p, True)] for p in problems}
print(json.dumps(report))
