"""The table of rules, and the walk that applies them to a block while JAX traces.

XLA cannot raise. A rule states what must hold, and the computation hands on a `Fault` that names
the first check to fail. From there on no loop makes a trip, and the results mean nothing.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer

from dy2stat.executor.xla.padded import Extent, Padded, Traced
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.primitive import Primitive, merge_sizes
from dy2stat.program.types import INT64

FIRST_CAPACITY = 16
# XLA ends the process where a size in bytes overflows, so absurd sizes must not reach it.
_MOST_ELEMENTS = 2**38

Rule = Callable[..., Padded | list[Padded]]
AnyRule = TypeVar("AnyRule", bound=Rule)

RULES: dict[Primitive, Rule] = {}


def lowers(*primitives: Primitive) -> Callable[[AnyRule], AnyRule]:
    """Register `rule(at, *operands, **attrs)`, where `at` is the `Lowering`."""

    def register(rule: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def is_lowered(primitive: Primitive) -> bool:
    return primitive in RULES


class Inexpressible(Exception):
    """XLA cannot run an op."""

    def __init__(self, op: Op, reason: str) -> None:
        file, line, _ = op.location
        super().__init__(f"`{op.primitive}` at {file}:{line} {reason}")


class Check(NamedTuple):
    op: Op
    axis: Hashable = None  # for a check of capacity: which of the op's padded axes


class Fault(NamedTuple):
    check: Traced  # counted from 1; 0 while all have held
    size: Traced  # the size that did not fit, if it was a check of capacity


NO_FAULT = Fault(np.int64(0), np.int64(0))


class Lowering:
    """One trace of a program. `grown` has the capacities that earlier runs turned out to need."""

    def __init__(self, grown: dict[Check, int]) -> None:
        self.grown = grown
        self.capacities: dict[Check, int] = {}
        self.checks: list[Check] = []
        self.fault = NO_FAULT
        self.op: Op
        # Sizes that are one tracer need no comparing, so these hand out the same one again. The
        # keys are ids of tracers, which the values keep alive.
        self._fitted: dict[int, Extent] = {}
        self._counts: dict[int, tuple[Traced, Traced]] = {}

    def block(self, block: Block, arguments: Sequence[Padded]) -> list[Padded]:
        values = dict(zip(block.params, map(self._as_typed, block.params, arguments), strict=True))
        for op in block.ops:
            results = self._apply(op, [values[x] for x in op.operands])
            values.update(zip(op.results, map(self._as_typed, op.results, results), strict=True))
        return [values[x] for x in block.results]

    def _apply(self, op: Op, given: list[Padded]) -> list[Padded]:
        if op.primitive not in RULES:
            raise Inexpressible(op, "runs in Python")
        self.op = op
        operands, attrs = merge_sizes(given, op.attrs)
        results = RULES[op.primitive](self, *operands, **attrs)
        results = results if isinstance(results, list) else [results]
        self.op = op
        if any(math.prod(result.array.shape) > _MOST_ELEMENTS for result in results):
            raise Inexpressible(op, "needs more memory than a device has")
        if not op.regions and (hint := max((x.hint for x in given), default=0)):
            return [replace(y, hint=y.hint or hint) if y.dtype == INT64 else y for y in results]
        return results

    def _as_typed(self, value: Value, x: Padded) -> Padded:
        """With a length for just those axes whose size the value's type leaves open."""
        if all((size is None) == (n is not None) for size, n in zip(value.shape, x.lengths)):
            return x
        return x.fitted(
            [
                opened(axis) if size is None else self.same(Extent.fixed(size), axis)
                for size, axis in zip(value.shape, x.extents)
            ]
        )

    def require(self, holds: Traced, axis: Hashable = None, size: Traced = 0) -> None:
        if isinstance(holds, bool | np.bool_) and holds:
            return
        self.checks.append(Check(self.op, axis))
        is_first = jnp.logical_and(self.fault.check == 0, jnp.logical_not(holds))
        self.fault = Fault(
            jnp.where(is_first, np.int64(len(self.checks)), self.fault.check),
            self.fault.size if axis is None else jnp.where(is_first, size, self.fault.size),
        )

    def require_all(self, holds: Padded) -> None:
        self.require(jnp.all(holds.filled(True)))

    def capacity(self, axis: Hashable, guess: int = 0, most: int = _MOST_ELEMENTS) -> int:
        """The room for one of the op's axes, whose size the rule must then pass to `fit`."""
        check = Check(self.op, axis)
        room = max(min(max(guess or FIRST_CAPACITY, self.grown.get(check, 0)), most), 1)
        self.capacities[check] = room
        return room

    def fit(self, axis: Hashable, size: Traced) -> Extent:
        room = self.capacities[Check(self.op, axis)]
        self.require(size <= room, axis, size)
        if isinstance(size, Tracer):
            self._fitted[id(size)] = Extent(size, room)
        return Extent(size, room)

    def known_extent(self, size: Traced) -> Extent | None:
        """The room that this size has been checked to fit, if any."""
        return self._fitted.get(id(size))

    def count(self, limit: Traced) -> Traced:
        """`max(limit, 0)`."""
        if not isinstance(limit, Tracer):
            return np.maximum(limit, 0)
        if id(limit) not in self._counts:
            count = limit if id(limit) in self._fitted else lax.max(limit, np.int64(0))
            self._counts[id(limit)] = self._counts[id(count)] = limit, count
        return self._counts[id(limit)][1]

    def extent(
        self, size: int | Padded, axis: int = 0, guess: int = 0, most: int = _MOST_ELEMENTS
    ) -> Extent:
        """A new axis, for an entry of the attr `sizes`. It is an error for it to exceed `most`."""
        if not isinstance(size, Padded):
            return Extent.fixed(size)
        if (known := self.known_extent(size.array)) and known.capacity <= most:
            return known
        self.require((size.array >= 0) & (size.array <= most))
        self.capacity(axis, guess or size.hint, most)
        return self.fit(axis, size.array)

    def extents(self, sizes: Sequence[int | Padded]) -> list[Extent]:
        return [self.extent(size, axis) for axis, size in enumerate(sizes)]

    def same(self, a: Extent, b: Extent) -> Extent:
        """One axis for two whose sizes must be equal."""
        if a.size is not b.size:
            self.require(a.size == b.size)
        return min(a, b, key=lambda axis: (not axis.is_fixed, axis.capacity))

    def refuse_padding(self) -> None:
        if not self.op.is_static:
            raise Inexpressible(self.op, "has a size that data decides")


def opened(axis: Extent) -> Extent:
    """The axis with its size as a scalar."""
    return Extent(np.int64(axis.size), max(axis.capacity, 1)) if axis.is_fixed else axis


def number(size: int | Padded) -> Traced:
    """An entry of the attr `sizes`, to compute with."""
    return size.array if isinstance(size, Padded) else size


@lowers(prim.raise_)
def _raise(at: Lowering, failed: Padded, *_values: Padded, **_attrs: Any) -> list[Padded]:
    at.require(jnp.logical_not(failed.array))
    return []
