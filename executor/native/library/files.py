"""Compiles a model, and writes the header, the object file and the shared library."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path

from dy2stat.executor.native.library.entry import PublicFunctions
from dy2stat.executor.native.library.header import header
from dy2stat.executor.native.library.interface import Interface, interface_of
from dy2stat.executor.native.library.module import LibraryModule
from dy2stat.executor.native.library.plans import plan_tiers
from dy2stat.executor.native.library.processor import compiling_for
from dy2stat.executor.native.llvm.target import Target, host_target
from dy2stat.executor.native.program_code import Image
from dy2stat.executor.native.thread_count import MAX_THREADS, get_num_threads
from dy2stat.program import system
from dy2stat.program.collector import collector_paused
from dy2stat.program.file import Model
from dy2stat.program.file.atomic import PathLike, write_together
from dy2stat.program.file.model import with_suffix

_MOST_WEIGHT_BYTES = 2**30  # code reaches its data by signed 32-bit offsets, and so does a host's


def write_library(
    model: Model,
    path: PathLike,
    cpu: str = "native",
    threads: int | None = None,
    sizes: Mapping[str, int] | None = None,
) -> list[Path]:
    """Returns the files that it has written. The last part of `path` is the library's name."""
    object_path = Path(with_suffix(path, ".o"))
    name = object_path.stem
    if threads is None:
        threads = min(max(get_num_threads(), len(system.usable_cores())), MAX_THREADS)
    if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {threads!r}")
    if not system.can_run_native_code():
        raise OSError(f"a C library cannot be compiled on {system.system_name()}")
    with compiling_for(cpu) as target:
        module = LibraryModule(name)
        _check_name(name, module)
        interface = interface_of(model)
        code = _object_code(module, interface, threads, sizes or {})
    files = {
        object_path.with_suffix(".h"): header(name, interface, target, threads).encode(),
        object_path: code,
    }
    shared_path = object_path.with_name(f"lib{name}.so")
    if shared := _linked(code, shared_path.name, target):
        files[shared_path] = shared
    elif shared_path.exists():
        warnings.warn(f"{shared_path} could not be linked again, and is out of date", stacklevel=3)
    write_together(files)  # A new header does not fit the old code.
    return list(files)


def _check_name(name: str, module: LibraryModule) -> None:
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
        offer = "_".join(re.findall("[A-Za-z][A-Za-z0-9]*", name)) or "model"
        raise ValueError(
            f"{name!r} cannot start the name of a C function: end the path in {offer!r}, say"
        )
    for function in module.public.values():
        if hasattr(ctypes.CDLL(None), function):
            raise ValueError(f"the system has a function {function} already: choose another name")


@collector_paused()
def _object_code(
    module: LibraryModule, interface: Interface, threads: int, sizes: Mapping[str, int]
) -> bytes:
    arrays = [*interface.weights, *(variable.array for variable in interface.state)]
    if (size := sum(array.nbytes for array in arrays)) > _MOST_WEIGHT_BYTES:
        raise ValueError(f"the weights take {size:,} bytes, and a C library holds at most 1 GiB")
    image, names = Image(module, interface.weights), [port.name for port in interface.inputs]
    tiers = plan_tiers(interface.program, names, image, threads, sizes)
    PublicFunctions(module, image, interface, threads).define(tiers)
    return bytes(module.object_code())


def _linked(code: bytes, file_name: str, target: Target) -> bytes | None:
    """The shared library, if this machine can link one for the target."""
    command = shlex.split(os.environ.get("CC") or "cc")
    is_foreign = target.is_x86 != host_target().is_x86 and not os.environ.get("CC")
    if is_foreign or not shutil.which(command[0]):
        return None
    with tempfile.TemporaryDirectory() as folder:
        source, goal = Path(folder, "model.o"), Path(folder, file_name)
        source.write_bytes(code)
        command += [
            "-shared",
            f"-Wl,-soname,{file_name}",
            "-o",
            str(goal),
            str(source),
            "-lm",
            "-lpthread",
        ]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            return goal.read_bytes()
    problem = " ".join(done.stderr.split())
    warnings.warn(f"{command[0]} could not link {file_name}: {problem}", stacklevel=4)
    return None
