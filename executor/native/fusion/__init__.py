"""Fuses elementwise ops, changes of layout and reductions into loops over one shape."""

from dy2stat.executor.native.fusion.grouping import fuse

__all__ = ["fuse"]
