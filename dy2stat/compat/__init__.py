"""Runs code that was written for PaddlePaddle. `python -m dy2stat.compat script.py` does too."""

from dy2stat.compat._alias import install
from dy2stat.compat._deepxde import compile_deepxde

__all__ = ["compile_deepxde", "install"]
