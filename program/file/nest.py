"""Nested lists, tuples and dicts as JSON: each node is an object with one tag.

{"constant": scalar}, {"list": [nodes]}, {"tuple": [nodes]} and {"dict": [[key, node], ...]}
describe themselves. Any other tag is a leaf, which stands for data kept elsewhere.
"""

import itertools
import reprlib
from collections.abc import Callable, Container, Iterator
from typing import Any

from dy2stat.program.file.fields import MAX_DEPTH, InvalidFile, Json, check_limit, expect, printable

Nest = dict[str, Any]
Path = tuple[Any, ...]
Leaf = Callable[[str, Json], Any]

SCALARS = (type(None), bool, int, float, str)


class Spliced(list[Any]):
    """What a leaf gives to become any number of items of the list or tuple around it."""


def rebuild(nest: Json, leaf: Leaf, depth: int = 0) -> Any:
    """The Python value, with `leaf(tag, content)` at each leaf. It checks the nest on the way."""
    check_limit(depth, MAX_DEPTH, "the nesting of lists and dicts")
    if len(expect(nest, dict, "a node of a nest")) != 1:
        raise InvalidFile(f"a node of a nest must have one tag, not {len(nest)}")
    ((tag, content),) = nest.items()
    if tag == "constant":
        return _constant(content)
    if tag in ("list", "tuple"):
        parts = [rebuild(item, leaf, depth + 1) for item in expect(content, list, f"a {tag}")]
        items = [item for part in parts for item in (part if type(part) is Spliced else [part])]
        return items if tag == "list" else tuple(items)
    if tag == "dict":
        entries = expect(content, list, "a dict")
        if any(type(entry) is not list or len(entry) != 2 for entry in entries):
            raise InvalidFile("an entry of a dict must be a key and a node")
        return {as_key(key, depth): rebuild(item, leaf, depth + 1) for key, item in entries}
    return leaf(tag, content)


def _constant(value: Json) -> Any:
    if type(value) not in SCALARS:
        raise InvalidFile(f"{reprlib.repr(value)} is not None, a bool, a number or a string")
    return value


def as_key(key: Json, depth: int = 0) -> Any:
    """A scalar, or a tuple of keys, which JSON holds as a list."""
    check_limit(depth, MAX_DEPTH, "the nesting of lists and dicts")
    if isinstance(key, list | tuple):
        return tuple(as_key(item, depth + 1) for item in key)
    return _constant(key)


def leaves(nest: Nest, path: Path = ()) -> Iterator[tuple[Path, str, Json]]:
    """Each constant, tensor and number of a model's checked nest: its path, tag and content."""
    ((tag, content),) = nest.items()
    if tag == "rows":
        yield from leaves(content, path)
    elif tag == "choice":
        yield (*path, "choice"), "number", content["by"]
        yield from leaves({"list": content["options"]}, path)
    elif tag in ("list", "tuple", "dict"):
        for key, item in content if tag == "dict" else enumerate(content):
            # A list that is nothing but rows needs no position to tell its parts apart.
            is_all = tag != "dict" and len(content) == 1 and "rows" in item
            yield from leaves(item, path if is_all else (*path, key))
    else:
        yield path, tag, content


def distinct(name: str, taken: Container[str]) -> str:
    """The name, made printable, with a number added if it is taken."""
    name = printable(name)
    numbered = (f"{name}_{number}" for number in itertools.count(1))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)
