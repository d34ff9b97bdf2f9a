"""Writing a file so that a kill or a full disk leaves the previous one whole."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, data: bytes) -> None:
    """Creates the folders on the way. An existing file keeps its permissions, a link its target."""
    write_together({Path(path): data})


def write_together(files: Mapping[Path, bytes]) -> None:
    """No file is replaced until all have been written."""
    with contextlib.ExitStack() as stack:
        for path, data in files.items():
            stack.enter_context(_staged(path, data))


@contextlib.contextmanager
def _staged(path: Path, data: bytes) -> Iterator[None]:
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder: add a file name")
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        yield
        target.write_bytes(data)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
