"""Tells `names[t]` from `array[t]`, for a tensor `t` of one element.

Both call `t.__index__()`. A list needs the int, as in Paddle. NumPy must be refused it: it would
drop an axis or read False as position 0, and it asks for the array only if `__index__` raises.
Python does not say who asks, so this reads the caller's bytecode.
"""

import dis
import functools
import inspect
from collections import ChainMap
from collections.abc import Sequence
from types import CodeType, FrameType

_LOADS = ("LOAD_DEREF", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME")
_LITERALS = ("BUILD_LIST", "BUILD_TUPLE", "LIST_EXTEND", "LOAD_CONST")


def may_index_an_array(frame: FrameType) -> bool:
    """Whether the frame is at a subscript, of anything but what is plainly a Python sequence."""
    container = _container_code(frame.f_code, frame.f_lasti)
    if container is None or (container and container[-1].opname in _LITERALS):
        return False
    if not container or not container[0].opname.startswith(_LOADS):
        return True
    name = container[0].argval  # two names, where Python joins the loads of container and key
    value = ChainMap(frame.f_locals, frame.f_globals).get(name[0] if type(name) is tuple else name)
    for step in container[1:]:
        if step.opname != "LOAD_ATTR":
            return True
        value = inspect.getattr_static(value, step.argval, None)
    return not isinstance(value, Sequence)


@functools.lru_cache(maxsize=256)
def _container_code(code: CodeType, offset: int) -> list[dis.Instruction] | None:
    """The instructions that start where the subscript at `offset` does. None if it is none."""
    *before, current = [each for each in dis.get_instructions(code) if each.offset <= offset]
    is_subscript = current.opname.endswith("_SUBSCR") or current.argrepr == "[]"
    if not is_subscript or before[-1].opname == "BUILD_SLICE":
        return None
    return [x for x in before if _start(x) == _start(current) and x.opname != "EXTENDED_ARG"]


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    positions = instruction.positions or dis.Positions()
    return positions.lineno, positions.col_offset
