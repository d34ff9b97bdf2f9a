"""Guards on attributes. They follow Python's lookup, and run none of the user's code."""

from collections.abc import Callable
from types import MemberDescriptorType, ModuleType
from typing import Any

from dy2stat._core.tensor import Tensor
from dy2stat._tracer.policy import Kind, classify, is_users
from dy2stat._tracer.policy.authors import is_internal, unobserved
from dy2stat._tracer.state.places import MISSING, Attribute, Member, Place, attributes_of
from dy2stat._tracer.state.session import Session
from dy2stat.program.location import ConversionError

_TENSOR_PROPERTIES: dict[str, Callable[[Tensor], Any]] = {
    "is_leaf": lambda tensor: tensor._node is None or not tensor._node.edges,
    "name": lambda tensor: tensor._name,
}


def lookup(kinds: tuple[type, ...], name: str) -> Any:
    """What the first of these classes that defines a name holds for it."""
    for kind in kinds:
        if name in kind.__dict__:
            return kind.__dict__[name]
    return MISSING


def guard_class_attribute(session: Session, kinds: tuple[type, ...], name: str) -> None:
    guards = session.guards
    for kind in kinds:
        if (
            _may_be_patched(kind)
            and name not in (source := guards.fixed(kind, kind.__name__)).known
        ):
            source.known.add(name)
            members, label = guards.script.constant(vars(kind)), f"{kind.__name__}.{name}"
            key = guards.script.constant(name)
            if (member := unobserved(vars(kind).get(name, MISSING))) is not MISSING:
                guards.admit(f"{members}[{key}]", label, member)
            else:
                guards.script.miss_if(f"{key} in {members}", label)
                _guard_bases(session, kind)
        if name in vars(kind):
            return


def _may_be_patched(kind: type) -> bool:
    return is_users(kind) or (classify(kind) is Kind.OURS and not is_internal(kind))


def _guard_bases(session: Session, kind: type) -> None:
    source, script = session.guards.fixed(kind, kind.__name__), session.guards.script
    if "__mro__" not in source.known:
        source.known.add("__mro__")
        differs = f"{source.variable}.__mro__ is not {script.constant(kind.__mro__)}"
        script.miss_if(differs, f"the bases of {kind.__name__}")


def guard_attribute(session: Session, owner: Any, name: str) -> None:
    guards, kinds = session.guards, type(owner).__mro__
    if issubclass(kinds[0], type):
        guard_class_attribute(session, owner.__mro__, name)
        return
    if issubclass(kinds[0], ModuleType) and not is_users(kinds[0]):
        namespace = guards.attributes(guards.fixed(owner, owner.__name__))
        if not is_users(owner) and hasattr(owner, name) and name in vars(owner):
            # A library's module may have imported this only now.
            guards.sources[id(namespace)].original.setdefault(name, vars(owner)[name])
    own, inherited = attributes_of(owner), lookup(kinds, name)
    if source := guards.source(owner):
        if name == "__dict__":
            guards.attributes(source)
        elif type(inherited) is MemberDescriptorType:
            guards.read_slot(source, name)
        elif own is not None and (name in own or _may_be_set(inherited)):
            guards.attributes(source)
            guards.read_entry(own, name, f"{source.label}.{name}")
    if own is None or name not in own:
        guard_class_attribute(session, kinds, name)


def guard_tensor_property(session: Session, tensor: Tensor, name: str) -> None:
    """Most are guarded anyway. These two would retrace for nothing unless they are read."""
    source = session.guards.source(session.original(tensor))
    if source is None or name not in _TENSOR_PROPERTIES or name in source.known:
        return
    source.known.add(name)
    read = _TENSOR_PROPERTIES[name]
    fetch = f"{session.guards.script.constant(read)}({source.variable})"
    session.guards.admit(fetch, f"{source.label}.{name}", read(source.value))


def _may_be_set(inherited: Any) -> bool:
    """Whether an instance may come to hide what its class has."""
    return not hasattr(type(inherited), "__set__")


def note_attribute(session: Session, owner: Any, name: str) -> None:
    """Call before an attribute is set or deleted."""
    source = session.guards.source(owner)
    label = f"{source.label}.{name}" if source else f"attribute `{name}`"
    place: Place
    if isinstance(owner, type):
        session.guards.fixed(owner, owner.__name__)
        guard_class_attribute(session, owner.__mro__, name)
        place = Member(owner, name, label)
    elif type(lookup(type(owner).__mro__, name)) is MemberDescriptorType:
        place = Member(owner, name, label)
    elif (own := attributes_of(owner)) is not None:
        if isinstance(owner, ModuleType):
            source = session.guards.fixed(owner, owner.__name__)
        if source:
            session.guards.attributes(source)
        place = Attribute(own, name, label)
    elif source:
        raise ConversionError(
            f"a write to {label} cannot be repeated on later calls",
            hint="keep that state in an ordinary object",
        )
    else:
        return
    session.note(place)


def is_ours(value: Any) -> bool:
    """Whether this is a layer, an optimizer or another object whose class derives from ours."""
    return not isinstance(value, Tensor | type) and our_base(type(value)) is not None


def our_base(kind: type) -> type | None:
    ours = [base for base in kind.__mro__ if classify(base) is Kind.OURS]
    return ours[-1] if ours and not any(map(is_internal, ours)) and kind.__dictoffset__ else None
