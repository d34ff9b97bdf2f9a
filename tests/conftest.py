import os

import pytest

import dy2stat as ds


@pytest.fixture(autouse=True)
def generator_seed():
    """A test draws the same numbers whichever tests ran before it, so that a failure repeats."""
    seed = int(os.environ.get("DY2STAT_TEST_SEED", 0))
    ds.seed(seed)
    return seed
