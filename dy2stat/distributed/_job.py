"""This process's place among the ranks, and waiting for the others without ever hanging."""

import atexit
import functools
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from dy2stat.executor.native.thread_count import get_num_threads, set_num_threads
from dy2stat.program.system import usable_cores

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # of MPICH's and Open MPI's launchers
_EAGER_SECONDS, _NAP_SECONDS = 0.05, 1e-4
_LAST_WORDS_SECONDS = 0.2


class Job:
    """The ranks of an MPI job.

    A rank that raises aborts the job. One that just exits first tells the others how many
    collective operations it took part in, so whoever waits for a later one knows to give up.
    """

    def __init__(self, mpi: Any) -> None:
        self.mpi = mpi
        self.world = mpi.COMM_WORLD.Dup()  # apart from any messages of the user's own
        self.rank: int = self.world.Get_rank()
        self.size: int = self.world.Get_size()
        self._started = 0
        self._gone: dict[int, int] = {}
        self._in_flight: dict[int, Any] = {}  # a request keeps its buffers alive
        _end_job_on_error(f"rank {self.rank} of {self.size}", lambda: mpi.COMM_WORLD.Abort(1))
        atexit.register(self._leave)
        self._share_cores()

    def start(self, request: Any) -> int:
        """Take charge of a nonblocking collective operation. Returns a ticket for `wait`."""
        self._started += 1
        self._in_flight[self._started] = request
        return self._started

    def wait(self, ticket: int) -> None:
        patience = time.monotonic() + _EAGER_SECONDS
        while not self._in_flight[ticket].Test():
            self._hear_farewells()
            for rank, started in self._gone.items():
                if started < self._started:
                    raise RuntimeError(
                        f"rank {rank} has exited while rank {self.rank} waits for it; every rank "
                        "must make the same number of backward passes and collective calls"
                    )
            if time.monotonic() > patience:
                time.sleep(_NAP_SECONDS)
        del self._in_flight[ticket]

    def run(self, request: Any) -> None:
        self.wait(self.start(request))

    def new_channel(self) -> Any:
        """A communicator whose operations need not keep in order with those on others."""
        channel, request = self.world.Idup()
        self.run(request)
        return channel

    def _hear_farewells(self) -> None:
        status = self.mpi.Status()
        while self.world.Iprobe(status=status):
            self._gone[status.source] = self.world.recv(source=status.source)

    def _leave(self) -> None:
        if self.mpi.Is_finalized():
            return
        others = [rank for rank in range(self.size) if rank != self.rank]
        farewells = [self.world.isend(self._started, rank) for rank in others]
        while len(self._gone) < len(others):  # MPI's own shutdown would wait too, but spinning
            time.sleep(10 * _NAP_SECONDS)
            self._hear_farewells()
        self.mpi.Request.Waitall(farewells)

    def _share_cores(self) -> None:
        cores = usable_cores()
        host = self.world.Split_type(self.mpi.COMM_TYPE_SHARED)
        sharers = sum(not cores.isdisjoint(theirs) for theirs in host.allgather(cores))
        host.Free()
        if "OMP_NUM_THREADS" not in os.environ and get_num_threads() == len(cores):
            set_num_threads(max(len(cores) // sharers, 1))


def _end_job_on_error(who: str, end: Callable[[], None]) -> None:
    report = getattr(sys.excepthook, "__wrapped__", sys.excepthook)

    @functools.wraps(report)
    def hook(*error: Any) -> None:
        try:
            print(f"dy2stat: {who} failed", file=sys.stderr)
            report(*error)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(_LAST_WORDS_SECONDS)  # the launcher drops output that it has not yet read
        finally:
            end()

    sys.excepthook = hook


def _launched_ranks() -> int:
    counts = [os.environ.get(name, "") for name in _SIZE_VARIABLES]
    return max([int(count) for count in counts if count.isdecimal()], default=1)


if _launched_ranks() > 1:
    # MPICH's launcher overlooks an exit before MPI has started, and leaves the other ranks
    # waiting to join. It does notice a death by signal.
    _end_job_on_error("a rank that had not joined yet", lambda: signal.raise_signal(signal.SIGTERM))


@functools.cache
def current_job() -> Job | None:
    """The job, joined on first use. None if this process is on its own."""
    launched = _launched_ranks()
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
