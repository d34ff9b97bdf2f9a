"""Runs code that was written for PaddlePaddle. `python -m dy2stat.compat script.py` does too."""

from dy2stat.compat._alias import install

__all__ = ["install"]
