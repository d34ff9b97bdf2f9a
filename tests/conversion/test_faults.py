"""A compiled call that fails raises what eager mode raises and harms nothing, and none leaks."""

import copy
import gc
import subprocess
import sys
import traceback

import numpy as np
import pytest

import dy2stat as ds
from dy2stat import nn
from tests.conversion.support import assert_same, static, tensor


def index(x, n):
    return x[n]


def quotient(x, n):
    return x * (7 // (n - 5))


def solution(x, n):
    return ds.linalg.solve(ds.diag(x * (5 - n)), x)


def allocation(x, n):
    return ds.ones([n**22]) * x[0]


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (index, IndexError),
        (quotient, ZeroDivisionError),
        (solution, ValueError),
        (allocation, MemoryError),
    ],
)
def test_a_fault_names_the_users_line_and_the_next_call_works(function, error, backend):
    compiled, x = static(function), tensor([1.0, 2.0])
    with pytest.raises(error):
        function(x, tensor(5))
    for _ in range(2):
        assert_same(compiled(x, tensor(1)), function(x, tensor(1)))
        with pytest.raises(error) as caught:
            compiled(x, tensor(5))
        line = function.__code__.co_firstlineno + 1
        assert f'{__file__}", line {line}' in "".join(traceback.format_exception(caught.value))


def test_a_training_step_that_fails_changes_nothing(backend):
    net = nn.Sequential(nn.Linear(2, 3), nn.LayerNorm(3), nn.Dropout(0.5), nn.Linear(3, 1))
    rate = ds.optimizer.lr.ExponentialDecay(0.1, 0.9)
    adam = ds.optimizer.Adam(rate, parameters=net.parameters())

    @static
    def step(x, row):
        y = net(x)
        y.sum().backward()
        adam.step()
        adam.clear_grad()
        rate.step()
        return y[row]

    def state():
        grads = [parameter.grad for parameter in net.parameters()]
        return copy.deepcopy([net.state_dict(), adam.state_dict(), grads, ds.get_rng_state()])

    x = ds.to_tensor(np.arange(8).reshape(4, 2), "float32")
    step(x, tensor(0))
    before = state()
    with pytest.raises(IndexError):
        step(x, tensor(4))
    assert_same(state(), before)
    step(x, tensor(0))
    with pytest.raises(AssertionError):
        assert_same(state(), before)


GROWTH = """
import gc, mmap, pathlib
import dy2stat as ds

net = ds.nn.Sequential(ds.nn.Linear(2, 8), ds.nn.Tanh(), ds.nn.Linear(8, 1))

def loss(x):
    while x.sum() < 9:
        x = x + 1
    return (ds.grad(net(x), x, create_graph=True)[0] ** 2).mean()

compiled = ds.to_static(loss, [ds.static.InputSpec([None, 2])], full_graph=True)
points = lambda rows: ds.ones([rows, 2]).requires_grad_()
few = points(2)

def steps(number):
    compiled(few).backward()

def batch_sizes(number):
    compiled(points(300 + number))

def functions(number):
    ds.to_static(lambda x: x**2 * x.sum() + number, full_graph=True)(few)

def resident_bytes_after(numbers):
    for number in numbers:
        {work}(number)
    gc.collect()
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

settled = resident_bytes_after(range(100))
print(resident_bytes_after(range(100, 100 + {count})) - settled)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("work", "count"), [("steps", 100_000), ("batch_sizes", 200), ("functions", 1000)]
)
def test_memory_stays_flat(work, count, tmp_path):
    script = tmp_path / "growth.py"
    script.write_text(GROWTH.format(work=work, count=count))
    assert int(subprocess.check_output([sys.executable, script])) < 3 * 2**20


@pytest.mark.parametrize("switch", [gc.enable, gc.disable])
def test_the_cycle_collector_is_left_as_it_was(switch):
    switch()
    try:
        x = tensor([1.0, 2.0])
        ds.grad(static(index)(x, tensor(1)), x)
        with pytest.raises(ds.jit.ConversionError):
            static(lambda x: locals())(x)
        assert gc.isenabled() == (switch is gc.enable)
    finally:
        gc.enable()


def test_explain_counts_no_work_on_a_path_that_raises():
    def checked(x):
        assert x.max() < 9, f"too large: {x}"
        if x.sum() < 0:
            print("giving up")
            raise ValueError(f"negative: {x.half().sum()}")
        return 2 * x

    compiled = static(checked, backend="native")
    compiled(ds.ones([3]))
    assert "none interpreted" in compiled.explain()
    assert compiled.explain().count("interpreted") == 1
