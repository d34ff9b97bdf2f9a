"""Values that exist, or are tensors, only on some paths."""

import enum
import types

import dy2stat as ds
from tests.conversion.support import case


@case(([0.5, 1.0], 3), ([0.5, 1.0], 1), ([0.5, 1.0], 0))
def none_until_first_iteration(x, n):
    previous = None
    for _ in range(n):
        if previous is not None:
            x = x + 0.5 * previous
        previous = ds.sin(x)
    return x, previous


@case([0.2, 0.9, 0.4], [0.8, 0.1, 0.3])
def running_best(x):
    best = None
    for i in range(ds.argmax(x) + 2):
        if best is None or x[i] > best:
            best = x[i]
    return best * best


def _cell(x, state=None):
    if state is None:
        state = ds.zeros_like(x), ds.ones_like(x)
    h, c = state
    return ds.tanh(x + h * c), c * x


@case(([0.5, 1.0], 3), ([0.5, 1.0], 1))
def state_starts_as_none(x, n):
    state = None
    for _ in range(n):
        state = _cell(x, state)
    return state[0] + state[1]


@case(0.5, -0.5)
def returns_none_on_one_path(t):
    if t > 0:
        return t * t


@case(0.5, -0.5)
def set_and_read_under_one_condition(t):
    if t > 0:
        root = ds.sqrt(t)
    y = t * t
    if t > 0:
        y = y * root
    return y


class Phase(enum.Enum):
    HOT = 1
    COLD = 2


@case(0.5, -0.5, 3.0)
def strings_and_enums(t):
    status, phase = "plain", Phase.COLD
    if t > 1:
        status, phase = "large", Phase.HOT
    elif t < 0:
        status = "negative"
    y = t * 2 if status == "plain" else t * t
    return (y * t if phase is Phase.HOT else y), status, phase, status.upper()


@case(0.5, -0.5)
def function_chosen_by_tensor(t):
    activate = ds.tanh if t > 0 else (lambda v: v * v * v)
    return activate(t) * t


@case((0.5, 0), (0.5, 2), (0.5, -2))
def list_of_functions_indexed_by_tensor(t, k):
    return [ds.sin, ds.exp, lambda v: v * t][k](t) * {0: 1.5, 2: 2.5, -2: 3}[int(k)]


@case([0.5, 1.5], [-0.5, 0.2])
def returning_arm_changes_rank(x):
    for _ in range(2):
        if x.sum() > 1:
            x = x.sum()
            return x * x
        x = ds.sin(x)
    return x.mean()


@case(([0.5, 1.5], 2), ([0.5, 1.5], 0))
def closure_made_in_loop(x, n):
    for _ in range(n):
        scale = ds.cos(x)

        def scaled(v):
            return v * scale  # noqa: B023

        x = scaled(x) + (lambda: scaled(x))()
    return x


@case(0.5, -0.5)
def attribute_set_on_one_path(t):
    notes = types.SimpleNamespace()
    if t > 0:
        notes.weight = t * t
    return t * getattr(notes, "weight", t), hasattr(notes, "weight")
