"""Learning rates that change. Pass one as an optimizer's `learning_rate`, and call its `step()`.

The count of steps and the rate are held in tensors, so `step()` can be part of a compiled function.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from dy2stat._core.operators import as_number
from dy2stat._core.promotion import convert
from dy2stat._core.state import at_once, call_user
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import require
from dy2stat.optimizer._scheduler import LRScheduler, check_setting
from dy2stat.program import primitives as prim
from dy2stat.program.types import FLOAT64
from dy2stat.static.nn import while_loop

__all__ = [
    "CosineAnnealingDecay",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LRScheduler",
    "LambdaDecay",
    "LinearLR",
    "LinearWarmup",
    "MultiStepDecay",
    "MultiplicativeDecay",
    "NaturalExpDecay",
    "NoamDecay",
    "OneCycleLR",
    "PiecewiseDecay",
    "PolynomialDecay",
    "ReduceOnPlateau",
    "StepDecay",
]


def _select(condition: bool, if_true: float, if_false: float) -> float:
    """A conditional expression that also takes traced numbers."""
    if not isinstance(condition, Tensor):
        return if_true if condition else if_false
    return as_number(prim.where(condition, convert(if_true, FLOAT64), convert(if_false, FLOAT64)))


def _along_cosine(start: float, end: float, share: float) -> float:
    """The point at this share of half a cosine wave."""
    angle = math.pi * share
    cosine = as_number(prim.cos(angle)) if isinstance(angle, Tensor) else math.cos(angle)
    return end + (start - end) * (1 + cosine) / 2


def _along_line(start: float, end: float, share: float) -> float:
    return start + (end - start) * share


def _log(number: float) -> float:
    return as_number(prim.log(number)) if isinstance(number, Tensor) else math.log(number)


class _Decay(LRScheduler):
    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        check_setting(gamma >= 0, f"{type(self).__name__}: gamma cannot be negative: {gamma}")
        self.gamma = float(gamma)
        super().__init__(learning_rate, last_epoch, verbose)


class ExponentialDecay(_Decay):
    """`learning_rate * gamma ** epoch`."""

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class NaturalExpDecay(_Decay):
    """`learning_rate * exp(-gamma * epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr * math.e ** (-self.gamma * self.last_epoch)


class InverseTimeDecay(_Decay):
    """`learning_rate / (1 + gamma * epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class StepDecay(_Decay):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self,
        learning_rate: float,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        check_setting(step_size > 0, f"StepDecay: step_size must be positive, not {step_size}")
        self.step_size = step_size
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(_Decay):
    """Multiplies the rate by `gamma` at each epoch in `milestones`."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.milestones = list(milestones)
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** sum(self.last_epoch >= m for m in self.milestones)


class PiecewiseDecay(LRScheduler):
    """`values[i]` until epoch `boundaries[i]`, and the last value from the last boundary on."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        check_setting(
            len(values) > len(boundaries),
            f"PiecewiseDecay: {len(boundaries)} boundaries need one more value, not {len(values)}",
        )
        self.boundaries, self.values = list(boundaries), list(values)
        super().__init__(values[0], last_epoch, verbose)

    def get_lr(self) -> float:
        rate = self.values[-1]
        for boundary, value in reversed(list(zip(self.boundaries, self.values))):
            rate = _select(self.last_epoch < boundary, value, rate)
        return rate


class PolynomialDecay(LRScheduler):
    """Falls to `end_lr` over `decay_steps` epochs. With `cycle`, it then starts over, lower."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        check_setting(min(decay_steps, power) > 0, "decay_steps and power must be positive")
        self.decay_steps, self.end_lr, self.power, self.cycle = decay_steps, end_lr, power, cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        epoch = self.last_epoch
        span: float = self.decay_steps
        if self.cycle:
            span = _select(epoch > span, -(-epoch // span) * span, span)
        left = _select(epoch < span, 1 - epoch / span, 0.0)
        return (self.base_lr - self.end_lr) * left**self.power + self.end_lr


class CosineAnnealingDecay(LRScheduler):
    """Falls to `eta_min` along half a cosine wave of `T_max` epochs, then rises again."""

    def __init__(
        self,
        learning_rate: float,
        T_max: int,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        check_setting(T_max > 0, f"CosineAnnealingDecay: T_max must be positive, not {T_max}")
        self.T_max, self.eta_min = T_max, float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return _along_cosine(self.base_lr, self.eta_min, self.last_epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls to `eta_min` along half a cosine wave of `T_0` epochs, and jumps back.

    Each fall takes `T_mult` times as long as the last. `step` also takes a fractional epoch.
    """

    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        check_setting(T_0 > 0, f"T_0 must be positive, not {T_0}")
        check_setting(T_mult >= 1, f"T_mult must be at least 1, not {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self._rate_at(self.last_epoch)

    def _rate_after_step(self, epoch: float | None) -> float:
        return super()._rate_after_step(epoch) if epoch is None else self._rate_at(epoch)

    def _rate_at(self, epoch: float) -> float:
        require(epoch >= 0, "the epoch cannot be negative")
        if self.T_mult == 1:
            return _along_cosine(self.base_lr, self.eta_min, epoch % self.T_0 / self.T_0)
        # `growth` is a power of T_mult at each restart, where the logarithm must not round down.
        growth = epoch / self.T_0 * (self.T_mult - 1) + 1
        restarts = (_log(growth) / math.log(self.T_mult) + 1e-12) // 1
        share = (growth / self.T_mult**restarts - 1) / (self.T_mult - 1)
        return _along_cosine(self.base_lr, self.eta_min, share)


class CyclicLR(LRScheduler):
    """Rises to `max_learning_rate` in `step_size_up` epochs, falls back, and repeats.

    The mode "triangular2" halves the height with each cycle, and "exp_range" multiplies it by
    `exp_gamma` with each epoch. `scale_fn` instead gives a factor on the height, from the number
    of the "cycle" or of the "iterations", as `scale_mode` says.
    """

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.step_size_up = step_size_up
        self.step_size_down = step_size_up if step_size_down is None else step_size_down
        check_setting(min(step_size_up, self.step_size_down) > 0, "the step sizes must be positive")
        check_setting(max_learning_rate >= 0, "max_learning_rate cannot be negative")
        modes = ("triangular", "triangular2", "exp_range")
        check_setting(
            scale_fn is not None or mode in modes, f"mode is one of {modes}, not {mode!r}"
        )
        check_setting(
            scale_mode in ("cycle", "iterations"), "scale_mode is 'cycle' or 'iterations'"
        )
        self.max_lr, self.mode, self.gamma = float(max_learning_rate), mode, float(exp_gamma)
        self.scale_fn, self.scale_mode = scale_fn, scale_mode
        super().__init__(base_learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        epoch, up, down = self.last_epoch, self.step_size_up, self.step_size_down
        cycles, place = epoch // (up + down), epoch % (up + down)
        height = _select(place <= up, place / up, (up + down - place) / down)
        if self.scale_fn is not None:
            height *= call_user(self.scale_fn, cycles + 1 if self.scale_mode == "cycle" else epoch)
        elif self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**epoch
        return _along_line(self.base_lr, self.max_lr, height)


class OneCycleLR(LRScheduler):
    """Rises from `max_learning_rate / divide_factor` to that maximum, then falls to the end rate.

    The rise takes the share `phase_pct` of `total_steps`. With `three_phase` the rate first falls
    back to its start in as many. `anneal_strategy` is "cos" or "linear".
    """

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        check_setting(
            min(total_steps, divide_factor) > 0, "total_steps and divide_factor must be > 0"
        )
        check_setting(end_learning_rate >= 0, "end_learning_rate cannot be negative")
        check_setting(0 <= phase_pct <= 1, f"phase_pct must be between 0 and 1, not {phase_pct}")
        check_setting(not three_phase or phase_pct < 0.5, "three phases need a phase_pct below 0.5")
        check_setting(anneal_strategy in ("cos", "linear"), "anneal_strategy is 'cos' or 'linear'")
        self.total_steps, self.anneal_strategy = total_steps, anneal_strategy
        first, peak = max_learning_rate / divide_factor, phase_pct * total_steps - 1
        back = [(2 * peak, first)] if three_phase else []
        last = (total_steps - 1, end_learning_rate)
        self._corners = [(0, first), (peak, max_learning_rate), *back, last]
        super().__init__(first, last_epoch, verbose)

    def get_lr(self) -> float:
        epoch = self.last_epoch
        require(epoch <= self.total_steps, f"OneCycleLR has only {self.total_steps} steps")
        along = _along_cosine if self.anneal_strategy == "cos" else _along_line
        rate = None
        for (start, first), (end, last) in reversed(list(pairwise(self._corners))):
            in_phase = along(first, last, (epoch - start) / (end - start)) if end != start else last
            rate = in_phase if rate is None else _select(epoch <= end, in_phase, rate)
        assert rate is not None
        return rate


class LinearLR(LRScheduler):
    """A factor on the rate goes from `start_factor` to `end_factor` in `total_steps` epochs."""

    def __init__(
        self,
        learning_rate: float,
        total_steps: int,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        check_setting(total_steps > 0, f"total_steps must be positive, not {total_steps}")
        check_setting(min(start_factor, end_factor) >= 0, "the factors cannot be negative")
        self.total_steps, self.start_factor, self.end_factor = total_steps, start_factor, end_factor
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        share = _select(self.last_epoch < self.total_steps, self.last_epoch / self.total_steps, 1.0)
        return self.base_lr * _along_line(self.start_factor, self.end_factor, share)


class NoamDecay(LRScheduler):
    """Rises linearly for `warmup_steps` epochs, then falls as `(d_model * epoch) ** -0.5`."""

    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        learning_rate: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        check_setting(min(d_model, warmup_steps) > 0, "d_model and warmup_steps must be positive")
        self.d_model, self.warmup_steps = d_model, warmup_steps
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        epoch = self.last_epoch
        peak_or_later = _select(epoch < self.warmup_steps, self.warmup_steps, epoch)
        return self.base_lr * self.d_model**-0.5 * epoch * peak_or_later**-1.5


class LinearWarmup(LRScheduler):
    """Goes from `start_lr` to `end_lr` in `warmup_steps` epochs, then follows `learning_rate`.

    That is a number, or another scheduler, whose epochs count from the end of the warm-up.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        check_setting(warmup_steps > 0, f"warmup_steps must be positive, not {warmup_steps}")
        self.learning_rate, self.warmup_steps = learning_rate, warmup_steps
        self.start_lr, self.end_lr = start_lr, end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        epoch, after = self.last_epoch, self.learning_rate
        warming = epoch < self.warmup_steps
        if isinstance(after, LRScheduler):
            call_user(after.step, (epoch - self.warmup_steps) * (1 - warming))
            after = after()
        ramp = (self.end_lr - self.start_lr) * epoch / self.warmup_steps + self.start_lr
        return _select(warming, ramp, after)


class LambdaDecay(LRScheduler):
    """`learning_rate * lr_lambda(epoch)`."""

    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * call_user(self.lr_lambda, self.last_epoch)


class MultiplicativeDecay(LambdaDecay):
    """Multiplies the rate by `lr_lambda(epoch)` at each epoch."""

    _is_under_way = False

    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        super().__init__(learning_rate, lr_lambda, last_epoch, verbose)
        self._is_under_way = True

    def get_lr(self) -> float:
        def multiply(epoch: int, rate: float) -> tuple[int, float]:
            return epoch + 1, rate * call_user(self.lr_lambda, epoch)

        last = self.last_epoch
        return while_loop(lambda epoch, _: epoch <= last, multiply, [1, self.base_lr])[1]

    def _rate_after_step(self, epoch: float | None) -> float:
        if epoch is None and self._is_under_way:  # One factor, not all since the start.
            return self.last_lr * call_user(self.lr_lambda, self.last_epoch)
        return super()._rate_after_step(epoch)


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for over `patience` epochs.

    Call `step(metric)` outside compiled functions, since it reads the metric.
    """

    _state_keys = (*LRScheduler._state_keys, "best", "num_bad_epochs", "cooldown_counter")

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        check_setting(mode in ("min", "max"), f"mode is 'min' or 'max', not {mode!r}")
        check_setting(threshold_mode in ("rel", "abs"), "threshold_mode is 'rel' or 'abs'")
        check_setting(factor < 1, f"factor must be below 1, not {factor}")
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.min_lr, self.epsilon = factor, min_lr, epsilon
        self.patience, self.cooldown, self.verbose = patience, cooldown, verbose
        self.base_lr = self.last_lr = float(learning_rate)
        self.best: float | None = None
        self.num_bad_epochs = self.cooldown_counter = 0

    @at_once()
    def step(self, metrics: float | Tensor, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take note of this epoch's metric."""
        metric = float(metrics._read("step()").item() if isinstance(metrics, Tensor) else metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
        elif self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        elif self.num_bad_epochs < self.patience:
            self.num_bad_epochs += 1
        else:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lowered = max(self.last_lr * self.factor, self.min_lr)
            if self.last_lr - lowered > self.epsilon:
                self.last_lr = lowered
                self._report()

    def _improves(self, metric: float) -> bool:
        if self.best is None:
            return True
        margin = self.threshold * (self.best if self.threshold_mode == "rel" else 1)
        return metric < self.best - margin if self.mode == "min" else metric > self.best + margin
