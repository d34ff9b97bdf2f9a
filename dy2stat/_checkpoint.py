"""`save` and `load`: nested state dicts in one safetensors file. No file can run code."""

import contextlib
import io
import os
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from dy2stat._core.tensor import Tensor, wrap
from dy2stat.program.file import container
from dy2stat.program.file.atomic import PathLike, write_atomically
from dy2stat.program.file.fields import MAX_DEPTH, InvalidFile, Json, check_limit, expect
from dy2stat.program.file.nest import SCALARS, Nest, distinct, rebuild
from dy2stat.program.file.paddle import read_paddle_file
from dy2stat.program.types import DTYPES, Array


def save(
    obj: Any,
    path: PathLike | IO[bytes],
    protocol: int = 4,
    *,
    use_binary_format: bool = False,
    safetensors: bool = True,
) -> None:
    """Write tensors, arrays, numbers, strings and None, in any nest of dicts, lists and tuples.

    `path` is a file name, whose folders are created, or an open binary file. An earlier file of
    that name stays whole until the new one is complete. The other arguments have no effect.
    """
    with container.blaming("save", path):
        writer = _Writer()
        data = container.pack(container.CHECKPOINT, writer.nest(obj, ()), writer.arrays)
    if isinstance(path, str | os.PathLike):
        write_atomically(path, data)
    else:
        path.write(data)


def load(
    path: PathLike | IO[bytes], return_numpy: bool = False, *, safetensors: bool = True
) -> Any:
    """Read what `save` or `paddle.save` wrote, or any safetensors file as a dict of tensors.

    The contents tell the format, whatever `safetensors` says. Bfloat16 becomes float32. With
    `return_numpy`, tensors come back as arrays. A missing, damaged or foreign file is a ValueError.
    From an open file, each call reads the next object.
    """
    with container.blaming("load", path), contextlib.ExitStack() as stack:
        is_named = isinstance(path, str | os.PathLike)
        if isinstance(path, str | os.PathLike):
            path = stack.enter_context(container.open_file(path))
        start = path.read(container.START_BYTES)
        if container.is_pickle(start):
            return _load_pickle(path, start, return_numpy)
        if not is_named:
            path, start = container.next_in(path, start), b""
        nest, arrays = container.unpack(path, container.CHECKPOINT, start)
        if nest is None:
            nest = {"dict": [[name, {"tensor": name}] for name in sorted(arrays)]}
        return rebuild(nest, lambda tag, name: _leaf(tag, name, arrays, return_numpy))


def _load_pickle(file: IO[bytes], start: bytes, return_numpy: bool) -> Any:
    contents = io.BytesIO(start + file.read())  # in memory, an overstated length allocates nothing
    value = read_paddle_file(contents, lambda array: _tensor(array, return_numpy))
    if unread := len(contents.read()):
        file.seek(-unread, os.SEEK_CUR)
    return value


def _leaf(tag: str, name: Json, arrays: dict[str, Array], return_numpy: bool) -> Any:
    if tag not in ("tensor", "array", "scalar") or expect(name, str, "a name") not in arrays:
        raise InvalidFile(f"there is no {tag[:20]!r} named {str(name)[:80]!r}")
    array = arrays[name]
    if tag == "scalar":
        return array[()]
    return _tensor(array, return_numpy or tag == "array")


def _tensor(array: Array, as_array: bool) -> Tensor | Array:
    return array.copy() if as_array or array.dtype.name not in DTYPES else wrap(array)


class _Writer:
    """Names each array by its path, so that other safetensors tools see `fc.weight`."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def nest(self, value: Any, path: tuple[Any, ...]) -> Nest:
        check_limit(len(path), MAX_DEPTH, "the nesting of lists and dicts (does one hold itself?)")
        if isinstance(value, Tensor):
            return {"tensor": self._store(value._read("save()"), path)}
        if isinstance(value, SCALARS) and not isinstance(value, np.number):
            return {"constant": value}
        if isinstance(value, np.ndarray | np.generic):
            tag = "array" if isinstance(value, np.ndarray) else "scalar"
            return {tag: self._store(np.asarray(value), path)}
        if isinstance(value, Mapping):
            return {"dict": [[_key(k, path), self.nest(v, (*path, k))] for k, v in value.items()]}
        if isinstance(value, list | tuple):
            items = [self.nest(item, (*path, i)) for i, item in enumerate(value)]
            return {"list" if isinstance(value, list) else "tuple": items}
        remedy = "its state_dict()" if hasattr(value, "state_dict") else "plain data"
        raise TypeError(f"save: {_place(path)} is a {type(value).__name__}; save {remedy} instead")

    def _store(self, array: Array, path: tuple[Any, ...]) -> str:
        dtype = array.dtype.newbyteorder("=")
        if dtype not in (*container.STORED_DTYPES.values(), *DTYPES.values()):
            raise TypeError(f"save: {_place(path)} has dtype {dtype}; only numbers can be stored")
        name = ".".join(map(str, path))
        name = distinct("value" if name in ("", "__metadata__") else name, self.arrays)
        self.arrays[name] = array.astype(dtype, copy=False)
        return name


def _key(key: Any, path: tuple[Any, ...]) -> Json:
    if isinstance(key, tuple):
        return [_key(item, path) for item in key]
    plain = key.item() if isinstance(key, np.generic) else key
    if not isinstance(plain, SCALARS):
        raise TypeError(
            f"save: {_place(path)} has a {type(key).__name__} as a key; "
            "use strings, numbers or tuples of them"
        )
    return plain


def _place(path: tuple[Any, ...]) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in path)
