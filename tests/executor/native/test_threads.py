import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from dy2stat.executor.native.llvm import TARGETS, Module, assembly, compile_module, pointer
from dy2stat.executor.native.threads import get_num_threads, parallel, set_num_threads
from dy2stat.executor.native.threads.pool import pool_module

ROOT = Path(__file__).parents[3]


def marker(threads, microseconds=0, nested=False):
    """A function of a part count: how often each part ran, and on which thread."""
    module = Module()
    task = module.function("task", ["int64", "int64", pointer("int64"), pointer("int64"), "int8"])
    part, thread, runs, owners, amount = task.params
    if microseconds:
        task.call(module.external("usleep", ["int32"], "int32"), microseconds)
    if nested:
        parallel(task, module.function("inner", ["int64", "int64"]).finish(), [], 3, threads)
    runs[part] += amount.cast("int64")
    owners[part] = thread
    f = module.function("main", ["int64", pointer("int64"), pointer("int64")], export=True)
    parallel(f, task.finish(), [*f.params[1:], f.const(1, "int8")], f.params[0], threads)
    f.finish()
    main = compile_module(module).function("main")

    def mark(parts):
        runs, owners = np.zeros((2, parts + 1), "int64")
        main(parts, runs.ctypes.data, owners.ctypes.data)
        assert runs.tolist() == [1] * parts + [0]
        return set(owners.tolist())

    return mark


def run_script(script, **environment):
    prelude = "from tests.executor.native.test_threads import *\n"
    command = [sys.executable, "-W", "ignore", "-c", prelude + script]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.fixture(autouse=True)
def four_threads():
    before = get_num_threads()
    set_num_threads(4)
    yield
    set_num_threads(before)


@pytest.mark.parametrize("nested", [False, True])
def test_every_part_runs_once(nested):
    mark = marker(4, nested=nested)
    for parts in [0, 1, 2, 3, 7, 1000] * 200:
        mark(parts)


def test_the_lower_of_the_two_limits_holds():
    assert marker(3, microseconds=1000)(100) == {0, 1, 2}
    set_num_threads(2)
    assert marker(3, microseconds=1000)(100) == {0, 1}


def test_concurrent_callers():
    mark = marker(4)
    with ThreadPoolExecutor(6) as callers:
        list(callers.map(mark, [5, 64, 300] * 500))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_workers_park_and_wake():
    def running():
        states = [path.read_text() for path in Path("/proc/self/task").glob("*/stat")]
        return sum(state.rpartition(")")[2].split()[0] == "R" for state in states)

    mark = marker(2, microseconds=1000)
    mark(8)
    assert any(time.sleep(0.02) or running() == 1 for _ in range(500))
    assert mark(100) == {0, 1}


def test_a_forked_child_starts_its_own_workers_and_both_exit_cleanly():
    script = """
set_num_threads(2)
mark = marker(2, microseconds=1000)
mark(8)
child = os.fork()
if child:
    print(os.waitpid(child, 0)[1])
print(len(mark(100)), len(marker(2, microseconds=999)(100)), flush=True)
time.sleep(0.05 if child else 0)  # one exits with its worker parked, the other with it spinning
"""
    assert run_script(script) == ["2", "2", "0", "2", "2"]


def test_the_default_count_follows_the_environment():
    script = "print(get_num_threads(), 'llvmlite' in sys.modules)"
    assert run_script(script, OMP_NUM_THREADS="7,2") == ["7", "False"]


@pytest.mark.parametrize(("count", "error"), [(0, ValueError), (999, ValueError), (1.5, TypeError)])
def test_bad_counts_are_refused(count, error):
    with pytest.raises(error):
        set_num_threads(count)
    assert get_num_threads() == 4


@pytest.mark.parametrize("name", TARGETS)
def test_the_pool_compiles_for_every_target(name):
    assert "pthread_cond_wait" in assembly(pool_module(Module(TARGETS[name]), state=0))
