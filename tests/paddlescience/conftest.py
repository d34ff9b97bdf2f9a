"""These tests need PaddleScience, and so numpy 1.26: `make test-paddlescience` runs them."""

import pytest

import dy2stat as ds
import dy2stat.compat

dy2stat.compat.install()


@pytest.fixture(autouse=True)
def compiling_stays_on():
    """A Solver sets this switch for the whole process."""
    yield
    ds.jit.enable_to_static(True)
