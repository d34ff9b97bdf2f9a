"""Emits the call that runs a function on the pool."""

from collections.abc import Sequence

from dy2stat.executor.native.llvm import Callee, Function, Numeric, Pointer
from dy2stat.executor.native.threads.pool import LAUNCH, TASK, launch_address


def parallel(
    f: Function,
    task: Callee,
    arguments: Sequence[Numeric | Pointer],
    parts: Numeric | int,
    threads: Numeric | int,
) -> None:
    """Call `task(part, thread, *arguments)` for each part, and wait for them all.

    `thread` is below `threads`, and no two running parts share it: use it to pick scratch memory.
    Which thread runs a part varies, so keep partial sums by part for results to repeat.
    The arguments are scalars and pointers.
    """
    if any(isinstance(count, int) and count <= 1 for count in (threads, parts)):
        with f.loop(parts) as loop:
            f.call(task, loop.index, 0, *arguments)
        return
    packed = f.stack("int64", max(len(arguments), 1))
    for position, argument in enumerate(arguments):
        (packed + position).cast(argument.dtype).store(argument)
    if not f.module.is_standalone:  # which has a pool of its own
        f.module.external(LAUNCH.name, LAUNCH.params, address=launch_address())
    f.call(LAUNCH, f.address_of(_unpacking(f, task)), packed, parts, threads)


def _unpacking(f: Function, task: Callee) -> Callee:
    unpack = f.module.function("unpack", TASK.params)
    unpack.is_glue = True
    part, thread, packed = unpack.params
    arguments = [
        (packed + i).load_pointer() if type.is_pointer else (packed + i).cast(type.dtype).load()
        for i, type in enumerate(task.params[2:])
    ]
    unpack.call(task, part, thread, *arguments)
    return unpack.finish()
