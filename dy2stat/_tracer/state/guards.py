"""Guards: code that fetches again what the trace read from outside, and checks that it is alike.

Numbers and strings must be equal, and tensors of one type. Containers, instances and closures need
not be the same objects, as long as the parts that were read are alike in turn.
"""

import enum
import functools
import gc
import inspect
import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._tracer.policy import BY_VALUE, Author, Kind, authors_of_class, classify, is_users
from dy2stat._tracer.policy.authors import is_internal
from dy2stat._tracer.state.places import (
    MISSING,
    SEQUENCES,
    Cell,
    DictEntry,
    Member,
    Place,
    attributes_of,
    builtin_base,
    slots_of,
)
from dy2stat._tracer.state.script import Script
from dy2stat._tracer.state.size_history import LooseShape

_PLAIN = {int, float, bool, str, type(None)}
_VIEWS: tuple[type, ...] = (
    memoryview,
    MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
CONTAINERS = (tuple, dict, *SEQUENCES, np.ndarray)


def alike(a: Any, b: Any) -> bool:
    """Equal, where 1 is not 1.0, 0.0 is not -0.0, and NaN is NaN."""
    if type(a) is not type(b):
        return False
    if isinstance(a, float | np.floating):
        return math.copysign(1, a) == math.copysign(1, b) if a == b else a != a and b != b
    return bool(a == b)


def all_alike(items: Iterable[Any], expected: list[Any]) -> bool:
    return all(a is b or alike(a, b) for a, b in zip(items, expected, strict=True))


def item_label(container: str, key: Any) -> str:
    return f"{container}[{repr(key) if type(key) in _PLAIN else '...'}]"


@dataclass(eq=False)
class Source:
    """An object that existed before the trace, and the variable in which the guards have it."""

    value: Any
    variable: str
    label: str
    original: Any = None
    """A container's items when it was first seen."""
    known: set[Any] = field(default_factory=set)
    """The keys that need no guard any more: they have one, or were overwritten."""
    is_open: bool = False
    is_fixed: bool = False
    """Whether the value is guarded to be this very object."""

    def snapshot(self) -> None:
        value = self.value
        if isinstance(value, dict):
            self.original = dict(builtin_base(value).items(value))
        elif isinstance(value, (tuple, *SEQUENCES)):
            self.original = list(builtin_base(value).__iter__(value))


class Guards:
    def __init__(self, on_arrival: Callable[[Any], None]) -> None:
        self.script = Script()
        self.sources: dict[int, Source] = {}
        self.identity_matters = False
        """Whether the trace could tell if two containers or instances were one."""
        self.loose_shapes: dict[int, LooseShape] = {}
        self.loosen: Callable[[str, Tensor], LooseShape | None] = lambda label, tensor: None
        """Chooses the free sizes of a tensor that has no entry in `loose_shapes`."""
        self.named_sizes: dict[str, str] = {}
        """The variable that holds each."""
        self.read_places: set[Place] = set()
        """The variables and entries whose earlier value the trace has looked at."""
        self._on_arrival = on_arrival
        self._cells: dict[int, tuple[str, str]] = {}

    def source(self, value: Any) -> Source | None:
        return self.sources.get(id(value))

    def is_outside(self, value: Any) -> bool:
        return id(value) in self.sources or isinstance(value, type)

    def is_open(self, value: Any) -> bool:
        return id(value) in self.sources and self.sources[id(value)].is_open

    def expression(self, value: Any) -> str:
        """How the generated function refers to a constant or to an object from outside."""
        source = self.source(value)
        return source.variable if source else self.script.constant(value)

    def fixed(self, value: Any, label: str) -> Source:
        """The source of something that the code itself leads to, such as its globals."""
        source = self.source(value)
        if source is None:
            source = self._add(value, self.script.constant(value), label)
        elif not source.is_fixed:
            self._require_same(source.variable, value, source.label)
        source.is_fixed = True
        return source

    def admit(self, expression: str, label: str, value: Any) -> None:
        """Guard that `expression` gives something like `value`. Contents are left to `open`."""
        script = self.script
        if source := self.source(value):
            script.miss_if(f"{expression} is not {source.variable}", label)
        elif isinstance(value, BY_VALUE) and not isinstance(value, bool | enum.Enum):
            variable, expected = script.fetch(expression), script.constant(value)
            same = f"{script.constant(alike)}({variable}, {expected})"
            script.miss_if(f"{variable} is not {expected} and not {same}", label)
        elif isinstance(value, Tensor):
            self._admit_tensor(script.fetch(expression), label, value)
        elif parts := _parts_of_callable(value):
            self._admit_callable(script.fetch(expression), label, value, parts)
        elif _has_structure(value):
            variable = script.fetch(expression)
            self._require_same(f"type({variable})", type(value), label)
            self._add(value, variable, label)
            self._on_arrival(value)
        else:
            self._require_same(expression, value, label)
            if value is not None and value is not MISSING and not isinstance(value, bool):
                self.admit_constant(value, label)
                if isinstance(value, type) and is_users(value):
                    self._on_arrival(value)
                if _wraps_users_code(value):
                    self.admit(f"{script.constant(value)}.__wrapped__", label, value.__wrapped__)

    def fix_key(self, key: Any) -> None:
        """A key may be compared by a state that no guard sees, so it must stay this very object."""
        if (source := self.source(key)) and classify(key) is Kind.OPAQUE:
            self.fixed(key, source.label)

    def admit_constant(self, value: Any, label: str = "") -> Source:
        """Take an object that is always the same one as being from outside."""
        self._admit_closure(self.script.constant(value), value)
        return self.fixed(value, label or f"a {type(value).__name__}")

    def _add(self, value: Any, variable: str, label: str) -> Source:
        source = self.sources[id(value)] = Source(value, variable, label)
        source.snapshot()
        return source

    def _require_same(self, expression: str, value: Any, label: str) -> None:
        self.script.miss_if(f"{expression} is not {self.script.constant(value)}", label)

    def _admit_tensor(self, variable: str, label: str, tensor: Tensor) -> None:
        script, array = self.script, tensor._data
        self._require_same(f"type({variable})", type(tensor), label)
        data = script.fetch(f"{variable}._data")
        loose = self.loose_shapes.get(id(tensor)) or self.loosen(label, tensor)
        if loose is None or loose == array.shape:
            script.miss_if(f"{data}.shape != {array.shape}", f"the shape of {label}")
        else:
            self.loose_shapes[id(tensor)] = loose
            self._admit_loose_shape(script.fetch(f"{data}.shape"), label, loose)
        dtype = script.constant(array.dtype)
        script.miss_if(
            f"{data}.dtype is not {dtype} and {data}.dtype != {dtype}", f"the dtype of {label}"
        )
        flag = tensor._stopped
        self._require_same(f"{variable}._stopped", flag, f"{label}.stop_gradient")
        self._add(tensor, variable, label)
        self._on_arrival(tensor)

    def _admit_loose_shape(self, shape: str, label: str, loose: LooseShape) -> None:
        script, label = self.script, f"the shape of {label}"
        script.miss_if(f"len({shape}) != {len(loose)}", label)
        for axis, size in enumerate(loose):
            if isinstance(size, str) and size not in self.named_sizes:
                self.named_sizes[size] = script.fetch(f"{shape}[{axis}]")
            elif size is not None:
                expected = self.named_sizes[size] if isinstance(size, str) else size
                script.miss_if(f"{shape}[{axis}] != {expected}", label)

    def _admit_callable(self, variable: str, label: str, value: Any, parts: list[str]) -> None:
        self._require_same(f"type({variable})", type(value), label)
        if isinstance(value, FunctionType | functools.partial):
            self._add(value, variable, label)
            self._admit_closure(variable, value)
        for name in parts:
            part = getattr(value, name)
            if name == "__globals__":
                self._require_same(f"{variable}.{name}", part, label)
            else:
                self.admit(f"{variable}.{name}", label, part)
                if name != "__self__":
                    self.open(part)

    def _admit_closure(self, variable: str, function: Any) -> None:
        if isinstance(function, FunctionType):
            cells = zip(function.__code__.co_freevars, function.__closure__ or ())
            for position, (name, cell) in enumerate(cells):
                self._cells.setdefault(id(cell), (f"{variable}.__closure__[{position}]", name))

    def cell(self, cell: CellType) -> Source | None:
        """The source of a cell, if it belongs to a function from outside."""
        if id(cell) in self._cells and id(cell) not in self.sources:
            expression, name = self._cells[id(cell)]
            self._add(cell, self.script.fetch(expression), name)
        return self.source(cell)

    def read_cell(self, cell: CellType) -> None:
        source = self.cell(cell)
        if source and not source.known:
            source.known.add(None)
            self.read_places.add(Cell(cell))
            read = f"{self.script.constant(Cell)}({source.variable}).get()"
            value = Cell(cell).get()
            plain = f"{source.variable}.cell_contents"
            self.admit(read if value is MISSING else plain, source.label, value)

    def read_entry(self, entries: dict[Any, Any], key: Any, label: str = "") -> None:
        source = self.source(entries)
        if source is None or source.is_open or key in source.known:
            return
        source.known.add(key)
        self.read_places.add(DictEntry(entries, key))
        self.identity_matters |= id(key) in self.sources
        value, index = source.original.get(key, MISSING), self.expression(key)
        label = label or item_label(source.label, key)
        is_plain = type(entries) is dict
        if value is MISSING:
            keys = source.variable if is_plain else f"dict.keys({source.variable})"
            self.script.miss_if(f"{index} in {keys}", label)
        elif is_plain:
            self.admit(f"{source.variable}[{index}]", label, value)
        else:
            self.admit(
                f"dict.get({source.variable}, {index}, {self.expression(MISSING)})", label, value
            )

    def read_item(self, source: Source, index: int) -> None:
        """One item of a list that the trace has not changed."""
        if not source.is_open and index not in source.known:
            source.known.add(index)
            label = f"{source.label}[{index}]"
            self.admit(f"{source.variable}[{index}]", label, source.original[index])

    def attributes(self, source: Source) -> dict[str, Any] | None:
        """The dict of an outside object's attributes, which is from outside too."""
        entries = attributes_of(source.value)
        if entries is not None and id(entries) not in self.sources:
            if source.is_fixed and isinstance(source.value, ModuleType):
                self.fixed(entries, source.label)
            else:
                variable = self.script.fetch(f"{source.variable}.__dict__")
                self._add(entries, variable, f"vars({source.label})")
        return entries

    def open(self, value: Any) -> None:
        """Guard all of a container, and of those in it, because we cannot see what is read."""
        source = self.source(value)
        if source and isinstance(value, _VIEWS):
            viewed = value.obj if isinstance(value, memoryview) else gc.get_referents(value)[0]
            self.admit(self.script.constant(viewed), source.label, viewed)
            self.open(viewed)
        if source is None or source.is_open or not isinstance(value, CONTAINERS):
            return
        source.is_open = True
        script, variable, label = self.script, source.variable, source.label
        if isinstance(value, np.ndarray):
            now = f"({variable}.dtype, {variable}.shape, {variable}.tobytes())"
            then = script.constant((value.dtype, value.shape, value.tobytes()))
            script.miss_if(f"{now} != {then}", f"the numpy array {label}")
            if value.dtype == object:  # Those bytes are only the addresses of its items.
                self._admit_all(f"{variable}.flat", [label] * value.size, [*value.flat])
        elif type(value) is dict and all(type(key) is str for key in source.original):
            self._open_named(source)
        elif isinstance(value, dict):
            base = script.constant(builtin_base(value))
            keys = list(source.original)
            script.miss_if(f"len({variable}) != {len(keys)}", f"the keys of {label}")
            self._admit_all(f"{base}.keys({variable})", [f"the keys of {label}"] * len(keys), keys)
            labels = [item_label(label, key) for key in keys]
            self._admit_all(f"{base}.values({variable})", labels, [*source.original.values()])
        else:
            items = source.original
            script.miss_if(f"len({variable}) != {len(items)}", f"the length of {label}")
            if isinstance(value, deque):
                script.miss_if(f"{variable}.maxlen != {value.maxlen}", label)
            is_plain = type(value) in (list, tuple)
            iterable = (
                variable
                if is_plain
                else f"{script.constant(builtin_base(value))}.__iter__({variable})"
            )
            self._admit_all(iterable, [f"{label}[{i}]" for i in range(len(items))], items)

    def _open_named(self, source: Source) -> None:
        """The usual kind of dict, of which each layer has several, with the fewest checks."""
        script, variable, entries = self.script, source.variable, source.original
        differs = f"[*{variable}] != {script.constant([*entries])}" if entries else variable
        script.miss_if(differs, f"the keys of {source.label}")
        for key, item in entries.items():
            self.admit(f"{variable}[{script.constant(key)}]", item_label(source.label, key), item)
            self.open(item)

    def read_slot(self, source: Source, name: str) -> None:
        if name not in source.known:
            source.known.add(name)
            fetch = f"{self.script.constant(Member)}({source.variable}, {name!r}).get()"
            self.admit(fetch, f"{source.label}.{name}", Member(source.value, name).get())

    def open_record(self, value: Any) -> None:
        """Guard all the items and all the attributes of one object."""
        self.open(value)
        if source := self.source(value):
            self.open(self.attributes(source))
            for name in slots_of(value):
                self.read_slot(source, name)

    def _admit_all(self, iterable: str, labels: list[str], items: list[Any]) -> None:
        script = self.script
        if items and all(type(item) is str for item in items):
            script.miss_if(f"[*{iterable}] != {script.constant(items)}", labels[0])
        elif len(items) > 32 and all(type(item) in _PLAIN for item in items):
            check = f"{script.constant(all_alike)}({iterable}, {script.constant(items)})"
            script.miss_if(f"not {check}", labels[0].rpartition("[")[0])
        elif items:
            variable = iterable if iterable.isidentifier() else script.fetch(f"[*{iterable}]")
            for position, (label, item) in enumerate(zip(labels, items)):
                self.admit(f"{variable}[{position}]", label, item)
                self.open(item)

    def finish(self) -> None:
        """Objects that were distinct during the trace must be so again."""
        sources = self.sources.values()
        self._require_distinct([s for s in sources if isinstance(s.value, Tensor)], "tensors")
        if self.identity_matters:
            others = [s for s in sources if not isinstance(s.value, Tensor | tuple)]
            self._require_distinct(others, "objects")

    def _require_distinct(self, sources: list[Source], noun: str) -> None:
        label = f"which {noun} are the same object"
        loose = [source.variable for source in sources if not source.is_fixed]
        if len(sources) == 2:
            self.script.miss_if(f"{sources[0].variable} is {sources[1].variable}", label)
        elif loose and len(sources) > 2:
            ids = [f"id({variable})" for variable in loose]
            ids += [str(id(source.value)) for source in sources if source.is_fixed]
            self.script.miss_if(f"len({{{', '.join(ids)}}}) != {len(ids)}", label)


def _parts_of_callable(value: Any) -> list[str]:
    """What stands for the identity of a callable that is often made anew for each call."""
    if isinstance(value, MethodType):
        return ["__func__", "__self__"]
    if isinstance(value, BuiltinMethodType) and isinstance(value.__self__, CONTAINERS):
        return ["__name__", "__self__"]
    if hasattr(type(value), "_stands_for_wrapped"):
        return ["__wrapped__"]
    if isinstance(value, FunctionType) and "<" in value.__code__.co_qualname and is_users(value):
        return ["__code__", "__globals__", "__defaults__", "__kwdefaults__"]
    return ["func", "args", "keywords"] if type(value) is functools.partial else []


def _has_structure(value: Any) -> bool:
    """Whether another object of the same class will do, given guards on what is read from it."""
    if isinstance(value, (*CONTAINERS, SimpleNamespace)):
        return True
    if isinstance(value, type | enum.Enum | ModuleType) or inspect.isroutine(value):
        return False
    if classify(value) is Kind.OPAQUE or hasattr(type(value), "__next__"):
        return True  # Nothing is read from it while compiling.
    # A class written in C may have state that we cannot guard, so only its own object will do.
    authors = authors_of_class(type(value))
    return bool(authors) and authors <= {Author.USER, Author.OURS} and not is_internal(type(value))


def _wraps_users_code(value: Any) -> bool:
    if not isinstance(value, FunctionType) or is_users(value) or "__wrapped__" not in vars(value):
        return False
    return not isinstance(inner := inspect.unwrap(value), FunctionType) or is_users(inner)
