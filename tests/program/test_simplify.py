"""Each rewrite, as the ops that are left of a small program. `run` checks its results too."""

import numpy as np
import pytest

from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.ir import literal
from dy2stat.program.regions import cond, loop
from dy2stat.program.simplify import simplify
from dy2stat.program.types import type_of
from tests.program.support import build, run, total, unknown

X = np.array([[0.5, np.nan, -2.0], [np.inf, 1.5, 3.0]])
Y = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])


def swap(x):
    return prim.transpose(x, perm=(1, 0))


def product(a, b):
    return prim.matmul(a, b, transpose_a=False, transpose_b=False)


def columns(x, start, length):
    return prim.slice_(x, axis=1, step=1, sizes=(start, length))


def names(block):
    return " ".join(op.primitive.name for op in block.ops if op.primitive is not prim.constant)


REWRITES = {
    "equal ops merge": (lambda x, y: prim.sin(x * y) + prim.sin(y * x), "mul sin add"),
    "constants fold": (lambda x, y: x * prim.exp(literal(1.0) + 2), "mul"),
    "dead code goes": (lambda x, y: [prim.sin(x), prim.cos(y)][0], "sin"),
    "neutral operands go": (lambda x, y: (x * 1 + 0) / 1 - 0, ""),
    "zero times NaN stays": (lambda x, y: 0 * x + (x - x), "mul sub add"),
    "a seed of ones goes": (lambda x, y: gradients([total(prim.sin(x))], [x]), "cos"),
    "signs cancel": (lambda x, y: y + -x * -y - -x, "mul add add"),
    "small powers multiply": (lambda x, y: prim.integer_pow(x, exponent=5), "mul mul mul"),
    "transposes cancel": (lambda x, y: swap(swap(x)), ""),
    "a product takes transposes in": (lambda x, y: product(swap(y), y), "matmul"),
    "an outer product is elementwise": (
        lambda x, y: product(columns(x, 0, 1), prim.reshape(y, sizes=(1, 6))),
        "slice reshape mul",
    ),
    "a slice of a join is its piece": (lambda x, y: columns(prim.concat(x, y, axis=1), 3, 3), ""),
    "broadcasts come last": (
        lambda x, y: prim.exp(prim.broadcast(x, sizes=(4, 2, 3))),
        "exp broadcast",
    ),
    "a known index is a slice": (lambda x, y: prim.take(x, np.int64(-1), axis=0), "slice reshape"),
    "a condition is tested once": (
        lambda x, y: prim.where(x < y, prim.where(x < y, x, y), prim.where(x < y, y, -x)),
        "lt neg where",
    ),
    "a choice of true or false is the condition": (
        lambda x, y: prim.where(x < y, np.True_, np.False_),
        "lt",
    ),
    "a known branch is inlined": (
        lambda x, y: cond(prim.dim(x, axis=0) > 1, lambda: [-x], lambda: [x * y]),
        "neg",
    ),
}


@pytest.mark.parametrize(("function", "expected"), REWRITES.values(), ids=REWRITES)
def test_rewrite(function, expected):
    program = build(function, X, Y)
    run(program, X, Y)
    assert names(simplify(program).body) == expected


def test_known_shapes_remove_the_sums_that_unknown_ones_need():
    program = build(lambda x, y: gradients([x * y], [x]), unknown(X), unknown(Y))
    assert "sum_to" in names(simplify(program).body)
    assert names(simplify(program, [type_of(X), type_of(Y)]).body) == ""


def test_a_loop_loses_dead_carries_and_what_every_trip_repeats():
    def function(x, y, count):
        def body(state, _):
            return True, [state[0] * prim.exp(y), prim.cos(state[1])], [state[1]]

        return loop(body, [x, y], limit=count).carries[0]

    program = build(function, X, Y, np.array(2))
    run(program, X, Y, np.array(2))
    body = simplify(program).body
    assert (names(body), names(body.ops[-1].regions[0])) == ("exp loop", "mul")


def test_an_op_that_may_fail_is_not_run_for_a_loop_of_no_trips():
    def function(x, index, count):
        def body(state, _):
            return True, [state[0] + prim.take(x, index, axis=0)], []

        return loop(body, [x], limit=count).carries

    arrays = Y, np.array(7), np.array(0)
    np.testing.assert_array_equal(run(build(function, *arrays), *arrays)[0], Y)
