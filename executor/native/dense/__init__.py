"""Threaded kernels for large matrix products and for convolutions."""

from dy2stat.executor.native.dense.kernel import Kernel
from dy2stat.executor.native.dense.planning import plan

__all__ = ["Kernel", "plan"]
