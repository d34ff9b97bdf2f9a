"""Runs each sample for a few steps. docs/samples.md has the figures of full runs."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLES = sorted((Path(__file__).parent.parent / "samples").glob("*.py"))
NUTS = SAMPLES[0].with_name("nuts.py")


def figures_of(sample, steps, folder):
    result = subprocess.run(
        [sys.executable, sample, "--steps", str(steps), "--output", folder],
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "ConversionWarning" not in result.stderr
    assert (folder / f"{sample.stem}.png").read_bytes().startswith(b"\x89PNG")
    return [float(figure) for figure in re.findall(r": ([-+\w.]+)", result.stdout)]


@pytest.mark.parametrize("sample", [s for s in SAMPLES if s != NUTS], ids=lambda path: path.stem)
def test_sample_reports_finite_figures_and_draws_a_plot(sample, tmp_path):
    figures = figures_of(sample, 8, tmp_path)
    assert figures
    assert all(map(math.isfinite, figures))


def test_nuts_finds_the_exact_posterior(tmp_path):
    """A draw takes microseconds, so this sample can run in full."""
    mean, deviation, distance = figures_of(NUTS, 40_000, tmp_path)
    assert mean < 0.05
    assert deviation < 0.04
    assert distance < 0.025
