"""`ds.save` and `ds.load`."""

import collections
import io
import pickle

import numpy as np
import pytest
import safetensors.numpy

import dy2stat as ds


def test_a_nest_comes_back_with_its_types(tmp_path):
    state = {
        "scalars": [None, True, -3, 2**80, 0.1, float("inf"), "é\n", np.float64(2), np.int8(3)],
        "containers": ([], (), {}, [(1, [2])]),
        "keys": {1: "int", "1": "str", None: 0, 2.5: 0, (1, ("a",)): 0},
        "arrays": [np.arange(6, dtype="uint32").reshape(2, 3).T, np.zeros((0, 2)), np.array(True)],
    }
    ds.save(state, tmp_path / "new" / "state")
    loaded = ds.load(str(tmp_path / "new" / "state"))
    assert repr(loaded) == repr(state)
    loaded["arrays"][0][0, 0] = 1


def test_tensors_are_snapshots_under_their_paths(tmp_path):
    weight = ds.Tensor(np.float32([[1, 2], [3, 4]]), stop_gradient=False)
    state = collections.OrderedDict(
        [("fc", {"weight": weight}), ("fc.weight", ds.Tensor(np.float16(7)))]
    )
    ds.save(state, tmp_path / "state")
    loaded = ds.load(tmp_path / "state")
    assert isinstance(loaded["fc"]["weight"], ds.Tensor)
    assert (loaded["fc.weight"].dtype, loaded["fc.weight"].shape) == (np.float16, [])
    arrays = ds.load(tmp_path / "state", return_numpy=True)
    np.testing.assert_array_equal(arrays["fc"]["weight"], np.float32([[1, 2], [3, 4]]), strict=True)
    assert set(safetensors.numpy.load_file(tmp_path / "state")) == {"fc.weight", "fc.weight_1"}


def test_an_open_file_and_big_endian_data():
    buffer = io.BytesIO()
    ds.save(np.array([1.5, 2], ">f8"), buffer)
    buffer.seek(0)
    assert ds.load(buffer).tolist() == [1.5, 2]


def test_a_plain_safetensors_file_is_a_dict_of_tensors(tmp_path):
    safetensors.numpy.save_file({"w": np.ones(2)}, tmp_path / "plain", {"format": "pt"})
    assert ds.load(tmp_path / "plain")["w"].shape == [2]


def holds_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ({"a": [1, {2}]}, TypeError, r"obj\['a'\]\[1\] is a set"),
        ({"a": np.array(["text"])}, TypeError, "only numbers"),
        ({len: 1}, TypeError, "as a key"),
        (holds_itself(), ValueError, "hold itself"),
    ],
)
def test_what_cannot_be_saved_is_named_and_the_old_file_stays(tmp_path, value, error, message):
    ds.save("old", tmp_path / "state")
    with pytest.raises(error, match=message):
        ds.save(value, tmp_path / "state")
    assert ds.load(tmp_path / "state") == "old"


def test_missing_altered_and_pickled_files_are_value_errors(tmp_path):
    path = tmp_path / "state"
    with pytest.raises(ValueError, match="no such file"):
        ds.load(path)
    ds.save({"w": np.zeros(4)}, path)
    data = path.read_bytes()
    for damaged, cause in [
        (data[:-1] + b"\1", "checksum"),
        (data[:-1], "truncated"),
        (pickle.dumps({"w": range(1)}), "pickle"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=cause):
            ds.load(path)
