"""The Fourier transform at any length."""

from dy2stat.executor.native.fourier.step import Fft

__all__ = ["Fft"]
