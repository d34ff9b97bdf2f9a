"""Chains of ops on huge values run strip by strip. The fuzzer `check_strips` tries small ones."""

import re

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.jit._save import snapshot
from dy2stat.static import InputSpec
from tests.shipping.c_library import Library


def normal(*shape):
    return ds.to_tensor(np.random.default_rng(shape).normal(size=shape))


def forces(x):
    x.stop_gradient = False
    energy = ds.exp(-((x[:, None] - x[None]) ** 2).sum(-1)).sum()
    return energy, ds.grad(energy, x, create_graph=True)[0]


def force_matching(x, scale):
    scale.stop_gradient = False
    loss = (forces(x * scale)[1] ** 2).mean()
    return loss, ds.grad(loss, scale)[0]


def attention(q, k):
    q.stop_gradient = k.stop_gradient = False
    mixed = ds.nn.functional.softmax(q @ k.mT) @ k
    return mixed, *ds.grad((mixed**2).sum(), [q, k])


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(np.asarray(result), wanted.numpy(), 1e-9, 1e-9, strict=True)


def scratch_bytes(function):
    return int(re.search(r"scratch memory: ([\d,]+)", function.explain())[1].replace(",", ""))


@pytest.fixture(autouse=True)
def two_threads():
    before = ds.get_num_threads()
    ds.set_num_threads(2)
    yield
    ds.set_num_threads(before)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (forces, [(900, 3)]),
        (forces, [(907, 2)]),
        (force_matching, [(901, 3), (3,)]),
        (attention, [(2, 1001, 4), (2, 1100, 4)]),
        (attention, [(31, 200, 4), (31, 200, 4)]),
    ],
)
def test_no_value_over_all_pairs_is_stored(function, shapes):
    inputs, compiled = [normal(*shape) for shape in shapes], ds.jit.to_static(function)
    assert_same(compiled(*inputs), function(*inputs))
    assert scratch_bytes(compiled) < 6 << 20


def test_a_free_number_of_points_that_grows_and_shrinks():
    compiled = ds.jit.to_static(forces, input_spec=[InputSpec([None, 3], "float64")])
    for count in (20, 901, 640, 641, 48, 1, 0, 1000):
        assert_same(compiled(normal(count, 3)), forces(normal(count, 3)))
    assert scratch_bytes(compiled) < 6 << 20


def test_strips_in_a_c_library():
    library = Library(snapshot(forces, [InputSpec([None, 3], "float64")], with_train=False))
    for count in (701, 40):
        assert_same(library(normal(count, 3).numpy()), forces(normal(count, 3)))


def test_prints_and_errors_keep_their_order(capsys):
    @ds.jit.to_static(full_graph=True)
    def step(x, index):
        energy, slope = forces(x)
        print("before", energy > 0)
        chosen = slope[index]
        print("after")
        return chosen

    step(normal(900, 3), ds.to_tensor([1]))
    assert "native loop" in step.explain()
    capsys.readouterr()
    with pytest.raises(IndexError):
        step(normal(900, 3), ds.to_tensor([900]))
    printed = capsys.readouterr().out
    assert "before" in printed and "after" not in printed
