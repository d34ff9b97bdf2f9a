"""Files of format version 2, written once, keep their meaning."""

from pathlib import Path

import dy2stat as ds
from tests.shipping.test_version1 import CHECKPOINT, check, observe

FOLDER = Path(__file__).with_name("version2")


def test_a_model_with_several_results_to_an_op():
    check(observe(ds.jit.load(FOLDER / "strain")), "strain", FOLDER)


def test_every_primitive_of_linear_algebra():
    check([result.numpy() for result in ds.jit.load(FOLDER / "linalg")()], "linalg", FOLDER)


def test_a_checkpoint():
    assert repr(ds.load(FOLDER / "checkpoint.safetensors")) == repr(CHECKPOINT)
