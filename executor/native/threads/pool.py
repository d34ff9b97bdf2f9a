"""The pool itself, written in the emitter and compiled on first use.

Each thread has a seat. A launch deals the parts out among the seats and invites the workers.
Everyone runs their own share first, which keeps data in the same cache from launch to launch,
and then takes what is left of the others'. The caller withdraws the invitations that nobody has
accepted, so it never waits for a worker that the system is not running. While one launch holds
the pool, any other, nested or from another thread, runs its parts by itself.
"""

import ctypes
from functools import cache

from dy2stat.executor.native import posix
from dy2stat.executor.native.llvm import (
    Callee,
    Function,
    MachineCode,
    Module,
    Numeric,
    Pointer,
    compile_module,
    pointer,
    vector,
)
from dy2stat.executor.native.llvm.jit import compiler_lock
from dy2stat.executor.native.llvm.target import host_target
from dy2stat.executor.native.thread_count import MAX_THREADS, thread_limit
from dy2stat.program.system import at_fork

TASK = Callee("task", (vector("int64"), vector("int64"), pointer("int64")), None)
LAUNCH_PARAMS = (pointer(), pointer(), vector("int64"), vector("int64"))

# Long enough to span the Python between two training steps, and too short to show as load.
_SPIN_NANOSECONDS = 1_000_000

# The state is an array of int64: a header, then the seats. These are the offsets in each.
_HELD, _WORKERS, _TASK, _ARGUMENTS, _THREADS = range(5)
_STATUS, _NEXT_PART, _END_PART, _PARKED, _MONITOR = 0, 1, 2, 3, 16
_SEAT_WORDS = _MONITOR + posix.Monitor.WORDS
_STATE_BYTES = 8 * _SEAT_WORDS * (1 + MAX_THREADS)
_IDLE, _INVITED, _WORKING = range(3)


def launch_address() -> int:
    """The address of `launch(task, arguments, parts, threads)`."""
    with compiler_lock:
        return _pool().address("launch")


@cache
def _pool() -> MachineCode:
    # The state is never freed, since parked workers outlive the interpreter.
    state = posix.allocate_for_ever(_STATE_BYTES, alignment=128)
    # A forked child has none of the workers, and starts its own.
    at_fork(after_in_child=lambda: ctypes.memset(state, 0, _STATE_BYTES))
    return compile_module(pool_module(Module(host_target()), state))


def pool_module(module: Module, state: int) -> Module:
    run_parts = _define_run_parts(module, state)
    _define_launch(module, state, run_parts, _define_worker(module, state, run_parts))
    return module


def _define_launch(module: Module, address: int, run_parts: Callee, worker: Callee) -> None:
    f = module.function("launch", LAUNCH_PARAMS, export=True)
    f.is_glue = True
    task, arguments, parts, threads = f.params
    state = _words(f, address)
    threads = f.minimum(f.minimum(threads, parts), _words(f, ctypes.addressof(thread_limit))[0])
    with f.when(threads > 1, default=[f.const(False, "bool")]) as attempt:
        attempt.give(_replace(state + _HELD, 0, 1))
    with f.when(~attempt.results[0]):
        with f.loop(parts) as part:
            f.call(TASK, part.index, 0, arguments, through=task)
        f.return_early()

    _start_workers(f, state, worker, threads - 1)
    state[_TASK], state[_ARGUMENTS], state[_THREADS] = task, arguments, threads
    with f.loop(threads) as thread:
        seat = _seat(state, thread.index)
        seat[_NEXT_PART] = parts * thread.index // threads
        seat[_END_PART] = parts * (thread.index + 1) // threads
    with f.loop(threads, start=1) as thread:
        _invite(f, _seat(state, thread.index))
    f.call(run_parts, 0)
    with f.loop(threads, start=1) as thread:
        _dismiss(f, _seat(state, thread.index))
    _update(state + _HELD, "xchg", 0)
    f.finish()


def _start_workers(f: Function, state: Pointer, worker: Callee, wanted: Numeric) -> None:
    """If the system refuses a thread its seat stays empty, and the others take its share."""
    with f.loop(wanted + 1, start=state[_WORKERS] + 1) as thread:
        posix.Monitor(f, _seat(state, thread.index) + _MONITOR).initialise()
        posix.start_thread(f, worker, thread.index.to_pointer())
        state[_WORKERS] = thread.index


def _invite(f: Function, seat: Pointer) -> None:
    _update(seat + _STATUS, "xchg", _INVITED)
    with f.when(_update(seat + _PARKED, "xchg", 0) != 0):
        monitor = posix.Monitor(f, seat + _MONITOR)
        # Once the mutex is free the worker is really waiting, and cannot miss the signal.
        monitor.lock()
        monitor.unlock()
        monitor.signal()


def _dismiss(f: Function, seat: Pointer) -> None:
    _replace(seat + _STATUS, _INVITED, _IDLE)
    with f.while_() as waiting:
        waiting.proceed_if(~_spin_until(f, seat + _STATUS, _IDLE))


def _define_run_parts(module: Module, address: int) -> Callee:
    f = module.function("run_parts", ["int64"])
    f.is_glue = True
    (thread,), state = f.params, _words(f, address)
    task, arguments = (state + _TASK).load_pointer(), (state + _ARGUMENTS).load_pointer()
    threads = state[_THREADS]
    with f.loop(threads) as distance:
        seat = _seat(state, (thread + distance.index) % threads)
        with f.while_() as claiming:
            part = _update(seat + _NEXT_PART, "add", 1)
            claiming.proceed_if(part < seat[_END_PART])
            f.call(TASK, part, thread, arguments, through=task)
    return f.finish()


def _define_worker(module: Module, address: int, run_parts: Callee) -> Callee:
    f = module.function("worker", [pointer()])
    f.is_glue = True
    thread = f.params[0].address()
    seat = _seat(_words(f, address), thread)
    with f.while_():
        deadline = posix.monotonic_nanoseconds(f) + _SPIN_NANOSECONDS
        with f.while_() as spinning:
            spinning.proceed_if(~_spin_until(f, seat + _STATUS, _INVITED))
            overdue = posix.monotonic_nanoseconds(f) > deadline
            with f.when(overdue):
                _park(f, seat)
            spinning.proceed_if(~overdue)
        with f.when(_replace(seat + _STATUS, _INVITED, _WORKING)):
            f.call(run_parts, thread)
            _update(seat + _STATUS, "xchg", _IDLE)
    return f.finish(f.params[0])


def _park(f: Function, seat: Pointer) -> None:
    monitor = posix.Monitor(f, seat + _MONITOR)
    monitor.lock()
    _update(seat + _PARKED, "xchg", 1)
    with f.when(_read(seat + _STATUS) != _INVITED):
        monitor.wait()
    monitor.unlock()


def _spin_until(f: Function, word: Pointer, value: int) -> Numeric:
    """Whether `word` took `value` within a few microseconds. If not, offer the core to others."""
    pause = "llvm.x86.sse2.pause()" if f.target.is_x86 else "llvm.aarch64.hint(i32 1)"
    with f.while_([f.const(0)]) as spin:
        arrived = _read(word) == value
        spin.proceed_if(~arrived & (spin.carried[0] < 200))
        f.lines.append(f"call void @{pause}")
        spin.next(spin.carried[0] + 1)
    with f.when(~arrived):
        posix.yield_core(f)
    return arrived


def _words(f: Function, address: int) -> Pointer:
    return f.const(address).to_pointer("int64")


def _seat(state: Pointer, thread: Numeric) -> Pointer:
    return state + (thread + 1) * _SEAT_WORDS


def _read(word: Pointer) -> Numeric:
    return word.derive(f"load atomic i64, {word} seq_cst, align 8", vector("int64"))


def _update(word: Pointer, operation: str, operand: int) -> Numeric:
    """Change `word` atomically, and return what it held."""
    return word.derive(f"atomicrmw {operation} {word}, i64 {operand} seq_cst", vector("int64"))


def _replace(word: Pointer, old: int, new: int) -> Numeric:
    """Whether `word` held `old`, in which case it now holds `new`."""
    outcome = word.body.assign(f"cmpxchg {word}, i64 {old}, i64 {new} seq_cst seq_cst")
    return word.derive(f"extractvalue {{i64, i1}} {outcome}, 1", vector("bool"))
