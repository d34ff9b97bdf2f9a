"""Long loops of two tensors: those that roll, and those that cannot."""

import collections
import math

import numpy as np
import pytest

import dy2stat as ds
from tests.conversion.support import pattern

TRIPS = 60
ROLLED, UNROLLED = [], []
TIMES = np.linspace(0, 1, TRIPS)
TABLE = pattern((TRIPS, 3), 5)
RATES = [0.01 * t for t in range(TRIPS)]
State = collections.namedtuple("State", "position velocity")


def rolls(function):
    ROLLED.append(function)
    return function


def unrolls(reason):
    """The line that prevents rolling ends in a comment that says so."""

    def register(function):
        UNROLLED.append(pytest.param(function, reason, id=function.__name__))
        return function

    return register


@rolls
def over_a_range(x, series):
    total = 0.0
    for t in range(TRIPS):
        x = ds.tanh(x + series[t])
        total = total + x.sum()
    return x, total, t


@rolls
def over_a_range_of_a_tensor(x, series):
    for _ in range(ds.to_tensor(TRIPS)):
        x = ds.sin(x) + series[0]
    return x


@rolls
def backwards_in_steps(x, series):
    for t in reversed(range(3, 3 * TRIPS, 3)):
        x = ds.sin(x) + series[t // 3] / t
    return x, t


@rolls
def over_rows(x, series):
    for row in series:
        x = ds.tanh(x * row + 1)
    return x, row


@rolls
def over_reversed_rows(x, series):
    for row in reversed(series):
        x = ds.tanh(x * row + 1)
    return x


@rolls
def over_zip_and_enumerate(x, series):
    for i, (early, late) in enumerate(zip(series, series.flip(0)), start=2):
        x = ds.sin(x) + (late - early) / i
    return x, i


@rolls
def over_a_strict_zip(x, series):
    for rate, row in zip(RATES, series, strict=True):
        x = ds.sin(x) + rate * row
    return x, rate


@rolls
def over_a_list_of_tensors(x, series):
    for row in (series * 2).unbind(0):
        x = ds.sin(x) + row
    return x


@rolls
def over_arrays(x, series):
    for t, time in enumerate(TIMES):
        x = ds.sin(x) * np.cos(time) + ds.to_tensor(TABLE[t]) * TABLE[t, 0] + ds.to_tensor(time)
    return x + series[0], time


@rolls
def in_a_comprehension(x, series):
    return ds.stack([ds.sin(x * row) for row in series])


@rolls
def in_a_sum(x, series):
    return sum(ds.sin(x * series[t]) for t in range(TRIPS))


@rolls
def nested(x, series):
    states, steps = [], 0
    for row in series:
        for k in range(50):
            x = x + 0.01 * ds.sin(x * row + k)
            states.append(x)
        steps += 50
    return ds.stack(states).mean(0), len(states), steps


@rolls
def with_a_break_on_a_tensor(x, series):
    for row in series:
        x = x + row * row
        if x.sum() > 30:
            break
    return x


@rolls
def with_a_break_on_the_counter(x, series):
    states = []
    for t in range(1000):
        if t == 40:
            break
        x = ds.sin(x) + series[t]
        states.append(x)
    else:
        x = -x
    return ds.stack(states).reshape([t, 3]), x


@rolls
def with_a_return(x, series):
    for t in range(TRIPS):
        x = ds.sin(x) + series[t]
        if t == 50:
            return x, t
    return None


@rolls
def with_continue(x, series):
    for t in range(TRIPS):
        if t % 3 == 0:
            continue
        x = ds.sin(x) + series[t]
    return x


@rolls
def as_a_while(x, series):
    time, states = 0.0, []
    while time < 0.7:
        x = x + 0.01 * (series[0] * math.cos(time) - x)
        time += 0.01
        states.append(x)
    return ds.stack(states), time, len(states)


@rolls
def reading_the_last_states(x, series):
    states = [x, x * 2]
    for row in series:
        states.append(ds.sin(states[-1]) - 0.3 * states[-2] + row)
    return ds.stack(states), states[-1], len(states)


@rolls
def writing_rows(x, series):
    out = ds.zeros_like(series)
    out[0] = x
    for t in range(1, TRIPS):
        out[t] = ds.sin(out[t - 1]) + series[t]
    return out


@rolls
def keeping_every_seventh(x, series):
    kept, times = [], []
    for t in range(TRIPS):
        x = ds.sin(x) + series[t]
        if t % 7 == 0:
            kept.append(x)
            times.append(t * 0.5)
    return ds.stack(kept).reshape([len(kept), -1]), times


@rolls
def treating_the_first_trip_apart(x, series):
    for t in range(TRIPS):
        if t == 0:
            before = None
        else:
            x = ds.sin(x) + before
        before = series[t]
    return x


@rolls
def sliding_a_window(x, series):
    for t in range(len(series) - 3):
        x = ds.sin(x) + series[t : t + 4].mean(0) + series[:, 1][t]
    return x


@rolls
def settling_after_two_trips(x, series):
    last = before = 0.0
    for row in series:
        last, before = ds.sin(x * row + before) + last * 0.5, last
    return last, before


@rolls
def with_grad_inside(x, series):
    for row in series:
        (slope,) = ds.grad((ds.sin(x) * row).sum(), x, create_graph=True)
        x = x - 0.1 * slope
    return x


@rolls
def with_grad_after(x, series):
    y = x
    for row in series:
        y = y + 0.1 * ds.sin(y * row)
    return ds.grad(y.sum(), [x, series], create_graph=True)


@rolls
def with_a_record(x, series):
    state = {"body": State(x, 0 * x)}
    for row in series:
        position, velocity = state["body"]
        state["body"] = State(position + 0.1 * velocity, velocity - 0.1 * position * row)
    return state


@rolls
def going_through_its_list_again(x, series):
    states = []
    for row in series:
        x = ds.sin(x) + row
        states.append(x)
    return ds.stack([(state - row) ** 2 for state, row in zip(states, series)])


@rolls
def with_pairs_taken_apart(x, series):
    pairs = []
    for row in series:
        x = ds.sin(x) + row
        pairs.append((x, x.sum()))
    states, sums = zip(*pairs)
    return ds.vstack(states), ds.hstack(states), ds.add_n(states), ds.vstack(sums), ds.hstack(sums)


@rolls
def with_modular_ints(x, series):
    seed = 7
    for _ in range(TRIPS):
        seed = seed * 1103515245 % 2**31
        x = ds.sin(x) + series[seed % TRIPS]
    return x, seed


@rolls
def cycling_through_functions(x, series):
    for t in range(TRIPS):
        x = (ds.sin, ds.cos, ds.tanh)[t % 3](x) + series[t]
    return x


@rolls
def with_an_infinite_slope_in_a_variable_that_is_overwritten(x, series):
    for t in range(TRIPS):
        root = ds.sqrt(x * x * abs(t - 20))
        x = x + 0.01 * series[t]
    return root


@rolls
def with_an_infinite_slope_in_an_item_that_is_not_read(x, series):
    roots = [ds.sqrt(x * x * abs(t - 20)) + series[t] for t in range(len(series))]
    return roots[-1] + ds.stack(roots[30:40]).sum(0) + roots[7]


@unrolls("cannot be a key")
def with_the_counter_as_a_key(x, series):
    states = {}
    for t in range(TRIPS):
        states[t] = x = ds.sin(x) + series[t]  # prevents it
    return states[30]


@unrolls("a size differs")
def with_a_growing_slice(x, series):
    for t in range(1, TRIPS):
        x = ds.sin(x) + series[:t].mean(0)  # prevents it
    return x


@unrolls("a tensor of")
def with_a_growing_tensor(x, series):
    for row in series:  # prevents it
        x = ds.concat([x, ds.sin(row + x[-1])])
    return x


@unrolls("raises on some trip")
def with_a_large_power(x, series):
    for t in range(80):
        x = x + series[0] / 2**t  # prevents it
    return x


@unrolls("outgrows 64 bits")
def with_large_sums(x, series):
    a, b = 1, 1
    for _ in range(100):  # prevents it
        a, b = b, a + b
        x = ds.sin(x) + series[0]
    return x, b


@unrolls("a Python int")
def with_an_int_or_a_float(x, series):
    for t in range(TRIPS):
        scale = 1 if t % 2 else 0.5  # prevents it
        x = ds.sin(x) + series[t] * scale
    return x, scale


@unrolls("needs the data")
def with_the_counter_as_an_axis(x, series):
    square = x[:, None] * series[0]
    for t in range(TRIPS):
        square = ds.sin(square + square.mean(t % 2))  # prevents it
    return square


@unrolls("from Python")
def with_numpy_on_the_counter(x, series):
    for t in range(TRIPS):
        x = ds.sin(x) + series[t] * np.interp(t, [0, TRIPS], [1, 2])  # prevents it
    return x


@unrolls("from Python")
def with_a_method_of_float(x, series):
    for t in range(TRIPS):
        x = ds.sin(x) + series[t] * (t / 4).is_integer()  # prevents it
    return x


@unrolls("item of a list")
def with_grad_by_an_item(x, series):
    states = []
    for row in series:
        x = x + 0.1 * ds.sin(x * row)
        states.append(x)
    return ds.grad(x.sum(), states[30], create_graph=True)  # prevents it


@unrolls("registers a hook")
def with_hooks(x, series):
    for row in series:
        x = ds.sin(x) + row
        x.register_hook(lambda grad: grad * 0.9)  # prevents it
    return x


@unrolls("assign to the items")
def filling_a_list(x, series):
    states = [None] * TRIPS
    for t in range(TRIPS):
        states[t] = x = ds.sin(x) + series[t]  # prevents it
    return ds.stack(states)


@unrolls("only Python")
def over_a_generator(x, series):
    for row in (row * 2 for row in series):  # prevents it
        x = ds.sin(x) + row
    return x
