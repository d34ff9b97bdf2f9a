"""Every public function, to third order: eager, compiled, and saved with unknown sizes."""

import pytest

import dy2stat as ds
from tests.ops.harness import check_compiled, check_eager, check_saved
from tests.ops.table import CASES

each_case = pytest.mark.parametrize("case", CASES, ids=repr)


def test_the_table_holds_every_function_that_computes_on_tensors():
    ops = ds._ops
    others = {"broadcast_shape", *ops.sampling.__all__, *ops.conversion.__all__}
    others |= set(ops.interchange.__all__)
    others |= set(ops.queries.__all__)
    others |= set(ops.complex_numbers.__all__)  # which `test_complex.py` checks
    others |= set(ops.creation.__all__) - {"assign", "clone"}
    assert {*ops.EXPORTED, *ds.linalg.__all__} - others - {case.name for case in CASES} == set()


@each_case
def test_eager(case):
    check_eager(case)


@each_case
def test_compiled(case):
    check_compiled(case)


@pytest.mark.sampled
@each_case
def test_saved_with_unknown_sizes(case, tmp_path):
    check_saved(case, tmp_path)
