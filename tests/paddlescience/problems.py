"""Ordinary PaddleScience problems, each as the arguments of a Solver.

Run as a script, it prints their losses. It knows nothing of dy2stat, so it runs on Paddle too.
"""

import numpy as np
import paddle
import ppsci
import sympy
from ppsci import arch, constraint, equation, geometry, loss, optimizer

SQUARE = geometry.Rectangle((0, 0), (1, 1))


def seeded(model):
    """Weights from numpy, since the two libraries draw other numbers."""
    np.random.seed(0)
    for _, parameter in sorted(model.named_parameters()):
        if parameter.ndim:
            values = np.random.normal(size=parameter.shape) / np.sqrt(parameter.shape[0])
            parameter.set_value(values.astype("float32"))
    return model


def points(count, dataset="IterableNamedArrayDataset"):
    sampler = {"name": "BatchSampler", "shuffle": False, "drop_last": False}
    return {"dataset": dataset, "batch_size": count, "iters_per_epoch": 1, "sampler": sampler}


def pinn(model, pde, domain, interior):
    zeros, mse = dict.fromkeys(pde.equations, 0), loss.MSELoss()
    value, label = {"u": lambda out: out["u"]}, {"u": lambda point: np.cos(point["x"])}
    constraints = {
        "inside": constraint.InteriorConstraint(pde.equations, zeros, domain, interior, mse),
        "edge": constraint.BoundaryConstraint(value, label, domain, points(16), mse),
    }
    return {"model": model, "constraint": constraints, "equation": {"pde": pde}}


def navier_stokes():
    model = seeded(arch.MLP(("x", "y"), ("u", "v", "p"), 1, 8, weight_norm=True))
    pde = equation.NavierStokes(0.01, 1.0, 2, False)
    arguments = pinn(model, pde, SQUARE, points(32, "NamedArrayDataset"))
    validator = ppsci.validate.GeometryValidator(
        {"u": lambda out: out["u"]},
        {"u": 1},
        SQUARE,
        points(8, "NamedArrayDataset") | {"total_size": 16},
        loss.MSELoss(),
        metric={"error": ppsci.metric.L2Rel()},
    )
    rate = optimizer.lr_scheduler.ExponentialDecay(2, 3, 0.02, 0.5, 2)()
    return arguments | {"optimizer": optimizer.Adam(rate)(model), "validator": {"u": validator}}


class UnknownDiffusion(equation.PDE):
    def __init__(self):
        super().__init__()
        start = paddle.nn.initializer.Constant(0.5)
        self.learnable_parameters.append(
            paddle.create_parameter([], "float32", default_initializer=start)
        )
        x, y, k = self.create_symbols(f"x y {self.learnable_parameters[0].name}")
        u = self.create_function("u", (x, y))
        self.add_equation("heat", u.diff(y) - sympy.exp(k) * u.diff(x, 2) + sympy.sin(x) * u**2)


def inverse_by_lbfgs():
    model, pde = seeded(arch.ModifiedMLP(("x", "y"), ("u",), 1, 8)), UnknownDiffusion()
    return pinn(model, pde, SQUARE, points(32)) | {"optimizer": optimizer.LBFGS()((model, pde))}


def fourier_operator():
    model = seeded(arch.TFNO2dNet(("a",), ("u",), 4, 4, 4, 1, 1, 4, 4, n_layers=1))
    fields = np.random.normal(size=(4, 1, 8, 8)).astype("float32")
    data = {"name": "NamedArrayDataset", "input": {"a": fields}, "label": {"u": fields.cumsum(2)}}
    pairs = constraint.SupervisedConstraint(points(2, data), loss.MSELoss())
    adam = optimizer.AdamW(0.02)(model)
    return {"model": model, "constraint": {"pairs": pairs}, "optimizer": adam}


PROBLEMS = navier_stokes, inverse_by_lbfgs, fourier_operator


def solver_of(problem, folder=None, epochs=2, **options):
    return ppsci.solver.Solver(
        **problem(), output_dir=folder, epochs=epochs, iters_per_epoch=3, **options
    )


def losses_of_training(solver):
    solver.train()
    return solver.train_loss_info["loss"].history


if __name__ == "__main__":
    ppsci.utils.logger.init_logger(log_level="error")
    for each in PROBLEMS:
        print(each.__name__, [round(x, 6) for x in losses_of_training(solver_of(each))])
