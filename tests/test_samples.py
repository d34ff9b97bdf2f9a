"""Runs each sample for a few steps. docs/samples.md has the figures of full runs."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLES = sorted((Path(__file__).parent.parent / "samples").glob("*.py"))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_sample_reports_finite_figures_and_draws_a_plot(sample, tmp_path):
    result = subprocess.run(
        [sys.executable, sample, "--steps", "8", "--output", tmp_path],
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "ConversionWarning" not in result.stderr
    figures = re.findall(r": ([-+\w.]+)", result.stdout)
    assert figures
    assert all(math.isfinite(float(figure)) for figure in figures)
    assert (tmp_path / f"{sample.stem}.png").read_bytes().startswith(b"\x89PNG")
