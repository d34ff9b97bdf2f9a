"""A line search for the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

import math
from collections.abc import Callable
from typing import NamedTuple

from dy2stat.program.types import Array

_DECREASE, _CURVATURE = 1e-4, 0.9
_MOST_TRIALS = 25


class Trial(NamedTuple):
    """The loss at some distance along the search direction."""

    step: float
    loss: float
    slope: float
    grad: Array


Evaluate = Callable[[float], Trial]


def strong_wolfe(evaluate: Evaluate, start: Trial, step: float, resolution: float) -> Trial:
    """A point with a lower loss and a flatter slope than `start`, or else the best one found.

    Steps closer together than `resolution` are not worth telling apart.
    """
    previous, trial = start, evaluate(step)
    for used in range(_MOST_TRIALS):
        if not _decreases(start, trial) or (used > 1 and trial.loss >= previous.loss):
            return _zoom(evaluate, start, previous, trial, resolution, _MOST_TRIALS - used)
        if _is_flat(start, trial):
            return trial
        if trial.slope >= 0:
            return _zoom(evaluate, start, previous, trial, resolution, _MOST_TRIALS - used)
        nearest = trial.step + 0.01 * (trial.step - previous.step)
        previous, trial = trial, evaluate(_interpolate(previous, trial, nearest, 10 * trial.step))
    return trial if _decreases(start, trial) else previous


def _zoom(
    evaluate: Evaluate, start: Trial, best: Trial, other: Trial, resolution: float, trials: int
) -> Trial:
    """Narrow down an interval that is known to hold an acceptable step."""
    hugged_an_end = False
    for _ in range(trials):
        if other.loss < best.loss and math.isfinite(other.slope):
            best, other = other, best
        low, high = sorted((best.step, other.step))
        if high - low < resolution:
            break
        step = _interpolate(best, other, low, high)
        # One step very near an end is allowed. A second in a row would be crawling.
        inside = min(max(step, low + 0.1 * (high - low)), high - 0.1 * (high - low))
        hugged_an_end = step != inside and not hugged_an_end and low < step < high
        trial = evaluate(step if hugged_an_end else inside)
        if not _decreases(start, trial) or trial.loss >= best.loss:
            other = trial
        elif _is_flat(start, trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.step - best.step) >= 0 else other
    return best


def _decreases(start: Trial, trial: Trial) -> bool:
    """False for a NaN too, so the search backs away from one."""
    bound = start.loss + _DECREASE * trial.step * start.slope
    return trial.loss <= bound and math.isfinite(trial.slope)


def _is_flat(start: Trial, trial: Trial) -> bool:
    return abs(trial.slope) <= -_CURVATURE * start.slope


def _interpolate(a: Trial, b: Trial, low: float, high: float) -> float:
    """Where the cubic through two trials is least, within bounds; failing that, their middle."""
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        root = math.copysign(math.sqrt(bend * bend - a.slope * b.slope), b.step - a.step)
        step = b.step - (b.step - a.step) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        step = math.nan
    return min(max(step, low), high) if math.isfinite(step) else (low + high) / 2
