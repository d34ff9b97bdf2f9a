"""Training in several processes, started as `mpiexec -n 2 python train.py`.

Without a launcher there is one rank, and mpi4py is not needed.
"""

from dy2stat.distributed._collectives import ReduceOp, all_gather, all_reduce, barrier, broadcast
from dy2stat.distributed._job import get_rank, get_world_size, init_parallel_env

__all__ = [
    "ReduceOp",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
]
