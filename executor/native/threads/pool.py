"""The pool itself, written in the emitter and compiled on first use.

Each thread has a seat. A launch deals the parts out among the seats and invites the workers.
Everyone runs their own share first, which keeps data in the same cache from launch to launch,
and then takes what is left of the others'. The caller withdraws the invitations that nobody has
accepted, so it never waits for a worker that the system is not running. While one launch holds
the pool, any other, nested or from another thread, runs its parts by itself.
"""

import ctypes
from collections.abc import Callable
from functools import cache

from dy2stat.executor.forking import compiler_lock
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
from dy2stat.executor.native.llvm.target import host_target
from dy2stat.executor.native.thread_count import MAX_THREADS, thread_limit
from dy2stat.program.system import at_fork

TASK = Callee("task", (vector("int64"), vector("int64"), pointer("int64")), None)
# Takes the task, its arguments, the parts and the threads.
LAUNCH = Callee("dy2stat_launch", (pointer(), pointer(), vector("int64"), vector("int64")), None)

# Long enough to span the Python between two training steps, and too short to show as load.
_SPIN_NANOSECONDS = 1_000_000

# The state is an array of int64: a header, then the seats. These are the offsets in each.
_HELD, _WORKERS, _TASK, _ARGUMENTS, _THREADS, _PROCESS, _IS_CLOSING = range(7)
_STATUS, _NEXT_PART, _END_PART, _PARKED, _NUMBER, _HANDLE = range(6)
_MONITOR = 16
_SEAT_WORDS = _MONITOR + posix.Monitor.WORDS
_IDLE, _INVITED, _WORKING = range(3)


STATE_ALIGNMENT = 128


def state_bytes(threads: int) -> int:
    """The size of a pool's state, which starts as zeros."""
    return 8 * _SEAT_WORDS * (1 + threads)


def launch_address() -> int:
    """The address of `LAUNCH`, on the pool of this process."""
    with compiler_lock:
        return _pool().address(LAUNCH.name)


@cache
def _pool() -> MachineCode:
    # The state is never freed, since parked workers outlive the interpreter.
    state = posix.allocate_for_ever(state_bytes(MAX_THREADS), STATE_ALIGNMENT)
    # A forked child has none of the workers, and starts its own.
    at_fork(after_in_child=lambda: ctypes.memset(state, 0, state_bytes(MAX_THREADS)))
    return compile_module(pool_module(Module(host_target()), state))


def pool_module(module: Module, state: int) -> Module:
    limit = ctypes.addressof(thread_limit)
    define_launch(module, lambda f: (_words(f, state), _words(f, limit)[0]))
    return module


def define_launch(module: Module, find: Callable[[Function], tuple[Pointer, Numeric]]) -> None:
    """`find` gives the pool's state and the most threads to use. With one, it needs no state."""
    run_parts = _define_run_parts(module)
    worker = _define_worker(module, run_parts)
    f = module.function(LAUNCH.name, LAUNCH.params, export=True)
    f.is_glue = True
    task, arguments, parts, threads = f.params
    state, limit = find(f)
    threads = f.minimum(f.minimum(threads, parts), limit)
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
    f.call(run_parts, state, 0)
    with f.loop(threads, start=1) as thread:
        _dismiss(f, _seat(state, thread.index))
    _update(state + _HELD, "xchg", 0)
    f.finish()


def _start_workers(f: Function, state: Pointer, worker: Callee, wanted: Numeric) -> None:
    """If the system refuses a thread its seat stays empty, and the others take its share."""
    with f.loop(wanted + 1, start=state[_WORKERS] + 1) as thread:
        seat = _seat(state, thread.index)
        posix.Monitor(f, seat + _MONITOR).initialise()
        seat[_NUMBER] = thread.index
        seat[_HANDLE] = posix.start_thread(f, worker, seat)
        state[_WORKERS], state[_PROCESS] = thread.index, posix.process_id(f)


def stop_workers(f: Function, state: Pointer) -> None:
    """End an idle pool's threads, after which its state may be freed. A forked child has none."""
    state[_IS_CLOSING] = 1
    workers = f.select(state[_PROCESS] == posix.process_id(f), state[_WORKERS], 0)
    with f.loop(workers + 1, start=1) as thread:
        seat = _seat(state, thread.index)
        with f.when(seat[_HANDLE] != 0):
            _invite(f, seat)
            posix.join_thread(f, seat[_HANDLE])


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


def _define_run_parts(module: Module) -> Callee:
    f = module.function("run_parts", [pointer("int64"), "int64"])
    f.is_glue = True
    state, thread = f.params
    task, arguments = (state + _TASK).load_pointer(), (state + _ARGUMENTS).load_pointer()
    threads = state[_THREADS]
    with f.loop(threads) as distance:
        seat = _seat(state, (thread + distance.index) % threads)
        with f.while_() as claiming:
            part = _update(seat + _NEXT_PART, "add", 1)
            claiming.proceed_if(part < seat[_END_PART])
            f.call(TASK, part, thread, arguments, through=task)
    return f.finish()


def _define_worker(module: Module, run_parts: Callee) -> Callee:
    f = module.function("worker", [pointer("int64")])
    f.is_glue = True
    (seat,) = f.params
    thread = seat[_NUMBER]
    state = seat + (thread + 1) * -_SEAT_WORDS
    with f.while_() as serving:
        deadline = posix.monotonic_nanoseconds(f) + _SPIN_NANOSECONDS
        with f.while_() as spinning:
            spinning.proceed_if(~_spin_until(f, seat + _STATUS, _INVITED))
            overdue = posix.monotonic_nanoseconds(f) > deadline
            with f.when(overdue):
                _park(f, seat)
            spinning.proceed_if(~overdue)
        with f.when(_replace(seat + _STATUS, _INVITED, _WORKING)):
            serving.proceed_if(state[_IS_CLOSING] == 0)
            f.call(run_parts, state, thread)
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
