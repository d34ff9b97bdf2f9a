"""Saving several methods of a layer, or a part of one, and models as static programs."""

import io

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.static import InputSpec

POINTS, LABELS = InputSpec([None, 2], name="points"), InputSpec([None], "int64", name="label")
X = np.array([[1, 2], [0, -1]], "float32")


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2STAT_BACKEND", "interpreter")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def same(result, expected):
    np.testing.assert_allclose(np.array(result), np.array(expected), rtol=1e-5, strict=True)


class Net(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = ds.nn.Linear(2, 3)

    def forward(self, x):
        return self.linear(x)


class Classifier(Net):
    def forward(self, label, x):
        assert (label < 3).all()
        scores = self.linear(x)
        return ds.nn.functional.cross_entropy(scores, label), scores


def test_other_methods_share_the_parameters_and_survive_a_second_saving(path):
    class Coder(Net):
        @ds.to_static(input_spec=[POINTS], full_graph=True)
        def slope(self, x):
            return ds.grad(self.linear(x) ** 2, x, create_graph=True)[0]

        @ds.to_static
        def never_called(self, x):
            return x

        @ds.to_static
        def takes_an_object(self, other):
            return self.linear.bias

    net, x = Coder(), ds.to_tensor(X, stop_gradient=False)
    net.takes_an_object(object())
    with pytest.warns(UserWarning, match="`takes_an_object` could not be saved"):
        ds.jit.save(net, path, [POINTS])
    ds.jit.save(ds.jit.load(path), path)
    loaded = ds.jit.load(path)
    assert not hasattr(loaded, "never_called") and len(loaded.parameters()) == 2
    caller = ds.to_static(lambda x: loaded.slope(points=x), full_graph=True)
    for layer in (net, loaded):
        layer.state_dict()["linear.bias"].set_value(ds.ones([3]))
    same(loaded(x), net(x))
    same(caller(x), net.slope(x))

    with pytest.warns(UserWarning):
        ds.jit.save(net, path, skip_forward=True)
    same(ds.jit.load(path).slope(x), net.slope(x))
    with pytest.raises(NotImplementedError, match=r"without `forward`.*\['slope'\]"):
        ds.jit.load(path)(x)
    with pytest.raises(ValueError, match="nothing to save"):
        ds.jit.save(Net(), path, skip_forward=True)


def test_a_loss_and_its_label_are_left_out(path):
    net = ds.to_static(Classifier(), [LABELS, POINTS], full_graph=True)
    described = [(x.name, x.shape) for x in net.forward.inputs + net.forward.outputs]
    assert described == [
        ("label", (-1,)),
        ("points", (-1, 2)),
        ("output_0", ()),
        ("output_1", (-1, 3)),
    ]
    for output_spec in (net.forward.outputs[1:], [1]):
        ds.jit.save(ds.DataParallel(net), path, [POINTS], output_spec=output_spec)
        loaded = ds.jit.load(path)
        same(loaded(x=X), net.linear(ds.to_tensor(X)))
    loaded(X).sum().backward()
    assert loaded.state_dict()["linear.bias"].grad.tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="depend on the input `label`"):
        ds.jit.save(net, path, [POINTS])
    with pytest.raises(ValueError, match="among its 2 tensor results"):
        ds.jit.save(net, path, output_spec=[2])


def test_a_called_layer_names_its_inputs_and_rolls_back(path):
    net = ds.to_static(Net(), full_graph=True)
    net(ds.to_tensor(X))
    ds.jit.save(net, path)
    assert ds.jit.load(path).program().inputs[0].name == "x"
    net.forward.train()
    with pytest.raises(RuntimeError, match=r"call the layer's eval\(\)"):
        net.forward.eval()
    assert net.forward.rollback() == net.forward and net.forward.__func__ is Net.forward


def test_a_static_program_is_saved_without_its_step(path):
    program, executor = ds.static.Program(), ds.static.Executor()
    ds.enable_static()
    try:
        with ds.static.program_guard(program):
            y, x = ds.static.data("y", [None, 1]), ds.static.data("x", [None, 2])
            x.stop_gradient = False
            out = ds.static.nn.fc([x, x * x], 1, activation="tanh")
            fetches = [out, ds.static.gradients(out, x)]
            loss = ((out - y) ** 2).mean()
            ds.optimizer.Adam(0.1).minimize(loss)
            executor.run(program, {"x": X, "y": X[:, :1]})
            ds.static.save_inference_model(path, x, fetches, executor)
            with pytest.raises(ValueError, match="depend on the input `y`"):
                ds.static.save_inference_model(path, x, loss, executor)
    finally:
        ds.disable_static()
    first, second, bias = (parameter.numpy() for parameter in program.all_parameters())
    expected = np.tanh(X @ first + X * X @ second + bias)

    loaded, names, fetches = ds.static.load_inference_model(path, executor)
    assert names == ["x"] and ds.in_dynamic_mode()
    out, slope = executor.run(loaded, {"x": X}, [fetches[0], fetches[1:]])
    same(out, expected)
    same(slope, (1 - expected**2) * (first.T + 2 * X * second.T))
    assert len(ds.jit.load(path).state_dict()) == 3


def test_saving_a_static_program_in_train_mode_warns(path):
    ds.enable_static()
    try:
        with ds.static.program_guard(ds.static.Program()):
            x = ds.static.data("x", [100])
            with pytest.warns(UserWarning, match="as dropout"):
                ds.static.save_inference_model(path, x, ds.nn.functional.dropout(x))
    finally:
        ds.disable_static()
    loaded = ds.jit.load(path)
    assert loaded(ds.ones([100])).tolist() != loaded(ds.ones([100])).tolist()


def test_objects_follow_each_other_in_a_stream():
    objects, stream = [{"a": X}, {"step": 3}, [X[:0], X]], io.BytesIO()
    for each in objects:
        ds.save(each, stream, use_binary_format=True)
    stream.seek(0)
    np.testing.assert_equal([ds.load(stream) for _ in objects], objects)
    with pytest.raises(ValueError, match="empty"):
        ds.load(stream)
