"""Native code raises what the interpreter raises, and survives whatever is done to it."""

import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dy2stat.executor.interpreter import Interpreter
from dy2stat.executor.native.threads import get_num_threads, set_num_threads
from dy2stat.program import primitives as prim
from dy2stat.program.regions import cond, loop
from tests.executor.native.support import agree, compiled, randoms
from tests.program.support import build, total

(X,) = randoms((4,))
INTEGERS = np.arange(40)


def first(x, length):
    return prim.slice_(x, axis=0, step=1, sizes=(0, length))


def in_a_loop(x, n):
    return loop(lambda s, _: (True, [s[0] + prim.take(x, n, axis=0)], []), [x], limit=3).carries


def over_items(x, n, reverse=False):
    return loop(lambda _, items: (True, [], items), [], [x], limit=n, reverse=reverse).stacked


FAULTS = {
    "take": (lambda x, n: prim.take(x, n, axis=0), -5),
    "put": (lambda x, n: prim.put(x * 2, n, total(x), axis=0), 4),
    "scatter": (lambda x, n: prim.scatter_add(total(x), n, axis=0, sizes=(3,)), 3),
    "wrap": (lambda x, n: prim.wrap_index(n - INTEGERS, sizes=(50,)) * 2, 50),
    "slice": (lambda x, n: prim.slice_(x, axis=0, step=1, sizes=(n, 2)), 3),
    "far slice": (lambda x, n: prim.slice_(x, axis=0, step=2, sizes=(0, n)), 2**63 - 1),
    "unslice": (lambda x, n: prim.unslice(x, axis=0, step=-1, sizes=(n + 1, 9)), 1),
    "division": (lambda x, n: total(n // (n + 40 - INTEGERS) + 1), -1),
    "mismatch": (lambda x, n: first(x, n) + first(x, 2), 3),
    "reshape": (lambda x, n: prim.reshape(x, sizes=(n, 2)), -(2**63) + 2),
    "negative size": (lambda x, n: prim.broadcast(x, sizes=(n, 4)), -1),
    "empty": (lambda x, n: prim.max_(first(x, n), axes=(0,)), 0),
    "interpreted": (
        lambda x, n: prim.max_(prim.cast(first(x, n), dtype=np.dtype("float16")), axes=(0,)),
        0,
    ),
    "in a loop": (in_a_loop, 4),
    "too few items": (over_items, 5),
    "too few, reversed": (lambda x, n: over_items(x, n, reverse=True), 2**62),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_raises_as_in_the_interpreter_and_the_next_call_works(name):
    function, bad = FAULTS[name]
    runner = agree(function, X, np.array(2), interpreted=name == "interpreted")
    expected = runner(X, np.array(2))
    with pytest.raises((IndexError, ValueError, ZeroDivisionError)) as reference:
        Interpreter(build(function, X, np.array(bad)))(X, np.array(bad))
    with pytest.raises(reference.type) as raised:
        runner(X, np.array(bad))
    assert str(raised.value) == str(reference.value)
    assert raised.value.location == reference.value.location
    assert raised.value.location.file == __file__
    np.testing.assert_array_equal(runner(X, np.array(2)), expected)


def test_a_branch_that_is_not_taken_does_not_fault():
    agree(lambda n: cond(n > 0, lambda: [(n + 7) // n], lambda: [n]), np.array(0))


@pytest.mark.parametrize("size", [2**44, 2**58])
def test_too_large_a_result_is_a_memory_error(size):
    def f(x, n):
        return prim.cumsum(prim.broadcast(x, sizes=(n, 4)), axis=0)

    runner = compiled(f, X, np.array(0))
    for run in (
        lambda: runner(X, np.array(size)),
        lambda: compiled(lambda x: f(x, size), X)(X),
        lambda: compiled(lambda x: total(f(x, size)), X)(X),
    ):
        with pytest.raises(MemoryError) as raised:
            run()
        assert raised.value.location.function == "f"
    assert runner(X, np.array(2))[0].shape == (2, 4)


def test_an_interrupt_stops_an_endless_loop():
    runner = compiled(lambda x: loop(lambda s, _: (True, [-s[0]], []), [x]).carries, X)
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            runner(X)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_inputs_may_be_strided_unaligned_or_read_only():
    (x,) = randoms((6, 5))
    unaligned = np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    runner = compiled(lambda v, s: v * s, x, np.float32(2))
    for array in (x[::-1], np.asfortranarray(x), np.broadcast_to(x[0], x.shape), unaligned):
        np.testing.assert_array_equal(runner(array, np.float32(2))[0], array * 2)


@pytest.mark.parametrize("wrong", [X[:3], X[None], X.astype("int32"), X.astype(">f4"), None])
def test_an_input_of_another_type_is_refused(wrong):
    runner = compiled(prim.exp, X)
    with pytest.raises(ValueError, match=r"input 0 must be float32\[4\]"):
        runner(wrong)


def test_results_are_the_callers_own():
    runner = compiled(lambda x: [x, x + 1, x + 1, np.ones(2)], X)
    results = runner(X)
    runner(X * 2)
    np.testing.assert_array_equal(results[1], X + 1)
    assert all(result.flags.owndata for result in results)
    assert len({id(result) for result in [*results, X]}) == 5


def taped_sum(x, n):
    stack = loop(lambda s, _: (True, [s[0] + 1], [s[0]]), [x], limit=n).stacked[0]
    return prim.sum_(stack, axes=(0,))


def test_many_threads_call_one_runner():
    x = np.zeros(3, "int64")
    runner = compiled(taped_sum, x, np.array(0))
    counts = list(range(0, 4000, 13))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: runner(x, np.array(n))[0][0], counts)
    assert list(results) == [n * (n - 1) // 2 for n in counts]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_calls_what_its_parent_ran():
    (x,) = randoms((300_000,))
    runner = compiled(prim.tanh, x)
    (expected,) = runner(x)
    if (child := os.fork()) == 0:
        os._exit(0 if np.array_equal(runner(x)[0], expected) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_runner_follows_the_thread_count():
    (x,) = randoms((300_000,))
    runner, before = compiled(prim.tanh, x), get_num_threads()
    try:
        for count in (1, 3):
            set_num_threads(count)
            np.testing.assert_allclose(runner(x)[0], np.tanh(x), rtol=1e-6)
            assert ("threaded" in runner.explain()) == (count > 1)
    finally:
        set_num_threads(before)


def test_calls_keep_no_references():
    runner = compiled(lambda x, n: [x + 1, first(x, n)], X, np.array(0))
    strided = np.repeat(X, 2)[::2]

    def counts():
        for length in (2, 9) * 200:
            try:
                runner(strided, np.array(length))
            except IndexError:
                assert length == 9
        gc.collect()
        return np.array(
            [sys.getrefcount(X.dtype), sys.getrefcount(strided), sys.getallocatedblocks()]
        )

    counts()
    assert np.abs(counts() - counts()).max() < 50


def test_an_empty_array_with_a_vast_side_costs_nothing():
    def f(x, n):
        vast = prim.broadcast(first(x, n * 0), sizes=(n, 0))
        return prim.dim(prim.cumsum(prim.concat(vast, vast + 1, axis=1), axis=0), axis=0)

    assert compiled(f, X, np.array(0))(X, np.array(2**44)) == [2**44]
