"""Files that Paddle and PyTorch wrote. `foreign/make.py` made them, and printed the values here."""

import collections
import gzip
import io
import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

import dy2stat as ds
from dy2stat import nn
from tests.shipping.foreign.make import X

FOLDER = Path(__file__).with_name("foreign")
PADDLES_OUTPUTS = [-0.23590067, -0.12688360, 0.71103573, 1.68848634]
PADDLES_WEIGHT_LATER = [-0.36677808, -0.06221467, -0.77616775]
TORCHS_OUTPUTS = [-0.48033309, -0.63795263, -0.42651075, -0.24211931]
HALF = [1.5, -3, 2.0**100]


def network():
    return nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.BatchNorm1D(3), nn.Linear(3, 1))


def outputs(net):
    return net(ds.to_tensor(X)).numpy().ravel()


def load_bytes(data, **options):
    return ds.load(io.BytesIO(data), **options)


@pytest.mark.parametrize("name", ["numpy1.pdparams", "split.pdparams", "paddle.safetensors"])
def test_paddles_weights_give_paddles_outputs(name):
    net = network()
    missing, unexpected = net.set_state_dict(ds.load(FOLDER / name))
    assert (missing, unexpected) == ([], ["half"] if "safetensors" in name else [])
    np.testing.assert_allclose(outputs(net), PADDLES_OUTPUTS, rtol=1e-5)


@pytest.mark.parametrize("tag", ["numpy1", "numpy2"])
def test_a_nested_checkpoint_has_tensors_where_paddle_has(tag):
    nest = ds.load(FOLDER / f"{tag}_nest.pdparams")
    assert list(nest["model"]) == list(network().state_dict())
    assert all(type(x) is ds.Tensor for x in nest["model"].values())
    half, nothing = nest["more"]
    assert (half.tolist(), half.dtype, nothing) == (HALF, ds.float32, None)
    assert (nest["epoch"], nest["best"], type(nest["best"])) == (3, 0.25, np.float32)
    np.testing.assert_allclose(nest["columns"], X, rtol=1e-6)
    assert nest["columns"].flags.writeable
    assert type(ds.load(FOLDER / f"{tag}.pdparams", return_numpy=True)["0.bias"]) is np.ndarray


@pytest.mark.parametrize("tag", ["numpy1", "numpy2"])
def test_training_resumes_as_in_paddle(tag):
    net, rate = network(), ds.optimizer.lr.ExponentialDecay(0.1, 0.9)
    adam = ds.optimizer.Adam(rate, parameters=net.parameters())
    net.set_state_dict(ds.load(FOLDER / f"{tag}.pdparams"))
    adam.set_state_dict(ds.load(FOLDER / f"{tag}.pdopt"))
    for _ in range(3):
        adam.clear_grad()
        (net(ds.to_tensor(X)) - X[:, :1]).square().mean().backward()
        adam.step()
        rate.step()
    np.testing.assert_allclose(net[3].weight.numpy().ravel(), PADDLES_WEIGHT_LATER, rtol=1e-4)


def test_paddles_state_of_other_parameters_or_another_optimizer():
    state = ds.load(FOLDER / "numpy2.pdopt")
    with pytest.raises(ValueError, match=r"state of 6 parameters.* trains 2"):
        ds.optimizer.Adam(parameters=nn.Linear(2, 3).parameters()).set_state_dict(state)
    with pytest.warns(UserWarning, match="not Momentum's"):
        ds.optimizer.Momentum(parameters=network().parameters()).set_state_dict(state)


def test_the_messages_lead_from_torchs_weights_to_torchs_outputs():
    net, state = network(), ds.load(FOLDER / "torch.safetensors")
    with pytest.warns(
        UserWarning, match=r"(?s)`0.weight` is missing.*`module.0.weight`.*transpose"
    ):
        net.set_state_dict(state)
    state = {key.removeprefix("module."): x for key, x in state.items()}
    with pytest.raises(ValueError, match=r"(?s)`0.weight` has.*`3.weight` has.*square ones too"):
        net.set_state_dict(state)
    state = {key: x.T if x.ndim == 2 else x for key, x in state.items()}
    with pytest.warns(UserWarning, match=r"(?s)`2._mean`.*`2.running_mean`.*`2.running_var`"):
        net.set_state_dict(state)
    state |= {"2._mean": state["2.running_mean"], "2._variance": state["2.running_var"]}
    net.set_state_dict(state)
    net.eval()
    np.testing.assert_allclose(outputs(net), TORCHS_OUTPUTS, rtol=1e-5)
    assert ds.load(FOLDER / "paddle.safetensors")["half"].tolist() == HALF


def test_a_nested_or_misspelt_key_is_pointed_out():
    layer = nn.Linear(2, 3)
    with pytest.warns(UserWarning, match=r"pass the entry \['model'\]"):
        layer.set_state_dict({"model": layer.state_dict(), "epoch": 1})
    with pytest.warns(UserWarning, match="`weight` is missing.* is it `weights`"):
        layer.set_state_dict({"weights": layer.weight, "weighs": 0, "bias": layer.bias})


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_protocol_gives_what_pickle_would(protocol):
    arrays = [np.arange(6, dtype=">i2").reshape(2, 3), X.T, np.zeros((0, 2)), np.array(True)]
    plain = [2**80, -1, 0.5, "é", b"\xff", b"", (), (1, 2, 3, 4), [[None]], {(1, "a"): False}]
    dense = Calls(eval, ("data", {"data": np.uint16([7])}))  # as Paddle writes a DenseTensor
    data = pickle.dumps(collections.OrderedDict(a=[*arrays, dense], b=plain), protocol)
    loaded = load_bytes(data, return_numpy=True)
    assert repr(loaded["b"]) == repr(plain)
    for got, expected in zip(loaded["a"], [*arrays, np.uint16([7])], strict=True):
        np.testing.assert_array_equal(got, expected.astype(expected.dtype.name), strict=True)


def test_each_call_reads_the_next_object_of_a_stream():
    stream = io.BytesIO(pickle.dumps(1) + (FOLDER / "torch.safetensors").read_bytes())
    assert ds.load(stream) == 1
    assert "module.0.bias" in ds.load(stream)


def test_nothing_that_a_pickle_names_is_run(tmp_path):
    marker = str(tmp_path / "made")
    for value, cause in [
        (Calls(os.mkdir, (marker,)), "mkdir"),
        (Calls(eval, (f"__import__('os').mkdir({marker!r})", {})), "builtins.eval"),
        (np.array([None]), "dtype 'O8'"),
        (nn.Linear(1, 1), "Linear.*state_dict"),
    ]:
        with pytest.raises(ValueError, match=cause):
            load_bytes(pickle.dumps({"w": value}))
    assert not os.path.exists(marker)


def test_shared_and_endless_nests_take_no_time():
    shared, endless = [np.ones(1)], []
    for _ in range(80):
        shared = [shared, shared]
    endless.append(endless)
    loaded = load_bytes(pickle.dumps(shared))
    assert loaded[0] is loaded[1]
    with pytest.raises(ValueError, match="hold itself"):
        load_bytes(pickle.dumps(endless))


def test_foreign_and_truncated_files_name_the_cause():
    weights = (FOLDER / "numpy2.pdparams").read_bytes()
    for data, cause in [
        ((FOLDER / "torch.pt").read_bytes(), "zip archive.*safetensors.torch.save_file"),
        ((FOLDER / "legacy.pt").read_bytes(), "old format of torch.save"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 744\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (b'{\n  "metadata": {}, "weight_map": {}}', "several files"),
        (gzip.compress(weights), "gzip"),
        (weights[:400], "truncated"),
        ((FOLDER / "torch.safetensors").read_bytes()[:-3], "truncated"),
    ]:
        with pytest.raises(ValueError, match=cause):
            load_bytes(data)


@pytest.mark.parametrize("name", ["split.pdparams", "numpy1_nest.pdparams", "numpy2.pdparams"])
def test_a_damaged_pickle_loads_or_is_refused(name):
    original, generator, refused = (FOLDER / name).read_bytes(), random.Random(0), 0
    for _ in range(400):
        data = bytearray(original)
        data[generator.randrange(len(data))] = generator.randrange(256)
        try:
            load_bytes(data)
        except ValueError as error:
            assert str(error).startswith("cannot load")
            refused += 1
    assert refused > 100
