"""`jit.compile_library`: a model as C."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dy2stat.executor.native.library import write_library
from dy2stat.jit._save import snapshot
from dy2stat.program.file import read_model
from dy2stat.program.file.atomic import PathLike


def compile_library(
    model: Any,
    path: PathLike,
    input_spec: Sequence[Any] | None = None,
    *,
    cpu: str = "native",
    threads: int | None = None,
    sizes: Mapping[str, int] | None = None,
) -> list[Path]:
    """Write a model in eval mode as a C library that needs no Python, and return the files.

    `model` is a layer or a function, with `input_spec` as for `save`, or the path of a saved one.
    For the `path` "built/NAME", the files are NAME.h, NAME.o and, if there is a linker,
    libNAME.so. `cpu` names the processor, such as "avx2". `threads` is the most that a context
    may use, by default this machine's count. `sizes` has typical values of free sizes to tune for,
    by the name of a size or of an input; the library takes all others too.
    """
    if not isinstance(model, str | os.PathLike):
        saved = snapshot(model, input_spec, with_train=False)
    elif input_spec is None:
        saved = read_model(model)
    else:
        raise TypeError("a saved model has its inputs already: leave out input_spec")
    return write_library(saved, path, cpu, threads, sizes)
