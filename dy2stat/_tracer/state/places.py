"""Everything that a function can change is a place: it has one value, which can be put back."""

from collections import deque
from types import CellType, MemberDescriptorType
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import Symbol
from dy2stat.program.location import ConversionError


class _Missing:
    def __repr__(self) -> str:
        return "undefined"


MISSING = _Missing()
"""The value of a variable, an attribute or an entry that does not exist."""

SEQUENCES = (list, deque, set, bytearray)


class Place:
    """Part `key` of the object `owner`."""

    def __init__(self, owner: Any, key: Any = None, label: str = "") -> None:
        self.owner, self.key, self.label = owner, key, label

    def __eq__(self, other: Any) -> bool:
        if other.owner is not self.owner or type(other).get is not type(self).get:
            return False
        return other.key is self.key or bool(other.key == self.key)

    def __hash__(self) -> int:
        return hash((id(self.owner), self.key))

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def holds(self, value: Any) -> bool:
        return self.get() is value


class Cell(Place):
    """The content of a cell."""

    def get(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:
            return MISSING

    def set(self, value: Any) -> None:
        self.owner.cell_contents = value
        if value is MISSING:
            del self.owner.cell_contents


class DictEntry(Place):
    """One key of a dict, which may hold a module's globals or an instance's attributes."""

    is_attribute = False

    def get(self) -> Any:
        return dict.get(self.owner, self.key, MISSING)

    def set(self, value: Any) -> None:
        kind = builtin_base(self.owner)
        if value is not MISSING:
            kind.__setitem__(self.owner, self.key, value)
        elif dict.__contains__(self.owner, self.key):
            kind.__delitem__(self.owner, self.key)


class Attribute(DictEntry):
    """An entry that is read by name, so that a read can tell whether it exists."""

    is_attribute = True


class Member(Place):
    """An attribute that is kept in a slot or on a class."""

    def get(self) -> Any:
        if isinstance(self.owner, type):
            return vars(self.owner).get(self.key, MISSING)
        try:
            return object.__getattribute__(self.owner, self.key)
        except AttributeError:
            return MISSING

    def set(self, value: Any) -> None:
        kind: Any = type if isinstance(self.owner, type) else object
        if value is not MISSING:
            kind.__setattr__(self.owner, self.key, value)
        elif self.get() is not MISSING:
            kind.__delattr__(self.owner, self.key)


class ListItems(Place):
    """All the items of a list, a deque, a set or a bytearray, as a list."""

    def get(self) -> list[Any]:
        return list(builtin_base(self.owner).__iter__(self.owner))

    def set(self, value: list[Any]) -> None:
        kind = builtin_base(self.owner)
        kind.clear(self.owner)
        (kind.update if kind is set else kind.extend)(self.owner, value)

    def holds(self, value: list[Any]) -> bool:
        items = self.get()
        return len(items) == len(value) and all(a is b for a, b in zip(items, value))


class DictItems(Place):
    """All of a dict, for finding out whether it has changed."""

    def get(self) -> list[tuple[Any, Any]]:
        return list(builtin_base(self.owner).items(self.owner))

    def set(self, value: list[tuple[Any, Any]]) -> None:
        kind = builtin_base(self.owner)
        kind.clear(self.owner)
        for key, item in value:
            kind.__setitem__(self.owner, key, item)

    def holds(self, value: list[tuple[Any, Any]]) -> bool:
        now = self.get()
        return len(now) == len(value) and all(
            a is b for pairs in zip(now, value) for a, b in zip(*pairs)
        )


class Order(Place):
    """The order of a dict's keys. Which keys it has is a matter of its entries."""

    def get(self) -> list[Any]:
        return list(builtin_base(self.owner).keys(self.owner))

    def set(self, value: list[Any]) -> None:
        kind = builtin_base(self.owner)
        for key in [] if self.holds(value) else value:
            if dict.__contains__(self.owner, key):
                kind.__setitem__(self.owner, key, kind.pop(self.owner, key))

    def holds(self, value: list[Any]) -> bool:
        now = self.get()
        shared = {*now} & {*value}
        return [key for key in now if key in shared] == [key for key in value if key in shared]


class Elements(Place):
    """The numbers in a numpy array."""

    def get(self) -> np.ndarray:
        return self.owner.copy()

    def set(self, value: np.ndarray) -> None:
        if not self.holds(value):
            np.copyto(self.owner, value)

    def holds(self, value: np.ndarray) -> bool:
        return self.owner.tobytes() == value.tobytes()


class TensorState(Place):
    """A traced tensor's value and flags (`_symbol`), or its gradient (`_grad`)."""

    def get(self) -> Any:
        return getattr(self.owner, self.key)

    def set(self, value: Any) -> None:
        is_merged = self.key == "_symbol" and not isinstance(value, Symbol)
        setattr(self.owner, self.key, value._symbol if is_merged else value)


class Cursor(Place):
    """How far an iterator has come. It is the one place that cannot be put back."""

    def get(self) -> None:
        return None

    def set(self, value: None) -> None:
        pass

    def holds(self, value: None) -> bool:
        return False

    @staticmethod
    def refusal(where: str) -> ConversionError:
        return ConversionError(
            f"an iterator that was made {where} is advanced here",
            hint="take its items beforehand, and pass them in as a list or a tensor",
        )


def contents_of(value: Any) -> list[Place]:
    """The place of all a container's items, of a cell's content or of a tensor's data, if any."""
    if isinstance(value, np.ndarray):
        return [Elements(value)] if value.flags.writeable else []
    if isinstance(value, dict):
        return [DictItems(value)]
    if isinstance(value, CellType):
        return [Cell(value)]
    if type(value) is Tensor:
        return [Member(value, "_data")]
    return [ListItems(value)] if isinstance(value, SEQUENCES) else []


def builtin_base(container: Any) -> Any:
    """The most derived class of a container that is written in C, and so has no user code."""
    return next(
        kind
        for kind in type(container).__mro__
        if kind.__module__ == "builtins" or kind.__name__ in ("deque", "OrderedDict")
    )


def attributes_of(instance: Any) -> dict[str, Any] | None:
    """The dict that holds an object's own attributes, if it has one."""
    try:
        attributes = object.__getattribute__(instance, "__dict__")
    except AttributeError:
        return None
    return attributes if isinstance(attributes, dict) else None


def slots_of(instance: Any) -> list[str]:
    """The names of an object's attributes that are kept in slots."""
    return [
        name
        for kind in type(instance).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType)
    ]
