"""The hash behind the `random` primitive."""

import numpy as np

from dy2stat.executor.native.llvm import Value
from dy2stat.program.primitives.random import RANDOM_ROUNDS, RANDOM_STRIDE


def emit_random(key: Value, position: Value, dtype: np.dtype) -> Value:
    """The elements at the flat int64 `position` of the draw that the scalar `key` names."""
    bits = _mix(_mix(key.bitcast("uint64")) + (position + 1).bitcast("uint64") * RANDOM_STRIDE)
    digits = np.finfo(dtype).nmant + 1
    return (bits >> (64 - digits)).bitcast("int64").cast(dtype) * 2.0**-digits


def _mix(bits: Value) -> Value:
    for shift, factor in RANDOM_ROUNDS:
        bits = (bits ^ (bits >> shift)) * factor
    return bits
