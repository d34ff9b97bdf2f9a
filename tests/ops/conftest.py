import os

import pytest

import dy2stat as ds


@pytest.fixture(autouse=True)
def interpreted_unless_asked(monkeypatch):
    """These tests are about what is traced. Set DY2STAT_BACKEND=native to compile all of it too."""
    monkeypatch.setenv("DY2STAT_BACKEND", os.environ.get("DY2STAT_BACKEND", "interpreter"))


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    """A decorator that compiles a function, or leaves it alone."""
    if request.param == "eager":
        return lambda function: function
    return lambda function: ds.jit.to_static(function, full_graph=True)
