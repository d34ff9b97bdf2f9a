"""A typed emitter of LLVM IR text, and a JIT for it.

    module = Module()
    f = module.function("total", [pointer("float32"), "int64"], export=True)
    data, count = f.params
    with f.loop(count, carry=[f.const(0, "float32")]) as loop:
        loop.next(loop.carried[0] + data[loop.index])
    f.finish(loop.results[0])
    total = compile_module(module).function("total")

No optimiser runs on the text: what is emitted is what runs, so hoist and vectorise by hand.
"""

from dy2stat.executor.native.llvm.function import Function, Module
from dy2stat.executor.native.llvm.jit import MachineCode, assembly, compile_module
from dy2stat.executor.native.llvm.machine_types import Type, pointer, vector
from dy2stat.executor.native.llvm.registers import Numeric, Operand, Pointer
from dy2stat.executor.native.llvm.symbols import Callee
from dy2stat.executor.native.llvm.target import TARGETS, Target, current_target, use_target

__all__ = [
    "TARGETS",
    "Callee",
    "Function",
    "MachineCode",
    "Module",
    "Numeric",
    "Operand",
    "Pointer",
    "Target",
    "Type",
    "assembly",
    "compile_module",
    "current_target",
    "pointer",
    "use_target",
    "vector",
]
