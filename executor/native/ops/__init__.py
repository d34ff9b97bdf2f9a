"""Kernels for single ops that fit no fused loop."""

from dy2stat.executor.native.ops.kernel_choice import lower

__all__ = ["lower"]
