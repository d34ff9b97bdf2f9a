"""Training steps that use the dense kernels, the pool and the vector functions together."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dy2stat.executor.native.llvm import TARGETS, assembly, use_target
from dy2stat.executor.native.program_code import Translation
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.simplify import simplify
from tests.executor.native.support import agree, randoms
from tests.executor.native.test_threads import run_script
from tests.program.support import build, total

SETTINGS = {"stride": (2, 2), "padding": (1, 1, 1, 1), "dilation": (1, 1), "groups": 1}


def matmul(a, b):
    return prim.matmul(a, b, transpose_a=False, transpose_b=False)


def gradient_penalty(x, kernel, weight):
    features = prim.reshape(prim.sin(prim.conv(x, kernel, **SETTINGS)), sizes=(9, 360))
    score = total(prim.tanh(matmul(features, weight)))
    (slope,) = gradients([score], [x])
    return gradients([score + total(slope * slope)], [kernel, weight])


def critic(dtype="float32"):
    x, kernel, weight = randoms((9, 3, 20, 12), (6, 3, 4, 4), (360, 200), dtype=dtype)
    return x, kernel / 20, weight / 40


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", TARGETS)
def test_a_gradient_penalty_on_every_target(name, dtype):
    with use_target(name) as target:
        if target.runs_here:
            outline = agree(gradient_penalty, *critic(dtype)).explain()
            assert all(word in outline for word in (name, "conv_input", "sum of 2 blocked"))
        else:
            program = simplify(build(gradient_penalty, *critic(dtype)))
            assert "main" in assembly(Translation(program, threads=2).unit.module)


def test_a_matmul_that_is_read_twice_is_not_merged_into_a_sum():
    def f(a, b, c):
        shared = matmul(a, b)
        return [matmul(a, c) + matmul(c, b) + matmul(b, b) + shared, shared]

    assert "sum of 3 blocked" in agree(f, *randoms(*[(270, 270)] * 3)).explain()


def test_independent_matmuls_share_their_weight():
    def f(x, y, z, w):
        first = [prim.tanh(matmul(rows, w) / 50) for rows in (x, y, z)]
        return [matmul(first[0], w), matmul(first[1] + first[2], w), first[0]]

    outline = agree(f, *randoms(*[(11, 301)] * 3, (301, 301))).explain()
    assert "3 blocked matmuls with one" in outline and "2 blocked matmuls with one" in outline


def test_concurrent_callers_get_the_same_bits_with_or_without_the_pool():
    arrays = critic()
    runner = agree(gradient_penalty, *arrays)
    expected = runner(*arrays)
    with ThreadPoolExecutor(4) as callers:
        for results in callers.map(lambda _: runner(*arrays), range(200)):
            assert all(map(np.array_equal, results, expected))


def test_fork_and_exit_while_another_thread_is_inside_a_call():
    script = """
import threading
from tests.executor.native.test_whole_programs import agree, critic, gradient_penalty

set_num_threads(2)
arrays = critic()
runner = agree(gradient_penalty, *arrays)
expected = runner(*arrays)

def forever():
    while True:
        runner(*arrays)

threading.Thread(target=forever, daemon=True).start()
for _ in range(5):
    time.sleep(0.003)
    if not (child := os.fork()):
        os._exit(not all(map(np.array_equal, runner(*arrays), expected)))
    print(os.waitpid(child, 0)[1])
"""
    assert run_script(script) == ["0"] * 5
