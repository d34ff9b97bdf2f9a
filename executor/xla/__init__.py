"""The XLA back end, and the only package that imports JAX. See docs/xla.md."""

from dy2stat.executor.xla import dense, elementwise, fourier, indexing, reductions, regions, shapes  # noqa: F401  (they register their rules)
from dy2stat.executor.xla.lowering import is_lowered
from dy2stat.executor.xla.runner import XlaRunner, simplified

__all__ = ["XlaRunner", "is_lowered", "simplified"]
