"""The order in which samples are drawn. Shuffling follows `seed`."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dy2stat import _ops as ops
from dy2stat.distributed import get_rank, get_world_size


class Sampler:
    """Positions in a dataset. A subclass defines `__iter__`."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __len__(self) -> int:
        return len(self.data_source)


class SequenceSampler(Sampler):
    """Every position, in order."""

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


class RandomSampler(Sampler):
    """Positions at random: by default each one once, in a new order on each pass."""

    def __init__(
        self, data_source: Any, replacement: bool = False, num_samples: int | None = None
    ) -> None:
        super().__init__(data_source)
        if not replacement and num_samples is not None and num_samples > len(data_source):
            raise ValueError(f"drawing {num_samples} of {len(data_source)} needs replacement=True")
        self.replacement, self._num_samples = replacement, num_samples

    def __iter__(self) -> Iterator[int]:
        total = len(self.data_source)
        drawn = ops.randint(0, total, [len(self)]) if self.replacement else ops.randperm(total)
        return iter(drawn._read("shuffling data")[: len(self)].tolist())

    def __len__(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples


def batched(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        if len(batch) == size or not drop_last:
            yield batch


def check_batch_size(size: Any) -> None:
    if not isinstance(size, int | np.integer) or size < 1:
        raise ValueError(f"batch_size must be a positive integer, not {size!r}")


class BatchSampler(Sampler):
    """Lists of positions, from a dataset or a sampler. `drop_last` drops a last, short list."""

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None) or (shuffle and sampler is not None):
            raise ValueError("BatchSampler takes a dataset, which it may shuffle, or a sampler")
        check_batch_size(batch_size)
        if sampler is None:
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        self.sampler, self.shuffle = sampler, shuffle
        self.batch_size, self.drop_last = batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batched(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return self._batches_of(len(self.sampler))

    def _batches_of(self, samples: int) -> int:
        return samples // self.batch_size if self.drop_last else -(-samples // self.batch_size)


class DistributedBatchSampler(BatchSampler):
    """This rank's share of each batch of `batch_size * num_replicas` samples.

    Every rank gets equally many samples, for which the first few may be used twice. All ranks
    shuffle alike, by the number of the epoch, which goes up with each pass.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, None, shuffle, batch_size, drop_last)
        self.dataset, self.epoch = dataset, 0
        self.nranks = get_world_size() if num_replicas is None else num_replicas
        self.local_rank = get_rank() if rank is None else rank
        if not 0 <= self.local_rank < self.nranks:
            raise ValueError(f"there is no rank {self.local_rank} among {self.nranks} replicas")
        self.num_samples = -(-len(dataset) // self.nranks)

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.num_samples * self.nranks)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        for whole in batched(order.tolist(), self.batch_size * self.nranks, self.drop_last):
            share = len(whole) // self.nranks
            yield whole[self.local_rank * share : (self.local_rank + 1) * share]

    def __len__(self) -> int:
        return self._batches_of(self.num_samples)

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle of the next pass, as when resuming from a checkpoint."""
        self.epoch = epoch
