"""Builtins that branch or loop, written in Python so that they are converted like user code."""

from collections.abc import Callable
from typing import Any


def sum_(items: Any, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def any_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def contains(items: Any, wanted: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item == wanted:
            return True
    return False


def extreme(items: Any, key: Callable[[Any], Any] | None, is_max: bool) -> Any:
    best = items[0]
    record = best if key is None else key(best)
    for item in items[1:]:
        score = item if key is None else key(item)
        if score > record if is_max else score < record:
            best, record = item, score
    return best


def listed(items: Any) -> list[Any]:
    return [item for item in items]


def equal_items(left: Any, right: Any) -> Any:
    equal = len(left) == len(right)
    for a, b in zip(left, right):
        equal = equal and bool(a == b)
    return equal


def pick(items: Any, index: Any, start: int, stop: int) -> Any:
    """`items[index]` by bisection, for an index in range."""
    if stop - start == 1:
        return items[start]
    middle = (start + stop) // 2
    return pick(items, index, start, middle) if index < middle else pick(items, index, middle, stop)


def item_at(items: Any, index: Any) -> Any:
    if not -len(items) <= index < len(items):
        raise IndexError("list index out of range")
    return pick(items, index % len(items), 0, len(items))


def entry_at(entries: dict[Any, Any], key: Any, keys: list[Any]) -> Any:
    if not keys:
        raise KeyError(key)
    return entries[keys[0]] if key == keys[0] else entry_at(entries, key, keys[1:])


def cond(pred: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    return then() if pred else otherwise()


def while_loop(test: Callable[..., Any], body: Callable[..., Any], variables: list[Any]) -> Any:
    while test(*variables):
        result = body(*variables)
        variables = list(result) if isinstance(result, (list, tuple)) else [result]
    return variables


def scan(step: Callable[..., Any], state: Any, sequences: list[Any], stack: Any) -> Any:
    """The last state and the stacked outputs of `step(state, items)`, along axis 0."""
    state, first = step(state, [each[0] for each in sequences])
    trips = [first]
    for position in range(1, len(sequences[0])):
        state, outputs = step(state, [each[position] for each in sequences])
        trips.append(outputs)
    return state, [stack([outputs[k] for outputs in trips]) for k in range(len(first))]
