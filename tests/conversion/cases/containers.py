"""Lists, dicts, tuples and small record types that hold tensors."""

from collections import namedtuple
from dataclasses import dataclass

import dy2stat as ds
from tests.conversion.support import case


@case(([0.3, 0.9], 1), ([0.3, 0.9], 4))
def append_then_stack(x, n):
    history = []
    for _ in range(n):
        x = ds.sin(x) + 0.5 * x
        history.append(x)
    return ds.stack(history)


@case([2.0, 3.0], [0.9, 0.4], [0.1, 0.2])
def append_then_concat(x):
    pieces = [x]
    while x.sum() > 0.8:
        x = ds.log(1 + 0.5 * x)
        pieces.append(x)
    return ds.concat(pieces), len(pieces)


@case([0.5, -1.0, 2.0, 0.3], [-0.5, 1.5, -2.0, -0.3])
def conditional_append(x):
    kept = []
    for value in x:
        if value > 0:
            kept.append(ds.sqrt(value))
    return ds.stack(kept).mean()


@case((0.6, 2), (0.6, 5), (0.8, 0))
def list_read_and_popped_in_loop(t, n):
    values = [ds.ones_like(t), t]
    for _ in range(n):
        values.append(values[-1] * t + 0.5 * values[-2])
    total = ds.zeros_like(t)
    while len(values) > 1:
        total = total * t + values.pop()
    return total


@case(([0.4, 1.3], 0), ([0.4, 1.3], 2), ([0.4, 1.3], -2))
def list_indexed_by_tensor(x, choice):
    candidates = [ds.sin(x), x * x, ds.exp(-x)]
    return candidates[choice] * x


@case([0.4, 1.3], [-0.9, 0.2])
def dict_updated_in_branch(x):
    losses = {"fit": (x * x).mean(), "penalty": ds.zeros([], dtype="float64")}
    if x.min() < 0:
        losses["penalty"] = ds.exp(-x).sum()
        losses["fit"] *= 2
    losses["total"] = sum(losses.values())
    return losses


@case(([1.0, -0.5], 2), ([1.0, -0.5], 5), ([1.0, -0.5], 0))
def dict_as_loop_state(x, steps):
    state = {"position": x, "velocity": ds.zeros_like(x), "step": 0}
    while state["step"] < steps:
        state["velocity"] = 0.8 * state["velocity"] - 0.1 * state["position"] ** 3
        state["position"] = state["position"] + state["velocity"]
        state["step"] += 1
    return state["position"], state["step"]


Interval = namedtuple("Interval", ["low", "high"])


@case((0.2, 3.0), (0.5, 1.2), (1.0, 1.1))
def namedtuple_as_loop_state(a, b):
    span = Interval(a, b)
    while span.high - span.low > 0.3:
        middle = ds.sqrt(span.low * span.high)
        span = span._replace(low=middle, high=(middle + span.high) / 2)
    return span


@dataclass
class Ball:
    height: ds.Tensor
    speed: ds.Tensor
    bounces: int = 0


@case((1.0, 0.5, 3), (0.3, -1.0, 9))
def dataclass_mutated_in_loop(height, speed, steps):
    ball = Ball(height, speed)
    for _ in range(steps):
        ball.speed = ball.speed - 0.98 - 0.05 * ball.speed * ds.abs(ball.speed)
        ball.height = ball.height + 0.1 * ball.speed
        if ball.height < 0:
            ball.height, ball.speed = -ball.height, -0.8 * ball.speed
            ball.bounces += 1
    return ball.height, ball.speed, ball.bounces


@case([0.2, 0.5, 0.7, 1.1], [1.4, 0.5, 0.7, 0.3])
def tuples_and_unpacking(x):
    first, *middle, last = x
    if first < last:
        packed = ((first, last), middle[0])
    else:
        packed = ((last, first), middle[1])
    (low, high), pivot = packed
    return (pivot - low) / (high - low), [low * high, {"pivot": pivot}]


@case([0.5, -0.7, 1.2], [-0.5, 0.7, 0.2])
def comprehensions(x):
    rectified = [v if v > 0 else 0.1 * v for v in x]
    moments = {p: sum(v**p for v in rectified) for p in range(1, 5) if p != 3}
    pairs = [a * b for i, a in enumerate(rectified) for b in rectified[:i]]
    return ds.stack(pairs), moments[4] / moments[2] + moments[1]
