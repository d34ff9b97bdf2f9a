"""Files of format version 1, written once, keep their meaning."""

from pathlib import Path

import numpy as np
import pytest

import dy2stat as ds

FOLDER = Path(__file__).with_name("version1")
CHECKPOINT = {
    "model": {"fc.weight": ds.to_tensor([[1.5, -2.0]])},
    "progress": (3, 0.25, None, "done"),
    7: [np.arange(3), np.float16(0.5)],
}


def observe(layer):
    """Outputs and gradients in both modes, then the state that they leave."""
    ds.seed(7)
    seen = []
    for switch, rows in ((layer.train, 4), (layer.eval, 2)):
        points = np.linspace(-1, 1.5, 3 * rows, dtype="float32").reshape(rows, 3)
        x = ds.to_tensor(points, stop_gradient=False)
        outputs = switch()(x)
        seen += [*outputs, *ds.grad(sum(y.sum() for y in outputs), x)]
    return [tensor.numpy() for tensor in (*seen, *layer.state_dict().values())]


def check(results, name, folder=FOLDER):
    with np.load(folder / f"{name}.npz") as expected:
        for result, reference in zip(results, expected.values(), strict=True):
            tolerance = 1e-4 if reference.dtype == np.float32 else 1e-9
            np.testing.assert_allclose(result, reference, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("name", ["forces", "descent"])
def test_a_model(name):
    check(observe(ds.jit.load(FOLDER / name)), name)


def test_an_assertion():
    with pytest.raises(AssertionError, match="too far out: 150"):
        ds.jit.load(FOLDER / "descent")(ds.full([1, 3], 50.0))


def test_every_primitive():
    check([result.numpy() for result in ds.jit.load(FOLDER / "primitives")()], "primitives")


def test_stacked_factorisations_are_migrated_and_can_be_saved_again(tmp_path):
    x = ds.to_tensor(np.sin(np.arange(18.0) ** 2).reshape(2, 3, 3), stop_gradient=False)
    loaded = ds.jit.load(FOLDER / "factors")
    ds.jit.save(loaded, tmp_path / "again")
    for layer in (loaded, ds.jit.load(tmp_path / "again")):
        outputs = layer(x)
        results = [*outputs, *ds.grad(sum(y.sum() for y in outputs), x)]
        check([result.numpy() for result in results], "factors")


def test_stacked_factorisations_are_refused_in_a_later_version(tmp_path):
    data = (FOLDER / "factors.dy2stat").read_bytes().replace(b'"version":"1"', b'"version":"2"')
    (tmp_path / "factors.dy2stat").write_bytes(data)
    with pytest.raises(ValueError, match="inconsistent"):
        ds.jit.load(tmp_path / "factors")


def test_a_checkpoint():
    assert repr(ds.load(FOLDER / "checkpoint.safetensors")) == repr(CHECKPOINT)
