"""Flags that follow from the trip number, and the selects that they feed."""

import numpy as np
import pytest

from dy2stat.executor.interpreter import Interpreter
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.gradients.reached_inputs import with_reach
from dy2stat.program.ir import literal
from dy2stat.program.loops.driver import shed_carries
from dy2stat.program.regions import cond, loop
from dy2stat.program.simplify import remove_dead_code, simplify
from dy2stat.program.simplify.selects import drop_repeated_selects
from dy2stat.program.verifier import verify
from tests.program.support import build

X, N = np.array(0.6), np.array(3)
COUNTS = [-1, 0, 1, 2, 3, 4, 7, 8, 9, 10, 16, 19]


def folded(program, inputs):
    """The folded program, after checking that no bit of its results has changed."""
    result = simplify(program)
    shed_carries(result)
    verify(result)
    result = simplify(result)
    drop_repeated_selects(result.body)
    remove_dead_code(result.body)
    verify(result)
    before, after = Interpreter(simplify(program)), Interpreter(result)
    for arrays in inputs:
        arrays = [*map(np.asarray, arrays)]
        for actual, expected in zip(after(*arrays), before(*arrays), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    return result


def flags_of_loops(program):
    """The carries and stacks that are flags or bit masks."""
    loops = [op for op in program.body.walk() if op.primitive is prim.loop]
    return [y for op in loops for y in op.results if y.dtype == bool or y.shape == (1,)]


def counted(x, n):
    return loop(lambda y, _: (True, [prim.tanh(y[0]) * x], []), [x], limit=n).carries[0]


def fixed(x, n):
    return counted(x, np.int64(5))


def until_small(x, n):
    def halve(y, _):
        return y[0] > 0.2, [prim.sin(y[0]) * x], []

    return loop(halve, [x], limit=n, proceed=x > 0).carries[0]


def branching(x, n):
    def step(y, _):
        return True, cond(y[0] > 0.3, lambda: [prim.sqrt(y[0]) * x * x], lambda: [x]), []

    return loop(step, [x], limit=n).carries[0]


def nested(x, n):
    return loop(lambda y, _: (True, [counted(y[0], n % 3)], []), [x], limit=n % 4).carries[0]


@pytest.mark.parametrize(
    ("function", "order", "folds"),
    [
        (counted, 3, True),
        (fixed, 3, True),
        (until_small, 3, True),
        (branching, 2, False),
        (nested, 2, False),
    ],
)
def test_derivatives_and_their_reach_are_unchanged(function, order, folds):
    def derivative(x, n):
        y = function(x, n)
        for _ in range(order):
            (y,) = gradients([y], [x])
        return y

    program = with_reach(build(derivative, X, N), 1, [0])
    assert flags_of_loops(simplify(program))
    inputs = [(x, n) for x in (0.9, -0.5) for n in (-1, 0, 1, 2, 3, 9)] + [(np.nan, 1), (np.inf, 2)]
    result = folded(program, inputs)
    if folds:
        assert not flags_of_loops(result)


@pytest.mark.parametrize("seed", range(25))
def test_random_circuits_of_flags(seed):
    """Loops in both directions read each other's stacks. Some flags toggle, or settle late."""
    rng = np.random.default_rng(seed)

    def pick(values):
        return values[rng.integers(len(values))]

    def gate(values):
        a, b, c = (pick(values) for _ in range(3))
        return pick([a, a, a | b, a & b, prim.xor(a, b), prim.not_(a), prim.where(a, b, c)])

    def circuits(n):
        flags, stacks, sums = [literal(np.True_), literal(np.False_), n > 0], [], []

        def body(state, items):
            code, *carries = state
            values = [*carries, *items, pick(flags)]
            output = gate(values)
            code = 2 * code + prim.cast(gate(values), dtype=code.dtype)
            return True, [code, gate(values), *carries[:-1]], [output]

        for _ in range(4):
            initial = [np.int64(0), *[pick(flags)] * pick([1, 2, 3, 9])]
            _, (code, *finals), (stack,) = loop(
                body, initial, stacks, limit=n, reverse=pick([True, False])
            )
            stacks += [stack, stack | pick(flags)]
            flags += [finals[-1], prim.sum_(prim.cast(stack, dtype=code.dtype), axes=(0,)) > 0]
            sums.append(code)
        return [*sums, *flags, *stacks]

    folded(build(circuits, N), [(n,) for n in COUNTS])


def test_a_flag_of_another_count_is_not_read_as_this_loops():
    def function(m, n):
        def shift(flags, items):
            return True, [np.True_, flags[0]], [prim.xor(flags[1], items[0]) if items else flags[1]]

        _, (_, twice), stacks = loop(shift, [np.False_] * 2, limit=m + n)
        _, finals, stacks = loop(shift, [twice, np.False_], stacks, limit=n)
        return [*finals, *stacks]

    folded(build(function, N, N), [(m, n) for m in range(3) for n in range(4)])


def test_a_select_goes_only_if_every_reader_selects_again():
    def function(x, flag):
        hidden, shown = prim.where(flag, x, 0.0), prim.where(flag, -x, 1.0)
        return prim.where(flag, prim.log(hidden) * shown, 0.0), shown

    program = build(function, X, np.array(True))
    result = folded(program, [(x, flag) for x in (2.0, np.nan) for flag in (True, False)])
    assert sum(op.primitive is prim.where for op in result.body.ops) == 2
