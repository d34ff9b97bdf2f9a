"""The conventions by which `paddle.save` lays tensors out in a pickle."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2stat.program.file.container import widen_bfloat16
from dy2stat.program.file.fields import InvalidFile
from dy2stat.program.file.pickles import read_pickle
from dy2stat.program.types import Array

_NAME_TABLE = "StructuredToParameterName@@"  # of a state dict: its keys that are tensors
_SPLIT_TABLE = "UnpackBigParamInfor@@"  # protocols 2 and 3 hold what is over 1 GB in pieces


def read_paddle_file(stream: io.BytesIO, as_tensor: Callable[[Array], Any]) -> Any:
    """What `paddle.load` gives, with `as_tensor(array)` wherever that has a tensor."""
    value = read_pickle(stream)
    if type(value) is dict:
        _join_pieces(value)
        if type(names := value.pop(_NAME_TABLE, None)) is dict:
            value |= {key: (names[key], x) for key, x in value.items() if key in names}
    has_named_tensors = False

    def convert(part: Any) -> Any:
        nonlocal has_named_tensors
        if isinstance(part, np.ndarray):
            return part.copy()
        has_named_tensors = True
        _, array = part  # Paddle has no uint16, and lets it stand for bfloat16.
        return as_tensor(widen_bfloat16(array) if array.dtype == np.uint16 else array)

    converted = _map_arrays(convert, value, {})
    return converted if has_named_tensors else _map_arrays(as_tensor, value, {})


def _join_pieces(state: dict[Any, Any]) -> None:
    try:
        for key, layout in state.pop(_SPLIT_TABLE, {}).items():
            pieces = [state.pop(piece) for piece in layout["slices"]]
            state[key] = np.concatenate(pieces).reshape(layout["OriginShape"])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InvalidFile(f"its table of split parameters is damaged ({error!r:.100})") from None


def _map_arrays(function: Callable[[Any], Any], value: Any, done: dict[int, Any]) -> Any:
    """Apply `function` to each array, and to each (name, array), which is a nested tensor."""
    if id(value) not in done:
        is_named = type(value) is tuple and [*map(type, value)] == [str, np.ndarray]
        if is_named or isinstance(value, np.ndarray):
            done[id(value)] = function(value)
        elif type(value) is dict:
            done[id(value)] = {key: _map_arrays(function, x, done) for key, x in value.items()}
        elif type(value) in (list, tuple):
            done[id(value)] = type(value)(_map_arrays(function, x, done) for x in value)
    return done.get(id(value), value)
