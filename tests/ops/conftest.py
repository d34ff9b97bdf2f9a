import os

import pytest


@pytest.fixture(autouse=True)
def interpreted_unless_asked(monkeypatch):
    """These tests are about what is traced. Set DY2STAT_BACKEND=native to compile all of it too."""
    monkeypatch.setenv("DY2STAT_BACKEND", os.environ.get("DY2STAT_BACKEND", "interpreter"))
