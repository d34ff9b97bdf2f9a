"""Reads and writes of attributes, items, globals and the variables of enclosing functions.

A read is guarded and a write is noted. `at(x)` guards the whole of a container that it gives;
`at_base(x)` leaves that to the read that follows; `at_updated(x)` expects a change in place.
"""

import functools
import importlib
from collections import defaultdict
from collections.abc import Callable
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedNumber
from dy2stat._tracer.merging.live import Live
from dy2stat._tracer.merging.values import Choice, Unusable, is_dynamic, is_traced, number, scalar
from dy2stat._tracer.operators import lists, numbers, numpy_ops, opaque, polyfills
from dy2stat._tracer.operators.arithmetic import Updated
from dy2stat._tracer.operators.branches import defined, dispatch
from dy2stat._tracer.operators.counted import has_unknown_length
from dy2stat._tracer.operators.generics import call_generic_method
from dy2stat._tracer.operators.loops import iterate
from dy2stat._tracer.policy import Kind, classify, is_users
from dy2stat._tracer.state.attributes import (
    guard_attribute,
    guard_class_attribute,
    guard_tensor_property,
    is_ours,
    lookup,
    note_attribute,
)
from dy2stat._tracer.state.contents import note_contents
from dy2stat._tracer.state.functions import read_global
from dy2stat._tracer.state.guards import CONTAINERS, item_label
from dy2stat._tracer.state.places import (
    MISSING,
    Attribute,
    Cell,
    DictEntry,
    Place,
    attributes_of,
)
from dy2stat._tracer.state.session import current
from dy2stat.program.location import ConversionError

_MOST_PICKED = 16
_NUMBER_METHODS = {
    name
    for kind in (int, float)
    for name, member in vars(kind).items()
    if callable(member) and not name.startswith("_")
}


def get_attribute(owner: Any, name: str) -> Any:
    return defined(find_attribute(owner, name), AttributeError)


def find_attribute(owner: Any, name: str) -> Any:
    """The attribute, which may be a `Choice` of a value and MISSING."""
    session = current()
    if type(owner) is Choice:
        return dispatch(owner, lambda option: get_attribute(option, name))
    if session.is_opaque(owner):
        return opaque.get_attribute(owner, name)
    if isinstance(owner, Unusable):
        raise owner.refusal()
    if type(owner) is TracedNumber and name in _NUMBER_METHODS:  # A tensor's would differ.
        return opaque.OpaqueMethod(owner, name)
    if type(owner) is TracedNumber and name in ("real", "imag"):
        return numbers.part(owner, name)
    if isinstance(owner, Tensor) and hasattr(Tensor, name):
        value = getattr(owner, name)
        guard_tensor_property(session, owner, name)
        return value
    if type(owner) is super:
        return _through_super(owner, name)
    guard_attribute(session, owner, name)
    inherited = lookup(type(owner).__mro__, name)
    if isinstance(owner, CONTAINERS) and not (callable(inherited) or _is_metadata(owner, name)):
        session.guards.open(owner)
    return _fetch(owner, name, inherited)


def _through_super(owner: Any, name: str) -> Any:
    session, kinds = current(), owner.__self_class__.__mro__
    kinds = kinds[kinds.index(owner.__thisclass__) + 1 :]
    guard_class_attribute(session, kinds, name)
    inherited = lookup(kinds, name)
    if isinstance(inherited, property) and inherited.fget:
        return session.call(inherited.fget, owner.__self__)
    return getattr(owner, name)


def _is_metadata(owner: Any, name: str) -> bool:
    return name in (attributes_of(owner) or ())


def _fetch(owner: Any, name: str, inherited: Any) -> Any:
    """Python's own lookup, with the user's descriptors and `__getattr__` converted."""
    session = current()
    is_own = name in (attributes_of(owner) or ())
    if isinstance(inherited, property) and inherited.fget and is_users(inherited.fget):
        return session.call(inherited.fget, owner)
    if isinstance(inherited, functools.cached_property) and not is_own:
        value = session.call(inherited.func, owner)
        set_attribute(owner, name, value)
        return value
    member = lookup(owner.__mro__, name) if isinstance(owner, type) else inherited
    if isinstance(member, functools.singledispatchmethod) and not is_own:
        return functools.partial(call_generic_method, member, owner)
    if _has_users(inherited, "__get__") and not is_own:
        return session.call(type(inherited).__get__, inherited, owner, type(owner))
    if not is_own and _is_opaque_descriptor(inherited):
        return opaque.call_python(getattr, [owner, name], name=name, is_read=True)
    if inherited is MISSING and member is MISSING and not is_own and (fallback := _fallback(owner)):
        return session.call(fallback, name)
    if is_ours(owner) and (is_own or isinstance(inherited, FunctionType)):
        return object.__getattribute__(owner, name)  # We have guarded it more finely already.
    value, source = getattr(owner, name), session.guards.source(owner)
    if source and not is_own and name != "__dict__" and _is_computed_unseen(owner, inherited):
        fetch = session.guards.script.attribute(source.variable, name)
        session.guards.admit(fetch, f"{source.label}.{name}", value)
    return value


def _is_opaque_descriptor(member: Any) -> bool:
    getter = member.fget if isinstance(member, property) else member
    is_descriptor = hasattr(type(member), "__get__") and not callable(member)
    return is_descriptor and classify(getter) is Kind.OPAQUE


def _fallback(owner: Any) -> Any:
    """The `__getattr__` of a module or of an object's class, if the user wrote it."""
    if type(owner) is ModuleType:
        function = vars(owner).get("__getattr__")
        return function if isinstance(function, FunctionType) and is_users(function) else None
    if _has_users(owner, "__getattr__"):
        return MethodType(lookup(type(owner).__mro__, "__getattr__"), owner)
    return None


def _has_users(instance: Any, name: str) -> bool:
    method = lookup(type(instance).__mro__, name)
    return isinstance(method, FunctionType) and is_users(method)


def _is_computed_unseen(owner: Any, inherited: Any) -> bool:
    """Whether library code decides what an attribute is, so that only reading it again tells."""
    if is_ours(owner) or issubclass(type(owner), (*CONTAINERS, Tensor, type, ModuleType)):
        return False
    return isinstance(inherited, property | GetSetDescriptorType) or inherited is MISSING


def set_attribute(owner: Any, name: str, value: Any = MISSING) -> None:
    """Without a value, deletes it."""
    session, kinds = current(), type(owner).__mro__
    method = lookup(kinds, "__delattr__" if value is MISSING else "__setattr__")
    arguments = () if value is MISSING else (value,)
    inherited = lookup(kinds, name)
    if type(owner) is Choice:
        dispatch(owner, lambda option: set_attribute(option, name, value))
    elif session.is_opaque(owner):
        opaque.set_attribute(owner, name, *arguments)
    elif isinstance(method, FunctionType) and is_users(method):
        session.call(method, owner, name, *arguments)
    elif getattr(method, "__name__", "") in ("__setitem__", "__delitem__"):
        set_item(owner, name, value)  # A dict whose entries are its attributes.
    elif isinstance(inherited, property) and arguments and inherited.fset:
        session.call(inherited.fset, owner, value)
    elif isinstance(inherited, property) and not arguments and inherited.fdel:
        session.call(inherited.fdel, owner)
    elif _has_users(inherited, setter := "__set__" if arguments else "__delete__"):
        session.call(getattr(type(inherited), setter), inherited, owner, *arguments)
    else:
        set_plainly(method, owner, name, *arguments)


def set_plainly(method: Callable[..., None], owner: Any, name: str, *value: Any) -> None:
    """Call a `__setattr__` or a `__delattr__` that is not the user's."""
    if isinstance(owner, np.ndarray) and hasattr(np.ndarray, name):
        raise ConversionError(
            f"setting `{name}` changes a numpy array in a way that cannot be taken back",
            hint="make a new array, as reshape() does",
        )
    inherited = lookup(type(owner).__mro__, name)
    if not hasattr(inherited, "__set__") or type(inherited) is MemberDescriptorType:
        if not value:  # Deleting what is not there is an error.
            guard_attribute(current(), owner, name)
        note_attribute(current(), owner, name)
    method(owner, name, *value)


def get_item(container: Any, key: Any) -> Any:
    session = current()
    if type(container) is Choice:
        return dispatch(container, lambda option: get_item(option, key))
    if type(key) is Choice:
        return dispatch(key, lambda option: get_item(container, option))
    if type(container) is type and is_users(container) and hasattr(container, "__class_getitem__"):
        return session.call(get_attribute(container, "__class_getitem__"), key)
    if isinstance(container, Tensor):
        return container[opaque.as_tensors(key)]
    if isinstance(container, type):
        return container[key]  # type: ignore[index]
    if type(container) is np.ndarray and is_traced(key) and not session.is_opaque(container):
        session.guards.open(container)
        if (picked := numpy_ops.picked_by(container, key)) is not None:
            return picked
    key = opaque.as_key_of(container, key)
    if session.is_opaque(container):
        return opaque.get_item(container, key)
    if type(key) is Live and isinstance(container, np.ndarray | dict | list | tuple):
        session.guards.open(container)
        return opaque.get_item(container, key)
    method = lookup(type(container).__mro__, "__getitem__")
    if method in (dict.__getitem__, dict.__dict__["__getitem__"]):
        return _get_entry(container, key)
    if isinstance(container, list | tuple | range) and not is_users(method):
        return _get_element(container, key)
    if type(container) is np.ndarray and session.rolling.open and _has_number(key):
        session.guards.open(container)
        return numpy_ops.part_of(container, key)
    if is_ours(container) and is_traced(key) and not is_users(method):
        return _get_element(list(container), key)
    return container[key] if method is MISSING else session.call(method, container, key)


def _get_entry(entries: dict[Any, Any], key: Any) -> Any:
    session = current()
    if type(key) is TracedNumber:
        session.guards.open(entries)
        return session.call(polyfills.entry_at, entries, key, list(entries))
    session.guards.fix_key(key)
    session.guards.read_entry(entries, key)
    if isinstance(entries, defaultdict) and key not in entries and entries.default_factory:
        set_item(entries, key, session.call(entries.default_factory))
    return defined(entries[key], KeyError)


def _get_element(items: Any, key: Any) -> Any:
    session = current()
    if is_traced(key):
        key = number(lists.position(key))
    source = session.guards.source(items)
    if source and type(key) is int and _is_unchanged_at(items, source.original, key):
        session.guards.read_item(source, key)
        return items[key]
    session.guards.open(items)
    if is_dynamic(items) or (isinstance(key, slice) and _has_tensor(key)):
        return lists.get(items, key)
    if not is_traced(key):
        return items[key]
    if session.rolling.varies(index := scalar(key)):
        if type(items) is range or lists.is_worth_stacking(items):
            return lists.for_each_trip(items, index)
        if len(items) > _MOST_PICKED:
            session.rolling.forbid("the trips pick different objects from a long list")
    if lists.is_worth_stacking(items):
        return lists.get(items, key)
    return session.call(polyfills.item_at, items, key)


def _is_unchanged_at(items: Any, original: list[Any], index: int) -> bool:
    return (
        len(items) == len(original)
        and -len(items) <= index < len(items)
        and items[index] is original[index]
    )


def _has_number(key: Any) -> bool:
    parts = (key.start, key.stop) if type(key) is slice else key if type(key) is tuple else ()
    return type(key) is TracedNumber or any(map(_has_number, parts))


def _has_tensor(window: slice) -> bool:
    return any(map(is_traced, (window.start, window.stop, window.step)))


def set_item(container: Any, key: Any, value: Any = MISSING) -> None:
    """Without a value, deletes it."""
    session = current()
    name, arguments = ("__delitem__", ()) if value is MISSING else ("__setitem__", (value,))
    method = lookup(type(container).__mro__, name)
    key = opaque.as_key_of(container, key)
    if type(container) is Choice:
        dispatch(container, lambda option: set_item(option, key, value))
    elif session.is_opaque(container):
        opaque.set_item(container, key, *arguments)
    elif isinstance(container, Unusable):
        raise container.refusal()
    elif method is MISSING:
        raise TypeError(f"{type(container).__name__!r} object does not support item assignment")
    elif isinstance(container, dict) and not isinstance(method, FunctionType) and arguments:
        source = session.guards.source(container)
        label = item_label(source.label if source else "dict", key)
        session.guards.fix_key(key)
        session.note(DictEntry(container, key, label))
        container[key] = value
    elif type(container) is list and arguments and (is_traced(key) or is_dynamic(container)):
        note_contents(session, container)
        lists.put(container, key, value)
    else:
        session.call(method, container, key, *arguments)


def unpacked(value: Any, before: int, after: int | None) -> Any:
    """What is assigned to `before` targets, and then to a starred one and `after` more."""
    if type(value) is Choice:
        return dispatch(value, lambda option: tuple(unpacked(option, before, after)))
    if not has_unknown_length(value):
        return iterate(value)
    items = value if is_dynamic(value) else current().call(polyfills.listed, value)
    count = lists.length(items)
    misfit = count != before if after is None else count < before + after
    current().raise_if(misfit, ValueError("the number of values does not fit the targets"))
    rest = [] if after is None else lists.get(items, slice(before, -after or None))
    ends = [
        [lists.get(items, i) for i in span] for span in (range(before), range(-(after or 0), 0))
    ]
    return [*ends[0], *rest, *ends[1]]


def _opened(value: Any) -> Any:
    current().guards.open(value)
    return value


def _updated(value: Any) -> Updated:
    return Updated(_opened(defined(value)))


def _view(finish: Callable[[Any], Any]) -> Callable[[Any], Any]:
    class View:
        __slots__ = ("target",)

        def __init__(self, target: Any) -> None:
            object.__setattr__(self, "target", target)

        def __getattribute__(self, name: str) -> Any:
            return finish(get_attribute(target_of(self), name))

        def __setattr__(self, name: str, value: Any) -> None:
            set_attribute(target_of(self), name, value)

        def __delattr__(self, name: str) -> None:
            set_attribute(target_of(self), name)

        def __getitem__(self, key: Any) -> Any:
            return finish(get_item(target_of(self), key))

        def __setitem__(self, key: Any, value: Any) -> None:
            set_item(target_of(self), key, value)

        def __delitem__(self, key: Any) -> None:
            set_item(target_of(self), key)

    target_of = vars(View)["target"].__get__
    return View


at, at_base, at_updated = _view(_opened), _view(lambda value: value), _view(_updated)


class _Variable:
    """The variable that a lambda names."""

    def __init__(self, finish: Callable[[Any], Any], reader: FunctionType) -> None:
        self._finish, self._reader = finish, reader
        code = reader.__code__
        (self._name,) = code.co_freevars or code.co_names

    def _place(self) -> Place:
        reader, label = self._reader, f"`{self._name}`"
        if reader.__closure__:
            return Cell(reader.__closure__[0], None, label)
        current().guards.fixed(reader.__globals__, "globals()")
        return Attribute(reader.__globals__, self._name, label)

    @property
    def value(self) -> Any:
        reader, session = self._reader, current()
        if reader.__closure__:
            session.guards.read_cell(reader.__closure__[0])
        elif reader.__globals__ is not vars(polyfills):
            read_global(session, reader, self._name)
        return self._finish(defined(reader(), NameError))

    @value.setter
    def value(self, value: Any) -> None:
        current().assign(self._place(), value)

    @value.deleter
    def value(self) -> None:
        _ = self.value
        self.value = MISSING


variable = functools.partial(_Variable, _opened)
variable_base = functools.partial(_Variable, lambda value: value)
variable_updated = functools.partial(_Variable, _updated)


def assign(reader: FunctionType, value: Any) -> Any:
    """`name := value`."""
    variable(reader).value = value
    return value


def imported(module: FunctionType, names: str) -> None:
    """`from module import names` inside a function reads attributes of that module."""
    found = importlib.import_module(module(), module.__globals__.get("__package__"))
    for name in names.split():
        getattr(at(found), name)


def entries(mapping: Any) -> Any:
    """What `**mapping` passes on."""
    if isinstance(mapping, dict) and not current().is_opaque(mapping):
        return mapping
    return {key: at(mapping)[key] for key in iterate(current().call(at(mapping).keys))}
