"""Long loops: how their cost grows with the trips, and what rolling and checkpoints cost.

Name `growth`, `cells` or `checkpoints` to run only those.
"""

import re
import sys
import time
from functools import partial
from unittest import mock

import numpy as np

import dy2stat as ds
from dy2stat._tracer.operators import long_loops

F = ds.nn.functional


def measure(function, *arguments, repeat=15, clock=time.perf_counter):
    """The seconds of the first call and of the fastest later one, and the compiled function."""
    compiled, times = ds.to_static(function, full_graph=True), []
    for _ in range(1 + repeat):
        start = clock()
        compiled(*arguments)
        times.append(clock() - start)
    return times[0], min(times[1:]), compiled


def tensors(*shapes, scale=0.1):
    rng = np.random.default_rng(0)
    arrays = [scale * rng.normal(size=shape).astype("float32") for shape in shapes]
    return [ds.to_tensor(array, stop_gradient=False) for array in arrays]


def differentiated(function, order=1):
    """The gradients of the loss, or for order 2, those of their squared norm."""

    def step(*inputs):
        grads = ds.grad(function(*inputs), inputs, create_graph=order > 1)
        return grads if order == 1 else ds.grad(sum(g.square().sum() for g in grads), inputs)

    return step


def append(series, w):
    h, kept = series[0], []
    for _ in range(len(series)):
        h = ds.tanh(h @ w + 0.1)
        kept.append(h)
    return ds.stack(kept).square().mean()


def last_state(series, w):
    states = [series[0]]
    for _ in range(len(series)):
        states.append(ds.tanh(states[-1] @ w + 0.1))
    return ds.stack(states).square().mean()


def read_rows(series, w):
    h, loss = series[0], 0
    for t in range(len(series) - 1):
        h = ds.tanh(h @ w + series[t])
        loss = loss + (h - series[t + 1]).square().sum()
    return loss


def write_rows(series, w):
    out = ds.zeros_like(series)
    for t in range(1, len(series)):
        out[t] = ds.tanh(out[t - 1] @ w + series[t])
    return out.square().mean()


def at_times(series, w):
    h, kept = series[0], []
    for t in range(len(series)):
        h = ds.tanh(h @ w + 0.1)
        if t % 10 == 0:
            kept.append(h - series[t])
    return ds.stack(kept).square().mean()


def growth():
    """In processor time on one thread, which other work on the machine disturbs least."""
    threads, timed = ds.get_num_threads(), partial(measure, clock=time.process_time)
    ds.set_num_threads(1)
    measure(differentiated(append), *tensors((100, 8), (8, 8)))  # the back end is loaded once
    print("pattern, order: first call and step at 1,000 and 10,000 trips of a 16-vector")
    for pattern in (append, last_state, read_rows, write_rows, at_times):
        for order in (1, 2):
            step = differentiated(pattern, order)
            short, long = (timed(step, *tensors((n, 16), (16, 16)))[:2] for n in (1000, 10_000))
            print(
                f"  {pattern.__name__:11}{order}  {short[0]:5.2f} s {long[0]:5.2f} s"
                f"  {short[1] * 1e3:6.2f} ms {long[1] * 1e3:6.2f} ms"
            )
    ds.set_num_threads(threads)


def lstm(series, inward, recurrent, bias):
    h = c = ds.zeros([series.shape[0], recurrent.shape[0]])
    outputs = []
    for t in range(series.shape[1]):
        i, f, o, g = ds.split(series[:, t] @ inward + h @ recurrent + bias, 4, axis=1)
        c = F.sigmoid(f) * c + F.sigmoid(i) * ds.tanh(g)
        h = F.sigmoid(o) * ds.tanh(c)
        outputs.append(h)
    return ds.stack(outputs).square().mean()


def extended_kalman(series, motion, drift, noise):
    mean, covariance, loss = ds.ones([6, 1]), ds.eye(6), 0
    for observed in series:
        mean = ds.tanh(motion @ mean)
        slope = (1 - mean * mean) * motion
        covariance = slope @ covariance @ slope.T + drift @ drift.T
        root = ds.linalg.cholesky(covariance[:3, :3] + noise @ noise.T + ds.eye(3))
        miss = ds.linalg.triangular_solve(root, observed - mean[:3], upper=False)
        gain = ds.linalg.triangular_solve(root, covariance[:3], upper=False)
        mean, covariance = mean + gain.T @ miss, covariance - gain.T @ gain
        loss = loss + miss.square().sum() + ds.log(ds.diagonal(root)).sum()
    return loss


def cells():
    print("100 trips and their gradient: first call and step, rolled and then unrolled")
    cases = {"extended Kalman filter": (extended_kalman, (100, 3, 1), (6, 6), (6, 6), (3, 3))}
    for batch, width in ((1, 128), (16, 48), (64, 32), (512, 16), (32, 256)):
        shapes = (batch, 100, 24), (24, 4 * width), (width, 4 * width), (4 * width,)
        cases[f"LSTM, {batch} rows of {width}"] = lstm, *shapes
    for name, (function, *shapes) in cases.items():
        step, inputs = differentiated(function), tensors(*shapes)
        both = [measure(step, *inputs)]
        with mock.patch.multiple(long_loops, _MANY_TRIPS=10**9, _MANY_OPS=10**9):
            both.append(measure(step, *inputs))
        print(f"  {name:24}", *(f"{first:6.2f} s {best * 1e3:7.2f} ms" for first, best, _ in both))


def wave(speed, pulse):
    now = before = ds.zeros_like(speed)
    traces = []
    for push in pulse:
        wide = F.pad(now, [1, 1, 1, 1])
        curve = wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:] - 4 * now
        now, before = 2 * now - before + (0.25 + speed * speed) * curve + 1e-3 * push, now
        traces.append(now[2])
    return ds.stack(traces).square().mean()


def checkpoints():
    print("the gradient through a wave on 256 x 256 points: time a step, and peak memory")
    for steps, budget in ((500, None), (8000, None), (8000, 2**32)):
        usual = ds.get_tape_budget()
        ds.set_tape_budget(budget or usual)
        _, best, compiled = measure(differentiated(wave), *tensors((256, 256), (steps,)), repeat=3)
        ds.set_tape_budget(usual)
        peak = int(re.search(r"peak memory: ([\d,]+)", compiled.explain())[1].replace(",", ""))
        kept = "checkpoints" if "checkpoint" in compiled.explain() else "whole tape"
        print(f"  {steps:5} steps, {kept:12}{best / steps * 1e6:6.0f} µs {peak / 1e6:6.0f} MB")


if __name__ == "__main__":
    for each in (growth, cells, checkpoints):
        if each.__name__ in sys.argv[1:] or not sys.argv[1:]:
            each()
