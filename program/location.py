"""Where in the user's source an op comes from."""

import functools
import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple, TypeVar

import numpy as np

_PACKAGES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, np.__path__[0] + os.sep)
_STANDARD = os.path.dirname(functools.__file__) + os.sep

Error = TypeVar("Error", bound=BaseException)


class Location(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        heading = f'  File "{self.file}", line {self.line}, in {self.function}'
        # A loaded program chooses this name, so nothing but Python source is ever opened for it.
        is_source = self.file.endswith(".py") or self.file in linecache.cache
        text = linecache.getline(self.file, self.line).strip() if is_source else ""
        return f"{heading}\n    {text}" if text else heading


UNKNOWN = Location("<unknown>", 0, "<unknown>")


@functools.lru_cache(maxsize=1024)
def is_library_file(file: str) -> bool:
    """Whether a file is ours, numpy's or the standard library's."""
    return file.startswith(_PACKAGES) or (file.startswith(_STANDARD) and "-packages" not in file)


def user_location() -> Location:
    """The innermost frame on the stack that is not ours."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is None:
        return UNKNOWN
    return Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def locate(error: Error, location: Location) -> Error:
    """Note the user's line on an error raised away from it. The innermost line wins."""
    if location != UNKNOWN and not hasattr(error, "location"):
        error.location = location  # type: ignore[attr-defined]
        error.add_note(str(location))
    return error


class ConversionError(Exception):
    """No static program can give eager mode's answer for this code."""

    is_final = False
    """Whether the refusal stands even if Python could run all of the code around it."""

    def __init__(self, reason: str, *, at: Location | None = None, hint: str = "") -> None:
        self.reason, self.hint = reason, hint
        self.location = at or user_location()
        super().__init__(f"{reason}\n{self.location}" + (f"\n  hint: {hint}" if hint else ""))
