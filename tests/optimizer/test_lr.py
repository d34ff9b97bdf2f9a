import math

import pytest

import dy2stat as ds
from dy2stat.optimizer import lr


class Halving(lr.LRScheduler):
    def get_lr(self):
        if self.last_epoch < 3:
            return self.base_lr
        return self.last_lr / 2


def fall(share):
    return 1 + math.cos(math.pi * share)


SCHEDULES = [
    (lambda: lr.ExponentialDecay(2, 0.9), lambda t: 2 * 0.9**t),
    (lambda: lr.ExponentialDecay(2, 0.9, last_epoch=4), lambda t: 2 * 0.9 ** (t + 5)),
    (lambda: lr.NaturalExpDecay(2, 0.3), lambda t: 2 * math.exp(-0.3 * t)),
    (lambda: lr.InverseTimeDecay(2, 0.3), lambda t: 2 / (1 + 0.3 * t)),
    (lambda: lr.StepDecay(2, 4), lambda t: [2, 0.2, 0.02][t // 4]),
    (lambda: lr.MultiStepDecay(2, [2, 7]), lambda t: 2 if t < 2 else 0.2 if t < 7 else 0.02),
    (lambda: lr.PiecewiseDecay([2, 7], [3, 0.1, 5]), lambda t: 3 if t < 2 else 0.1 if t < 7 else 5),
    (lambda: lr.PolynomialDecay(3, 5, 1, 2), lambda t: 2 * max(1 - t / 5, 0) ** 2 + 1),
    (lambda: lr.PolynomialDecay(1, 5, 0, cycle=True), lambda t: 1 - t / (5 if t <= 5 else 10)),
    (lambda: lr.CosineAnnealingDecay(3, 6, 1), lambda t: 2 + math.cos(math.pi * t / 6)),
    (lambda: lr.NoamDecay(4, 3), lambda t: 0.5 * min(max(t, 1) ** -0.5, t * 3**-1.5)),
    (lambda: lr.LinearWarmup(7, 4, 1, 3), lambda t: 1 + t / 2 if t < 4 else 7),
    (
        lambda: lr.LinearWarmup(lr.ExponentialDecay(4, 0.5), 4, 0, 4),
        lambda t: t if t < 4 else 4 * 0.5 ** (t - 4),
    ),
    (lambda: lr.LambdaDecay(2, lambda t: 1.0 if t < 3 else 1 / t), lambda t: 2 if t < 3 else 2 / t),
    (lambda: lr.MultiplicativeDecay(2, lambda t: 1 / t), lambda t: 2 / math.factorial(t)),
    (lambda: lr.MultiplicativeDecay(2, lambda t: 0.5, last_epoch=2), lambda t: 0.25 * 0.5**t),
    (
        lambda: lr.LinearWarmup(lr.MultiplicativeDecay(4, lambda t: 1 / t), 4, 0, 4),
        lambda t: t if t < 4 else 4 / math.factorial(t - 4),
    ),
    (lambda: lr.LinearLR(8, 4, 0.5), lambda t: min(4 + t, 8)),
    (lambda: lr.CosineAnnealingWarmRestarts(3, 4, eta_min=1), lambda t: 1 + fall(t % 4 / 4)),
    (
        lambda: lr.CosineAnnealingWarmRestarts(2, 1, 3),
        lambda t: fall(0 if t < 1 else (t - 1) / 3 if t < 4 else (t - 4) / 9),
    ),
    (lambda: lr.CyclicLR(1, 4, 1, 3), lambda t: [1, 4, 3, 2][t % 4]),
    (lambda: lr.CyclicLR(1, 3, 1, mode="triangular2"), lambda t: 1 + t % 2 * 2 / 2 ** (t // 2)),
    (lambda: lr.CyclicLR(0, 1, 1, None, "exp_range", 0.9), lambda t: t % 2 * 0.9**t),
    (lambda: lr.CyclicLR(0, 1, 1, scale_fn=lambda n: 1 / n), lambda t: t % 2 / (t // 2 + 1)),
    (
        lambda: lr.OneCycleLR(2, 12, 2, 0, 0.25),
        lambda t: 2 - fall(t / 2) / 2 if t <= 2 else fall((t - 2) / 9),
    ),
    (
        lambda: lr.OneCycleLR(9, 12, 9 / 7, 0, 0.25, "linear", three_phase=True),
        lambda t: 7 + t if t <= 2 else 11 - t,
    ),
    (lambda: Halving(8), lambda t: 8 / 2 ** max(t - 2, 0)),
]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("build", "formula"), SCHEDULES)
def test_the_optimizer_follows_the_formula(build, formula, compiled):
    scheduler, w = build(), ds.create_parameter([], "float64", is_bias=True)
    optimizer = ds.optimizer.SGD(scheduler, [w])

    def step():
        (-w).backward()
        optimizer.step()
        optimizer.clear_grad(False)
        scheduler.step()

    if compiled:
        step = ds.jit.to_static(step, full_graph=True, backend="interpreter")
    for epoch in range(11):
        before = w.item()
        assert scheduler() == optimizer.get_lr() == pytest.approx(formula(epoch), rel=1e-12)
        step()
        assert w.item() - before == pytest.approx(formula(epoch))


def test_state_round_trip():
    first, second = (lr.LinearWarmup(lr.StepDecay(1, 2), 2, 0, 1) for _ in range(2))
    first.step(5)
    second.set_state_dict(first.state_dict())
    second.step()
    assert (second.last_epoch, second()) == (6, pytest.approx(0.01))


@pytest.mark.parametrize(("build", "formula"), SCHEDULES)
def test_every_schedule_resumes(build, formula):
    first, second = build(), build()
    for _ in range(5):
        first.step()
    second.set_state_dict(first.state_dict())
    second.step()
    assert second() == pytest.approx(formula(6))


def test_warm_restarts_at_fractional_epochs_and_late_ones():
    scheduler = lr.CosineAnnealingWarmRestarts(2, 1, 3)
    scheduler.step(2.5)
    assert (scheduler.last_epoch, scheduler()) == (2, pytest.approx(1))
    scheduler.step(121)  # where log(243) / log(3) rounds to below 5
    assert scheduler() == pytest.approx(2)


def test_one_cycle_ends():
    with pytest.raises(ValueError, match="only 5 steps"):
        lr.OneCycleLR(1, 5).step(6)


def test_reduce_on_plateau():
    scheduler, rates = lr.ReduceOnPlateau(8, factor=0.5, patience=1, cooldown=1, min_lr=3), []
    for metric in [5, 4, 4, 4, 4, 4, 4, 4, 1]:
        scheduler.step(ds.to_tensor(metric))
        rates.append(scheduler())
    assert rates == [8, 8, 8, 4, 4, 4, 3, 3, 3]
