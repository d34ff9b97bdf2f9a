"""What each of two ranks runs. The reference is always one process on the whole batch."""

import contextlib
import copy
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dy2stat as ds
from dy2stat import distributed as dist
from dy2stat import nn
from dy2stat.compat import install
from dy2stat.program.location import ConversionError

SCENARIOS = {}
X = np.random.default_rng(0).normal(size=(8, 2))


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def mlp():
    return nn.Sequential(nn.Linear(2, 5), nn.Tanh(), nn.Linear(5, 1))


def wrapped_and_alone(build=mlp, **options):
    """The ranks start from different weights, and tiny buckets make several of them."""
    ds.seed(dist.get_rank())
    options = {"comm_buffer_size": 1e-5, "last_comm_buffer_size": 1e-5} | options
    wrapped = ds.DataParallel(build(), **options)
    ds.seed(0)
    return wrapped, build()


def share(rows=X):
    return np.array_split(rows, 2)[dist.get_rank()]


def residual_loss(net, x):
    u = net(x)
    (slope,) = ds.grad(u, x, create_graph=True)
    return ((slope - u) ** 2).mean()


def points(rows):
    return ds.to_tensor(rows, stop_gradient=False)


def train(net, rows, loss=residual_loss):
    optimizer = ds.optimizer.Adam(0.05, parameters=net.parameters())
    for _ in range(4):
        loss(net, points(rows)).backward()
        optimizer.step()
        optimizer.clear_grad()


def assert_alike(net, reference):
    for ours, theirs in zip(net.parameters(), reference.parameters(), strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-12)
        assert (ours.grad is None) == (theirs.grad is None)
        if ours.grad is not None:
            assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), atol=1e-12)


@scenario
def cores_are_shared():
    assert dist.get_world_size() == 2
    if hasattr(os, "sched_getaffinity"):
        assert ds.get_num_threads() == max(len(os.sched_getaffinity(0)) // 2, 1)


@scenario
def fleet_averages_what_no_sync_has_left():
    install()
    from paddle.distributed import fleet
    from paddle.distributed.fleet.utils import hybrid_parallel_util

    fleet.init(is_collective=True)
    net, alone = wrapped_and_alone()
    with net.no_sync():
        residual_loss(net, points(share())).backward()
    hybrid_parallel_util.fused_allreduce_gradients(net.parameters(), None)
    residual_loss(alone, points(X)).backward()
    assert_alike(net, alone)


@scenario
def collectives():
    rows = np.array([[1, 5], [3, 2]])
    for op, combine in zip(dist.ReduceOp, (np.sum, np.max, np.min, np.prod, np.mean)):
        for dtype in ("float16", "float64") + (() if combine is np.mean else ("int32",)):
            x = ds.to_tensor(rows[dist.get_rank()], dtype)
            dist.all_reduce(x, op).wait()
            assert_array_equal(x.numpy(), combine(rows, 0).astype(dtype), strict=True)
    rank, gathered = ds.to_tensor(dist.get_rank()), []
    dist.all_gather(gathered, rank)
    assert [each.tolist() for each in gathered] == [0, 1]
    transposed = (ds.to_tensor(rows) * rank).T
    dist.broadcast(transposed, src=1)
    assert_array_equal(transposed.numpy(), rows.T)
    dist.barrier()


@scenario
def mismatches_are_errors():
    with pytest.raises(RuntimeError, match="another rank did something else"):
        dist.all_reduce(ds.ones([2 + dist.get_rank()]))
    with pytest.raises(RuntimeError, match="models differ"):
        ds.DataParallel(nn.Linear(2, 2 + dist.get_rank()))


@scenario
def eager_steps():
    for options in ({}, {"comm_buffer_size": 25, "last_comm_buffer_size": 1}):
        net, alone = wrapped_and_alone(**options)
        train(net, share())
        train(alone, X)
        assert_alike(net, alone)


@scenario
def no_sync_accumulates():
    net, alone = wrapped_and_alone()
    for half, block in ((X[:4], net.no_sync()), (X[4:], contextlib.nullcontext())):
        with block:
            residual_loss(net, points(share(half))).backward()
        residual_loss(alone, points(half)).backward()
        seen = []
        dist.all_gather(seen, net.parameters()[0].grad)
        assert np.array_equal(*seen) == isinstance(block, contextlib.nullcontext)
    assert_alike(net, alone)


class Experts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.experts = nn.LayerList([mlp(), mlp(), mlp()])

    def forward(self, x, choice):
        return self.experts[choice](ds.to_tensor(x)).mean()


@scenario
def unused_parameters():
    net, alone = wrapped_and_alone(Experts)
    net(share(), dist.get_rank()).backward()
    ((alone(X[:4], 0) + alone(X[4:], 1)) / 2).backward()
    assert net.parameters()[-1].grad is None
    assert_alike(net, alone)


@scenario
def frozen_parameters_join_later():
    def build():
        net = mlp()
        net[0].weight.stop_gradient = True
        return net

    net, alone = wrapped_and_alone(build)
    for _ in range(2):
        for model, rows in ((net, share()), (alone, X)):
            train(model, rows)
            model.parameters()[0].stop_gradient = False
        assert_alike(net, alone)


@scenario
def two_models_reached_in_different_orders():
    (a, a_alone), (b, b_alone) = wrapped_and_alone(), wrapped_and_alone(Experts)
    terms = [lambda: a(points(share())).mean(), lambda: b(share(), dist.get_rank())]
    sum(term() for term in terms[:: 1 - 2 * dist.get_rank()]).backward()
    (a_alone(points(X)).mean() + (b_alone(X[:4], 0) + b_alone(X[4:], 1)) / 2).backward()
    assert_alike(a, a_alone)
    assert_alike(b, b_alone)


class Recompute(ds.autograd.PyLayer):
    @staticmethod
    def forward(context, x, net):
        context.x, context.net = x.numpy(), net
        return net(x)

    @staticmethod
    def backward(context, grad):
        x = points(context.x)
        with ds.enable_grad():
            context.net(x).backward(grad)
        return x.grad


@scenario
def nested_passes_reach_a_parameter_twice():
    net, alone = wrapped_and_alone(lambda: nn.Linear(2, 2))
    Recompute.apply(Recompute.apply(points(share()), net), net).mean().backward()
    alone(alone(points(X))).mean().backward()
    assert_alike(net, alone)


@scenario
def a_copy_is_averaged_too():
    net, alone = wrapped_and_alone()
    twin = copy.deepcopy(net)
    train(twin, share())
    train(alone, X)
    assert_alike(twin, alone)


@scenario
def sampler_splits_each_batch():
    sampler = ds.io.DistributedBatchSampler(range(7), batch_size=2)
    assert list(sampler) == [[[0, 1], [4, 5]], [[2, 3], [6, 0]]][dist.get_rank()]


@scenario
def compiled_steps():
    net, alone = wrapped_and_alone()
    train(net, share(), ds.jit.to_static(residual_loss, full_graph=True))
    train(alone, X)
    assert_alike(net, alone)
    ds.jit.to_static(net, full_graph=True)
    train(net, share())
    train(alone, X)
    assert_alike(net, alone)


def whole_step(net, x):
    residual_loss(net, x).backward()


@scenario
def a_whole_compiled_step_never_skips_the_averaging():
    ds.seed(0)
    inner, alone = mlp(), wrapped_and_alone()[1]
    step = ds.jit.to_static(whole_step, full_graph=True)
    step(inner, points(share()))  # compiled before there is anything to average
    inner.clear_gradients(False)
    ds.DataParallel(inner)
    with pytest.raises(ConversionError, match="hooks"):
        step(inner, points(share()))
    with pytest.warns(Warning, match="hooks"):
        ds.jit.to_static(whole_step, full_graph=False)(inner, points(share()))
    whole_step(alone, points(X))
    assert_alike(inner, alone)


@scenario
def collectives_are_not_compiled():
    def total(x):
        dist.all_reduce(x)
        return x

    with pytest.raises(ConversionError, match="all_reduce"):
        ds.jit.to_static(total, full_graph=True)(ds.ones([2]))


@scenario
def a_slow_rank_is_waited_for():
    net, alone = wrapped_and_alone()
    time.sleep(0.7 * dist.get_rank())  # long enough for the other to say that it waits
    train(net, share())
    train(alone, X)
    time.sleep(0.7 * (1 - dist.get_rank()))  # that notice is out of date by now
    dist.barrier()
    assert_alike(net, alone)


@scenario
def a_child_process_is_no_rank():
    script = "import dy2stat as ds; raise KeyError(ds.distributed.get_world_size())"
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (child.returncode, child.stderr.splitlines()[-1]) == (1, "KeyError: 1")
    net, _ = wrapped_and_alone()
    if dist.get_rank() == 0:
        if not (process := os.fork()):
            train(net, X)
            sys.excepthook(KeyError, KeyError("only the child's"), None)
            os._exit(6 + dist.get_world_size())
        assert os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]) == 7
    dist.barrier()


if __name__ == "__main__":
    dist.init_parallel_env()
    ds.set_default_dtype("float64")
    for name, run in SCENARIOS.items():
        run()
        print(f"<{name} passed>", flush=True)
