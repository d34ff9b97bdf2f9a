"""Each workload's share of the processor's peak rate of floating-point operations.

The peak is that of a loop of nothing but multiply-adds on all threads. A workload's operations
are counted by interpreting its simplified program: two for each term of a matmul or a convolution,
and one for each element of any other arithmetic, be it `add` or `tanh`. Factorisations, sorts
and Fourier transforms count for nothing.
"""

import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import field
import numpy as np
import workloads
from engines import ENGINES

import dy2stat as ds
from dy2stat._core import program_call
from dy2stat.executor.interpreter import Interpreter
from dy2stat.executor.native.llvm import Module, compile_module, pointer
from dy2stat.executor.native.ops import is_lowered
from dy2stat.program import primitives as prim
from dy2stat.program.simplify import simplify
from dy2stat.program.types import type_of

TRIPS, ACCUMULATORS = 2_000_000, 12


def fastest(function, seconds=0.3):
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_rate(dtype):
    module = Module()
    f, lanes = module.function("spin", [pointer(dtype)], export=True), module.target.lanes(dtype)
    starts = [(f.params[0] + i * lanes).load(lanes) for i in range(ACCUMULATORS)]
    with f.loop(TRIPS, carry=starts) as loop:
        loop.next(*(f.fma(starts[0], starts[1], total) for total in loop.carried))
    f.finish(sum(loop.results[1:], loop.results[0]).reduce("add"))
    spin, zeros = compile_module(module).function("spin"), np.zeros(ACCUMULATORS * lanes, dtype)
    threads = ds.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        seconds = fastest(lambda: [*pool.map(spin, [zeros.ctypes.data] * threads)])
    return 2 * threads * TRIPS * ACCUMULATORS * lanes / seconds


class Counting(Interpreter):
    operations = 0

    def run_op(self, op, operands):
        results = super().run_op(op, operands)
        if results and results[0].dtype.kind == "f":
            self.operations += operations_of(op, operands, results[0])
        return results


def operations_of(op, operands, result):
    if op.primitive is prim.matmul:
        return 2 * result.size * prim.summed_size(operands[0].shape, op.attrs)
    if op.primitive in (prim.conv, prim.conv_input, prim.conv_weight):
        output, weight = {
            prim.conv: (result, operands[1]),
            prim.conv_input: operands[:2],
            prim.conv_weight: (operands[1], result),
        }[op.primitive]
        return 2 * output.size * math.prod(weight.shape[1:])
    if op.primitive in (prim.sum_, prim.scatter_add):
        return operands[0].size
    return result.size if op.primitive.elementwise else 0


def count_operations(call):
    """Those of the one program that `call` runs."""
    run_program, counters = program_call.run_program, []

    def counted(executable, inputs):
        counters.append(Counting(simplify(executable.program, [*map(type_of, inputs)], is_lowered)))
        return counters[-1](*inputs)

    program_call.run_program = counted
    try:
        call(0)
    finally:
        program_call.run_program = run_program
    return counters[-1].operations


if __name__ == "__main__":
    rows, peak = [], 0.0
    for name, workload in (workloads.suite() | field.suite()).items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            call = ENGINES["dy2stat"][1](workload)
            operations = count_operations(call)
            rate = operations / fastest(lambda call=call: call(0))
            rows.append((name, operations, rate, workload.params[0].itemsize // 4))
            peak = max(peak, peak_rate("float32"))  # a shared machine has slow spells
    print(f"peak: {peak / 1e9:.0f} GFLOP/s in float32, and half of that in float64")
    for name, operations, rate, width in rows:
        share = rate * width / peak
        print(f"{name:14} {operations / 1e6:9.1f} MFLOP {rate / 1e9:6.1f} GFLOP/s {share:6.1%}")
