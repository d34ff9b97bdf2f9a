"""The hash behind the `random` primitive."""

import numpy as np

from dy2stat.executor.native.llvm import Numeric
from dy2stat.program.primitives.random import RANDOM_ROUNDS, RANDOM_STRIDE


def emit_random(key: Numeric, position: Numeric, dtype: np.dtype) -> Numeric:
    """The elements at the flat int64 `position` of the draw that the scalar `key` names."""
    bits = _mix(_mix(key.bitcast("uint64")) + (position + 1).bitcast("uint64") * RANDOM_STRIDE)
    digits = np.finfo(dtype).nmant + 1
    return (bits >> (64 - digits)).bitcast("int64").cast(dtype) * 2.0**-digits


def _mix(bits: Numeric) -> Numeric:
    for shift, factor in RANDOM_ROUNDS:
        bits = (bits ^ (bits >> shift)) * factor
    return bits
