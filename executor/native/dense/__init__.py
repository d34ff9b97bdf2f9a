"""Threaded kernels for large matmuls and for convolutions."""

from dy2stat.executor.native.dense.kernel import Kernel
from dy2stat.executor.native.dense.planning import is_large_matmul, plan, plan_shared, plan_sum

__all__ = ["Kernel", "is_large_matmul", "plan", "plan_shared", "plan_sum"]
