"""Datasets, and loading them in batches."""

from dy2stat.io._datasets import Dataset, IterableDataset, Subset, TensorDataset, random_split
from dy2stat.io._loader import DataLoader, default_collate_fn
from dy2stat.io._samplers import (
    BatchSampler,
    DistributedBatchSampler,
    RandomSampler,
    Sampler,
    SequenceSampler,
)

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "DistributedBatchSampler",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequenceSampler",
    "Subset",
    "TensorDataset",
    "default_collate_fn",
    "random_split",
]
