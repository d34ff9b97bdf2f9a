"""Reads a pickle of arrays and plain containers, and imports and calls nothing that it names.

`pickletools` splits the file into instructions. A name in it only selects one of `_MAKERS`, so not
even numpy's own constructors, which trust their arguments, see what the file holds.
"""

import io
import math
import pickletools
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2stat.program.file.fields import MAX_DEPTH, InvalidFile, check_limit, check_shape
from dy2stat.program.file.nest import SCALARS

_LITERALS = frozenset(
    """BINBYTES BINBYTES8 BINFLOAT BININT BININT1 BININT2 BINSTRING BINUNICODE BINUNICODE8
    BYTEARRAY8 LONG1 LONG4 SHORT_BINBYTES SHORT_BINSTRING SHORT_BINUNICODE""".split()  # noqa: SIM905
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_NUMBER_CODES = frozenset("b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split())  # noqa: SIM905
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
TORCH_REMEDY = "in PyTorch, write the weights with safetensors.torch.save_file"


@dataclass(frozen=True)
class _Name:
    text: str


@dataclass
class _Unfinished:
    """A dtype or an array. A pickle makes it blank, and gives it its state afterwards."""

    finish: Callable[..., Any]
    value: Any = None


def _dtype(code: str, *_flags: object) -> _Unfinished:
    if code not in _NUMBER_CODES:
        raise InvalidFile(f"it holds an array of dtype {reprlib.repr(code)}, not of numbers")
    return _Unfinished(lambda _version, order, *_: np.dtype(code).newbyteorder(order))


def _array(data: bytes | str, dtype: _Unfinished, shape: tuple[int, ...], order: str) -> Any:
    check_shape(shape)
    data = data.encode("latin1") if isinstance(data, str) else data  # as Python 2 wrote bytes
    if len(data) != math.prod(shape) * dtype.value.itemsize:
        raise ValueError(f"{len(data)} bytes are no array of {dtype.value}{list(shape)}")
    array = np.frombuffer(data, dtype.value).reshape(shape, order="F" if order == "F" else "C")
    if array.dtype == bool:
        return np.asarray(array.view(np.uint8) != 0)
    return array.astype(array.dtype.newbyteorder("="), "C", copy=False)


def _blank_array(*_: object) -> _Unfinished:
    def finish(_: int, shape: Any, dtype: _Unfinished, is_fortran: bool, data: bytes) -> Any:
        return _array(data, dtype, shape, "F" if is_fortran else "C")

    return _Unfinished(finish)


def _dense_tensor(source: str, names: dict[str, Any]) -> Any:
    """Paddle writes a DenseTensor as `eval("data", {"data": array})`."""
    if source != "data":
        raise _refusal("builtins.eval")
    return names["data"]


_MAKERS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, _latin1: text.encode("latin1"),
    "builtins.bytes": lambda: b"",
    "builtins.eval": _dense_tensor,
    "builtins.tuple": tuple,
    "collections.OrderedDict": lambda: {},
    "numpy.dtype": _dtype,
    "numpy.ndarray": _blank_array,
    "numpy.core.multiarray._reconstruct": _blank_array,
    "numpy.core.multiarray.scalar": lambda dtype, data: _array(data, dtype, (), "C")[()],
    "numpy.core.numeric._frombuffer": _array,
}


def _refusal(what: str) -> InvalidFile:
    remedy = TORCH_REMEDY if what.startswith("torch") else "save a state_dict() or plain data"
    return InvalidFile(
        f"it is a pickle that asks for {what[:100]!r}, and only arrays, numbers, strings, lists, "
        f"tuples and dicts are admitted, since anything else could run code: {remedy}"
    )


def _name(module: str, name: str) -> _Name:
    # Python 2 and numpy 2 have other names for the same modules.
    usual = module.replace("__builtin__", "builtins").replace("numpy._core", "numpy.core")
    if f"{usual}.{name}" not in _MAKERS:
        raise _refusal(f"{module}.{name}")
    return _Name(f"{usual}.{name}")


def _key(key: Any) -> Any:
    """Hashing a deeply nested tuple would overflow the C stack."""
    parts = key if type(key) is tuple else [key]
    if not all(isinstance(part, (*SCALARS, np.generic)) for part in parts):
        raise ValueError("a key is no string, number or tuple of them")
    return key


class _Machine:
    """The stack machine of pickle's protocols 2 to 5, as far as plain data needs it."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._below_marks.pop()
        return items

    def _push(self, value: Any) -> None:
        self.stack.append(value)

    def execute(self, instruction: str, argument: Any) -> None:
        match instruction:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if instruction in _LITERALS or instruction in _CONSTANTS:
                self._push(_CONSTANTS.get(instruction, argument))
            case "MARK":
                self._below_marks.append(self.stack)
                self.stack = []
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                self._memo[len(self._memo) if argument is None else argument] = self.stack[-1]
            case "BINGET" | "LONG_BINGET":
                self._push(self._memo[argument])
            case "EMPTY_LIST" | "EMPTY_DICT":
                self._push([] if instruction == "EMPTY_LIST" else {})
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self._push(tuple(self._pop(int(instruction[-1]))))
            case "TUPLE":
                self._push(tuple(self._pop_to_mark()))
            case "APPEND" | "APPENDS":
                items = self._pop(1) if instruction == "APPEND" else self._pop_to_mark()
                list.extend(self.stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if instruction == "SETITEM" else self._pop_to_mark()
                dict.update(self.stack[-1], zip(map(_key, items[::2]), items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                self._push(_name(*(argument.split(" ", 1) if argument else self._pop(2))))
            case "REDUCE":
                name, arguments = self._pop(2)
                self._push(_MAKERS[name.text](*arguments))
            case "BUILD":
                state, blank = self.stack.pop(), self.stack[-1]
                blank.value = blank.finish(*state)
            case _:
                raise _refusal(f"the instruction {instruction}")


def _finished(value: Any, done: dict[int, Any], depth: int = 0) -> Any:
    """`done` keeps shared parts shared, which would otherwise multiply at every level."""
    check_limit(depth, MAX_DEPTH, "the nesting of lists and dicts (does one hold itself?)")
    if isinstance(value, _Unfinished) and isinstance(value.value, np.ndarray):
        return value.value
    if isinstance(value, (*SCALARS, bytes, np.generic, np.ndarray)):
        return value
    if id(value) not in done:
        if type(value) is dict:
            done[id(value)] = {key: _finished(x, done, depth + 1) for key, x in value.items()}
        elif type(value) in (list, tuple):
            done[id(value)] = type(value)(_finished(x, done, depth + 1) for x in value)
        else:
            raise _refusal(value.text if isinstance(value, _Name) else "a dtype or a bytearray")
    return done[id(value)]


def read_pickle(stream: io.BytesIO) -> Any:
    """The next value, with plain dicts for ordered ones. Its arrays may be read-only."""
    machine = _Machine()
    try:
        for opcode, argument, _ in pickletools.genops(stream):
            machine.execute(opcode.name, argument)
        (value,) = machine.stack
    except InvalidFile:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        state = "damaged" if stream.read(1) else "truncated or damaged"
        raise InvalidFile(f"it is a pickle, but {state} ({str(error)[:100]})") from None
    if type(value) is int and value == _TORCH_MAGIC:
        raise InvalidFile(f"it is in the old format of torch.save: {TORCH_REMEDY}")
    return _finished(value, {})
