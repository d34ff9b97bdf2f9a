import numpy as np
import pytest

import dy2stat as ds
from dy2stat import io

TABLE = io.TensorDataset([ds.arange(10.0).reshape([5, 2]), np.arange(5)])


class Records(io.Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return {"x": np.full(2, index, "float32"), "pair": (index, f"item {index}")}


class Stream(io.IterableDataset):
    def __iter__(self):
        return iter(range(5))


def labels(loader):
    return [y.tolist() for _, y in loader]


@pytest.mark.parametrize("dataset", [TABLE, io.Subset(TABLE, range(5))])
def test_batches_in_order(dataset):
    loader = io.DataLoader(dataset, batch_size=2)
    assert (len(loader), labels(loader)) == (3, [[0, 1], [2, 3], [4]])
    x, y = next(loader())
    assert (x.tolist(), x.dtype, y.dtype) == ([[0, 1], [2, 3]], ds.float32, ds.int64)
    whole = io.DataLoader(dataset, batch_size=2, drop_last=True)
    assert (len(whole), labels(whole)) == (2, [[0, 1], [2, 3]])
    assert labels(io.DataLoader(dataset, batch_size=None)) == [0, 1, 2, 3, 4]


def test_shuffling_follows_the_seed_and_differs_between_passes():
    loader = io.DataLoader(TABLE, batch_size=5, shuffle=True)
    ds.seed(1)
    first, second = labels(loader), labels(loader)
    ds.seed(1)
    assert labels(loader) == first != second
    assert sorted(first[0]) == [0, 1, 2, 3, 4]


def test_nested_samples_are_batched_field_by_field():
    (batch,) = io.DataLoader(Records(), batch_sampler=[[2, 0]])
    assert batch["x"].tolist() == [[2, 2], [0, 0]]
    assert (batch["pair"][0].tolist(), batch["pair"][1]) == ([2, 0], ["item 2", "item 0"])


def test_streams_and_custom_collation():
    loader = io.DataLoader(Stream(), batch_size=2, collate_fn=np.sum)
    assert [total.item() for total in list(loader)] == [1, 5, 4]


def test_random_split_deals_every_sample_once():
    parts = io.random_split(TABLE, [0.5, 0.5])
    assert [len(part) for part in parts] == [3, 2]
    assert sorted(y.item() for part in parts for _, y in part) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_get_equal_shares_of_one_shuffle(drop_last):
    samplers = [
        io.DistributedBatchSampler(range(14), 2, 3, rank, True, drop_last) for rank in range(3)
    ]
    shares = [list(sampler) for sampler in samplers]
    for sampler, share in zip(samplers, shares):
        assert [len(batch) for batch in share] == [2, 2, 1][: 2 if drop_last else 3]
        assert len(sampler) == len(share)
    if not drop_last:
        assert {i for share in shares for batch in share for i in batch} == set(range(14))
    assert list(samplers[0]) != shares[0]
    samplers[0].set_epoch(0)
    assert list(samplers[0]) == shares[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: io.TensorDataset([ds.ones([2]), ds.ones([3])]), "first size"),
        (lambda: io.DataLoader(TABLE, batch_size=0), "positive integer"),
        (lambda: io.DataLoader(TABLE, batch_sampler=[[0]], shuffle=True), "batch_sampler decides"),
        (lambda: io.DataLoader(Stream(), shuffle=True), "cannot be shuffled"),
        (lambda: list(io.DataLoader([np.ones(1), np.ones(2)], batch_size=2)), "pass a collate_fn"),
        (lambda: io.random_split(TABLE, [2, 2]), "add up"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_loader_is_not_frozen_into_a_program():
    samples = [1.0, 2.0]
    loader = io.DataLoader(samples)

    def total(x):
        for batch in loader:
            x = x + batch
        return x

    compiled = ds.jit.to_static(total, full_graph=True)
    for samples[0] in (1.0, 5.0):
        assert float(compiled(ds.ones([1]))) == 1 + sum(samples)
