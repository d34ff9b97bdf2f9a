"""Operations that every rank calls together. None is differentiated."""

import enum
import zlib

import numpy as np

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat._core.writes import overwrite
from dy2stat.distributed._job import Channel, Job, check_group, current_job, get_world_size
from dy2stat.program import primitives as prim
from dy2stat.program.location import ConversionError
from dy2stat.program.types import DIFFERENTIABLE, FLOAT32, INT64, Array, DType


class ReduceOp(enum.IntEnum):
    """How `all_reduce` combines the ranks' tensors."""

    SUM = 0
    MAX = 1
    MIN = 2
    PROD = 3
    AVG = 4


class Task:
    """What a collective operation returns. It has finished by then, whatever `sync_op` says."""

    def wait(self) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


class Comparison:
    """Finds out, without blocking, whether every rank gives the same description."""

    def __init__(self, job: Job, channel: Channel, purpose: str, description: str) -> None:
        digest = zlib.crc32(description.encode())
        self._job, self._extremes = job, np.array([digest, -digest], INT64)
        request = channel.communicator.Iallreduce(job.mpi.IN_PLACE, self._extremes, job.mpi.MAX)
        self._ticket = job.start(request, purpose, channel.number)

    def agrees(self) -> bool:
        self._job.wait(self._ticket)
        return bool(self._extremes[0] == -self._extremes[1])


def agree(job: Job, purpose: str, details: str = "") -> bool:
    """Whether every rank is at the same call."""
    return Comparison(job, Channel(0, job.world), purpose, purpose + details).agrees()


def begin(call: str, group: None, tensor: Tensor | None = None) -> Job | None:
    """Check a call, here and against the other ranks': MPI would mix up ones that differ."""
    check_group(group)
    job = current_job()
    if job is None:
        return None
    if state.trace is not None:
        raise ConversionError(
            f"{call} cannot be part of a static program",
            hint="call it outside the compiled function",
        )
    if tensor is not None:
        call += f" of {tensor.dtype.name}{tensor.shape}"
    if not agree(job, call):
        raise RuntimeError(f"rank {job.rank} called {call}, but another rank did something else")
    return job


def summable(dtype: DType) -> DType:
    """The dtype in which MPI does arithmetic for this one."""
    return FLOAT32 if dtype.name == "float16" else INT64 if dtype.kind == "b" else dtype


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, sync_op: bool = True
) -> Task:
    """Replace `tensor`, on every rank, by the elementwise sum (or other `op`) of all of them."""
    op = ReduceOp(op)
    if op is ReduceOp.AVG and tensor.dtype.kind not in DIFFERENTIABLE:
        raise TypeError(f"all_reduce: cannot keep a mean in a tensor of {tensor.dtype.name}")
    if op in (ReduceOp.MAX, ReduceOp.MIN) and tensor.dtype.kind == "c":
        raise TypeError(f"all_reduce: complex numbers have no {op.name}")
    if job := begin(f"all_reduce({op.name})", group, tensor):
        total = np.array(tensor._data, summable(tensor.dtype), order="C")
        combine = job.mpi.SUM if op is ReduceOp.AVG else getattr(job.mpi, op.name)
        job.run(job.world.Iallreduce(job.mpi.IN_PLACE, total, combine), "all_reduce")
        if op is ReduceOp.AVG:
            total /= job.size
        overwrite(tensor, wrap(total.astype(tensor.dtype, copy=False)))
    return Task()


def broadcast(tensor: Tensor, src: int, group: None = None, sync_op: bool = True) -> Task:
    """Replace `tensor`, on every rank, by that of rank `src`."""
    if not 0 <= src < get_world_size():
        raise ValueError(f"broadcast: there is no rank {src} among {get_world_size()}")
    if job := begin(f"broadcast(src={src})", group, tensor):
        array = np.array(tensor._data, order="C")
        job.run(job.world.Ibcast(_bytes_of(array), src), "broadcast")
        overwrite(tensor, wrap(array))
    return Task()


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: None = None, sync_op: bool = True
) -> Task:
    """Make `tensor_list` hold every rank's `tensor`, in the order of the ranks."""
    if job := begin("all_gather", group, tensor):
        arrays = np.empty((job.size, *tensor.shape), tensor.dtype)
        job.run(
            job.world.Iallgather(_bytes_of(np.array(tensor._data, order="C")), _bytes_of(arrays)),
            "all_gather",
        )
        tensor_list[:] = [wrap(arrays[rank, ...]) for rank in range(job.size)]
    else:
        tensor_list[:] = [prim.detach(tensor)]
    return Task()


def barrier(group: None = None) -> None:
    """Wait until every rank has got here."""
    begin("barrier", group)
