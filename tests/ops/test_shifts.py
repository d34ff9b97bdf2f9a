"""Bit shifts against Python's integers, for counts inside and outside the width."""

import numpy as np
import onnxruntime
import pytest

import dy2stat as ds


def shifts(x, count):
    in_place = (x + 0 * count).bitwise_left_shift_(count)
    return x << count, in_place, x >> count, ds.bitwise_right_shift(x, count, is_arithmetic=False)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
def test_eager_native_and_onnx(dtype, tmp_path):
    info = np.iinfo(dtype)
    values = np.array([[info.min], [-9], [0], [5], [info.max]]).astype(dtype)
    counts = np.array([0, 1, 3, info.bits - 1, info.bits, 100, -1]).astype(dtype)
    x, n = values.astype(object), np.where(counts < 0, 127, counts).astype(object)
    exact = x << n, x << n, x >> n, x % 2**info.bits >> n
    expected = [((each - info.min) % 2**info.bits + info.min).tolist() for each in exact]

    arguments = ds.to_tensor(values), ds.to_tensor(counts)
    compiled = ds.jit.to_static(shifts, full_graph=True, backend="native")
    for form in (shifts, compiled):
        assert [each.tolist() for each in form(*arguments)] == expected
    assert "none interpreted" in compiled.explain()
    ds.onnx.export(compiled, str(tmp_path / "shifts"))
    session = onnxruntime.InferenceSession(tmp_path / "shifts.onnx")
    assert [each.tolist() for each in session.run(None, {"x": values, "count": counts})] == expected


def test_a_traced_number_shifts_as_pythons_do():
    power = ds.jit.to_static(lambda n: (1 << int(n)) >> 1, full_graph=True, backend="interpreter")
    assert power(ds.to_tensor(62)) == 2**61
    with pytest.raises(OverflowError, match="64 bits"):
        power(ds.to_tensor(64))
    with pytest.raises(ValueError, match="negative shift count"):
        power(ds.to_tensor(-1))


def test_floats_are_refused():
    with pytest.raises(TypeError, match="integer dtype, not float32"):
        ds.ones([2]) << 1
