import pytest


@pytest.fixture(params=["interpreter", "native"])
def backend(request, monkeypatch):
    monkeypatch.setenv("DY2STAT_BACKEND", request.param)
