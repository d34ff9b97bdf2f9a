"""The .npy and .npz files that `dy2stat run` reads and writes."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dy2stat.program.file.atomic import write_atomically
from dy2stat.program.types import Array, TensorType, type_of


def read_inputs(sources: Sequence[str], types: Mapping[str, TensorType]) -> list[Array]:
    """One array for each input. Those that come without a name fill the other inputs in order."""
    entries = [entry for source in sources for entry in _entries(source)]
    signature = "the model takes " + (", ".join(f"{n}: {t}" for n, t in types.items()) or "none")
    if len(entries) == len(types) == 1 and "=" not in sources[0]:
        entries = [(None, entries[0][1])]  # whatever an archive calls it, it can be nothing else
    named: dict[str, Array] = {}
    for name, array in entries:
        if name is not None and (name in named or name not in types):
            problem = "is given twice" if name in named else "is not an input"
            raise ValueError(f"`{name}` {problem}: {signature}")
        if name is not None:
            named[name] = array
    unnamed = [array for name, array in entries if name is None]
    vacant = [name for name in types if name not in named]
    if len(unnamed) < len(vacant):
        raise ValueError(f"input `{vacant[len(unnamed)]}` is missing: {signature}")
    if len(unnamed) > len(vacant):
        raise ValueError(f"got {len(entries)} inputs, but {signature}")
    named.update(zip(vacant, unnamed))
    return [_converted(name, named[name], type) for name, type in types.items()]


def _entries(source: str) -> Iterator[tuple[str | None, Array]]:
    name, equals, path = source.partition("=")
    if not equals or os.path.exists(source):
        name, path = "", source
    arrays = _read(path)
    if name and len(arrays) != 1:
        raise ValueError(f"{path} holds {len(arrays)} arrays, so it cannot be the input `{name}`")
    for key, array in arrays.items():
        is_positional = re.fullmatch(r"(arr_\d+)?", key)  # as numpy.savez calls them
        yield name or (None if is_positional else key), array


def _read(path: str) -> dict[str, Array]:
    """The file's kind is told by what it holds, not by its name."""
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if not data.startswith((b"\x93NUMPY", b"PK")):
        raise ValueError(f"{path} is not a .npy or .npz file: write one with numpy.save")
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or holds Python objects: {error}") from None
    for key, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise ValueError(f"{path} is a zip archive, but `{key}` in it is not a .npy file")
    return arrays


def _converted(name: str, array: Array, expected: TensorType) -> Array:
    """numpy makes float64 and int64 unasked, so other widths are accepted where the values fit."""
    if array.dtype.kind in {"b": "b", "c": "iufc"}.get(expected.dtype.kind, "iuf"):
        with np.errstate(all="ignore"):
            converted = array.astype(expected.dtype)
        if expected.dtype.kind in "fc":
            fits = np.array_equal(np.isfinite(converted), np.isfinite(array))
        else:
            fits = array.dtype.kind != "f" and np.array_equal(converted, array)
        if fits and expected.admits(type_of(converted)):
            return converted
    raise ValueError(f"input `{name}` must be {expected}, and this {type_of(array)} does not fit")


def write_outputs(path: str, outputs: Mapping[str, Array]) -> None:
    buffer = io.BytesIO()
    if path.lower().endswith(".npz"):
        # Not numpy.savez, which takes the names as keywords and keeps some for itself.
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    elif not path.lower().endswith(".npy"):
        raise ValueError(f"the output must be a .npy or .npz file, not {path}")
    elif len(outputs) != 1:
        raise ValueError(f"the model has {len(outputs)} outputs: name a .npz file to hold them")
    else:
        np.save(buffer, next(iter(outputs.values())))
    write_atomically(path, buffer.getvalue())
