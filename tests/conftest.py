import os

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.program.numpy_rules import IS_NUMPY_1

collect_ignore = ["paddlescience"]  # It has an environment of its own.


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
    seed = int(os.environ.get("DY2STAT_TEST_SEED", 0))
    ds.seed(seed)
    return seed
