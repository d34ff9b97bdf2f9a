import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dy2stat as ds
from dy2stat.optimizer import LBFGS, _curvature
from dy2stat.optimizer._line_search import Trial, strong_wolfe
from dy2stat.program.location import ConversionError


def rosenbrock(w):
    return (100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2).sum()


def problem(loss=rosenbrock, start=(-0.5, -1.0, 0.5, -0.3), **settings):
    w = ds.to_tensor(np.array(start), stop_gradient=False)
    optimizer = LBFGS(parameters=[w], **{"line_search_fn": "strong_wolfe"} | settings)

    def closure():
        optimizer.clear_grad()
        value = loss(w)
        value.backward()
        return value

    return w, optimizer, closure


@pytest.mark.parametrize("history_size", [3, 100])
def test_finds_the_minimum(history_size):
    w, optimizer, closure = problem(max_iter=200, history_size=history_size, tolerance_change=1e-15)
    first = rosenbrock(w).item()
    assert optimizer.step(closure).item() == first
    assert_allclose(w.numpy(), 1, atol=1e-6)
    assert optimizer.state_dict()["state"]["func_evals"] < 120


def test_without_a_line_search_a_parabola_takes_two_iterations():
    w, optimizer, closure = problem(
        lambda w: ((w - 3) ** 2).sum(), line_search_fn=None, max_iter=2, max_eval=9
    )
    optimizer.step(closure)
    assert_allclose(w.numpy(), 3)
    assert optimizer.state == {"n_iter": 2, "func_evals": 2}


def test_directions_equal_those_of_the_dense_update(monkeypatch):
    monkeypatch.setattr(_curvature, "_SERIAL_ELEMENTS", 12)
    rng = np.random.default_rng(0)
    hessian = np.cov(rng.normal(size=(7, 30)))
    memory, steps = _curvature.Curvature(4, 7, np.dtype("float64")), rng.normal(size=(10, 7))
    for count, latest in enumerate(steps, 1):
        change = hessian @ latest
        memory.add(latest, change)
        memory.add(latest, -change)  # concave, so it must be ignored
        inverse = np.eye(7) * (latest @ change) / (change @ change)
        for s in steps[:count][-4:]:
            y = hessian @ s
            left = np.eye(7) - np.outer(s, y) / (s @ y)
            inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)
        grad = rng.normal(size=7)
        assert_allclose(memory.direction(grad), -inverse @ grad)


@pytest.mark.parametrize("first_step", [1e-4, 1.0, 1e4])
def test_the_line_search_meets_both_conditions(first_step):
    def at(t):
        return Trial(t, math.hypot(t - 2, 0.1), (t - 2) / math.hypot(t - 2, 0.1), None)

    start = at(0)
    found = strong_wolfe(at, start, first_step, 1e-12)
    assert found.loss <= start.loss + 1e-4 * found.step * start.slope
    assert abs(found.slope) <= 0.9 * abs(start.slope)


def test_backs_away_from_nan():
    w, optimizer, closure = problem(
        lambda w: (w - w.log()).sum(), [5.0], learning_rate=50.0, max_eval=200
    )
    optimizer.step(closure)
    assert_allclose(w.numpy(), 1, atol=1e-4)


def test_steps_continue_each_other_even_through_a_file(tmp_path):
    settings = {"history_size": 4, "max_eval": 99}
    whole, optimizer, closure = problem(max_iter=14, **settings)
    optimizer.step(closure)
    half, optimizer, closure = problem(max_iter=7, **settings)
    optimizer.step(closure)
    ds.save(optimizer.state_dict(), str(tmp_path / "state"))
    resumed, optimizer, closure = problem(start=half.tolist(), max_iter=7, **settings)
    optimizer.set_state_dict(ds.load(str(tmp_path / "state")))
    optimizer.step(closure)
    assert optimizer.state_dict()["state"]["n_iter"] == 14
    assert_allclose(resumed.numpy(), whole.numpy(), rtol=1e-8)


def test_an_interrupt_leaves_the_last_accepted_point():
    w, optimizer, closure = problem()
    start = w.tolist()

    def interrupted():
        if w.tolist() != start:
            raise KeyboardInterrupt
        return closure()

    with pytest.raises(KeyboardInterrupt):
        optimizer.step(interrupted)
    assert w.tolist() == start


def test_the_closure_compiles_but_the_step_does_not():
    w, optimizer, closure = problem(max_iter=200, tolerance_change=1e-15)

    def step():
        optimizer.step(closure)

    with pytest.raises(ConversionError, match="LBFGS"):
        ds.jit.to_static(step, full_graph=True)()
    optimizer.step(ds.jit.to_static(closure, full_graph=True))
    assert_allclose(w.numpy(), 1, atol=1e-6)


def test_settings_that_would_be_ignored_are_refused():
    with pytest.raises(ValueError, match="penalty to the loss"):
        problem(weight_decay=0.1)


@pytest.mark.parametrize(
    ("reason", "settings"),
    [
        ("max_iter", {"max_iter": 3, "max_eval": 99}),
        ("max_iter", {"max_iter": 2, "max_eval": 99, "line_search_fn": None}),
        ("max_eval", {"max_eval": 3}),
        ("tolerance_grad", {"max_iter": 200, "tolerance_grad": 1e-2}),
        ("tolerance_change", {"max_iter": 200, "tolerance_change": 1e-3}),
        ("line_search", {"loss": lambda w: (2 * w.detach() - w).sum()}),
        ("not_finite", {"loss": lambda w: w.sqrt().sum()}),
    ],
)
def test_it_tells_why_it_stopped(reason, settings):
    _, optimizer, closure = problem(**settings)
    assert optimizer.stop_reason is None
    optimizer.step(closure)
    assert optimizer.stop_reason == reason
