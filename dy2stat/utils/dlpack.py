"""Exchanging tensors with other libraries. Both functions are in the root namespace too."""

from dy2stat._ops.interchange import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
