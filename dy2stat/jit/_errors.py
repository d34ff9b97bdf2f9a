"""Errors as the user should see them: at their own lines, without our frames."""

import traceback
from types import FrameType, TracebackType
from typing import TypeVar

from dy2stat.program.location import Location, is_library_file

Error = TypeVar("Error", bound=BaseException)


class ConversionWarning(UserWarning):
    """A compiled function runs eagerly, or is compiled again and again."""


def without_our_frames(error: Error) -> Error:
    """Also folds the pieces of a converted function back into one frame."""
    kept: list[tuple[FrameType, int, int]] = []
    step = error.__traceback__
    while step is not None:
        frame = step.tb_frame
        if not is_library_file(frame.f_code.co_filename):
            if kept and _is_piece(frame, kept[-1][0]):
                kept.pop()
            kept.append((frame, step.tb_lasti, step.tb_lineno))
        step = step.tb_next
    location = getattr(error, "location", None)
    if not kept and isinstance(location, Location) and location.line > 0:
        kept.append((_frame_at(location), -1, location.line))
    for frame, instruction, line in reversed(kept):
        step = TracebackType(step, frame, instruction, line)
    if error.__cause__ is not None:
        without_our_frames(error.__cause__)
    return error.with_traceback(step)


def _is_piece(frame: FrameType, outer: FrameType) -> bool:
    code = frame.f_code
    return code is not outer.f_code and any(code is each for each in outer.f_code.co_consts)


def _frame_at(location: Location) -> FrameType:
    """A frame that names the line of an op, which failed long after that line was traced."""
    code = compile("1 / 0", location.file, "exec")
    try:
        exec(code.replace(co_name=location.function, co_firstlineno=location.line), {})
    except ZeroDivisionError as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame
