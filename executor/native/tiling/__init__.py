"""Runs chains of ops on one tile of rows at a time, so that what they pass on stays in cache.

`rows` finds the ops that treat rows independently and `stages` groups them. `lowering` turns a
stage into a `graph` over one tile, `schedule` fuses and orders it, `layout` gives it memory, and
`step` emits the loop that calls the `kernels`.
"""

from dy2stat.executor.native.tiling.stage_step import plan

__all__ = ["plan"]
