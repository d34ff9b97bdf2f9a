"""Kernels for single ops that fit no fused loop."""

from dy2stat.executor.native.ops.lowering import lower

__all__ = ["lower"]
