"""How many threads compiled code may use. `import dy2stat` loads this and no other native part."""

import ctypes
import operator
import os

from dy2stat.program.system import usable_cores

MAX_THREADS = 256


def _default_count() -> int:
    cores = len(usable_cores())
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(asked) if asked.isdecimal() and int(asked) else cores, MAX_THREADS)


thread_limit = ctypes.c_int64(_default_count())  # the pool reads it on every launch


def get_num_threads() -> int:
    """The number of threads that a compiled call may use, its caller included."""
    return thread_limit.value


def set_num_threads(count: int) -> None:
    """Let compiled calls use `count` threads.

    The default is `OMP_NUM_THREADS`, or else the number of cores that the process may run on.
    Results repeat bit for bit at a given count.
    """
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    thread_limit.value = count
