"""The real PaddleScience, unmodified and with no Paddle installed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dy2stat as ds
from tests.paddlescience.problems import PROBLEMS, losses_of_training, navier_stokes, solver_of

pytestmark = pytest.mark.filterwarnings("error::dy2stat.jit.ConversionWarning")

# What `python problems.py` prints on PaddlePaddle 3.3.1.
PADDLES_LOSSES = {
    "navier_stokes": [0.311564, 0.15732, 0.098569, 0.074533, 0.063772, 0.058355],
    "inverse_by_lbfgs": [4.759473, 2.601224, 1.029875, 0.549209, 0.375603, 0.336123],
    "fourier_operator": [7.086886, 6.394396, 5.09363, 5.455874, 4.759373, 5.121988],
}


@pytest.mark.parametrize("problem", PROBLEMS)
def test_it_trains_as_on_paddle_eagerly_and_as_one_program(problem):
    for to_static in (False, True):
        solver = solver_of(problem, to_static=to_static)
        assert_allclose(losses_of_training(solver), PADDLES_LOSSES[problem.__name__], rtol=2e-4)
    step = solver.forward_helper.train_forward
    assert "none interpreted" in step.explain() and "into Python" not in step.explain()
    program = step.concrete_program
    solver.train_epoch_func(solver, 3, 1)
    assert step.concrete_program is program


def test_it_resumes_evaluates_predicts_and_exports(tmp_path):
    solver_of(navier_stokes, tmp_path, epochs=1, eval_during_train=True).train()
    assert (tmp_path / "checkpoints" / "best_model.pdparams").exists()
    solver = solver_of(navier_stokes, checkpoint_path=f"{tmp_path}/checkpoints/latest")
    assert_allclose(losses_of_training(solver), PADDLES_LOSSES["navier_stokes"][3:], rtol=2e-4)

    points = solver.validator["u"].data_loader.dataset.input
    points = {key: points[key] for key in "xy"}
    predicted = solver.predict(points, batch_size=5, return_numpy=True)["u"]
    ds.jit.enable_to_static(True)
    assert solver.eval()[0] == pytest.approx(np.sqrt(np.mean((predicted - 1) ** 2)), rel=1e-4)

    spec = {key: ds.static.InputSpec([None, 1], name=key) for key in points}
    solver.export([spec], str(tmp_path / "model"))
    loaded = ds.jit.load(tmp_path / "model", backend="interpreter")
    assert_allclose(loaded(points)["u"].numpy(), predicted, rtol=1e-5)


def test_mixed_precision_is_refused():
    with pytest.raises(NotImplementedError, match="use_amp=False"):
        solver_of(navier_stokes, use_amp=True)
