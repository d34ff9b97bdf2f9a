"""A pool of native threads that generated code hands work to."""

from dy2stat.executor.native.thread_count import get_num_threads, set_num_threads
from dy2stat.executor.native.threads.launch import parallel

__all__ = ["get_num_threads", "parallel", "set_num_threads"]
