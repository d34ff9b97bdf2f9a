"""The real DeepXDE, on its Paddle back end, in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dy2stat.compat import compile_deepxde


def test_it_trains_with_adam_then_lbfgs_and_compiling_changes_no_loss():
    script = Path(__file__).with_name("deepxde_problems.py")
    result = subprocess.run(
        [sys.executable, "-m", "dy2stat.compat", script],
        env=os.environ | {"DDE_BACKEND": "paddle", "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout.splitlines()[-1])
    assert len(report) == 3
    for eager, compiled in report.values():
        start, _, after_adam, *_, after_lbfgs = eager
        assert after_lbfgs < after_adam / 2 and after_adam < start
        np.testing.assert_allclose(compiled, eager, rtol=1e-5)


def test_only_a_model_can_be_compiled():
    with pytest.raises(TypeError, match=r"deepxde\.Model"):
        compile_deepxde(object())
