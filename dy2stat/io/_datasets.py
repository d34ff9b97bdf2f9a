"""Collections of samples."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from dy2stat._core.promotion import as_tensor
from dy2stat._core.tensor import Tensor
from dy2stat.io._samplers import RandomSampler


class Dataset:
    """Samples by position. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class IterableDataset:
    """A stream of samples. A subclass defines `__iter__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class TensorDataset(Dataset):
    """Sample i is the tuple of row i of each tensor or array."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        if not isinstance(tensors, list | tuple):
            raise TypeError("TensorDataset takes a list of tensors, as in TensorDataset([x, y])")
        self.tensors = [as_tensor(each) for each in tensors]
        shapes = [each.shape for each in self.tensors]
        if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
            raise ValueError(f"TensorDataset: shapes {shapes} must agree in their first size")

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(each[index] for each in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset):
    """The samples of a dataset at the given positions."""

    def __init__(self, dataset: Dataset, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Dataset, lengths: Sequence[float]) -> list[Subset]:
    """Deal the samples at random into parts of these lengths, or fractions of the whole."""
    total = len(dataset)
    counts = [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        counts = [int(fraction * total) for fraction in lengths]
        for part in range(total - sum(counts)):
            counts[part % len(counts)] += 1
    if sum(counts) != total or min(lengths) < 0:
        raise ValueError(f"random_split: {list(lengths)} must add up to 1 or to {total} samples")
    order = iter(RandomSampler(dataset))
    return [Subset(dataset, list(itertools.islice(order, count))) for count in counts]
