"""The decorator, its cache, and what it tells about a function."""

import ast
import copy
import gc
import inspect
import pickle
import random
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import dy2stat as ds
from dy2stat import nn
from dy2stat.jit import ConversionWarning
from dy2stat.static import InputSpec
from tests.conversion.support import assert_same, static, tensor


def magnitude(x, scale=1):
    """The absolute value, scaled."""
    return x * scale if x.sum() > 0 else -x * scale


class Scaled(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        return magnitude(self.linear(x))


def test_it_looks_like_the_function():
    compiled = static(magnitude)
    assert (compiled.__name__, compiled.__doc__) == ("magnitude", magnitude.__doc__)
    assert inspect.signature(compiled) == inspect.signature(magnitude)
    assert ast.parse(compiled.code).body[0].name == "magnitude"
    assert "select" in compiled.code


def test_program_and_explanation_follow_the_last_call(backend):
    compiled = static(magnitude)
    with pytest.raises(ValueError, match="call the function"):
        compiled.explain()
    compiled(tensor([1.0]))
    first = compiled.concrete_program
    compiled(tensor([1.0, 2.0]), scale=2)
    assert compiled.concrete_program is not first
    compiled(x=tensor([-1.0]))
    compiled(tensor([-1.0]))
    assert compiled.concrete_program is first
    assert "cond" in str(first)
    assert "ops" in compiled.explain()


def test_methods_of_every_kind():
    class Shifted:
        shift = 1.0

        @static
        def plain(self, x):
            return magnitude(x) + self.shift

        @classmethod
        @static
        def of_class(cls, x):
            return cls().plain(x)

        @static
        @staticmethod
        def alone(x):
            return Shifted.of_class(x)

    other = Shifted()
    other.shift = 5.0
    calls = [Shifted().plain, other.plain, Shifted.of_class, other.alone]
    assert [float(call(tensor(-2.0))) for call in calls] == [3, 7, 3, 3]


def test_layers_of_one_structure_share_a_program():
    run, x = static(lambda net, x: net(x)), ds.randn([3, 2])
    programs = set()
    for net in (Scaled(), Scaled(), static(Scaled())):
        assert_same(run(net, x), net(x))
        programs.add(run.concrete_program)
    assert len(programs) == 2


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_compiled_layer_has_its_own_weights(clone):
    net, x = static(Scaled()), ds.randn([3, 2])
    before, twin = net(x), clone(net)
    net.linear.weight.set_value(ds.zeros([2, 2]))
    assert_same(twin(x), before)


def test_input_spec_leaves_sizes_open_and_checks_the_rest():
    compiled = static(magnitude, input_spec=[InputSpec([None, 2], "float64")])
    program = compiled.concrete_program
    for rows in (1, 4):
        assert compiled(tensor([[1.0, 2.0]] * rows)).shape == [rows, 2]
    assert compiled.concrete_program is program
    with pytest.raises(ValueError, match=r"`x` is float64\[3\], but input_spec says"):
        compiled(tensor([1.0, 2.0, 3.0]))


def test_enable_to_static_switches_to_eager_mode():
    compiled = static(lambda x: locals()["x"])
    ds.jit.enable_to_static(False)
    try:
        assert compiled(tensor(2.0)) == 2
    finally:
        ds.jit.enable_to_static(True)


@pytest.mark.parametrize(
    ("options", "error"),
    [({"backend": "gpu"}, ValueError), ({"input_spec": InputSpec([1])}, TypeError)],
)
def test_bad_options(options, error):
    with pytest.raises(error):
        static(magnitude, **options)


def test_an_unknown_backend_from_the_environment(monkeypatch):
    compiled = ds.jit.to_static(magnitude)
    monkeypatch.setenv("DY2STAT_BACKEND", "gpu")
    for call in (lambda: compiled(tensor(1.0)), lambda: ds.jit.to_static(magnitude)):
        with pytest.raises(ValueError, match="gpu"):
            call()


def test_without_full_graph_eager_mode_takes_over_where_an_int_outgrows_64_bits():
    power = ds.jit.to_static(lambda n: 10 ** int(n))
    assert [power(tensor(n)) for n in (3, 30, -1)] == [1000, 10**30, 0.1]


def test_a_returned_closure_has_the_values_of_its_call():
    @static
    def counter(x):
        total = x * 2

        def add(step=x):
            nonlocal total
            total = total + step
            return total

        return add

    first, second = counter(tensor(1.0)), counter(tensor(5.0))
    assert [float(y) for y in (first(), second(), first(), static(first)())] == [3, 15, 4, 5]


def draws_of_threads(draw, threads=4, calls=60):
    start = threading.Barrier(threads)

    def work(_):
        start.wait()
        return [draw().numpy().tobytes() for _ in range(calls)]

    with ThreadPoolExecutor(threads) as pool:
        return [each for draws in pool.map(work, range(threads)) for each in draws]


def noise(x):
    return ds.tanh(x + ds.randn([30_000], "float64")).mean() + ds.rand([2], "float64")


def test_threads_get_random_numbers_of_their_own(tmp_path):
    ds.jit.save(noise, tmp_path / "noise", [InputSpec([], "float64")])
    forms, x = [static(noise), ds.jit.load(tmp_path / "noise"), noise], tensor(0.0)
    for form in forms[:2]:
        assert len(set(draws_of_threads(lambda form=form: form(x)))) == 240
    assert len(set(draws_of_threads(lambda: random.choice(forms)(x)))) == 240


def test_one_thread_at_a_time_follows_the_seed():
    compiled, x, seen = static(noise), tensor(0.0), []
    for run in (lambda: noise(x), lambda: ThreadPoolExecutor(1).submit(compiled, x).result()):
        ds.seed(3)
        seen.append([run(), run()])
    assert_same(*seen)


def test_the_warning_passes_over_a_value_that_only_alternates():
    compiled = static(lambda x, flip, step: (-x if flip else x) * step, backend="interpreter")
    with pytest.warns(ConversionWarning, match="because step keeps changing"):
        for step in range(12):
            compiled(tensor(1.0), step % 2 == 0, step)


def test_retracing_warns_once_and_the_cache_is_bounded():
    compiled, programs = static(magnitude, backend="interpreter"), weakref.WeakSet()
    with pytest.warns(ConversionWarning, match="scale keeps changing") as caught:
        for scale in range(80):
            assert float(compiled(tensor(1.0), scale)) == scale
            programs.add(compiled.concrete_program)
    gc.collect()
    assert len(caught) == 1
    assert len(programs) <= 32


def test_what_is_not_read_causes_no_new_trace():
    settings = {"scale": 2, "step": 0, "verbose": False}

    @static
    def scaled(x):
        if settings["verbose"]:
            print(step)
        return x * settings["scale"]

    with warnings.catch_warnings(action="error"):
        for step in range(20):
            settings["step"] = step
            scaled(tensor(1.0))


def test_the_cache_keeps_no_argument_alive():
    run, net, x = static(lambda net, x: net(x)), Scaled(), ds.randn([3, 2])
    run(net, x)
    references = [weakref.ref(each) for each in (net, net.linear.weight, x)]
    del net, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_dropped_function_frees_its_programs():
    net = static(Scaled())
    net(ds.randn([3, 2])).sum().backward()
    program = weakref.ref(net.forward.concrete_program)
    del net
    gc.collect()
    assert program() is None


def test_many_threads_trace_and_call_one_function(backend):
    net = Scaled()
    compiled = static(lambda x: net(x))

    def work(number):
        x = ds.full([1 + number % 3, 2], number - 20.0)
        x.stop_gradient = False
        with ds.set_grad_enabled(number % 2 == 0):
            assert_same(compiled(x), net(x))
        assert_same(ds.grad(compiled(x), x), ds.grad(net(x), x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(48)))


def test_no_write_is_lost_while_other_threads_trace():
    log = []

    @static(backend="interpreter")
    def record(x):
        log.append(float(x.max()))
        for _ in range(50):
            x = x + 1

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(record, [ds.full([1 + i // 40], float(i)) for i in range(240)]))
    assert sorted(log) == list(range(240))
