"""After Ctrl-C, a fork or a failed write, everything goes on as if nothing had happened."""

import gc
import inspect
import os
import signal
import sys
import threading
import time
from random import Random

import numpy as np
import pytest
import scipy.special

import dy2stat as ds
from dy2stat.executor.run import Executable, run_program
from dy2stat.program import primitives as prim
from tests.program.support import build

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def holds_in_a_child(condition):
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        try:
            os._exit(not condition())
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def interrupted(work, at):
    """Does `work` with Ctrl-C at the start of its call number `at`, and counts its calls."""
    calls = 0

    def count(frame, *_):
        nonlocal calls
        if not frame.f_code.co_flags & inspect.CO_GENERATOR:  # closing one handles no signal
            calls += 1
            if calls == at:
                raise KeyboardInterrupt

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(previous)
    return calls


def test_ctrl_c_anywhere_in_the_first_steps():
    layer = ds.nn.Linear(2, 2)

    def loss(x):
        y = ds.func.vmap(lambda row: layer(row) if row[0] > 0 else row)(x)
        y = ds.linalg.solve(y.T @ y + ds.eye(2), y.T)
        return (ds.fft.rfft(y).real() * float(scipy.special.j0(x.numpy()).sum())).sum()

    def steps(function):
        for rows in (3, 3, 5):  # The second runs its backward pass ahead, the third frees a size.
            layer.clear_gradients()
            function(ds.cos(ds.arange(2.0 * rows)).reshape([rows, 2])).backward()
        return layer.weight.grad.numpy()

    def compiled():
        return ds.jit.to_static(loss, backend="interpreter", full_graph=True)

    expected = steps(loss)
    steps(compiled())
    calls = interrupted(lambda: steps(compiled()), at=0)
    for tenth in range(1, 9):
        function, at = compiled(), int(calls * (tenth - Random(tenth).random()) / 10)
        with pytest.raises(KeyboardInterrupt):
            interrupted(lambda function=function: steps(function), at)
        assert gc.isenabled() and "__getattribute__" not in vars(ds.nn.Layer)
        np.testing.assert_allclose(steps(function), expected, rtol=1e-4, atol=1e-6)


def test_a_fork_waits_for_a_thread_that_is_planning(monkeypatch):
    """Planning imports modules, and the child would wait for ever for one that is half imported."""
    importing, has_begun = threading.Lock(), threading.Event()

    def slow_plan(executable, inputs, plan=Executable._plan):
        with importing:
            has_begun.set()
            time.sleep(0.1)
        return plan(executable, inputs)

    monkeypatch.setattr(Executable, "_plan", slow_plan)
    x = np.zeros(3)
    executable = Executable(build(prim.exp, x), "interpreter")
    thread = threading.Thread(target=run_program, args=[executable, [x]])
    thread.start()
    has_begun.wait()
    assert holds_in_a_child(lambda: not importing.locked() and run_program(executable, [x]))
    thread.join()


def test_a_child_goes_on_without_the_threads_of_jax():
    double = ds.jit.to_static(lambda x: x * 2, backend="xla")
    on_device = double(ds.ones([3]))

    def goes_on():
        totals = [double(x).sum().item() for x in (on_device, ds.ones([2, 2]))]
        return totals == [12, 8] and "forked after JAX had started" in double.explain()

    assert holds_in_a_child(goes_on)
    assert double(on_device).sum().item() == 12 and "one XLA computation" in double.explain()


def test_a_library_that_cannot_be_written_leaves_all_of_the_old_one(tmp_path, monkeypatch):
    old = {tmp_path / name: name.encode() for name in ("model.h", "model.o", "libmodel.so")}
    for path, contents in old.items():
        path.write_bytes(contents)
    written = []

    def fills_the_disk(descriptor):
        if written:
            raise OSError("No space left on device")
        written.append(descriptor)

    monkeypatch.setattr(os, "fsync", fills_the_disk)
    with pytest.raises(OSError, match="No space"):
        ds.jit.compile_library(lambda x: x * 2, tmp_path / "model", [ds.static.InputSpec([3])])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == old
