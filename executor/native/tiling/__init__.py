"""Runs chains of ops on one tile of rows at a time, so that what they pass on stays in cache.

`row_analysis` finds the ops that treat rows independently and `stages` groups them.
`graph_builder` turns a stage into `nodes` over one tile, `ordering` fuses and orders those,
`scratch` gives them memory, and `stage_step` emits the loop that calls the `kernels`.
"""

from dy2stat.executor.native.tiling.stage_step import plan

__all__ = ["plan"]
