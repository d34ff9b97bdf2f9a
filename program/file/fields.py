"""Reading JSON that nobody has vouched for, within stated limits."""

import math
import reprlib
from collections.abc import Sequence
from typing import Any, TypeVar

Json = Any
Item = TypeVar("Item")

MAX_HEADER_BYTES = 100_000_000  # safetensors' own
MAX_OPS = 1_000_000
MAX_DEPTH = 100  # of regions, and of lists and dicts
MAX_RANK = 32
MAX_ELEMENTS = 2**36  # of one value; it bounds integer attrs too, so no offset can overflow

_KINDS = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "a bool"}
_REQUIRED: Any = object()


class InvalidFile(ValueError):
    pass


def expect(value: Json, kind: type[Item], what: str) -> Item:
    if type(value) is not kind:
        raise InvalidFile(f"{what} must be {_KINDS[kind]}, not {reprlib.repr(value)}")
    return value


def field(record: Json, name: str, kind: type[Item], default: Item = _REQUIRED) -> Item:
    value = expect(record, dict, f"what holds '{name}'").get(name, default)
    if value is _REQUIRED:
        raise InvalidFile(f"'{name}' is missing")
    return expect(value, kind, f"'{name}'")


def label(record: Json, name: str) -> str:
    return printable(field(record, name, str))


def printable(text: str) -> str:
    """The text in a form that is fit to show in a terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def pick(items: Sequence[Item], position: Json, what: str) -> Item:
    if not 0 <= expect(position, int, f"the number of a {what}") < len(items):
        raise InvalidFile(f"there is no {what} {position}")
    return items[position]


def check_limit(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise InvalidFile(f"it exceeds the limit of {limit:,} for {what}")


def check_shape(shape: Sequence[Json]) -> None:
    check_limit(len(shape), MAX_RANK, "the rank of a value")
    known = [expect(size, int, "a size") for size in shape if size is not None]
    if any(size < 0 for size in known):
        raise InvalidFile(f"shape {reprlib.repr(shape)} has a negative size")
    # An empty axis does not excuse the others: strides are still computed from them.
    check_limit(math.prod(size or 1 for size in known), MAX_ELEMENTS, "the elements of a value")
