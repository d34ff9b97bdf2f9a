"""What a forked child must not inherit half done, and what it cannot use."""

import sys
import threading

from dy2stat.program.system import at_fork

# A fork waits for both. Whoever needs both takes them in this order.
planning_lock = threading.RLock()  # planning imports modules, whose locks a child would inherit
compiler_lock = threading.RLock()  # held around every use of LLVM

_has_started_jax = _has_lost_jax = False


def has_lost_jax() -> bool:
    """Whether JAX had started before a fork. Its threads are then gone, and a call would hang."""
    return _has_lost_jax


def _before() -> None:
    global _has_started_jax
    planning_lock.acquire()
    compiler_lock.acquire()
    if bridge := sys.modules.get("jax._src.xla_bridge"):  # JAX has no public way to ask
        _has_started_jax = _has_lost_jax or bridge.backends_are_initialized()


def _in_parent() -> None:
    compiler_lock.release()
    planning_lock.release()


def _in_child() -> None:
    global _has_lost_jax
    _has_lost_jax = _has_started_jax
    _in_parent()


at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
