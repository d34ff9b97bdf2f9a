"""Compiled functions on XLA, as users meet them."""

import copy
import functools
import pickle
import sys
import traceback

import jax
import numpy as np
import pytest

import dy2stat as ds
from dy2stat import nn
from dy2stat.executor.xla.device_array import DeviceArray
from tests.conversion.support import assert_same, derivatives, static, tensor

on_xla = functools.partial(static, backend="xla")


def test_a_tape_grows_and_the_result_is_eagers_to_second_order():
    def settle(x):
        while x.sum() > 1:
            x = 0.9 * x + 0.01 * ds.sin(x)
        return x

    def slope(x):
        return ds.grad(settle(x).sum(), x, create_graph=True)[0]

    compiled = on_xla(slope)
    for values, room in [([0.1, 0.2], 16), ([1.0, 2.0], 16), ([90.0, 30.0], 64)]:
        assert_same(derivatives(compiled, [values], 1), derivatives(slope, [values], 1))
        assert f"room for {room} trips at line" in compiled.explain()


def test_sizes_that_data_decides_and_a_loaded_program(tmp_path):
    def grow(x):
        kept = x[x > 0]
        while kept.sum() < 40:
            kept = ds.concat([kept, kept[:2] * 1.5])
        return kept

    ds.jit.save(grow, tmp_path / "grow", [ds.static.InputSpec([3], "float64")])
    loaded = ds.jit.load(tmp_path / "grow", backend="xla")
    for values in ([50.0, -1.0, 2.0], [0.5, 1.0, -1.0]):
        assert_same(loaded(tensor(values)), grow(tensor(values)))


def test_a_fault_raises_eagers_error_at_the_users_line():
    def function(x, n):
        assert n != 0, "n is zero"
        y = x[n] * (7 // (n - 1))
        return ds.linalg.solve(ds.diag(x * (n - 2)), x) + y

    compiled, x = on_xla(function), tensor([1.0, 2.0, 3.0])
    errors = [(0, AssertionError, 1), (3, IndexError, 2), (1, ZeroDivisionError, 2)]
    for n, kind, line in [*errors, (2, np.linalg.LinAlgError, 3)]:
        with pytest.raises(kind) as caught:
            compiled(x, tensor(n))
        line += function.__code__.co_firstlineno
        assert f'{__file__}", line {line}' in "".join(traceback.format_exception(caught.value))
        assert_same(compiled(x, tensor(-1)), function(x, tensor(-1)))
        assert "one XLA computation" in compiled.explain()


def test_a_size_too_large_for_memory_does_not_reach_xla():
    with pytest.raises(MemoryError):
        on_xla(lambda n: ds.ones([n**22]))(tensor(5))


def test_a_print_leaves_the_program_to_native_code(capsys):
    @on_xla
    def function(x):
        if x.sum() > 0:
            print("sum", x.sum().item())
        return x + 1

    assert_same(function(tensor([1.0, 2.0])), tensor([2.0, 3.0]))
    assert capsys.readouterr().out == "sum 3.0\n"
    assert f"not on XLA, because `host_call` at {__file__}:" in function.explain()


def test_a_training_step_keeps_its_state_on_the_device(tmp_path):
    def training(decorate):
        ds.seed(0)
        net = nn.Sequential(nn.Linear(2, 3), nn.Dropout(0.3), nn.Linear(3, 1))
        adam, x = ds.optimizer.Adam(0.1, parameters=net.parameters()), ds.rand([4, 2])

        def step():
            (net(x) ** 2).mean().backward()
            adam.step()
            adam.clear_grad()

        compiled = decorate(step)
        for _ in range(3):
            compiled()
        return net, adam, step, x

    net, adam, step, x = training(on_xla)
    slots = [slot for held in adam._slots.values() for slot in held.values()]
    state = [*net.parameters(), *(each.grad for each in net.parameters()), *slots]
    assert all(type(y._data) is DeviceArray and "on_host" not in vars(y._data) for y in state)

    def uses(net, step):
        ds.save(net.state_dict(), tmp_path / "weights")
        weights = net[0].weight
        seen = [ds.load(tmp_path / "weights"), copy.deepcopy(weights), weights * 2]
        seen += [pickle.loads(pickle.dumps(weights)), static(net[0], backend="native")(x)]
        ds.seed(1)
        step()
        return [*seen, net.state_dict()]

    assert_same(uses(net, step), uses(*training(lambda step: step)[::2]))


def test_the_users_settings_of_jax_neither_matter_nor_change():
    with jax.numpy_rank_promotion("raise"), jax.debug_nans(True):
        third, large, nan = on_xla(lambda x, n: (x / 3, n + 1, ds.log(-x)))(
            tensor(1.0), tensor(2**60)
        )
    assert (third.item(), large.item()) == (1 / 3, 2**60 + 1)
    assert np.isnan(nan.item())
    assert jax.numpy.ones(1).dtype == np.float32


def test_without_jax_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match=r"pip install 'dy2stat\[xla\]'"):
        on_xla(ds.tanh)
