"""Without a launcher, the same script runs as one rank."""

import pytest

import dy2stat as ds
from dy2stat import distributed as dist


def test_collectives_leave_a_tensor_as_it_is():
    dist.init_parallel_env()
    assert (dist.get_rank(), dist.get_world_size()) == (0, 1)
    x, gathered = ds.to_tensor([1.0, 2.0]), []
    dist.all_reduce(x, dist.ReduceOp.AVG)
    dist.broadcast(x, 0)
    dist.all_gather(gathered, x)
    assert [each.tolist() for each in gathered] == [[1, 2]]


def test_bad_arguments():
    with pytest.raises(ValueError, match="no rank 1 among 1"):
        dist.broadcast(ds.ones([1]), 1)
    with pytest.raises(TypeError, match="mean in a tensor of int64"):
        dist.all_reduce(ds.arange(2), dist.ReduceOp.AVG)


def test_checkpoints_do_not_show_the_wrapper():
    inner = ds.nn.Linear(2, 1)
    net = ds.DataParallel(inner)
    assert net.set_state_dict({"weight": [[1.0], [2.0]], "bias": [3.0]}) == ([], [])
    with net.no_sync():
        net(ds.ones([1, 2])).backward()
    assert inner.weight.tolist() == [[1], [2]]
    assert inner.weight.grad.tolist() == [[1], [1]]
