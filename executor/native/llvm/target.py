"""The processor that code is generated for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache

import numpy as np


@dataclass(frozen=True)
class Target:
    """An instruction set, and the facts about it that kernels are shaped by."""

    name: str
    triple: str
    cpu: str
    features: frozenset[str]
    vector_bytes: int
    registers: int
    has_fma: bool
    tuning: str = ""  # the model to schedule for, if it is not `cpu`

    def lanes(self, dtype: np.dtype | str) -> int:
        """How many numbers of `dtype` fill a vector register."""
        return self.vector_bytes // np.dtype(dtype).itemsize

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def runs_here(self) -> bool:
        host = host_target()
        return self == host or (self.is_x86 == host.is_x86 and self.features <= host.features)


_X86 = "x86_64-unknown-linux-gnu"
_AVX2 = frozenset({"avx2", "fma"})
_AVX512 = _AVX2 | {"avx512f", "avx512dq", "avx512vl", "avx512bw"}

# Within one architecture, from the most capable to the least.
TARGETS = {
    target.name: target
    for target in [
        Target("avx512", _X86, "x86-64", _AVX512, 64, 32, True),
        Target("avx2", _X86, "x86-64", _AVX2, 32, 16, True),
        Target("sse2", _X86, "x86-64", frozenset(), 16, 16, False),
        Target("aarch64", "aarch64-unknown-linux-gnu", "generic", frozenset(), 16, 32, True),
    ]
}

_override: ContextVar[Target | None] = ContextVar("target", default=None)


@cache
def host_target() -> Target:
    import llvmlite.binding as llvm

    triple = llvm.get_process_triple()
    features = frozenset(name for name, on in llvm.get_host_cpu_features().items() if on)
    is_x86 = triple.startswith("x86_64")
    family = next(t for t in TARGETS.values() if t.is_x86 == is_x86 and t.features <= features)
    return replace(family, triple=triple, cpu=llvm.get_host_cpu_name(), features=features)


def current_target() -> Target:
    return _override.get() or host_target()


@contextmanager
def use_target(name: str, tuning: str = "") -> Iterator[Target]:
    """Generate code for one of `TARGETS` within the block, in this thread."""
    target = replace(TARGETS[name], tuning=tuning)
    if target.runs_here:
        target = replace(target, triple=host_target().triple)
    token = _override.set(target)
    try:
        yield target
    finally:
        _override.reset(token)
