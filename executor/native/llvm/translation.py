"""From IR text to object code: instruction selection only, on several threads if asked."""

import ctypes
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from dy2stat.executor.native.llvm.target import Target, host_target

_idle_machines: dict[Target, list[Any]] = defaultdict(list)  # each serves one thread at a time


@cache
def binding() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm


def translate_all(texts: Sequence[str], target: Target) -> list[bytes]:
    binding()
    images: dict[int, bytes] = {}

    def attempt(index: int) -> None:
        with suppress(Exception):  # the calling thread tries again, and raises
            images[index] = translate(texts[index], target)

    helpers = []
    with suppress(RuntimeError):  # no thread can start while the interpreter shuts down
        for index in range(1, len(texts)):
            helper = threading.Thread(target=attempt, args=(index,), name="dy2stat-compiler")
            helper.start()
            helpers.append(helper)
    try:
        images[0] = translate(texts[0], target)
    finally:
        for helper in helpers:
            helper.join()
    return [images.get(index) or translate(text, target) for index, text in enumerate(texts)]


def translate(text: str, target: Target, as_object: bool = True) -> bytes:
    """An object file, or else an assembly listing."""
    llvm, idle = binding(), _idle_machines[target]
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(target)
    # A context never forgets a type or a constant, so each text gets a new one.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        parsed.verify()  # the code generator would abort the process on a malformed module
        output = _emit(machine, parsed, as_object)
    idle.append(machine)
    return output


def _emit(machine: Any, parsed: Any, as_object: bool) -> bytes:
    """`TargetMachine.emit_object`, without the lock that llvmlite puts around every call.

    LLVM allows threads to compile at once if they share no context and no target machine.
    """
    ffi = binding().ffi
    locked = ffi.lib.LLVMPY_TargetMachineEmitToMemory
    with ffi.OutputString() as error:
        buffer = getattr(locked, "_cfn", locked)(machine, parsed, as_object, error)
        if not buffer:
            raise RuntimeError(str(error))
    start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
    output = ctypes.string_at(start, size)
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return output


def _new_machine(target: Target) -> Any:
    llvm = binding()
    if target == host_target():
        # Also names what the processor's model has but this machine has turned off.
        features = llvm.get_host_cpu_features().flatten()
    else:
        features = ",".join(f"+{feature}" for feature in sorted(target.features))
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small"
    )
