import numpy as np
import pytest

from dy2stat.program import primitives as prim
from dy2stat.program.gradients import check_hidden_paths, gradients
from dy2stat.program.gradients.reached_inputs import are_reached
from dy2stat.program.location import ConversionError
from dy2stat.program.regions import cond, custom_vjp, loop
from dy2stat.program.simplify import simplify
from dy2stat.program.types import type_of
from tests.program.support import build, check_derivatives, run, total, unknown

X, W = np.array([0.4, 0.9]), np.array([0.7, -0.3])
TRIPS = [np.array(n) for n in (0, 1, 3)]


def repeat(count, step, x):
    return loop(lambda state, _: (True, [step(*state)], []), [x], limit=count).carries[0]


@pytest.mark.parametrize("sign", [1, -1])
def test_cond_never_differentiates_the_other_branch(sign):
    def f(x, w):
        return cond(total(x) > 0, lambda: [prim.sqrt(x) * w], lambda: [prim.log(-x)])[0]

    check_derivatives(f, sign * X, W)


@pytest.mark.parametrize("count", TRIPS)
def test_counted_loop(count):
    check_derivatives(lambda x, w, n: repeat(n, lambda y: prim.sin(y) * w + x, x), X, W, count)


def test_nested_loops_with_a_branch():
    def f(x, n):
        def shrink(state, _):
            (y,) = cond(total(state[0]) > 2, lambda: [0.5 * state[0]], lambda: [0.8 * x * state[0]])
            return total(y) > 1, [y], []

        return repeat(n, lambda y: loop(shrink, [y + x], proceed=total(y) > 1).carries[0] + x, x)

    check_derivatives(f, X, np.array(2))


@pytest.mark.parametrize("count", TRIPS)
@pytest.mark.parametrize("reverse", [False, True])
def test_sequences_and_stacked_outputs(count, reverse):
    def f(rows, x, n):
        def body(state, items):
            return True, [prim.tanh(state[0] + items[0])], [state[0] * items[0]]

        _, (last,), (stack,) = loop(body, [x], [rows], limit=n, reverse=reverse)
        return total(stack * stack) + last

    check_derivatives(f, np.linspace(-1, 1, 8).reshape(4, 2), X, count)


@pytest.mark.parametrize("count", TRIPS)
def test_carry_that_grows(count):
    def grow(y):
        return prim.concat(prim.sin(y), prim.reshape(total(y), sizes=(1,)), axis=0)

    check_derivatives(lambda x, n: repeat(n, grow, x), X, count)


def test_carries_that_swap_and_start_as_one_value():
    def f(x, n):
        return loop(lambda s, _: (True, [s[1], s[0] * s[1] + x], []), [x, x], limit=n).carries[0]

    check_derivatives(f, X, np.array(3))


def test_specialising_a_differentiated_loop_recovers_every_shape():
    def f(x, n):
        return gradients([repeat(n, lambda y: prim.sin(y) * x, x)], [x])

    program = simplify(build(f, unknown(X), TRIPS[0]), [type_of(X), type_of(TRIPS[0])])
    bodies = [op.regions[0] for op in program.body.ops if op.regions]
    assert len(bodies) == 2
    assert all(op.result.type.is_static for body in bodies for op in body.ops)


def test_custom_rule_is_differentiated_in_turn():
    def f(x):
        (y,) = custom_vjp([prim.exp(prim.detach(x))], [x], lambda ys, grads: [grads[0] * ys[0]])
        return y

    check_derivatives(f, X)


def test_gradient_inside_a_loop_reaches_a_target_outside():
    def f(x, w, n):
        scale = prim.exp(w)
        return repeat(n, lambda y: y + gradients([scale * x], [w])[0], x)

    program = build(f, X, W, TRIPS[2])
    check_hidden_paths(program)
    np.testing.assert_allclose(run(program, X, W, TRIPS[2])[0], X + 3 * np.exp(W) * X)
    assert [(a.target, a.others) for a in program.assumptions] == [(1, (0, 1))]


@pytest.mark.parametrize("count", TRIPS)
def test_reach_is_known_at_run_time(count):
    def f(x, w, n):
        y = repeat(n, lambda y: cond(total(y) > 2, lambda: [y * w], lambda: [y + x])[0], x)
        return are_reached([y], [x, w])

    assert run(build(f, X, W, count), X, W, count) == [True, count > 1]


def reaches_over_earlier_trips(x, n):
    return repeat(n, lambda y: gradients([y * x], [x])[0], 2 * x)


def carry_is_also_read_directly(x, n):
    return repeat(n, lambda y: gradients([y * x], [y])[0], x)


def results_of_one_branch_depend_on_each_other(x, n):
    def both(function):
        hidden = function(x)
        return [hidden, hidden * hidden]

    hidden, y = cond(n > 0, lambda: both(prim.sin), lambda: both(prim.cos))
    return gradients([y + hidden], [hidden])


@pytest.mark.parametrize(
    "function",
    [
        reaches_over_earlier_trips,
        carry_is_also_read_directly,
        results_of_one_branch_depend_on_each_other,
    ],
)
def test_hidden_paths_are_refused(function):
    with pytest.raises(ConversionError, match="test_control_gradients"):
        check_hidden_paths(build(function, X, TRIPS[0]))
