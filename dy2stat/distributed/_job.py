"""This process's place among the ranks, and waiting for the others without ever hanging."""

import atexit
import functools
import os
import sys
import time
from collections import Counter
from typing import Any, NamedTuple

from dy2stat.distributed._launch import become_rank, is_child_of_rank, launched_ranks
from dy2stat.executor.native.thread_count import get_num_threads, set_num_threads
from dy2stat.program.system import usable_cores

_EAGER_SECONDS, _NAP_SECONDS = 0.05, 1e-4
_STALL_SECONDS = 0.5
_SAME_CALLS = "every rank must make the same backward passes and collective calls, in one order"


class Channel(NamedTuple):
    """A communicator, whose operations need not keep in order with those on others."""

    number: int
    communicator: Any


class Ticket(NamedTuple):
    """A collective operation: the `turn`th on its channel."""

    channel: int
    turn: int
    purpose: str


class _Standstill(NamedTuple):
    """How many operations a rank has started on each channel, and which it waits for."""

    started: Counter[int]
    awaited: Ticket | None  # None once the rank has exited

    def waits_for(self, other: "_Standstill") -> bool:
        return self.awaited is not None and other.started[self.awaited.channel] < self.awaited.turn


class Job:
    """The ranks of an MPI job.

    A rank that raises aborts the job. One that exits, or has waited long, tells the others where it
    stands. So they can tell a slow rank, which is never an error, from one that will never come.
    """

    def __init__(self, mpi: Any) -> None:
        self.mpi = mpi
        self.world = mpi.COMM_WORLD.Dup()  # apart from any messages of the user's own
        self.rank: int = self.world.Get_rank()
        self.size: int = self.world.Get_size()
        self._channels = 1  # `world` is number 0
        self._started: Counter[int] = Counter()
        self._others: dict[int, _Standstill] = {}
        self._in_flight: dict[Ticket, Any] = {}  # a request keeps its buffers alive
        self._notices: list[Any] = []
        become_rank(f"rank {self.rank} of {self.size}", lambda: mpi.COMM_WORLD.Abort(1))
        atexit.register(self._leave)
        self._share_cores()

    def start(self, request: Any, purpose: str, channel: int = 0) -> Ticket:
        """Take charge of a nonblocking collective operation."""
        self._started[channel] += 1
        ticket = Ticket(channel, self._started[channel], purpose)
        self._in_flight[ticket] = request
        return ticket

    def wait(self, ticket: Ticket) -> None:
        began, has_told = time.monotonic(), False
        while not self._in_flight[ticket].Test():
            waited = time.monotonic() - began
            if waited > _STALL_SECONDS and not has_told:
                self._tell_others(ticket)
                has_told = True
            self._hear_others()
            if has_told:
                self._check_can_finish(ticket)
            if waited > _EAGER_SECONDS:
                time.sleep(_NAP_SECONDS)
        del self._in_flight[ticket]

    def run(self, request: Any, purpose: str) -> None:
        self.wait(self.start(request, purpose))

    def new_channel(self) -> Channel:
        communicator, request = self.world.Idup()
        self.run(request, "DataParallel")
        self._channels += 1
        return Channel(self._channels - 1, communicator)

    def _check_can_finish(self, ticket: Ticket) -> None:
        """A notice may be old, but a rank that waits for a stuck one is still where it said."""
        own = _Standstill(self._started, ticket)
        unseen, stuck = dict(self._others), [own]
        for blocker in stuck:  # which grows
            for rank, other in list(unseen.items()):
                if other.awaited is None or other.waits_for(blocker):
                    if own.waits_for(other):
                        raise RuntimeError(f"{self._describe(ticket, rank, other)}; {_SAME_CALLS}")
                    stuck.append(unseen.pop(rank))

    def _describe(self, ticket: Ticket, rank: int, other: _Standstill) -> str:
        waiting = f"rank {self.rank} waits for it in {ticket.purpose}"
        if other.awaited is None:
            return f"rank {rank} has exited while {waiting}"
        return f"rank {rank} is in {other.awaited.purpose} while {waiting}"

    def _tell_others(self, awaited: Ticket | None) -> None:
        own, others = _Standstill(self._started, awaited), set(range(self.size)) - {self.rank}
        self._notices = [request for request in self._notices if not request.Test()]
        self._notices += [self.world.isend(own, rank) for rank in others]

    def _hear_others(self) -> None:
        status = self.mpi.Status()
        while self.world.Iprobe(status=status):
            self._others[status.source] = self.world.recv(source=status.source)

    def _leave(self) -> None:
        if self.mpi.Is_finalized() or is_child_of_rank():
            return
        self._tell_others(None)
        # MPI's own shutdown would wait too, but spinning.
        while sum(other.awaited is None for other in self._others.values()) < self.size - 1:
            time.sleep(10 * _NAP_SECONDS)
            self._hear_others()
        self.mpi.Request.Waitall(self._notices)

    def _share_cores(self) -> None:
        cores = usable_cores()
        host = self.world.Split_type(self.mpi.COMM_TYPE_SHARED)
        sharers = sum(not cores.isdisjoint(theirs) for theirs in host.allgather(cores))
        host.Free()
        if "OMP_NUM_THREADS" not in os.environ and get_num_threads() == len(cores):
            set_num_threads(max(len(cores) // sharers, 1))


def current_job() -> Job | None:
    """The job, joined on first use. None if this process is on its own, as a rank's child is."""
    return None if is_child_of_rank() else _join()


@functools.cache
def _join() -> Job | None:
    launched = launched_ranks()
    if launched == 1 and "PMIX_RANK" not in os.environ and "mpi4py.MPI" not in sys.modules:
        return None
    try:
        from mpi4py import MPI
    except ImportError as error:
        raise ImportError("several ranks need mpi4py: pip install 'dy2stat[mpi]'") from error
    if MPI.COMM_WORLD.Get_size() > 1:
        return Job(MPI)
    if launched > 1:
        raise RuntimeError(
            f"{launched} ranks were launched but cannot see each other; "
            "use the mpiexec of the MPI library that mpi4py loads"
        )
    return None


def check_group(group: None) -> None:
    if group is not None:
        raise ValueError("the only group is that of all ranks: leave `group` as None")


def init_parallel_env() -> None:
    """Join the other ranks, and divide each host's cores among those that run on it.

    The first use of anything else in this module joins too.
    """
    current_job()


def get_rank(group: None = None) -> int:
    """The number of this process, from 0."""
    check_group(group)
    job = current_job()
    return 0 if job is None else job.rank


def get_world_size(group: None = None) -> int:
    """The number of processes."""
    check_group(group)
    job = current_job()
    return 1 if job is None else job.size
