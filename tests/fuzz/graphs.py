"""Grows random graphs on the IR, one move at a time.

A move takes a value and returns a new one, or None if it does not apply. No move fails when the
graph runs, except for the one fault that some graphs are given on purpose.
"""

import math
from contextlib import contextmanager
from random import Random

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.ir import literal
from dy2stat.program.types import BOOL, DTYPES, FLOAT32, FLOAT64, INT64, type_of
from tests.fuzz.arrays import random_array
from tests.program.support import total

SIZES = [0, *[1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 13, 16, 17] * 2, 31, 33]
# Around the edges of vectors and tiles, then enough for several threads.
ROWS = [*[31, 32, 33, 63, 64, 65, 67, 95, 96, 97, 127, 128, 129, 191, 193, 257] * 2, 1021, 4099]
MOST_ELEMENTS = 150_000
DEEPEST = 2


class Graph:
    """A `smooth` graph is all float64 and hides no derivative, so differences can check it."""

    def __init__(self, seed, block, moves, smooth=False):
        self.random = Random(seed)
        self.rng = np.random.default_rng(seed)
        self.block = block
        self.moves = moves
        self.smooth = smooth
        self.wild = not smooth and self.chance(0.25)
        self.may_fail = not smooth and self.chance(0.2)
        self.dtype = FLOAT64 if smooth else self.pick([FLOAT32, FLOAT64])
        self.arrays = []
        self.values = []
        self.used = set()
        self.faults = []  # kept alive, since dead code is dropped even if it would fail
        self.depth = 0

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, options):
        return self.random.choice(options)

    def takes_fault(self):
        """Whether the move that asks is the one to fail. It must add its result to `faults`."""
        taken = self.may_fail and self.chance(0.5)
        self.may_fail &= not taken
        return taken

    def any_dtype(self):
        if self.smooth or self.chance(0.3):
            return self.dtype
        return self.pick(
            [FLOAT32, FLOAT64, INT64, BOOL, *(x for x in DTYPES.values() if x.kind != "c")]
        )

    def any_shape(self):
        shape = [self.pick(SIZES) for _ in range(self.pick([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]))]
        if shape and not self.smooth and self.chance(0.3):
            shape[self.pick([0, 0, -1])] = self.pick(ROWS)
        return tuple(shape) if math.prod(shape) < MOST_ELEMENTS // 4 else self.any_shape()

    def given(self, array, constant=0.2):
        """An input that holds `array`, or by chance a constant."""
        if self.chance(constant):
            return literal(array)
        self.arrays.append(np.asarray(array))
        return self.block.add_param(type_of(self.arrays[-1]))

    def fresh(self, shape, dtype):
        if self.chance(0.1):  # rewrites look for these
            return prim.broadcast(literal(dtype.type(self.pick([0, 1, 2]))), sizes=shape)
        return self.given(random_array(self.rng, shape, dtype, self.wild and self.chance(0.5)), 0.1)

    def like(self, shape, dtype, broadcasts=False):
        """A value of this type, or one that `broadcasts` to it. An old one, where there is any."""
        if broadcasts and self.chance(0.5):
            kept = shape[self.random.randint(0, len(shape)) :]
            shape = tuple(1 if self.chance(0.3) else size for size in kept)
        fitting = [value for value in self.values if value.shape == shape]
        if not fitting or self.chance(0.25):
            return self.fresh(shape, dtype)
        value = self.pick(fitting)
        self.used.add(value)
        return self.cast(value, dtype)

    def cast(self, x, dtype):
        if x.is_float and dtype.kind in "iu":  # out of range, the result is undefined
            x = prim.where(prim.abs_(x) < 100, prim.abs_(x) if dtype.kind == "u" else x, 3)
        return x if x.dtype == dtype else prim.cast(x, dtype=dtype)

    def as_float(self, x):
        return x if x.dtype in (FLOAT32, FLOAT64) else self.cast(x, self.dtype)

    def as_number(self, x):
        return self.as_float(x) if x.dtype == BOOL else x

    def summary(self, x):
        """A scalar that depends on every element."""
        return total(prim.sin(self.cast(x, self.dtype)))

    def fit(self, x, like):
        """A value of the type of `like` that depends on `x`."""
        if x.shape != like.shape:
            x = self.cast(like, self.dtype) * prim.cos(self.summary(x))
        return self.cast(x, like.dtype)

    def step(self, x):
        """Apply one move to `x`."""
        self.used.add(x)
        while (result := self.pick(self.moves)(self, x)) is None:
            pass
        result = literal(result)
        if not result.type.is_static or result.type.size > MOST_ELEMENTS:
            result = self.summary(result)
        self.values.append(result)
        return result

    def grow(self, steps):
        for _ in range(steps):
            if not self.values or self.chance(0.03):
                self.values.append(self.fresh(self.any_shape(), self.any_dtype()))
            self.step(self.pick(self.values[-self.pick([1, 1, 2, 6]) :]))
        return self.values[-1]

    @contextmanager
    def region(self, *params):
        """Values made within are forgotten afterwards."""
        outer = self.values, self.faults
        self.values, self.faults = [*self.values, *params], []
        self.depth += 1
        yield
        self.depth -= 1
        self.values, self.faults = outer

    def witness(self):
        """A scalar that keeps the faults of the open region alive."""
        return sum(map(self.summary, self.faults), literal(self.dtype.type(0)))

    def results(self):
        return [x for x in self.values if x not in self.used or self.chance(0.1)] + self.faults
