"""Dataclasses. Their `__init__` has no source, so what it does is spelled out here."""

import dataclasses
import inspect
from typing import Any

from dy2stat._tracer.operators import access
from dy2stat._tracer.operators.folding import fold
from dy2stat._tracer.state.attributes import guard_class_attribute
from dy2stat._tracer.state.session import current


def has_generated_init(kind: type) -> bool:
    """Whether `dataclass` wrote the class's `__init__`, and that takes nothing but fields."""
    owner = next(base for base in kind.__mro__ if "__init__" in vars(base))
    code = getattr(vars(owner)["__init__"], "__code__", None)
    if "__dataclass_fields__" not in vars(owner) or code is None or code.co_filename != "<string>":
        return False
    names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    fields = {field.name for field in dataclasses.fields(kind) if field.init}
    return code.co_qualname.startswith("__create_fn__") and {*names} == fields


def initialise(instance: Any, /, *args: Any, **kwargs: Any) -> None:
    session, kind = current(), type(instance)
    given = inspect.signature(kind.__init__).bind(instance, *args, **kwargs).arguments
    for field in dataclasses.fields(kind):
        if field.name in given:
            value = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            value = session.call(field.default_factory)
        elif field.default is not dataclasses.MISSING:
            value = field.default
            session.guards.admit(session.guards.script.constant(value), field.name, value)
        else:
            continue
        setter = object.__setattr__ if kind.__dataclass_params__.frozen else setattr
        session.call(setter, instance, field.name, value)
    guard_class_attribute(session, kind.__mro__, "__post_init__")
    if hasattr(kind, "__post_init__"):
        session.call(kind.__post_init__, instance)


def replace(record: Any, /, **changes: Any) -> Any:
    """`dataclasses.replace`, with the class called as converted code would call it."""
    if not dataclasses.is_dataclass(record) or not all(x.init for x in dataclasses.fields(record)):
        return fold(dataclasses.replace, record, **changes)
    names = [each.name for each in dataclasses.fields(record) if each.name not in changes]
    kept = {name: getattr(access.at(record), name) for name in names}
    return current().call(type(record), **kept, **changes)
