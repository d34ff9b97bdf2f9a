"""Tells `names[t]` from `array[t]`, for a tensor `t` of one element.

Both call `t.__index__()`. A list needs the int, as in Paddle. NumPy must be refused it: it would
drop an axis or read False as position 0, and it asks for the array only if `__index__` raises.
Python does not say who asks, so this follows the caller's bytecode as far as it can without calls.
Along the way, None stands for an unknown value, and the module `np` for any result of NumPy's.
"""

import dis
import functools
import inspect
from collections import ChainMap
from collections.abc import Mapping, Sequence
from itertools import pairwise
from types import CodeType, FrameType

import numpy as np

_LOADS = ("LOAD_DEREF", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME", "STORE_FAST_LOAD_FAST")
_LITERALS = ("BUILD_", "LIST_EXTEND", "LOAD_CONST")
_KNOWN_MEMBERS: dict[str, object] = {"numpy": np, "shape": (), "tolist": None}

Step = tuple[dis.Instruction, dis.Instruction]  # the first of the two may load the second's key


def indexes_an_array(frame: FrameType, if_unknown: bool) -> bool:
    """Whether the frame is at a subscript of an array, or of something that NumPy has made."""
    path = _path_to_container(frame.f_code, frame.f_lasti)
    if path is None:
        return False
    root, steps = path
    names = ChainMap(frame.f_locals, frame.f_globals)
    value = names.get(root)
    for previous, step in steps:
        if step.opname.startswith(_LITERALS):
            value = ()
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            value = _attribute(value, step.argval)
        elif _is_subscript(step) and isinstance(value, dict | list | tuple):
            value = _item(value, previous, names)
        else:
            value = np if _is_numpys(value) else None
    return _is_numpys(value) or (if_unknown and not isinstance(value, Sequence))


def _attribute(owner: object, name: str) -> object:
    found = inspect.getattr_static(owner, name, None)
    if inspect.ismemberdescriptor(found) or isinstance(owner, tuple):
        return getattr(owner, name, None)
    if found is None or callable(found) or inspect.isdatadescriptor(found):
        return _KNOWN_MEMBERS.get(name, np if _is_numpys(owner) else None)
    return found


def _item(items: object, load: dis.Instruction, names: Mapping[str, object]) -> object:
    constant = load.argval if load.opname in ("LOAD_CONST", "LOAD_SMALL_INT") else None
    key = names.get(_names(load)[-1]) if _names(load) else constant
    if isinstance(items, list | tuple):
        return items[key] if type(key) is int and -len(items) <= key < len(items) else None
    return dict.get(items, key) if isinstance(items, dict) and type(key) in (int, str) else None


def _is_numpys(value: object) -> bool:
    author = value if inspect.isroutine(value) else type(value)
    module = value.__name__ if inspect.ismodule(value) else getattr(author, "__module__", None)
    return isinstance(value, np.ndarray) or str(module).partition(".")[0] == "numpy"


@functools.lru_cache(maxsize=256)
def _path_to_container(code: CodeType, offset: int) -> tuple[str, list[Step]] | None:
    """The first name in the subscript at `offset`, and what is done to it. None if it is none."""
    every = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    *before, (last, current) = pairwise(x for x in every if x.offset <= offset)
    if not _is_subscript(current) or last.opname == "BUILD_SLICE":
        return None
    start, end = _span(current)
    inside = [pair for pair in before if start <= _span(pair[1])[0] <= _span(pair[1])[1] < end]
    previous, first = next((pair for pair in inside if _names(pair[1])), (last, last))
    root, starts = _names(first)[:1], {start, _span(first)[0]}
    # Python may join two loads in one instruction, which has the position of the first.
    if _span(first)[0] > start and len(_names(previous)) == 2:
        root, starts = _names(previous)[1:], {start}
    steps = [(p, x) for p, x in inside if _span(x)[0] in starts and not _names(x)]
    return "".join(root), [(p, x) for p, x in steps if x.opname != "PUSH_NULL"]


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname.endswith("_SUBSCR") or step.argrepr == "[]"


def _names(step: dis.Instruction) -> tuple[str, ...]:
    """The variables that an instruction loads."""
    if not step.opname.startswith(_LOADS):
        return ()
    return step.argval if type(step.argval) is tuple else (step.argval,)


def _span(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, last_line, column, last_column = (n or 0 for n in step.positions or dis.Positions())
    return (line, column), (last_line, last_column)
