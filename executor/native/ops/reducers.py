"""How the elements of a reduction are combined."""

import operator
from typing import NamedTuple

import numpy as np

from dy2stat.executor.native.llvm import Function, Numeric
from dy2stat.executor.native.math import arithmetic
from dy2stat.program import primitives as prim
from dy2stat.program.types import DType

REDUCTIONS = {prim.sum_: "add", prim.prod: "mul", prim.max_: "max", prim.min_: "min"}


def _extremes(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if dtype.kind == "f" else (False, True)


class Reduction(NamedTuple):
    """`operation` is add, mul, max or min. `dtype` is the accumulator's."""

    operation: str
    dtype: DType

    @property
    def neutral(self) -> float:
        if self.operation in ("add", "mul"):
            return int(self.operation == "mul")
        least, most = _extremes(self.dtype)
        return least if self.operation == "max" else most

    def combine(
        self, f: Function, total: Numeric, item: Numeric, counts: Numeric | None = None
    ) -> Numeric:
        """Take in the lanes of `item` where `counts` holds."""
        item = item.cast(self.dtype)
        if self.operation in ("max", "min"):  # to these, a repeated element makes no difference
            extreme = arithmetic.maximum if self.operation == "max" else arithmetic.minimum
            return extreme(f, total, item)
        combined: Numeric = getattr(operator, self.operation)(total, item)
        return combined if counts is None else f.select(counts, combined, total)
