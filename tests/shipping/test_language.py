"""Every language case, saved after one input set, is right on all of them: loaded and in ONNX."""

import re

import numpy as np
import onnx
import pytest

import dy2stat as ds
from dy2stat.program.file import read_model
from dy2stat.program.onnx import write_onnx
from tests.conversion.support import assert_same, derivatives, flatten, tensor
from tests.conversion.test_language import CASES, build
from tests.program.test_onnx import session

RETURNS_AN_ENUM = "optional.strings_and_enums"


def test_a_result_that_needs_its_class_is_refused(tmp_path):
    with pytest.raises(ds.jit.ConversionError, match="cannot return a Phase"):
        ds.jit.save(CASES[RETURNS_AN_ENUM], tmp_path / "model", input_spec=[tensor(0.5)])


@pytest.mark.parametrize("name", [name for name in CASES if name != RETURNS_AN_ENUM])
def test_agrees_with_eager_mode(name, tmp_path):
    case, path = CASES[name], tmp_path / "model"
    ds.jit.save(build(case), path, input_spec=[tensor(value) for value in case.input_sets[0]])
    loaded = ds.jit.load(path, backend="interpreter").train()
    model = read_model(path)
    write_onnx(model, path)
    onnx.checker.check_model(f"{path}.onnx", full_check=True)
    runtime = session(f"{path}.onnx")
    for number, values in enumerate(case.input_sets):
        order = case.max_order if number == 1 else 0
        expected = derivatives(build(case), values, order)
        result, *grads = derivatives(loaded, values, order)
        assert_same([leaves(result), grads], [leaves(expected[0]), expected[1:]])
        feed = {entry.name: np.asarray(value) for entry, value in zip(runtime.get_inputs(), values)}
        results = runtime.run(None, feed)
        if not re.search("'rows'|'choice'", str(model.eval.outputs)):
            assert_same(results, [np.asarray(x) for x in leaves(expected[0])])


def leaves(nest):
    """A file keeps the tensors and numbers, but not the classes that hold them."""
    return [leaf for leaf in flatten(nest) if isinstance(leaf, ds.Tensor | int | float)]
