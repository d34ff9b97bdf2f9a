"""Lists and iterables whose length a tensor decides."""

import itertools

import dy2stat as ds
from tests.conversion.support import case


@case(([0.5, 1.0], 3), ([0.5, 1.0], 0))
def list_is_returned(x, n):
    path = [(0, x)]
    for step in range(n):
        x = ds.sin(x)
        path.append((step + 1, x))
    return path


@case(([0.5, 1.0], 3), ([0.5, 1.0], 1))
def comprehension_over_dynamic_range(x, n):
    powers = [x ** (k + 1) for k in range(n)]
    return ds.stack(powers, axis=1), sum(p * p for p in powers), max(p.sum() for p in powers)


@case([0.5, -1.0, 2.0], [-0.5, 1.0, -2.0])
def comprehension_with_filter(x):
    kept = [v * v for v in x if v > 0]
    return sum(kept) / len(kept), kept[-1], kept[0]


@case(([0.5, 1.0], 4), ([0.5, 1.0], 2))
def forward_then_backward_sweep(x, n):
    states = []
    for _ in range(n):
        x = ds.cos(x)
        states += [x, x * x]
    total = 0
    for i, (a, b) in enumerate(zip(reversed(states), states[1:]), start=1):
        total = total + a * b / i
    return total, ds.concat(states[::2])


@case(([0.5, 1.0], 3), ([0.5, 1.0], 1))
def appended_in_nested_loops(x, n):
    found = []
    for i in range(n):
        for j in range(i + 1):
            found.append(x * x * (i - j))
    return ds.stack(found)


@case(([0.5, 1.0], 3), ([0.5, 1.0], 0))
def history_in_a_dict(x, n):
    history = {"loss": [], "steps": 0}
    for _ in range(n):
        x = x * x
        history["loss"].append(float(x.sum()))
        history["steps"] += 1
    return x, history, bool(history["loss"])


@case((0.5, 4), (0.5, 1))
def list_item_assigned_by_tensor(t, n):
    slots = [t, t * t, ds.sin(t)]
    for i in range(n):
        slots[i % 3] = slots[(i + 1) % 3] * t
    return slots


@case((0.5, 5), (0.5, 1))
def sliding_window_list(t, n):
    window = [t, t]
    for _ in range(n):
        window.append(window[0] * window[1] + t)
        window.pop(0)
    return window


@case(2.0, 50.0)
def long_range_with_break(a):
    root = a
    for step in range(1_000_000):  # noqa: B007
        root = (root + a / root) / 2
        if abs(root * root - a) < 1e-6:
            break
    return root, step


@case(0.2, 0.7)
def long_range_that_must_be_unrolled(t):
    weights = {f"w{i}": 1 + i / 10 for i in range(12)}
    for i in range(12):
        t = t * weights[f"w{i}"]
        if t > 2:
            break
    return t * t


@case(0.2, 3.0)
def endless_counter(t):
    for k in itertools.count(2):
        t = t * k
        if t > 10:
            return t * t, k
    return None


@case((0.5, 3), (0.5, 1))
def list_unpacked_and_reversed(t, n):
    items = [t]
    for i in range(n):
        items.append(t * t * i)
    items.reverse()
    first, *middle, last = items
    a, b = items[-2:]
    return first * a, middle, last * b, ds.to_tensor([float(x) for x in items])
