"""Puts the interpreter in the native back end's place on systems that it is not known to run on."""

import functools
import warnings

from dy2stat.program import system


def supported_backend(asked: str | None) -> str:
    """The back end to use for the one that the user named, if any."""
    if asked and asked != "native":
        return asked
    if system.can_run_native_code() if asked else system.is_native_code_tested():
        return "native"
    _warn_once()
    return "interpreter"


@functools.cache
def _warn_once() -> None:
    if system.can_run_native_code():
        problem, offer = "has not been tested", ", or to `native` to try that back end"
    else:
        problem, offer = "does not run", ""
    warnings.warn(
        f"dy2stat's native back end {problem} on {system.system_name()}, so compiled calls use the "
        "numpy interpreter, which gives the same answers more slowly. Set DY2STAT_BACKEND to "
        f"`interpreter` to silence this warning{offer}.",
        RuntimeWarning,
        stacklevel=1,
    )
