"""How the elements of a reduction are combined."""

import operator
from typing import Any, NamedTuple

import numpy as np

from dy2stat.executor.native.llvm import Function, Value
from dy2stat.executor.native.math import arithmetic
from dy2stat.program.types import DType


class Reducer(NamedTuple):
    """`operation` is add, mul, max or min. `dtype` is the accumulator's."""

    operation: str
    dtype: DType

    @property
    def neutral(self) -> Any:
        if self.operation in ("add", "mul"):
            return int(self.operation == "mul")
        if self.dtype.kind in "iu":
            least, most = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        else:
            least, most = (-np.inf, np.inf) if self.dtype.kind == "f" else (False, True)  # type: ignore[assignment]
        return least if self.operation == "max" else most

    def combine(self, f: Function, total: Value, item: Value, counts: Value | None = None) -> Value:
        """Take in the lanes of `item` where `counts` holds."""
        item = item.cast(self.dtype)
        if self.operation in ("max", "min"):  # to these, a repeated element makes no difference
            extreme = arithmetic.maximum if self.operation == "max" else arithmetic.minimum
            return extreme(f, total, item)
        combined: Value = getattr(operator, self.operation)(total, item)
        return combined if counts is None else f.select(counts, combined, total)
