"""`vmap` as a pass: replays a block once for many lanes, which lie along a new first axis."""

from dy2stat.program.batching.chunks import mapped_block
from dy2stat.program.batching.lanes import Lanes, NotBatchable
from dy2stat.program.batching.replay import Batching

__all__ = ["Batching", "Lanes", "NotBatchable", "mapped_block"]
