"""Nested lists, tuples and dicts, whose other items are the leaves."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dy2stat._core.promotion import as_tensor, is_number
from dy2stat._core.state import call_user
from dy2stat._core.tensor import Tensor

Tree = Any


def _children(tree: Tree) -> list[Tree] | None:
    if not isinstance(tree, dict | list | tuple):
        return None
    # Through the trace, which guards a container from outside.
    items: list[Tree] = call_user(list, call_user(tree.values) if isinstance(tree, dict) else tree)
    return items


def leaves(tree: Tree) -> list[Any]:
    children = _children(tree)
    return [tree] if children is None else [leaf for child in children for leaf in leaves(child)]


def filled(tree: Tree, items: Iterable[Any]) -> Tree:
    """The same containers around other leaves."""
    remaining = iter(items)
    if (children := _children(tree)) is None:
        return next(remaining)
    parts = [filled(child, remaining) for child in children]
    if isinstance(tree, dict):
        return (OrderedDict if isinstance(tree, OrderedDict) else dict)(zip(tree, parts))
    return tree._make(parts) if hasattr(tree, "_make") else type(tree)(parts)


def aligned(prefix: Tree, tree: Tree, what: str, is_exact: bool = False) -> Iterator[Any]:
    """For each leaf of a tree, the leaf of `prefix` that stands at it or at a container of it."""
    settings, children = _children(prefix), _children(tree)
    if settings is None and not (is_exact and children is not None):
        yield from [prefix] * len(leaves(tree))
        return
    keys = [set(x) if isinstance(x, dict) else None for x in (prefix, tree)]
    if settings is None or children is None or len(settings) != len(children) or keys[0] != keys[1]:
        raise ValueError(f"{what} is {_outline(prefix)}, which does not match {_outline(tree)}")
    settings = [prefix[key] for key in tree] if isinstance(tree, dict) else settings
    for setting, child in zip(settings, children):
        yield from aligned(setting, child, what, is_exact)


def _outline(tree: Tree) -> str:
    if isinstance(tree, dict):
        return f"a dict with the keys {list(tree)}"
    kind = "Tensor" if isinstance(tree, Tensor) else type(tree).__name__
    return f"a {kind} of {len(tree)}" if isinstance(tree, list | tuple) else f"one {kind}"


def tensors_in(tree: Tree, what: str, takes_numbers: bool = False) -> list[Tensor]:
    found = leaves(tree)
    for leaf in found:
        if not isinstance(leaf, Tensor) and not (takes_numbers and is_number(leaf)):
            raise TypeError(f"{what} must hold only tensors, not a {type(leaf).__name__}")
    return [*map(as_tensor, found)]


def transformed(apply: Callable[..., Any], function: Callable[..., Any], *settings: Any) -> Any:
    """`apply(function, *settings, ...)` as a function. A trace can look inside a `partial`."""
    if not callable(function):
        raise TypeError(f"expected a function, not a {type(function).__name__}")
    result = functools.partial(apply, function, *settings)
    return functools.update_wrapper(result, function, updated=())
