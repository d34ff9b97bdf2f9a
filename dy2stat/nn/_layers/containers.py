"""Layers that hold other layers, or parameters."""

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from dy2stat._core.state import call_user
from dy2stat.nn._layer import Layer
from dy2stat.nn._parameter import Parameter


class _List(Layer):
    """Members in order, named by position."""

    def _table(self) -> dict[str, Any]:
        return self._sub_layers

    def _add(self, name: str, member: Any) -> None:
        self.add_sublayer(name, member)

    def _name_at(self, index: int) -> str:
        names, position = list(self._table()), operator.index(index)
        if not -len(names) <= position < len(names):
            raise IndexError(f"no item {position} in a {type(self).__name__} of {len(names)}")
        return names[position]

    def _renumber(self, members: list[Any]) -> None:
        self._table().clear()
        self.extend(members)

    def __len__(self) -> int:
        return len(self._table())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._table().values())

    def __getitem__(self, index: int | slice | str) -> Any:
        if isinstance(index, slice):
            return self._like(list(self)[index])
        return self._table()[index if isinstance(index, str) else self._name_at(index)]

    def _like(self, members: list[Any]) -> "_List":
        raise NotImplementedError

    def __setitem__(self, index: int | str, member: Any) -> None:
        self._add(index if isinstance(index, str) else self._name_at(index), member)

    def __delitem__(self, index: int | slice) -> None:
        members = list(self)
        del members[index]
        self._renumber(members)

    def append(self, member: Any) -> Self:
        """Add one item at the end."""
        position = len(self)
        while str(position) in self._table():
            position += 1
        self._add(str(position), member)
        return self

    def extend(self, members: Iterable[Any]) -> Self:
        """Add several items at the end."""
        for member in list(members):
            self.append(member)
        return self

    def insert(self, index: int, member: Any) -> Self:
        """Add one item before position `index`."""
        members = list(self)
        self.append(member)  # refuses a wrong type before anything has moved
        members.insert(index, member)
        self._renumber(members)
        return self


class LayerList(_List):
    """A list of layers, whose parameters count as those of the layer that holds it."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(sublayers or ())

    def _like(self, members: list[Any]) -> "LayerList":
        return LayerList(members)


class ParameterList(_List):
    """A list of parameters, which count as those of the layer that holds it."""

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        self.extend(parameters or ())

    def _table(self) -> dict[str, Any]:
        return self._parameters

    def _add(self, name: str, member: Any) -> None:
        self.add_parameter(name, member)

    def _like(self, members: list[Any]) -> "ParameterList":
        return ParameterList(members)


class Sequential(_List):
    """Calls layers one after another. Give it layers, (name, layer) pairs, or a dict of them."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        for item in layers[0].items() if layers and isinstance(layers[0], Mapping) else layers:
            if not isinstance(item, tuple | list):
                self.append(item)
            elif len(item) == 2 and isinstance(item[0], str):
                self.add_sublayer(*item)
            else:
                raise TypeError("Sequential takes layers one by one: write Sequential(*layers)")

    def _like(self, members: list[Any]) -> "Sequential":
        return Sequential(*members)

    def forward(self, input: Any) -> Any:
        for layer in self._sub_layers.values():
            input = call_user(layer, input)
        return input


class LayerDict(Layer):
    """A dict of layers, whose parameters count as those of the layer that holds it."""

    def __init__(
        self, sublayers: Mapping[str, Layer] | Iterable[tuple[str, Layer]] | None = None
    ) -> None:
        super().__init__()
        self.update(sublayers or ())

    def __getitem__(self, key: str) -> Any:
        return self._sub_layers[key]

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        self.add_sublayer(key, sublayer)

    def __delitem__(self, key: str) -> None:
        del self._sub_layers[key]

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sub_layers)

    def __contains__(self, key: str) -> bool:
        return key in self._sub_layers

    def keys(self) -> KeysView[str]:
        return self._sub_layers.keys()

    def values(self) -> ValuesView[Any]:
        return self._sub_layers.values()

    def items(self) -> ItemsView[str, Any]:
        return self._sub_layers.items()

    def pop(self, key: str) -> Any:
        """Remove a layer and return it."""
        return self._sub_layers.pop(key)

    def clear(self) -> None:
        """Remove every layer."""
        self._sub_layers.clear()

    def update(self, sublayers: Mapping[str, Layer] | Iterable[tuple[str, Layer]]) -> None:
        """Add or replace layers, from a dict or from (name, layer) pairs."""
        for key, sublayer in dict(sublayers).items():
            self[key] = sublayer
