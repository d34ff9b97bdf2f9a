import os
import zlib

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.program.numpy_rules import IS_NUMPY_1
from tests.program.support import EXHAUSTIVE

collect_ignore = ["paddlescience"]  # It has an environment of its own.
SEED = int(os.environ.get("DY2STAT_TEST_SEED", 0))


def pytest_collection_modifyitems(config, items):
    """A quick run takes a third of the rows of a `sampled` table. The seed chooses which."""
    if not EXHAUSTIVE:
        left_out = {
            item
            for item in items
            if item.get_closest_marker("sampled") and (zlib.crc32(item.name.encode()) + SEED) % 3
        }
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def with_strict(assert_allclose):
    """numpy 1.26 lacks the argument `strict`."""

    def check(actual, desired, *args, strict=False, **kwargs):
        if strict:
            a, b = np.asarray(actual), np.asarray(desired)
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert_allclose(actual, desired, *args, **kwargs)

    return check


if IS_NUMPY_1:
    np.testing.assert_allclose = with_strict(np.testing.assert_allclose)


@pytest.fixture(autouse=True)
def generator_seed():
    """A test draws the same numbers whichever tests ran before it, so that a failure repeats."""
    ds.seed(SEED)
    return SEED
