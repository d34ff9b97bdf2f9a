"""Runs the scenarios of `ranks.py` under a real mpiexec."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dy2stat as ds
from tests.distributed.ranks import SCENARIOS

pytest.importorskip("mpi4py")

ROOT = Path(__file__).parents[2]
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")

pytestmark = pytest.mark.skipif(MPIEXEC is None, reason="needs mpiexec")


def launch(*arguments, cwd=ROOT):
    environment = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    # The launcher's own time limit takes the ranks down with it, which killing it might not.
    environment |= {"PYTHONPATH": str(ROOT), "MPIEXEC_TIMEOUT": "120"}
    command = [MPIEXEC, "-n", "2", sys.executable, *arguments]
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert "TIMED OUT" not in result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def report():
    return launch("-m", "tests.distributed.ranks")


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(report, scenario):
    assert report.stdout.count(f"<{scenario} passed>") == 2, report.stderr


def test_job_ends_cleanly(report):
    assert report.returncode == 0, report.stderr


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("raise KeyError('lost my data')", "KeyError: 'lost my data'"),
        ("raise SystemExit(3)", "rank 1 has exited while rank 0 waits"),
        ("raise SystemExit", "rank 1 has exited while rank 0 waits"),
    ],
)
def test_a_rank_that_stops_ends_the_job(failure, message):
    script = f"""
import dy2stat as ds
net = ds.DataParallel(ds.nn.Linear(2, 1))
if ds.distributed.get_rank() == 1:
    {failure}
net(ds.ones([1, 2])).sum().backward()
print("went on alone")
"""
    result = launch("-c", script)
    assert result.returncode != 0
    assert message in result.stderr
    assert "went on alone" not in result.stdout


@pytest.mark.parametrize(
    ("on_rank_1", "message"),
    [
        (
            "step()",
            r"is in (a backward pass .* all_reduce|all_reduce.* a backward pass); every rank",
        ),
        ("net._layers.bias.stop_gradient = True", "differ in which parameters are trainable"),
    ],
)
def test_ranks_that_do_different_things_end_the_job(on_rank_1, message):
    script = f"""
import dy2stat as ds
net = ds.DataParallel(ds.nn.Linear(2, 1), last_comm_buffer_size=0)
step = lambda: net(ds.ones([1, 2])).sum().backward()
if ds.distributed.get_rank() == 1:
    {on_rank_1}
step()
ds.distributed.all_reduce(ds.ones([1]))
"""
    result = launch("-c", script)
    assert result.returncode != 0
    assert re.search(message, result.stderr), result.stderr


def test_the_example_in_the_docs(tmp_path):
    page = (ROOT / "docs" / "distributed.md").read_text()
    (tmp_path / "train.py").write_text(page.split("```python\n")[1].split("```")[0])
    result = launch("train.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1]) < 0.01
    assert list(ds.load(str(tmp_path / "model.pdparams"))) == [
        "0.weight",
        "0.bias",
        "2.weight",
        "2.bias",
    ]


def test_a_rank_that_fails_before_joining_ends_the_job():
    script = """
import os, dy2stat as ds
assert os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK")) == "0", "no data here"
ds.distributed.barrier()
"""
    result = launch("-c", script)
    assert result.returncode != 0
    assert "AssertionError: no data here" in result.stderr
