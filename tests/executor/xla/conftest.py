import pytest

from dy2stat.executor.xla import runner


@pytest.fixture(autouse=True)
def quick_compilation(monkeypatch):
    """LLVM's optimiser takes most of the time. The fuzzers run with it."""
    monkeypatch.setitem(runner._COMPILER_OPTIONS, "xla_backend_optimization_level", 0)
