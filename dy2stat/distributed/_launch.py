"""Whether this process is a rank, and how its failure ends the job."""

import functools
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # of MPICH's and Open MPI's launchers
# A child inherits the launcher's variables. This one tells it whose they are.
_OWNER = "DY2STAT_RANK_OWNER"
_LAST_WORDS_SECONDS = 0.2


def launched_ranks() -> int:
    counts = [os.environ.get(name, "") for name in _SIZE_VARIABLES]
    return max([int(count) for count in counts if count.isdecimal()], default=1)


def _launch() -> str:
    """Tells this launch from one that a rank makes in turn."""
    return f"{launched_ranks()}/{os.environ.get('PMIX_NAMESPACE', '')}"


def is_child_of_rank() -> bool:
    process, _, launch = os.environ.get(_OWNER, "").partition(" ")
    return launch == _launch() and process != str(os.getpid())


def become_rank(who: str, end_job: Callable[[], None]) -> None:
    """From now on, an uncaught exception in this process ends the job."""
    os.environ[_OWNER] = f"{os.getpid()} {_launch()}"
    report = getattr(sys.excepthook, "__wrapped__", sys.excepthook)

    @functools.wraps(report)
    def hook(*error: Any) -> None:
        if is_child_of_rank():  # a fork inherits the hook
            report(*error)
            return
        try:
            print(f"dy2stat: {who} failed", file=sys.stderr)
            report(*error)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(_LAST_WORDS_SECONDS)  # the launcher drops output that it has not yet read
        finally:
            end_job()

    sys.excepthook = hook


if launched_ranks() > 1 and not is_child_of_rank():
    # MPICH's launcher overlooks an exit before MPI has started, and leaves the other ranks
    # waiting to join. It does notice a death by signal.
    become_rank("a rank that had not joined yet", lambda: signal.raise_signal(signal.SIGTERM))
