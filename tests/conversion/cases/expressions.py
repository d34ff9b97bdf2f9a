"""Boolean operators, conditional expressions and built-in functions."""

import dy2stat as ds
from tests.conversion.support import case


@case((0.5, 0.8), (0.5, -0.8), (-0.5, 2.8), (-0.5, 0.8))
def and_or_not(a, b):
    if (a > 0 and b > 0) or not b < 2:
        return ds.exp(a * b)
    return a * a * b


@case([0.9, 0.5, -0.2, 0.7], [0.9, 0.5, 0.2, 0.7], [-0.9, 0.5, 0.2, 0.7])
def and_guards_index(x):
    product = ds.ones([], dtype="float64")
    i = 0
    while i < len(x) and x[i] > 0:
        product = product * x[i]
        i += 1
    return product, i


@case(([0.4, -0.6, 0.8], 2), ([0.4, -0.6, 0.8], 1), ([0.4, -0.6, 0.8], 7))
def or_guards_index(x, i):
    if i >= x.shape[0] or x[i] < 0:
        return ds.cos(x)
    return x * x[i]


@case(([0.5, 1.5], 3, 2), ([0.5, 1.5], 0, 2), ([0.5, 1.5], 4, 0))
def boolean_operators_give_an_operand(x, count, fallback):
    divisor = count or fallback
    extra = count and fallback
    return x * x / divisor.astype(x.dtype), extra


@case((0.4, 0.0, 1.0), (-0.4, 0.0, 1.0), (1.4, 0.0, 1.0))
def chained_comparison(t, low, high):
    if low <= t < high:
        u = (t - low) / (high - low)
        return u * u * (3 - 2 * u)
    return ds.tanh(t - low)


@case((0.3, 1.0), (2.5, 1.0), (-2.5, 1.0))
def conditional_expression(r, delta):
    sign = 1 if r > 0 else -1
    return 0.5 * r * r if sign * r < delta else delta * (sign * r - 0.5 * delta)


@case([2.0, 3.0], [0.9, 0.6], [0.1, 0.3])
def walrus(x):
    while (energy := (x * x).sum()) > 1:
        x = x / (1 + 0.1 * energy)
    if (peak := x.max()) > 0.5:
        x = x * peak
    return x, energy


def _activate(x, spec):
    match spec:
        case "tanh":
            return ds.tanh(x)
        case ("leaky", slope):
            if x.mean() > 0:
                return x
            return slope * x
        case {"power": int(power)} if power > 1:
            return x**power
        case _:
            raise ValueError(f"unknown activation {spec!r}")


@case([0.6, 0.9], [-0.6, 0.2])
def match_on_python_values(x):
    for spec in ("tanh", ("leaky", 0.25), {"power": 2}):
        x = _activate(x, spec)
    return x


@case(([0.0, 1.0, 4.0, 2.0], 0.2), ([0.0, 1.0, 4.0, 2.0], 0.85))
def len_and_int(table, u):
    position = u * (len(table) - 1)
    cell = int(position)
    fraction = position - cell
    return table[cell] * (1 - fraction) + table[cell + 1] * fraction


@case([1.0, -3.0], [0.2, 0.4])
def float_and_bool(x):
    peak = float(x.abs().max())
    large = bool(peak > 1)
    if large:
        x = x / peak
    return x * x * peak, large


@case((0.4, -1.5, 1.0), (-2.4, 0.5, 1.0), (0.3, 0.6, 1.0))
def abs_min_max(a, b, cap):
    larger = max(abs(a), abs(b))
    return min(larger, cap) * min(a, b, cap) * max(a, 0.1)


@case([0.5, 0.2, 0.9], [0.5, -0.2, 0.9], [0.5, -0.2, -3.0])
def sum_any_all(x):
    if all(v > 0 for v in x):
        return sum(ds.log(v) for v in x)
    if any(v < -1 for v in x):
        return sum([v * v for v in x], x[0])
    return sum(x) ** 2


@case(([0.5, -0.2, 0.9], [1.0, 2.0, 0.5]), ([-0.5, 0.2, 0.9], [1.0, 2.0, -0.5]))
def zip_enumerate_reversed(x, w):
    terms = []
    for rank, (value, weight) in enumerate(zip(x, w, strict=True), start=1):
        terms.append(value * weight if value * weight > 0 else value / rank)
    result = 0.0
    for term in reversed(terms):
        result = result * x[0] + term
    return result


@case(([0.5, 1.1], 3), ([0.5, 1.1], 2), ([0.5, 1.1], 1))
def membership_and_assert(x, kind):
    assert x.ndim == 1, "expected a vector"
    assert kind > 0, "kinds are numbered from 1"
    if kind in (1, 3):
        return ds.sin(x)
    return x * x
