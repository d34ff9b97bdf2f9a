"""One safetensors file whose metadata holds a JSON document, a version and a checksum."""

import hashlib
import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np

from dy2stat.program.file.atomic import PathLike
from dy2stat.program.file.fields import (
    MAX_HEADER_BYTES,
    InvalidFile,
    Json,
    check_limit,
    check_shape,
    expect,
    field,
)
from dy2stat.program.file.pickles import TORCH_REMEDY
from dy2stat.program.primitives import as_complex, as_real
from dy2stat.program.types import FLOAT32, FLOAT64, Array

VERSION = 2
MODEL, CHECKPOINT = "dy2stat.model", "dy2stat.checkpoint"

STORED_DTYPES = {
    "BOOL": np.dtype("bool"),
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "C64": np.dtype("complex64"),  # as PyTorch writes it
}

START_BYTES = 32  # enough to tell the kinds of file apart
_PICKLE_START = b"\x80"
_BFLOAT16 = "BF16"

_OTHER_KINDS = {
    MODEL: "it is a model: read it with jit.load",
    CHECKPOINT: "it is a checkpoint and holds no program: read it with dy2stat.load",
    None: "it is a safetensors file that holds no dy2stat program",
}
_FOREIGN_STARTS = {
    _PICKLE_START: "a pickle, as paddle.save writes: read its weights with dy2stat.load",
    b"PK": f"a zip archive, as torch.save and numpy.savez write: {TORCH_REMEDY}, or use numpy.load",
    b"\x93NUMPY": "a numpy array: read it with numpy.load",
    b"\x89HDF": "an HDF5 file, as Keras writes",
    b"\x1f\x8b": "a gzip archive: unpack it first",
    b"<": "a web page, perhaps saved in place of a download",
    b'{"base_code"': "a PaddlePaddle model",
    b"{": "JSON, perhaps the index of a model in several files: load each of those",
    b"\x08": "a protocol buffer, perhaps an ONNX model",
    b"\n": "text or a protocol buffer, perhaps a PaddlePaddle model",
    b"version https://git-lfs": "a Git LFS pointer (fetch the real file with `git lfs pull`)",
}


class Contents(NamedTuple):
    document: Json
    arrays: dict[str, Array]


def pack(kind: str, document: Json, arrays: Mapping[str, Array]) -> bytes:
    import safetensors.numpy

    text = json.dumps(document, separators=(",", ":"))
    check_limit(len(text), MAX_HEADER_BYTES, "the bytes of the header")
    # safetensors reads the memory as it lies, whatever the strides.
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {"format": kind, "version": str(VERSION), "checksum": checksum(text, dense)}
    if paired := sorted(name for name, array in dense.items() if array.dtype.kind == "c"):
        dense |= {name: as_real(dense[name]) for name in paired}  # safetensors lacks complex128
        metadata["complex"] = json.dumps(paired)
    try:
        return safetensors.numpy.save(dense, metadata | {"document": text})
    except safetensors.SafetensorError as error:
        raise InvalidFile(f"safetensors cannot store it ({error})") from None


def checksum(text: str, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"\n{name}\n{array.dtype.name}\n{list(array.shape)}\n".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return f"sha256:{digest.hexdigest()}"


def unpack(file: IO[bytes], kind: str, start: bytes = b"") -> Contents:
    """The contents alone, for a document that means the same in every version."""
    return unpack_with_version(file, kind, start)[0]


def unpack_with_version(file: IO[bytes], kind: str, start: bytes = b"") -> tuple[Contents, int]:
    """A plain safetensors file counts as a checkpoint, with None for its document.

    `start` is what has been read of the file already.
    """
    start, header = _read_header(file, start or file.read(START_BYTES))
    metadata = field(header, "__metadata__", dict, {})
    found = field(metadata, "format", str, "")
    is_plain = found not in _OTHER_KINDS and not {"checksum", "document"} <= metadata.keys()
    if is_plain and kind == CHECKPOINT:
        return Contents(None, _read_arrays(header, start + file.read())), VERSION
    if found != kind:
        raise InvalidFile(_OTHER_KINDS.get(found, _OTHER_KINDS[None]))
    version = _version(field(metadata, "version", str))
    text, arrays = field(metadata, "document", str), _read_arrays(header, start + file.read())
    for name in expect(_parse(field(metadata, "complex", str, "[]"), "header"), list, "'complex'"):
        arrays[name] = _as_complex(arrays.get(expect(name, str, "a name")), name)
    if field(metadata, "checksum", str) != checksum(text, arrays):
        raise InvalidFile("its checksum does not match: it was damaged or altered after saving")
    return Contents(_parse(text, "document"), arrays), version


def _as_complex(pairs: Array | None, name: str) -> Array:
    if pairs is None or pairs.shape[-1:] != (2,) or pairs.dtype not in (FLOAT32, FLOAT64):
        raise InvalidFile(f"tensor {name[:80]!r} does not hold the parts of complex numbers")
    return as_complex(pairs)


@contextmanager
def blaming(action: str, path: object) -> Iterator[None]:
    """Name the file in whatever is found wrong with it."""
    try:
        yield
    except InvalidFile as error:
        raise InvalidFile(f"cannot {action} {path}: {error}") from None


def open_file(path: PathLike) -> IO[bytes]:
    if not os.path.isfile(path):
        raise InvalidFile("it is a folder" if os.path.isdir(path) else "there is no such file")
    return open(path, "rb")


def is_pickle(start: bytes) -> bool:
    return start.startswith(_PICKLE_START) and not _is_safetensors(start)


def _is_safetensors(start: bytes) -> bool:
    """The header's length, which is below 2**32, and then its JSON."""
    return start[4:9] == b"\0\0\0\0{"


def widen_bfloat16(bits: Array) -> Array:
    """A bfloat16 is the upper half of the float32 of the same value."""
    return np.asarray(bits.astype(np.uint32) << np.uint32(16)).view(np.float32)


def _read_header(file: IO[bytes], start: bytes) -> tuple[bytes, Json]:
    """The bytes up to the end of the header, and the header. A foreign file is not read further."""
    length = int.from_bytes(start[:8], "little")
    if not _is_safetensors(start):
        for magic, description in _FOREIGN_STARTS.items():
            if start.startswith(magic):
                raise InvalidFile(f"it is not a dy2stat file but {description}")
        raise InvalidFile("it is truncated or not a dy2stat file" if start else "it is empty")
    check_limit(length, MAX_HEADER_BYTES, "the bytes of the header")
    start += file.read(max(0, 8 + length - len(start)))
    if len(start) < 8 + length:
        raise InvalidFile("it is truncated: it ends inside its header")
    return start, _parse(start[8 : 8 + length], "header")


def next_in(stream: IO[bytes], start: bytes) -> IO[bytes]:
    """The first of the files that were written to a stream one after another."""
    start, header = _read_header(stream, start)
    entries = [header[name] for name in header.keys() - {"__metadata__"}]
    ends = [end for entry in entries for end in field(entry, "data_offsets", list)]
    left = max((expect(end, int, "an offset") for end in ends), default=0)
    parts = [start]
    while left > 0 and (part := stream.read(min(left, 2**24))):  # The header may overstate.
        parts.append(part)
        left -= len(part)
    return io.BytesIO(b"".join(parts))


def _parse(text: str | bytes, what: str) -> Json:
    try:
        return json.loads(text)
    except RecursionError:
        raise InvalidFile(f"its {what} is nested too deeply") from None
    except ValueError as error:
        raise InvalidFile(f"its {what} is damaged: not valid JSON ({error})") from None


def _version(version: str) -> int:
    if version not in map(str, range(1, VERSION + 1)):
        raise InvalidFile(
            f"it has format version {version[:20]!r}, and this dy2stat reads up to {VERSION}: "
            "if a newer dy2stat wrote it, upgrade"
        )
    return int(version)


def _read_arrays(header: Json, data: bytes) -> dict[str, Array]:
    import safetensors

    for name in header.keys() - {"__metadata__"}:
        check_shape(field(header[name], "shape", list))
        if (code := field(header[name], "dtype", str)) not in (*STORED_DTYPES, _BFLOAT16):
            raise InvalidFile(f"tensor {name!r} has the unsupported dtype {code!r}")
    try:
        entries = safetensors.deserialize(data)
    except safetensors.SafetensorError as error:
        raise InvalidFile(f"it is truncated or damaged ({error})") from None
    arrays = {}
    for name, entry in entries:
        if entry["dtype"] == _BFLOAT16:
            array = widen_bfloat16(np.frombuffer(entry["data"], np.uint16))
        else:
            array = np.frombuffer(entry["data"], STORED_DTYPES[entry["dtype"]])
        if array.dtype == bool and array.view(np.uint8).max(initial=0) > 1:
            raise InvalidFile(f"tensor {name!r} is damaged: a bool must be 0 or 1")
        arrays[name] = array.reshape(entry["shape"])
    return arrays
