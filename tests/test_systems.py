"""Other systems, simulated by taking from Python on Linux what they lack."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

from dy2stat.executor import portability
from dy2stat.executor.run import choose_backend

ROOT = Path(__file__).parent.parent

ON_WINDOWS = """
import os, platform, sys, sysconfig, time, warnings
import numpy, safetensors.numpy

sysconfig.get_paths()  # like those two, it picks files by the platform
del os.fork, os.register_at_fork, os.sched_getaffinity, time.CLOCK_MONOTONIC
sys.modules.update(fcntl=None, resource=None)
sys.platform, platform.machine = "win32", lambda: "AMD64"
warnings.simplefilter("always")

import dy2stat as ds

def slope(x):
    while x.sum() < 4:
        x = 2 * x
    return ds.grad((x**3).sum(), x, create_graph=True)[0]

x = ds.to_tensor([1.5], stop_gradient=False)
compiled = ds.to_static(slope, full_graph=True, input_spec=[ds.static.InputSpec([1])])
compiled(x).backward()
ds.jit.save(compiled, sys.argv[1])
again = ds.to_static(slope, backend="native")
print(x.grad.item(), ds.jit.load(sys.argv[1])(x).item(), again(x).item(), "llvmlite" in sys.modules)
"""


def test_windows_compiles_trains_and_saves_after_one_warning(tmp_path):
    (tmp_path / "script.py").write_text(ON_WINDOWS)
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "DY2STAT_BACKEND": ""}
    command = [sys.executable, tmp_path / "script.py", tmp_path / "model"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["144.0", "108.0", "108.0", "False"], done.stderr
    (warning,) = re.findall(r"\w*Warning: .*", done.stderr)
    assert "does not run on Windows (AMD64, 64-bit Python)" in warning


@pytest.mark.parametrize(
    ("system", "processor", "if_asked", "message"),
    [
        ("darwin", "arm64", "native", "has not been tested on macOS .* `native` to try"),
        ("linux", "ppc64le", "interpreter", r"does not run on Linux \(ppc64le"),
    ],
)
def test_other_systems_fall_back(monkeypatch, system, processor, if_asked, message):
    monkeypatch.delenv("DY2STAT_BACKEND", raising=False)
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(platform, "machine", lambda: processor)
    portability._warn_once.cache_clear()
    with pytest.warns(RuntimeWarning, match=message) as caught:
        chosen = [choose_backend(), choose_backend("native"), choose_backend()]
    assert (chosen, len(caught)) == (["interpreter", if_asked, "interpreter"], 1)


def test_only_two_modules_know_the_system():
    calls = re.compile(r"register_at_fork|sched_\w+|pthread_\w+|clock_gettime|sys\.platform")
    sources = [p for top in ("dy2stat", "executor", "program") for p in (ROOT / top).rglob("*.py")]
    knowing = {path.name for path in sources if calls.search(path.read_text("utf-8"))}
    assert knowing == {"system.py", "posix.py"}
