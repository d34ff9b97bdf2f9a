"""Hands values to code that runs as it is: a library's, or the user's that is not converted."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FunctionType
from typing import Any

import numpy as np

from dy2stat._tracer.library import NOT_TO_STATIC
from dy2stat._tracer.operators.footprint import Footprint
from dy2stat._tracer.state.contents import noting_changes
from dy2stat._tracer.state.session import current
from dy2stat.program.location import ConversionError


def expose(values: Iterable[Any]) -> None:
    """Guard everything in these values, for library code that may look anywhere."""
    with handed_over(values, to_library=True):
        pass


@contextmanager
def handed_over(values: Iterable[Any], to_library: bool) -> Iterator[list[Any]]:
    """Around code that runs as it is. Yields all that it can reach from these values."""
    session = current()
    footprint = Footprint(session, everything=to_library)
    reached = footprint.follow(values)
    with session.journal.lending(footprint.writable):
        yield reached


@contextmanager
def _running(values: Iterable[Any]) -> Iterator[None]:
    with handed_over(values, to_library=False) as reached:
        # Arrays are noted beforehand, which saves a copy of each in every call.
        containers = [each for each in reached if not isinstance(each, np.ndarray)]
        with noting_changes(containers):
            yield


def defining(outline: FunctionType) -> AbstractContextManager[None]:
    """Around a `class` statement, of which `outline` holds a copy."""
    return _running([outline])


def run_unconverted(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    with _running([function, *args, *kwargs.values()]):
        return _explaining_refusals(function, args, kwargs)


def _explaining_refusals(function: FunctionType, args: Any, kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except ConversionError as error:
        if not error.reason.startswith(("bool()", "int()", "float()", "item()", "using it")):
            raise
        why = (
            "is marked not_to_static"
            if hasattr(function, NOT_TO_STATIC)
            else "has no source that matches its code"
        )
        raise ConversionError(
            f"{error.reason}; {function.__name__}() is not converted, because it {why}",
            at=error.location,
            hint="define it unmarked in a file or a notebook cell, and reload it after an edit",
        ) from None
