"""What Python code asks of the operating system, where Linux, macOS and Windows differ.

The system calls that generated code makes are in `executor/native/posix.py`.
"""

import os
import platform
import sys
from collections.abc import Callable

_PROCESSORS = ("x86_64", "amd64", "aarch64", "arm64")
_SYSTEM_NAMES = {"darwin": "macOS", "win32": "Windows", "linux": "Linux"}


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, which Windows neither has nor needs."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def usable_cores() -> set[int]:
    """The cores that this process may run on. Only Linux says which, so elsewhere it is all."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def can_run_native_code() -> bool:
    """Generated code assumes POSIX threads, 64-bit words and one of two instruction sets."""
    is_64_bit = sys.maxsize > 2**32
    return sys.platform != "win32" and is_64_bit and platform.machine().lower() in _PROCESSORS


def is_native_code_tested() -> bool:
    """Only ELF objects have been linked and run, and a mistake in linking kills the process."""
    return sys.platform == "linux" and can_run_native_code()


def system_name() -> str:
    """For messages, as in "macOS (arm64, 64-bit Python)"."""
    name, bits = _SYSTEM_NAMES.get(sys.platform, sys.platform), sys.maxsize.bit_length() + 1
    return f"{name} ({platform.machine()}, {bits}-bit Python)"
