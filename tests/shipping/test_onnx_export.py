"""Exported models run in onnxruntime, on inputs and batch sizes that export never saw."""

import itertools

import numpy as np
import onnx
import pytest

import dy2stat as ds
from dy2stat.jit import ConversionError
from dy2stat.static import InputSpec
from tests.program.test_onnx import session


@pytest.fixture
def export(tmp_path):
    def export(target, *specs, **options):
        ds.onnx.export(target, tmp_path / "new" / "model", input_spec=specs, **options)
        path = tmp_path / "new" / "model.onnx"
        onnx.checker.check_model(path, full_check=True)
        assert [entry.domain for entry in onnx.load(path).opset_import] == [""]
        return session(path)

    return export


def check(runtime, target, *arrays):
    feed = {entry.name: array for entry, array in zip(runtime.get_inputs(), arrays, strict=True)}
    expected = target(*[ds.to_tensor(x, stop_gradient=x.dtype.kind != "f") for x in arrays])
    expected = expected if isinstance(expected, tuple) else [expected]
    for result, tensor in zip(runtime.run(None, feed), expected, strict=True):
        np.testing.assert_allclose(result, tensor.numpy(), rtol=1e-4, atol=1e-5, strict=True)


def uniform(*shape, dtype="float32"):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)


def network(*widths, activation=ds.nn.Tanh):
    ds.seed(0)
    layers = [[ds.nn.Linear(a, b), activation()] for a, b in itertools.pairwise(widths)]
    return ds.nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


class Burgers(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.net = network(2, *[20] * 8, 1)

    def forward(self, x, t):
        u = self.net(ds.concat([x, t], axis=1))
        u_x, u_t = ds.grad(u, [x, t], create_graph=True)
        (u_xx,) = ds.grad(u_x, x, create_graph=True)
        return u_t + u * u_x - 0.01 / ds.pi * u_xx


class ForceField(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.pair = network(8, 16, 1, activation=ds.nn.Silu)
        self.register_buffer("centres", ds.linspace(0, 2, 8))

    def forward(self, positions, senders, receivers):
        distance = ds.norm(positions[senders] - positions[receivers], axis=1, keepdim=True)
        cutoff = ds.where(distance < 2, ds.cos(distance * ds.pi / 2) + 1, 0.0)
        energy = (cutoff * self.pair(ds.exp(-4 * (distance - self.centres) ** 2))).sum()
        return energy, -ds.grad(energy, positions)[0]


def test_the_burgers_residual(export):
    model = Burgers()
    runtime = export(model, InputSpec([None, 1]), InputSpec([None, 1], name="time"))
    assert [entry.name for entry in runtime.get_inputs()] == ["x", "time"]
    for rows in (0, 1, 257):
        check(runtime, model, uniform(rows, 1), uniform(1, rows).T)


def test_a_force_field(export):
    model = ForceField()
    runtime = export(model, InputSpec([None, 3]), *[InputSpec([None], "int64")] * 2)
    assert [entry.name for entry in runtime.get_outputs()] == ["output_0", "output_1"]
    for atoms in (1, 2, 13):
        check(runtime, model, uniform(atoms, 3), *np.nonzero(1 - np.eye(atoms)))


def test_the_input_gradient_of_a_convolutional_network_in_eval_mode(export):
    nn = ds.nn

    class Saliency(nn.Sequential):
        def forward(self, x):
            return ds.grad(super().forward(x).max(axis=1), x)[0]

    model = Saliency(
        *(nn.Conv2D(2, 4, 3, stride=2, padding=1), nn.BatchNorm2D(4), nn.GELU(), nn.MaxPool2D(2)),
        *(nn.Flatten(), nn.Dropout(0.5), nn.LayerNorm(16), nn.Linear(16, 3), nn.Softmax()),
    )
    runtime = export(model, InputSpec([None, 2, 8, 8]), opset_version=21)
    assert model.training
    for rows in (1, 5):
        check(runtime, model.eval(), uniform(rows, 2, 8, 8))


def test_a_loaded_model_exports_with_its_own_signature(tmp_path):
    model = Burgers()
    ds.jit.save(model, tmp_path / "model", input_spec=[InputSpec([None, 1])] * 2)
    ds.onnx.export(ds.jit.load(tmp_path / "model"), tmp_path / "model.onnx")
    runtime = session(tmp_path / "model.onnx")
    assert [entry.name for entry in runtime.get_inputs()] == ["x", "t"]
    check(runtime, model, uniform(3, 1), uniform(1, 3).T)


def test_float64_keeps_its_precision_through_the_runtimes_fusions(export):
    def function(x):
        y = (x * 0.1) @ (x.T / 3.0) * 0.7
        return ds.nn.functional.silu(y) + y * ds.sigmoid(1.702 * y)

    x = uniform(4, 4, dtype="float64")
    (result,) = export(function, InputSpec([None, 4], "float64")).run(None, {"x": x})
    np.testing.assert_allclose(result, function(ds.to_tensor(x)).numpy(), rtol=1e-12)


def test_each_run_draws_anew_and_a_gradient_sees_the_same_draw(export):
    def noisy(x):
        y = x * ds.rand(x.shape)
        return y, ds.grad(y, x)[0]

    runtime, feed = export(noisy, InputSpec([None])), {"x": np.ones(1000, "float32")}
    (first, slope), (second, _) = runtime.run(None, feed), runtime.run(None, feed)
    np.testing.assert_array_equal(first, slope)
    assert not np.array_equal(first, second)
    assert 0.4 < first.mean() < 0.6


def test_a_missing_float64_kernel_is_announced(export):
    def smooth(x):
        return ds.nn.functional.conv1d(x, ds.ones([1, 1, 2], "float64"))

    with pytest.warns(UserWarning, match="`conv` is exported in float32"):
        runtime = export(smooth, InputSpec([1, 1, 4], "float64"))
    check(runtime, smooth, uniform(1, 1, 4, dtype="float64"))


def test_an_op_that_onnx_lacks_is_refused_at_its_line(export, tmp_path):
    def spectrum(x):
        return ds.linalg.eigvalsh(x @ x.T)

    with pytest.raises(ConversionError, match=r"(?s)`eigh`.*in spectrum.*eigvalsh\(x @ x\.T\)"):
        export(spectrum, InputSpec([3, 3]))
    assert not list(tmp_path.iterdir())


def test_state_that_changes_between_calls_is_refused(export):
    class Running(ds.nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", ds.zeros([1]))

        def forward(self, x):
            self.total.set_value(self.total + x)
            return self.total * 1.0

    with pytest.raises(ConversionError, match="each call changes `total`"):
        export(Running(), InputSpec([1]))


def test_outputs_that_are_constant_or_whose_structure_depends_on_the_path(export):
    def powers(x, count):
        history = []
        for _ in range(count):
            history.append(x ** len(history))
        return {"history": history, "last": history[-1] if count > 0 else None, "base": 2, "": "a"}

    runtime = export(powers, InputSpec([]), InputSpec([], "int64"))
    names = [entry.name for entry in runtime.get_outputs()]
    assert names == ["history", "last_choice", "last_0", "base"]
    results = runtime.run(None, {"x": np.array(2, "float32"), "count": np.array(3)})
    assert [x.tolist() for x in results] == [[1, 2, 4], 0, 4, 2]
    assert runtime.run(["last_choice"], {"x": np.array(2, "float32"), "count": np.array(0)}) == [1]
