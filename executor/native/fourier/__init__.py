"""The Fourier transform at any length."""

from dy2stat.executor.native.fourier.step import Fft
from dy2stat.executor.native.fourier.unsized import UnsizedFft

__all__ = ["Fft", "UnsizedFft"]
