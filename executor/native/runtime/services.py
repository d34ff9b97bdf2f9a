"""What a running program can ask for. Each service returns whether it succeeded."""

from dy2stat.executor.native.llvm import Callee, Module, pointer, vector
from dy2stat.executor.native.posix import monotonic_nanoseconds
from dy2stat.executor.native.runtime import frame
from dy2stat.executor.native.runtime.cpython import call_c, call_object
from dy2stat.executor.native.runtime.sizes import define_evaluate

_WORDS, _WORD, _SUCCESS = pointer("int64"), vector("int64"), vector("bool")

RESERVE = Callee("dy2stat_reserve", (_WORDS, _WORD), _SUCCESS)
CALL_HANDLER = Callee("dy2stat_call_handler", (_WORDS, _WORD, _WORD), _SUCCESS)
POLL = Callee("dy2stat_poll", (_WORDS,), _SUCCESS)

_POLL_NANOSECONDS = 100_000_000


def define_services(module: Module) -> None:
    define_evaluate(module, define_reserve(module))
    _define_call_handler(module)
    _define_poll(module)


def define_reserve(module: Module) -> Callee:
    """Grow a slot's buffer to some number of bytes, and keep what it holds."""
    f = module.function(RESERVE.name, RESERVE.params, export=True)
    slot, size = f.params
    with f.when(size >= slot[frame.CAPACITY]):
        capacity = f.maximum(size + frame.ALIGNMENT, 2 * slot[frame.CAPACITY])
        address = call_c(f, "realloc", slot[0], capacity)
        with f.when(address == 0, rare=True):
            f.return_early(f.const(False, "bool"))
        slot[0], slot[frame.CAPACITY] = address, capacity
    return f.finish(f.const(True, "bool"))


def _define_call_handler(module: Module) -> None:
    """Call the handler of a fault's code on the frame. An exception waits in the thread's state."""
    f = module.function(CALL_HANDLER.name, CALL_HANDLER.params, export=True)
    words, code, _cause = f.params
    state = call_c(f, "PyGILState_Ensure", returns="int32")
    handler = call_c(f, "PyList_GetItem", words[frame.HOST], code)
    address = call_c(f, "PyLong_FromVoidPtr", words)
    with f.when(address != 0, default=[address]) as called:
        called.give(call_object(f, handler, address))
    (result,) = called.results
    for reference in (address, result):
        call_c(f, "Py_DecRef", reference, returns=None)
    call_c(f, "PyGILState_Release", state, returns=None)
    f.finish(result != 0)


def _define_poll(module: Module) -> None:
    """Let Python handle signals, but seldom, since that may mean waiting for the GIL."""
    f = module.function(POLL.name, POLL.params, export=True)
    (words,) = f.params
    words[frame.FUEL] = frame.FULL_TANK
    now, due = monotonic_nanoseconds(f), words[frame.NEXT_POLL]
    with f.when(now >= due):
        words[frame.NEXT_POLL] = now + _POLL_NANOSECONDS
        with f.when(due != 0):
            state = call_c(f, "PyGILState_Ensure", returns="int32")
            status = call_c(f, "PyErr_CheckSignals", returns="int32")
            call_c(f, "PyGILState_Release", state, returns=None)
            f.return_early(status == 0)
    f.finish(f.const(True, "bool"))
