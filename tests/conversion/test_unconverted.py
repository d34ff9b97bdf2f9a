"""Whole functions that are not converted: a `PyLayer` on scipy, and code without source."""

import logging
import queue
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special

import dy2stat as ds
from dy2stat.jit import ConversionError
from dy2stat.static import InputSpec
from tests.conversion.support import assert_same, derivatives, scenario, static, traces_of


def drained(events):
    return [events.get() for _ in range(events.qsize())]


CALLS = queue.SimpleQueue()


class Bessel(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        CALLS.put("forward")
        ctx.save_for_backward(x)
        return ds.to_tensor(scipy.special.j0(x.numpy()))

    @staticmethod
    def backward(ctx, grad):
        CALLS.put("backward")
        (x,) = ctx.saved_tensor()
        return -grad * ds.to_tensor(scipy.special.j1(x.numpy()))


class Solve(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, b):
        ctx.factors = scipy.linalg.lu_factor([[2.0, 1.0], [0.5, 3.0]])
        return ds.to_tensor(scipy.linalg.lu_solve(ctx.factors, b.numpy())), b * 2

    @staticmethod
    def backward(ctx, grad, other):
        return ds.to_tensor(scipy.linalg.lu_solve(ctx.factors, grad.numpy(), trans=1)) + 2 * other


def in_a_loop(x):
    while x.sum() > 1:
        x = Bessel.apply(x) * x * 0.6
    return x


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: 3 * Bessel.apply(2 * x) * x,
        lambda x: ds.grad(Bessel.apply(x) * x, x, create_graph=True)[0],
        lambda x: Bessel.apply(x) if x[0] > 1 else x * x,
        lambda x: Solve.apply(x * x)[0] * x,
        in_a_loop,
    ],
)
def test_a_pylayer_that_calls_scipy(function, order, backend):
    compiled = static(function)
    for values in ([0.5, 1.0], [2.0, 0.3], [0.1, 0.2]):
        drained(CALLS)
        expected, calls = derivatives(function, [values], order), drained(CALLS)
        assert_same(derivatives(compiled, [values], order), expected)
        assert drained(CALLS) == calls


@scenario
def test_an_unconverted_method_that_reads_data_and_weights(decorate):
    class Drum(ds.nn.Layer):
        def __init__(self):
            super().__init__()
            self.linear, self.unused = ds.nn.Linear(2, 2), ds.nn.Linear(2, 2)

        @ds.jit.not_to_static
        def mode(self, radius):
            if radius.numpy().max() > 2:
                radius = self.linear(radius)
            return {"wave": ds.sin(radius) * ds.to_tensor(scipy.special.j0(radius.numpy()))}

        def forward(self, radius):
            return radius * self.mode(2 * radius)["wave"]

    drums = [Drum(), Drum()]
    run = decorate(lambda drum, x: drum(x))
    for drum, values in zip(drums * 2, ([2.0, 3.0], [3.0, 0.1], [1.5, 0.5], [4.0, 1.0])):
        x = ds.to_tensor(values, stop_gradient=False)
        (slope,) = ds.grad(run(drum, x), x, create_graph=True)
        (slope**2).sum().backward()
        yield x.grad, [parameter.grad for parameter in drum.parameters()]


def without_source(text, **names):
    scope = {"__name__": "generated", "ds": ds, "np": np, **names}
    exec(text, scope)
    return scope["f"]


class Wave(ds.nn.Layer):
    def forward(self, x):
        return ds.sin(x) if x.sum() > 0 else x


def folded(x):
    return x if x.sum() > 0 else -x


@pytest.mark.parametrize(
    "body",
    [
        "2 * wave(x)",
        "folded(x) * x",
        "x / x.sum().item() * float(x[0])",
        "x * ds.to_tensor(np.random.rand(2) * 2) + np.random.rand()",
        "x * ds.to_tensor(np.sin(x.numpy()))",
        "x * len(f'{x[0]:.1f}')",
    ],
)
def test_a_function_without_source(body):
    function = without_source(f"def f(x): return {body}", wave=Wave(), folded=folded)
    seen = []
    for form in (function, static(function)):
        np.random.seed(0)
        seen.append([derivatives(form, [values], 2) for values in ([1.0, 3.0], [-4.0, 1.0])])
    assert_same(seen[1], seen[0])


def test_a_training_step_without_source_is_one_program():
    net, log = ds.nn.Linear(2, 1), logging.getLogger("step")
    text = """def f():
        loss = (net(ds.to_tensor(np.random.rand(4, 2), "float32")) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        log.debug("%f", loss.item())
        return loss"""
    optimizer = ds.optimizer.SGD(0.1, parameters=net.parameters())
    step = static(without_source(text, net=net, optimizer=optimizer, log=log))
    losses = [float(step()) for _ in range(40)]
    assert losses[-1] < losses[0] / 4
    assert "matmul" in str(step.concrete_program)
    assert traces_of(step, [[]] * 3) == 1


def test_python_dash_c():
    code = """if True:
        import dy2stat as ds
        class Net(ds.nn.Layer):
            gain = 2.0
            def scaled(self, x): return ds.tanh(x) * self.gain
            def forward(self, x): return self.scaled(x).reshape([x.shape[0], -1]).sum()
        net, x = Net(), ds.ones([3, 2])
        compiled = ds.to_static(lambda x: net(x) + 1, full_graph=True)
        for net.gain in (2.0, 3.0):
            print(abs(float(compiled(x) - net(x)) - 1) < 1e-5, "calls back" in compiled.explain())
        ds.to_static(lambda x: x if x.sum() > 0 else -x, full_graph=True)(x)"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ended.stdout.split() == ["True", "False"] * 2
    assert "branches on a tensor, and its source is missing" in ended.stderr


def test_saving_a_pylayer_that_calls_python_is_refused(tmp_path):
    with pytest.raises(ConversionError, match="saved program") as caught:
        ds.jit.save(lambda x: Solve.apply(x), tmp_path / "model", [InputSpec([2], "float64")])
    assert "lu_factor" in str(caught.value)
