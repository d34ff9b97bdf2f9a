"""Branches, loops, tapes and sizes that are known only at run time."""

import functools

import numpy as np
import pytest

from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.primitive import PRIMITIVES
from dy2stat.program.regions import cond, loop
from tests.executor.native.support import agree, randoms
from tests.program.support import total

TRIPS = [np.array(n) for n in (0, 1, 2, 5)]
(X,) = randoms((3,), dtype="float64")


def agree_for_each_count(function, *arrays, **options):
    """The code is compiled once, since each runner is alive while the next one is made."""
    return [agree(function, *arrays, count, **options) for count in TRIPS]


def repeat(count, step, *state):
    return loop(lambda carries, _: (True, step(*carries), []), state, limit=count).carries


def first(x, length):
    return prim.slice_(x, axis=0, step=1, sizes=(0, length))


def test_carries_that_swap_repeat_and_stay():
    def f(x, n):
        return repeat(n, lambda a, b, c, d, e: [b, a + e, a + e, d, x], x, x * 2, x, x, x + 1)

    agree_for_each_count(f, X)


def test_branches_return_operands_constants_and_other_shapes():
    def f(x, n):
        return cond(n > 1, lambda: [x, x, np.ones(2), x * 2], lambda: [-x, x, x, first(x, n)])

    agree_for_each_count(f, X)


@pytest.mark.parametrize("reverse", [False, True])
def test_second_derivatives_of_a_scan_stay_native(reverse):
    def f(rows, x, n):
        def body(state, items):
            return True, [prim.tanh(state[0] + items[0])], [state[0] * items[0]]

        _, (last,), (stack,) = loop(body, [x], [rows], limit=n, reverse=reverse)
        slopes = gradients([total(stack * stack) + total(last)], [rows, x])
        return [stack, *gradients([total(slopes[0] * slopes[0]) + total(slopes[1])], [rows, x])]

    agree_for_each_count(f, *randoms((5, 3), dtype="float64"), X)


def test_second_derivatives_of_nested_loops_stay_native():
    def f(x, n):
        def outer(y, i):
            return [repeat(i % 3, lambda z: [prim.sin(z) * x], y)[0] + x, i + 1]

        (slope,) = gradients([repeat(n, outer, x, np.int64(0))[0]], [x])
        return [slope, *gradients([slope * slope], [x])]

    agree_for_each_count(f, X)


@pytest.mark.parametrize("reverse", [False, True])
def test_outputs_of_changing_shape_are_padded(reverse):
    def f(x, n):
        def body(state, _):
            (i,) = state
            block = prim.broadcast(first(x, (i + 1) % 4), sizes=(5 - i, (i + 1) % 4))
            return True, [i + 1], [block, block > 0]

        return loop(body, [np.int64(0)], limit=n, reverse=reverse).stacked

    agree_for_each_count(f, X)


def test_a_carry_that_grows():
    def f(x, n):
        (y,) = repeat(n, lambda y: [prim.concat(prim.sin(y), y * prim.tanh(total(x)), axis=0)], x)
        return [y, *gradients([y], [x])]

    agree_for_each_count(f, X)


def test_a_long_tape():
    def f(x, n):
        return loop(lambda s, _: (True, [s[0] + 1], [s[0]]), [x], limit=n).stacked

    agree(f, X, np.array(3000))


def test_writing_in_place_never_shows():
    def f(x, n):
        def step(filled, old, i):
            position = i % 3
            item = prim.take(old, position, axis=0) + 1
            written = prim.put(old, position, item, axis=0)
            return [prim.put(filled, position, item, axis=0), written + old, i + 1]

        return [*repeat(n, step, x, x, np.int64(0)), x]

    agree_for_each_count(f, X)


def test_run_time_sizes_broadcast():
    def f(x, n):
        some, one = first(x, n % 4), first(x, n * 0 + 1)
        table = prim.reshape(some, sizes=(n % 4, 1)) * some + one
        transposed = prim.transpose(table * 2 + some, perm=(1, 0))
        return [transposed, prim.sum_(table, axes=(0,)), prim.sum_to(table, sizes=(n * 0 + 1,))]

    agree_for_each_count(f, X)


def test_an_op_with_no_native_form_is_interpreted_in_a_native_loop():
    cube_root = prim.elementwise_primitive("cube_root", np.cbrt, None)
    del PRIMITIVES["cube_root"]

    def f(x, n):
        return repeat(n, lambda y: [cube_root(y * y + 1) + x], x)

    text = agree_for_each_count(f, X, interpreted=True)[0].explain()
    assert "native loop" in text
    assert "interpreted cube_root(float64[3]): it has no native form" in text


def test_float16_passes_through_loops():
    def f(x, n):
        _, carries, stacked = loop(lambda s, _: (True, [s[0] + x], [s[0]]), [x], limit=n)
        return [*carries, *stacked, prim.cast(stacked[0], dtype=np.dtype("float32")) * 2]

    agree_for_each_count(f, X.astype("float16"), interpreted=True)


def test_a_fixed_count_gives_stacked_outputs_a_known_shape():
    def f(x):
        (stack,) = loop(lambda s, _: (True, [prim.sin(s[0])], [s[0]]), [x], limit=4).stacked
        gram = prim.matmul(stack, stack, transpose_a=False, transpose_b=True)
        return [gram, *gradients([prim.logsumexp(gram, axes=(1,))], [x])]

    agree(f, X)


def test_a_matrix_is_transposed_once_for_all_trips():
    def f(w, rows, column, n):
        def step(rows, column):
            return [
                prim.tanh(prim.matmul(rows, w, transpose_a=False, transpose_b=True)),
                prim.tanh(prim.matmul(w, column, transpose_a=False, transpose_b=False)),
            ]

        return repeat(n, step, rows, column)

    w, *state = randoms((12, 12), (3, 12), (12, 1), dtype="float64")
    assert "\n  transpose to float64[12, 12]\n" in agree(f, w / 9, *state, TRIPS[3]).explain()


@pytest.mark.parametrize("shape", [(53, 3), (3, 53)])
def test_the_padding_of_a_matrix_reaches_no_result(shape):
    def f(w, column, row, n):
        def step(column, row):
            times = functools.partial(prim.matmul, transpose_a=False, transpose_b=False)
            logits = prim.tanh(times(w, column)), prim.tanh(times(row, w, transpose_b=True))
            return [times(w, logits[0], transpose_a=True), times(logits[1], w)]

        return repeat(n, step, column, row)

    w, column, row = randoms(shape, (shape[1], 1), (1, shape[1]), dtype="float64")
    row[0, 0] = np.inf  # times the padding's zeros, this is NaN
    assert "unslice" in agree(f, w / 20, column, row, TRIPS[3]).explain()
