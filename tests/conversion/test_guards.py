"""Whatever changes between two calls, the compiled function sees it."""

import argparse
import collections
import dataclasses
import functools
import inspect
import operator
import sys
import threading
import types
import weakref

import numpy as np
from scipy.interpolate import CubicSpline

import dy2stat as ds
from dy2stat import nn
from tests.conversion.support import scenario, tensor

SCALE = 2.0


@scenario
def test_global_that_changes_value_or_only_type(decorate):
    global SCALE
    scaled = decorate(lambda x: (x * SCALE, 1 / (x * SCALE)))
    for SCALE in (1, 1.0, True, 0.0, -0.0, 2.0):  # noqa: B007
        yield scaled(tensor([3]))


@scenario
def test_cell_read_by_a_helper(decorate):
    def helper(x):
        return x * weight

    outer = decorate(lambda x: helper(x) + 1)
    for weight in (2.0, 7.0, tensor(3.0), tensor(4.0), tensor([1.0, 2.0])):  # noqa: B007
        yield outer(tensor(1.0))


@scenario
def test_attributes_of_instance_class_and_mode(decorate):
    class Net(nn.Layer):
        gain = 2.0

        def forward(self, x):
            return x * self.gain + getattr(self, "shift", 0) if self.training else -x

    net = decorate(Net())
    yield net(tensor(1.0))
    for owner, name in ((Net, "gain"), (net, "gain"), (net, "shift"), (net, "training")):
        setattr(owner, name, len(name) * (owner is Net or name == "shift"))
        yield net(tensor(1.0))


@scenario
def test_class_given_other_bases(decorate):
    class Doubling:
        gain = 2.0

    class Tripling:
        gain = 3.0

    class Model(Doubling):
        pass

    model = Model()
    scaled = decorate(lambda x: x * model.gain)
    for Model.__bases__ in ((Doubling,), (Tripling,)):
        yield scaled(tensor(1.0))


@scenario
def test_function_registered_after_the_first_call(decorate):
    @functools.singledispatch
    def generic(key, x):
        return x * 2

    class Model:
        @functools.singledispatchmethod
        def generic(self, key, x):
            return x * 3

    model = Model()
    by_function, by_method = (
        decorate(lambda x: generic(1, x)),
        decorate(lambda x: model.generic(1, x)),
    )
    for gain in (5, 7):
        yield by_function(tensor(1.0)), by_method(tensor(1.0))
        generic.register(int, lambda key, x, gain=gain: x * gain)
        Model.generic.register(int, lambda self, key, x, gain=gain: x * gain)
    yield by_function(tensor(1.0)), by_method(tensor(1.0))


@scenario
def test_containers_changed_in_place(decorate):
    config = {"terms": [1.0], "nested": {"w": 1.0}, "names": {"a"}, "table": np.ones(2)}

    @decorate
    def weighted(x):
        extra = config.get("extra", 0) + ("b" in config["names"]) + config["table"].sum()
        return x * sum(config["terms"]) * config["nested"]["w"] + extra

    for change in (
        lambda: None,
        lambda: config["terms"].append(2.0),
        lambda: config["nested"].update(w=3.0),
        lambda: config["names"].add("b"),
        lambda: config["table"].fill(4),
        lambda: config.update(extra=5),
    ):
        change()
        yield weighted(tensor(2.0))


@scenario
def test_settings_objects(decorate):
    @dataclasses.dataclass
    class Record:
        rate: float

    class Slotted:
        __slots__ = ("rate",)

    class AttrDict(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    class Proxy:
        def __init__(self):
            self.__dict__["data"] = {}

        def __getattr__(self, name):
            return self.data[name]

        def __setattr__(self, name, value):
            self.data[name] = value

    step = decorate(lambda x, settings: x * settings.rate)
    for settings in (
        Record(0),
        Slotted(),
        AttrDict(),
        Proxy(),
        argparse.Namespace(),
        types.SimpleNamespace(),
        types.ModuleType("settings"),
    ):
        for settings.rate in (1.0, 2.0):
            yield step(tensor(3.0), settings)


@scenario
def test_reads_by_library_code_and_operators(decorate):
    @dataclasses.dataclass
    class Vector:
        x: float

        def __rmul__(self, other):
            return other * self.x * unit

    vector, unit = Vector(1.0), 1
    chained = collections.ChainMap({"w": 1.0})
    functions = [
        decorate(lambda t: t * dataclasses.asdict(vector)["x"]),
        decorate(lambda t: t * vars(vector)["x"]),
        decorate(lambda t: t * (2 * vector)),
        decorate(lambda t: t * (vector == Vector(1.0))),
        decorate(lambda t: t * len(f"{vector}")),
        decorate(lambda t: t * chained["w"]),
    ]
    for vector.x, unit, chained["w"] in ((1.0, 1, 1), (2.25, 1, 2), (2.25, 3, 2)):  # noqa: B007
        yield [function(tensor(1.0)) for function in functions]


@scenario
def test_functions_as_arguments(decorate):
    def times(k):
        return lambda v, shift=k: v * k + shift

    apply = decorate(lambda function, x: function(x))
    for function in (times(1), times(2), ds.no_grad(times(3)), ds.no_grad(times(4)), ds.sin):
        yield apply(function, tensor(1.0))
    for k in (1.0, 2.0):
        yield apply(functools.partial(ds.multiply, tensor(k)), tensor(3.0))


@scenario
def test_module_imported_inside(decorate):
    module = sys.modules["settings_of_a_test"] = types.ModuleType("settings_of_a_test")

    @decorate
    def scaled(x):
        from settings_of_a_test import RATE

        return x * RATE

    for module.RATE in (1.0, 2.0):
        yield scaled(tensor(3.0))
    del sys.modules["settings_of_a_test"]


@scenario
def test_code_that_is_not_converted(decorate):
    scope = {"ds": ds, "settings": types.SimpleNamespace(k=1.0), "log": []}
    exec("def slope(x, o): log.append(x * 2); return ds.grad(x**3, x)[0] * settings.k * o.k", scope)
    other = types.SimpleNamespace(k=1.0)
    functions = [
        decorate(scope["slope"]),
        decorate(lambda x, o: ds.jit.not_to_static(marked)(x, o)),
    ]

    def marked(x, o):
        return x * o.k * scope["settings"].k

    for scope["settings"].k, other.k in ((1.0, 1.0), (2.0, 1.0), (2.0, 3.0)):
        yield [function(tensor(2.0), other) for function in functions], scope["log"]


@scenario
def test_layers_rebuilt_between_calls(decorate):
    net = nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU(0.1))
    run, x = decorate(lambda x: net(x)), ds.to_tensor([[1.0, -2.0]])
    yield run(x)
    net[0].weight.set_value(-np.ones((2, 2), "float32"))
    yield run(-x)
    net[0].bias = net.create_parameter([2], default_initializer=nn.initializer.Constant(-3))
    yield run(x)
    net.add_sublayer("last", nn.Tanh())
    yield run(x)
    handle = net[0].register_forward_post_hook(lambda _, __, y: y * 2 if y.sum() > 0 else -y)
    yield run(x)
    handle.remove()
    net[1].forward = ds.exp
    yield run(x)
    net[0].weight.stop_gradient = True
    run(x).sum().backward()
    yield net[0].weight.grad, net[0].bias.grad


@scenario
def test_one_tensor_given_twice(decorate):
    captured = tensor(5.0)
    slope = decorate(lambda a, b: ds.grad(a * b * captured, a)[0])
    x = tensor(2.0)
    for arguments in ((x, tensor(3.0)), (x, x), (captured, x), (x, captured), (x, tensor(4.0))):
        yield slope(*arguments)


@scenario
def test_one_list_given_twice(decorate):
    @decorate
    def extend(a, b):
        a.append(tensor(1.0))
        return len(b)

    same = []
    yield extend([], []), extend(same, same), same


@scenario
def test_modes(decorate):
    run = decorate(lambda x: (x * ds.ones([1]).dtype.itemsize, ds.is_grad_enabled()))
    yield run(tensor(1.0))
    with ds.no_grad():
        yield run(tensor(1.0))
    ds.set_default_dtype("float64")
    try:
        yield run(tensor(1.0))
    finally:
        ds.set_default_dtype("float32")


@scenario
def test_random_numbers_follow_the_seed(decorate):
    @decorate
    def noisy(x, n):
        for _ in range(n):
            x = nn.functional.dropout(x, 0.25) + ds.randn([4], "float64")
        return x + ds.rand([4], "float64") if n > 1 else x

    for n in (2, 0, 1, 2):
        yield noisy(tensor([1.0] * 4), tensor(n)), ds.rand([1])


@scenario
def test_memoised_helper(decorate):
    @functools.cache
    def features(count):
        return ds.randn([count], "float64")

    project = decorate(lambda x: x * features(3))
    yield project(tensor(1.0)), project(tensor(2.0)), features(3)


@scenario
def test_open_batch_size(decorate):
    def summarise(x):
        rows = [row * i for i, row in enumerate(x)]
        scale = 1 / len(x) if x.shape[0] > 2 else 1
        return ds.stack(rows).reshape([x.shape[0], -1]) * scale, x.shape

    summarise = decorate(summarise, input_spec=[ds.static.InputSpec([None, 2], "float64")])
    for rows in (3, 1, 5):
        yield summarise(tensor(np.arange(2.0 * rows).reshape(rows, 2)))


@scenario
def test_objects_that_hide_their_state(decorate):
    class Plain:
        pass

    plain, local, entries, wrapped = Plain(), threading.local(), {}, collections.UserDict()
    proxy, view, values = weakref.proxy(plain), types.MappingProxyType(entries), entries.values()
    readers = [
        lambda: proxy.k,
        lambda: local.k,
        lambda: view["k"],
        lambda: sum(values),
        lambda: dict(**wrapped)["k"],
        lambda: operator.attrgetter("k")(plain),
    ]
    compiled = [decorate(reader) for reader in readers]
    for k in (1, 2):
        plain.k = local.k = entries["k"] = wrapped["k"] = k
        yield [reader() for reader in compiled]


@scenario
def test_generic_function(decorate):
    @functools.singledispatch
    def scaled(x):
        return x * k

    scaled.register(list, lambda items: items[0] * k * 2)
    both = decorate(lambda x: (scaled(x), scaled([x])))
    for k in (1, 2):  # noqa: B007
        yield both(tensor(1.0))


@scenario
def test_methods_replaced_later(decorate):
    class Base:
        def factor(self):
            return 1

    class Derived(Base):
        def factor(self):
            return super().factor() * 2

    instance = Derived()
    scaled = decorate(lambda x: x * instance.factor())
    yield scaled(tensor(1.0))
    Base.factor = lambda _: 5
    yield scaled(tensor(1.0))
    instance.factor = lambda: 11
    yield scaled(tensor(1.0))


@scenario
def test_sublayer_picked_by_a_tensor(decorate):
    class Experts(nn.Layer):
        def __init__(self):
            super().__init__()
            self.experts = nn.LayerList([nn.Linear(2, 2) for _ in range(3)])

        def forward(self, x, k):
            return self.experts[k](x)

    net = decorate(Experts())
    for k in (0, -1):
        net(ds.ones([1, 2]), tensor(k)).sum().backward()
        yield [parameter.grad for parameter in net.parameters()]


@scenario
def test_callable_object_behind_code_that_is_not_converted(decorate):
    class Scale:
        factor = 2

        def __call__(self, x):
            return x * self.factor

    scale = Scale()
    helper = ds.jit.not_to_static(lambda x: scale(x) + 1)
    scaled = decorate(lambda x: helper(x) * len(inspect.signature(helper).parameters))
    yield scaled(tensor(1.0))
    scale.factor = 5
    yield scaled(tensor(1.0))


@scenario
def test_state_of_library_objects(decorate):
    polynomial, spline = np.poly1d([1.0, 2.0]), CubicSpline([0, 1, 2], [0, 1, 4])
    boxes = np.array([[1.0], None], object)
    f = decorate(lambda x: x * float(polynomial(1.0)) + float(spline(0.5)) + boxes[0][0])
    for array in (polynomial.coeffs, spline.c, boxes[0], [0]):
        yield f(tensor(1.0))
        array[0] += 1


@scenario
def test_whether_a_tensor_is_a_leaf_and_its_name(decorate):
    f, x, y = decorate(lambda x: (x.is_leaf, x.name == "x")), tensor(1.0), tensor(1.0)
    x.name, y.name = "x", "y"
    yield f(x), f(y), f(x * 2)
