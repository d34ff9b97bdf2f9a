"""Closures, function calls, variable lifetimes and with / try blocks."""

import functools

import dy2stat as ds
from tests.conversion.support import case


@case(([0.5, 1.0], 0.8), ([0.5, 1.0], -0.8))
def closure_sees_later_assignment(x, rate):
    def decay(v):
        return v * ds.exp(-rate * v)

    before = decay(x)
    if rate < 0:
        rate = rate * rate
    return before + decay(x)


@case(([0.5, -1.0], 2), ([0.9, 0.7], 4))
def nonlocal_accumulator(x, n):
    total = ds.zeros([], dtype="float64")
    hits = 0

    def observe(value):
        nonlocal total, hits
        if value > 0.2:
            total = total + value * value
            hits += 1

    for _ in range(n):
        observe(x.mean())
        x = ds.cos(2 * x)
    return total, hits


def _iterate(step, done, value):
    while not done(value):
        value = step(value)
    return value


@case(([2.0, 1.0], 0.5), ([0.7, 0.4], 0.9), ([0.1, 0.2], 0.5))
def lambdas_as_arguments(x, gain):
    return _iterate(lambda v: gain * ds.tanh(v), lambda v: v.sum() < 0.6, x)


@case(([0.5, 1.5], 0.8), ([-0.5, -0.7], 0.8), ([0.1, 0.2], 0.8))
def function_returning_function(x, limit):
    def make_limiter(bound):
        def limiter(v):
            size = v.abs().max()
            if size > bound:
                return v * bound / size
            return v

        return limiter

    loose, tight = make_limiter(limit), make_limiter(limit / 4)
    return loose(x) * tight(x * x)


def _pairwise_soft_maximum(values):
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    left = _pairwise_soft_maximum(values[:half])
    right = _pairwise_soft_maximum(values[half:])
    if left > right:
        return left + ds.log(1 + ds.exp(right - left))
    return right + ds.log(1 + ds.exp(left - right))


@case([0.1, 0.9, 2.0, -1.0], [1.5, 0.2, -0.3, 0.4])
def recursion_bounded_by_python(x):
    return _pairwise_soft_maximum([x[i] for i in range(4)])


def _wrap_angle(angle):
    while angle > 3:
        angle = angle - 6
    while angle < -3:
        angle = angle + 6
    return angle


def _angular_cost(a, b):
    gap = _wrap_angle(a - b)
    if ds.abs(gap) < 1:
        return gap * gap
    return 2 * ds.abs(gap) - 1


@case((0.5, 0.2), (14.0, 0.3), (-5.0, 0.4))
def callees_hold_control_flow(a, b):
    return _angular_cost(a, b) * _angular_cost(2 * b, a)


def _odd_extension(fn):
    @functools.wraps(fn)
    def wrapper(t, *args, **kwargs):
        if t < 0:
            return -fn(-t, *args, **kwargs)
        return fn(t, *args, **kwargs)

    return wrapper


@_odd_extension
def _compress(t, knee=1.0):
    if t > knee:
        return knee + ds.log(t / knee)
    return t * t / knee


@case(0.3, 2.0, -0.3, -2.0)
def decorated_callee(t):
    return _compress(t, knee=0.5)


def _blend(*signals, gain=1.0, **options):
    mixed = sum(signals) * gain
    if mixed.sum() > options.get("ceiling", 10.0):
        mixed = options["squash"](mixed)
    return mixed


@case(([0.5, 1.0], [0.8, 0.3]), ([0.1, 0.2], [0.1, -0.3]))
def star_args_and_partial(x, y):
    options = {"ceiling": 1.0, "squash": ds.tanh}
    blend = functools.partial(_blend, gain=0.5, **options)
    return blend(*[x, y, x * y])


@case([1.0, 3.0, 2.5], [0.1, 0.3, 0.2])
def variable_local_to_one_branch(x):
    if x.max() > 1:
        centred = x - x.mean()
        spread = ds.sqrt((centred * centred).mean())
        x = centred / spread
    return x * ds.sin(x)


@case([1.0, 2.0], [0.2, 0.35], [0.01, 0.02])
def python_numbers_become_loop_carried(x):
    step, halvings, travelled = 1.1, 0, 0
    while (step * x).sum() > 0.2:
        travelled += step * (x * x).sum()
        step *= 0.3
        halvings += 1
    return x * x * step + travelled, step, halvings


@case([3.0, 5.0], [0.4, 0.7])
def no_grad_block(x):
    with ds.no_grad():
        scale = (x * x).sum()
        while scale > 2:
            scale = scale / 3
    return x * x * x / scale


@case([0.5, 1.0], [-0.5, 0.2])
def try_finally(x):
    log = {}

    def measured(v):
        try:
            if v.min() > 0:
                return ds.log(v)
            v = v * v
            return v + 1
        finally:
            log["size"] = (v * v).sum()

    return measured(x) * log["size"]
