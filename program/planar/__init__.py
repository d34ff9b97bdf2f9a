"""Lowers complex values to pairs of real ones, so that no back end does complex arithmetic.

What remains is `fft`, and `as_real` and `as_complex` where a value enters or leaves the program.
"""

from dy2stat.program.planar.algorithms import choose_algorithms
from dy2stat.program.planar.low_modes import keep_low_modes
from dy2stat.program.planar.ops import deinterleave, fft, interleave
from dy2stat.program.planar.splitting import has_complex, split_complex

__all__ = [
    "choose_algorithms",
    "deinterleave",
    "fft",
    "has_complex",
    "interleave",
    "keep_low_modes",
    "split_complex",
]
