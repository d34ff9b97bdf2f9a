import ctypes
import gc
import mmap
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

from dy2stat.executor.native.llvm import (
    TARGETS,
    Module,
    assembly,
    compile_module,
    pointer,
    use_target,
)


def masked_total(module):
    f = module.function("total", [pointer("float32"), "int64"], export=True)
    data, count = f.params
    lanes = f.target.lanes("float32")
    with f.loop(count, step=lanes, carry=[f.const(0, "float32", lanes)]) as loop:
        mask = f.first_lanes(count - loop.index, lanes)
        values = (data + loop.index).load(lanes, mask)
        (data + loop.index).store(-values, mask)
        loop.next(f.fma(values, 2, loop.carried[0]))
    f.finish(loop.results[0].reduce("add"))
    return module


@pytest.mark.parametrize("name", TARGETS)
def test_masked_loop_on_every_target(name):
    with use_target(name) as target:
        module = masked_total(Module())
    assert "total" in assembly(module)
    if not target.runs_here:
        with pytest.raises(RuntimeError, match="cannot run"):
            compile_module(module)
        return
    total = compile_module(module).function("total")
    for count in (0, 1, 16, 37):
        data = np.arange(40, dtype="float32")
        assert total(data.ctypes.data, count) == count * (count - 1)
        assert data.tolist() == [-i if i < count else i for i in range(40)]


def test_while_loop_and_branch():
    module = Module()
    f = module.function("collatz", ["int64"], export=True)
    with f.when(f.params[0] < 1, rare=True):
        f.return_early(f.const(-1))
    with f.while_([f.params[0], f.const(0)]) as loop:
        n, steps = loop.carried
        loop.proceed_if(n != 1)
        branch = f.branch(n % 2 == 0)
        with branch.then():
            branch.give(n // 2)
        with branch.otherwise():
            branch.give(3 * n + 1)
        loop.next(branch.results[0], steps + 1)
    f.finish(loop.results[1])
    collatz = compile_module(module).function("collatz")
    assert [collatz(n) for n in (0, 1, 27)] == [-1, 0, 111]


@pytest.mark.parametrize("bounds", [(0, 0, 1), (3, 4, 1), (2, 11, 3), (9, -1, -2)])
def test_known_bounds(bounds):
    module = Module()
    f = module.function("total", [], export=True)
    start, stop, step = bounds
    with f.loop(stop, start, step, carry=[f.const(100)]) as loop:
        loop.next(loop.carried[0] + loop.index)
    f.finish(loop.results[0])
    assert compile_module(module).function("total")() == 100 + sum(range(*bounds))


def test_data_gather_libm_and_outside_symbols():
    triple = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: 3 * x)
    module = Module()
    address = ctypes.cast(triple, ctypes.c_void_p).value
    callee = module.external("triple", ["float64"], "float64", address)
    f = module.function("main", [], export=True)
    copy = f.stack("float64", 4)
    f.copy(copy, f.data(np.array([1.0, 8.0, 27.0, 64.0])), 4)
    roots = f.libm("cbrt", copy.gather(f.const_vector([2, 0, 1])))
    f.finish(f.call(callee, roots.shuffle([0, 2]).reduce("max")))
    assert compile_module(module).function("main")() == pytest.approx(9)


def test_twin_functions_are_one():
    module = Module()

    def scale(factor):
        f = module.function("scale", ["float32"])
        return f.finish(f.params[0] * factor)

    assert scale(2) == scale(2) != scale(3)
    assert str(module).count("define") == 2


def test_code_is_shared_and_lives_as_long_as_its_functions():
    code = compile_module(masked_total(Module()))
    assert compile_module(masked_total(Module())) is code
    total, alive = code.function("total"), weakref.ref(code)
    del code
    assert alive() is not None
    del total
    gc.collect()
    assert alive() is None


def test_mistakes_are_caught_while_emitting():
    f = Module().function("f", ["float32", "float64", pointer("int64")])
    single, double, integers = f.params
    for mistake in (lambda: single + double, lambda: bool(single), lambda: integers.store(single)):
        with pytest.raises(TypeError):
            mistake()


def test_a_module_compiled_in_pieces_links_back_together():
    module = Module()
    callee = None
    for number in range(200):
        f = module.function("link", ["int64"])
        own = f.data(np.array([number, 0]))[f.params[0]]
        callee = f.finish(own + f.call(callee, 0, through=f.address_of(callee)) if callee else own)
    main = module.function("main", [], export=True)
    main.finish(main.call(callee, 0))
    assert [piece.count("define") for piece in module.pieces(3)] == [67, 67, 67]
    assert compile_module(module, threads=3).function("main")() == sum(range(200))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_a_thousand_modules_compiled_and_dropped():
    def resident_bytes_after(numbers):
        for number in numbers:
            f = Module().function("scale", ["int64"], export=True)
            f.finish(f.params[0] * number)
            assert compile_module(f.module).function("scale")(2) == 2 * number
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    settled = resident_bytes_after(range(100))
    assert resident_bytes_after(range(100, 1100)) - settled < 2**21  # a leak is 4 KiB each or more
