"""From samples to batches of tensors."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat.io._datasets import IterableDataset, TensorDataset
from dy2stat.io._samplers import BatchSampler, batched, check_batch_size
from dy2stat.program.location import ConversionError


def default_collate_fn(batch: list[Any]) -> Any:
    """Stack the samples' arrays, tensors and numbers, field by field. Strings stay in lists."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if isinstance(first, list | tuple):
        _check_alike("lengths", [len(sample) for sample in batch])
        return [default_collate_fn(list(field)) for field in zip(*batch)]
    if not isinstance(first, Tensor | np.ndarray | np.generic | int | float):
        raise TypeError(f"cannot make a batch of {type(first).__name__}; pass a collate_fn")
    arrays = [x._read("loading data") if isinstance(x, Tensor) else np.asarray(x) for x in batch]
    _check_alike("shapes", [array.shape for array in arrays])
    return Tensor(np.stack(arrays)) if isinstance(first, Tensor) else np.stack(arrays)


def _check_alike(what: str, values: list[Any]) -> None:
    for value in values:
        if value != values[0]:
            raise ValueError(
                f"cannot batch samples of {what} {values[0]} and {value}; pass a collate_fn"
            )


def _as_tensors(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _as_tensors(value) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        return [_as_tensors(value) for value in batch]
    is_numeric = isinstance(batch, np.ndarray | np.generic) and batch.dtype.kind in "biufc"
    return Tensor(batch) if is_numeric else batch


class DataLoader:
    """Goes through a dataset in batches of tensors. `batch_size=None` gives single samples.

    Batches are made on demand in this process, so the settings for workers have no effect.
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: Any = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: int = 0,
        worker_init_fn: Any = None,
        persistent_workers: bool = False,
    ) -> None:
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise ValueError(
                "DataLoader: a batch_sampler decides batch_size, shuffle and drop_last"
            )
        self._is_batched = batch_size is not None
        size = 1 if batch_size is None else batch_size
        check_batch_size(size)
        if isinstance(dataset, IterableDataset):
            if shuffle or batch_sampler is not None:
                raise ValueError("DataLoader: an IterableDataset cannot be shuffled or sampled")
        elif batch_sampler is None:
            batch_sampler = BatchSampler(dataset, None, shuffle, size, drop_last)
        self.dataset, self.batch_sampler, self.collate_fn = dataset, batch_sampler, collate_fn
        self.batch_size, self.drop_last = size, drop_last

    def __len__(self) -> int:
        if self.batch_sampler is None:
            raise TypeError("a DataLoader of an IterableDataset has no length")
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        if state.trace is not None:
            raise ConversionError(
                "loading data cannot be part of a static program",
                hint="loop over the loader outside, and pass each batch to the compiled function",
            )
        if type(self.dataset) is TensorDataset and self._is_batched and self.collate_fn is None:
            return map(self._rows, self.batch_sampler)
        return map(self._collate, self._sample_lists())

    __call__ = __iter__

    def _rows(self, indices: list[int]) -> list[Tensor]:
        """A whole batch in one step, where going sample by sample would give the same."""
        return [Tensor(each._read("loading data")[list(indices)]) for each in self.dataset.tensors]

    def _sample_lists(self) -> Iterable[list[Any]]:
        if self.batch_sampler is None:
            return batched(self.dataset, self.batch_size, self.drop_last)
        return ([self.dataset[index] for index in indices] for indices in self.batch_sampler)

    def _collate(self, samples: list[Any]) -> Any:
        if self._is_batched:
            return _as_tensors((self.collate_fn or default_collate_fn)(samples))
        return _as_tensors(self.collate_fn(samples[0]) if self.collate_fn else samples[0])
