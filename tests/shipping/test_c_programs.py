"""Object files, linked into embedding.c and run under valgrind and the sanitizers."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.executor.native.llvm import TARGETS
from dy2stat.static import InputSpec

pytestmark = pytest.mark.skipif(not TARGETS["avx2"].runs_here, reason="is written for x86-64")

SOURCE = Path(__file__).with_name("embedding.c")
STRICT = "-g -Wall -Wextra -Werror -pedantic -I."
LINKED = "cloud.o wide.o -lm -lpthread -Wl,--wrap=malloc,--wrap=realloc,--wrap=aligned_alloc"
WEIGHT = ds.to_tensor(np.cos(np.arange(9 * 24.0)).reshape(9, 24))


def cloud(points, pick):
    """It has threads, a size that data decides, a sort, a carry that grows, and eigenvalues."""
    points.stop_gradient = False
    (slope,) = ds.grad(ds.tanh(points @ WEIGHT).sum(), points)
    grown = ds.concat([ds.sort(points[points[:, 0] > 0][:, 1]), WEIGHT[pick]])
    trips = pick * 0
    while trips < 3:
        grown, trips = ds.concat([grown, grown / 2]), trips + 1
    return slope, grown, ds.linalg.eigvalsh(points.T @ points) ** 2


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    specs = [InputSpec([None, 9], "float64"), InputSpec([], "int64")]
    ds.jit.compile_library(cloud, folder / "cloud", specs, cpu="avx2", threads=2)
    ds.jit.compile_library(lambda x: x.flip(0) * 3, folder / "wide", [InputSpec([2])], cpu="avx512")
    return folder


def run(folder, command):
    done = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def check_checksums(lines):
    for rows, line in zip((0, 1, 7, 70, 1201), lines, strict=True):
        points = ds.to_tensor(np.sin(np.arange(rows * 9.0) ** 2).reshape(rows, 9))
        expected = sum(x.sum().item() for x in cloud(points, ds.to_tensor(0)))
        assert float(line) == pytest.approx(expected, rel=1e-11)


def test_as_cpp_under_the_sanitizers(built):
    flags = f"-fsanitize=address,undefined -fPIE -pie {STRICT}"
    run(built, f"c++ {flags} -x c++ {SOURCE} -x none {LINKED} -o checked")
    *checksums, last = run(built, "./checked")
    check_checksums(checksums)
    assert last == "9 18" or not TARGETS["avx512"].runs_here


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind")
def test_as_c99_under_valgrind_whose_processor_has_no_avx512(built):
    run(built, f"cc -std=c99 -no-pie {STRICT} {SOURCE} {LINKED} -o plain")
    options = "--error-exitcode=1 --leak-check=full --errors-for-leak-kinds=all --fair-sched=yes"
    *checksums, last = run(built, f"valgrind {options} ./plain")
    check_checksums(checksums)
    assert last.startswith("this processor lacks the avx512 instructions")


def test_only_the_header_s_functions_are_visible(built):
    symbols = [line.split()[-1] for line in run(built, "nm --defined-only --extern-only cloud.o")]
    assert symbols == ["cloud_create", "cloud_destroy", "cloud_error", "cloud_run"]
