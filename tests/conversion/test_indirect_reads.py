"""A change is seen even if it is read by code that Python or a library calls on our behalf."""

import collections
import contextlib
import copy
import dataclasses
import functools
import operator
import sys
import types

import numpy as np
import pytest

import dy2stat as ds
from tests.conversion.support import static, tensor

GAIN = 2
NAME = "gain"
settings = types.SimpleNamespace(gain=GAIN)


def gain(*_):
    return GAIN


class Registry(type):
    level = property(gain)

    def __getattr__(cls, name):
        if name != "absent":
            raise AttributeError(name)
        return GAIN

    def __instancecheck__(cls, instance):
        return instance == GAIN


class Registered(metaclass=Registry):
    pass


class Descriptor:
    __get__ = gain


class Model:
    __len__ = __round__ = __enter__ = __deepcopy__ = __rlshift__ = scaled = gain
    __class_getitem__ = classmethod(gain)
    gain, described, partial = property(gain), Descriptor(), functools.partialmethod(gain, 1)

    def __bool__(self):
        return GAIN > 2

    def __contains__(self, item):
        return item == GAIN

    def __str__(self):
        return str(GAIN)

    def __exit__(self, *details):
        pass

    @functools.singledispatchmethod
    def generic(self, key):
        return GAIN

    @functools.singledispatchmethod
    @staticmethod
    def static_generic(key):
        return GAIN


class Derived(Model):
    def scaled(self):
        return super().scaled()


class Defaults(dict):
    __missing__ = gain


class Opaque:
    def __getattribute__(self, name):
        return GAIN if name == "level" else object.__getattribute__(self, name)


class Number:
    __new__ = gain


class Steps:
    __next__ = gain

    def __iter__(self):
        return self


class Scaling:
    def __setattr__(self, name, value):
        object.__setattr__(self, name, value * GAIN)

    def __init__(self):
        self.value = 1


@dataclasses.dataclass
class Record:
    gain: int = 2


@contextlib.contextmanager
def managed():
    yield GAIN


def entered(manager):
    with manager as value:
        return value


def imported():
    import lazy_settings

    return lazy_settings.gain


def caught():
    try:
        return settings.extra
    except AttributeError:
        return 0


def in_a_class_body():
    class Local:
        GAIN = GAIN

    return Local.GAIN


def in_a_helper_of_a_class_body():
    class Local:
        def helper():
            return settings.gain

        level = helper()

    return Local.level


def in_a_method_default():
    class Local:
        def level(self, value=GAIN):
            return value

    return Local().level()


def in_the_choice_of_a_base():
    class Local([int, float, str, list][GAIN]):
        pass

    return len(Local.__base__.__name__)


def matched_by_keyword():
    match settings:
        case object(gain=value):
            return value


def matched_by_position():
    match record:
        case Record(value):
            return value


def matched_by_class():
    match 1:
        case settings.kind():
            return 1
    return 0


def matched_by_key():
    match {2: "two"}:
        case {settings.gain: _}:
            return 1
    return 0


def caught_by_class():
    try:
        raise KeyError
    except ERROR:
        return 1
    except KeyError:
        return 0


def named_in_a_tuple():
    return sum(getattr(Defaults, name, 0) for name in ("extra", "absent"))


def lazy_attribute(name):
    if name != "level":
        raise AttributeError(name)
    return GAIN


model, defaults, opaque, record = Model(), Defaults(), Opaque(), Record()
generic, getter = functools.singledispatch(gain), operator.attrgetter("gain")
vectorized, ufunc = np.vectorize(lambda _: GAIN), np.frompyfunc(gain, 1, 1)
chained, view = collections.ChainMap(vars(settings)), memoryview(bytearray(1))
settings.kind, ERROR = int, KeyError
lazy = types.ModuleType("lazy_settings")
lazy.__getattr__ = lazy_attribute

READS = {
    "len": lambda: len(model),
    "bool": lambda: 1 if model else 0,
    "in": lambda: 2 in model,
    "round": lambda: round(model),
    "shift": lambda: 1 << model,
    "str": lambda: int(str(model)),
    "percent": lambda: int("%s" % model),  # noqa: UP031
    "with": lambda: entered(model),
    "deepcopy": lambda: copy.deepcopy(model),
    "missing": lambda: defaults["key"],
    "next of a new instance": lambda: next(Steps()),
    "new": lambda: Number(),
    "setattr": lambda: Scaling().value,
    "getattribute": lambda: opaque.level,
    "descriptor": lambda: model.described,
    "super": lambda: Derived().scaled(),
    "class_getitem": lambda: Model[int],
    "metaclass property": lambda: Registered.level,
    "metaclass getattr": lambda: Registered.absent,
    "instancecheck": lambda: isinstance(2, Registered),
    "module getattr": lambda: lazy.level,
    "import": imported,
    "contextmanager": lambda: entered(managed()),
    "singledispatch": lambda: generic(1),
    "singledispatchmethod": lambda: model.generic(1),
    "singledispatchmethod of a class": lambda: Model.static_generic(1),
    "partialmethod": lambda: model.partial(),
    "vectorize": lambda: int(vectorized(1)),
    "frompyfunc": lambda: ufunc(1),
    "attrgetter": lambda: getter(model),
    "methodcaller": lambda: operator.methodcaller("scaled")(model),
    "class body": in_a_class_body,
    "helper of a class body": in_a_helper_of_a_class_body,
    "method default": in_a_method_default,
    "base class": in_the_choice_of_a_base,
    "keyword pattern": matched_by_keyword,
    "positional pattern": matched_by_position,
    "class of a pattern": matched_by_class,
    "key of a pattern": matched_by_key,
    "class of a handler": caught_by_class,
    "ChainMap": lambda: chained["gain"],
    "memoryview": lambda: view[0],
    "dir": lambda: len(dir(settings)),
    "name in a tuple": named_in_a_tuple,
    "getattr": lambda: getattr(model, NAME),
    "getattr of a computed name": lambda: getattr(settings, "GAIN".lower()),
    "hasattr": lambda: hasattr(settings, "extra"),
    "except AttributeError": caught,
    "vars": lambda: vars(settings)["gain"],
    "asdict": lambda: dataclasses.asdict(record)["gain"],
    "format": lambda: int("{.gain}".format(settings)),  # noqa: UP032
}


def unconverted(function):
    """A marked copy, so that the table's own stays unmarked."""
    return ds.jit.not_to_static(types.FunctionType(function.__code__, globals()))


@pytest.mark.parametrize("mark", [lambda read: read, unconverted], ids=["converted", "unconverted"])
@pytest.mark.parametrize("name", READS)
def test_a_change_is_seen(name, mark, monkeypatch):
    monkeypatch.setitem(sys.modules, lazy.__name__, lazy)
    monkeypatch.setattr(lazy, "gain", 2, raising=False)
    read = mark(READS[name])
    compiled = static(lambda x: x * read(), backend="interpreter")
    before = read()
    assert float(compiled(tensor(1.0))) == before

    monkeypatch.setitem(globals(), "GAIN", 3)
    monkeypatch.setitem(globals(), "ERROR", OSError)
    monkeypatch.setattr(settings, "kind", str)
    view[0] ^= 1
    for owner, attribute in (
        (settings, "gain"),
        (settings, "extra"),
        (record, "gain"),
        (lazy, "gain"),
        (Defaults, "extra"),
    ):
        monkeypatch.setattr(owner, attribute, 3, raising=False)
    assert float(compiled(tensor(1.0))) == read() != before


def test_a_clock_imported_by_unconverted_code_is_read_on_every_call():
    @ds.jit.not_to_static
    def now():
        import time

        return time.time()

    compiled = static(lambda x: x * now())
    for _ in range(3):
        assert now() <= float(compiled(tensor(1.0))) <= now()
