"""The system calls that generated code makes: POSIX threads and the clock.

A port to a system without them starts here, and in `program/system.py`.
"""

import ctypes
import os
import time

from dy2stat.executor.native.llvm import Callee, Function, Numeric, Pointer

# Room for a pthread_mutex_t or a pthread_cond_t. The largest, macOS's mutex, takes 64 bytes.
_OBJECT_WORDS = 8


class Monitor:
    """A mutex and its condition variable, in `WORDS` int64 at `words`."""

    WORDS = 2 * _OBJECT_WORDS

    def __init__(self, f: Function, words: Pointer) -> None:
        self._f, self._mutex, self._condition = f, words, words + _OBJECT_WORDS

    def initialise(self) -> None:
        _call(self._f, "pthread_mutex_init", self._mutex, _null(self._f))
        _call(self._f, "pthread_cond_init", self._condition, _null(self._f))

    def lock(self) -> None:
        _call(self._f, "pthread_mutex_lock", self._mutex)

    def unlock(self) -> None:
        _call(self._f, "pthread_mutex_unlock", self._mutex)

    def wait(self) -> None:
        _call(self._f, "pthread_cond_wait", self._condition, self._mutex)

    def signal(self) -> None:
        _call(self._f, "pthread_cond_signal", self._condition)


def start_thread(f: Function, body: Callee, argument: Pointer) -> Numeric:
    """Run `body(argument)` on a new thread. Gives the thread, or 0 if the system refuses one."""
    thread = f.stack("int64")
    status = _call(f, "pthread_create", thread, _null(f), f.address_of(body), argument)
    started: Numeric = f.select(status == 0, thread[0], 0)
    return started


def join_thread(f: Function, thread: Numeric) -> None:
    _call(f, "pthread_join", thread, _null(f))


def process_id(f: Function) -> Numeric:
    return _call(f, "getpid").cast("int64")


def online_cores(f: Function) -> Numeric:
    return _call(f, "sysconf", f.const(os.sysconf_names["SC_NPROCESSORS_ONLN"], "int32")).cast(
        "int64"
    )


def fill_randomly(f: Function, word: Pointer) -> None:
    _call(f, "getentropy", word, f.const(8))


def yield_core(f: Function) -> None:
    _call(f, "sched_yield")


def monotonic_nanoseconds(f: Function) -> Numeric:
    timespec = f.stack("int64", 2)
    _call(f, "clock_gettime", f.const(time.CLOCK_MONOTONIC, "int32"), timespec)
    return timespec[0] * 1_000_000_000 + timespec[1]


def allocate_for_ever(size: int, alignment: int) -> int:
    """The address of zeroed memory that outlives the interpreter."""
    calloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    address: int = calloc(("calloc", ctypes.CDLL(None)))(size + alignment, 1)
    return -(-address // alignment) * alignment


def _null(f: Function) -> Pointer:
    return f.const(0).to_pointer("int64")


def _call(f: Function, name: str, *arguments: Numeric | Pointer) -> Numeric:
    callee = f.module.external(name, [value.type for value in arguments], "int32")
    status: Numeric = f.call(callee, *arguments)
    return status
