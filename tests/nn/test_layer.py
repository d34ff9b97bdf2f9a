"""What a Layer holds, and how it is called, copied and restored."""

import copy
import pickle

import numpy as np
import pytest

import dy2stat as ds
from dy2stat import nn
from dy2stat.program.location import ConversionError


class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gain = self.create_parameter([], default_initializer=nn.initializer.Constant(2))
        self.first = self.tied = nn.Linear(2, 2)
        self.rest = nn.Sequential(nn.Tanh(), nn.Linear(2, 1, bias_attr=False))
        self.register_buffer("shift", ds.ones([1]))
        self.register_buffer("scratch", ds.zeros([1]), persistable=False)
        self.steps = ds.arange(2)

    def forward(self, x):
        return self.gain * self.rest(self.tied(self.first(x))) + self.shift


X = ds.to_tensor([[1.0, 2.0]])


def test_members_by_path():
    model = Model()
    parameters = ["gain", "first.weight", "first.bias", "rest.1.weight"]
    assert list(dict(model.named_parameters())) == parameters
    assert list(dict(model.named_buffers())) == ["shift", "scratch", "steps"]
    assert list(dict(model.named_sublayers())) == ["first", "rest", "rest.0", "rest.1"]
    assert list(model.children()) == [model.first, model.rest]
    assert set(model.state_dict()) == {*parameters, "shift", "tied.weight", "tied.bias"}
    assert len(model.parameters(include_sublayers=False)) == 1
    assert len({p.name for p in model.parameters() + Model().parameters()}) == 8


def test_a_layer_may_refer_to_its_parent():
    model = Model()
    model.rest.owner = model
    assert (len(model.parameters()), len(model.state_dict())) == (4, 7)


def test_replacing_and_deleting_members():
    model = Model()
    with pytest.raises(TypeError, match="set_value"):
        model.gain = ds.ones([])
    model.shift = ds.zeros([1])
    model.gain = None
    model.steps = nn.Parameter(ds.ones([2]))
    del model.first, model.tied
    assert list(model.state_dict()) == ["steps", "shift", "rest.1.weight"]
    assert not hasattr(model, "first")


def test_forgetting_the_base_initializer_is_explained():
    class Hasty(nn.Layer):
        def __init__(self):
            self.inner = nn.Tanh()

    with pytest.raises(ValueError, match=r"super\(\).__init__"):
        Hasty()


def test_set_state_dict_reports_keys_and_is_all_or_nothing():
    layer = nn.Linear(1, 2)
    assert layer.set_state_dict({"bias": np.array([1, 2]), "other": 0}) == (["weight"], ["other"])
    assert (layer.bias.dtype, layer.bias.tolist()) == (ds.float32, [1, 2])
    before = layer.weight.tolist()
    with pytest.raises(ValueError, match=r"`bias` has shape \[2\].*\[3\]"):
        layer.set_state_dict({"weight": ds.zeros([1, 2]), "bias": ds.zeros([3])})
    assert layer.weight.tolist() == before


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_equal_independent_and_still_tied(duplicate):
    model = Model()
    model.gain.trainable = False
    twin = duplicate(model)
    assert twin(X).tolist() == model(X).tolist()
    assert twin.first is twin.tied
    twin(X).backward()
    assert [p.grad is None for p in twin.parameters()] == [True, False, False, False]
    assert all(p.grad is None for p in model.parameters())


def test_modes_and_apply_reach_every_sublayer():
    model, seen = Model(), []
    assert model.eval() is model
    model.apply(lambda layer: seen.append((type(layer).__name__, layer.training)))
    assert seen == [(name, False) for name in ("Linear", "Tanh", "Linear", "Sequential", "Model")]
    assert model.train().rest[0].training


def test_casting_keeps_the_tensors_and_their_optimizer():
    model = Model()
    optimizer = ds.optimizer.Adam(parameters=model.parameters())
    for dtype in ("float64", "float32"):
        model.to(dtype=dtype)
        model(X.astype(dtype)).backward()
        optimizer.step()
        assert {x.dtype.name for p in model.parameters() for x in (p, p.grad)} == {dtype}
    assert model.steps.dtype == ds.int64
    with pytest.raises(ValueError, match="only device"):
        model.to("gpu:0")


@pytest.mark.parametrize("compiled", [False, True])
def test_forward_hooks(compiled):
    layer = nn.Identity()

    def run(x):
        return layer(x)

    if compiled:
        run = ds.jit.to_static(run, full_graph=True)
    assert run(X).tolist() == [[1, 2]]
    added = layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1)
    layer.register_forward_pre_hook(lambda _, inputs: inputs[0] * 2, prepend=True)
    layer.register_forward_post_hook(lambda _, inputs, output: -output)
    assert run(X).tolist() == [[-3, -5]]
    assert (added.remove(), added.remove()) == (True, False)
    assert run(X).tolist() == [[-2, -4]]


def test_lists_of_layers():
    a, b, c = nn.Linear(1, 1), nn.Linear(1, 1), nn.Tanh()
    layers = nn.LayerList(each for each in (a, b))
    layers.insert(1, c)
    assert (list(layers), layers[-1], type(layers[1:])) == ([a, c, b], b, nn.LayerList)
    del layers[0]
    assert list(layers.state_dict()) == ["1.weight", "1.bias"]
    with pytest.raises(TypeError, match="takes a Layer"):
        layers.insert(0, 3)
    with pytest.raises(IndexError, match="no item 2 in a LayerList of 2"):
        layers[2]


def test_other_containers():
    named = nn.Sequential(("flat", nn.Flatten(0)), ("act", nn.ReLU()))
    assert named["act"] is named.act is named[1]
    assert named(-X).tolist() == [0, 0]
    table = nn.LayerDict({"a": nn.Linear(1, 1)})
    table["b"] = nn.ParameterList([ds.create_parameter([1], "float32")])
    assert list(table.state_dict()) == ["a.weight", "a.bias", "b.0"]
    table.pop("a")
    assert ("a" in table, list(table), len(table["b"])) == (False, ["b"], 1)


def test_printing():
    assert repr(nn.Sequential(nn.Sequential(nn.Linear(1, 2)), nn.ELU())).splitlines() == [
        "Sequential(",
        "  (0): Sequential(",
        "    (0): Linear(in_features=1, out_features=2, dtype=float32)",
        "  )",
        "  (1): ELU(alpha=1.0)",
        ")",
    ]


def test_errors_name_the_innermost_layer():
    with pytest.raises(ValueError, match=r"^Linear: .*\[1, 2\].*\[3, 1\]"):
        nn.Sequential(nn.Linear(3, 1))(X)


def test_parameters_cannot_be_made_while_compiling():
    def fresh(x):
        return nn.Linear(2, 1)(x)

    with pytest.raises(ConversionError, match="a parameter would be made once"):
        ds.jit.to_static(fresh, full_graph=True)(X)


def test_a_penalty_on_the_slope_of_a_compiled_layer_reaches_its_parameters():
    eager = Model()
    grads = []
    for model in (eager, ds.jit.to_static(copy.deepcopy(eager), full_graph=True)):
        x = ds.to_tensor(X, stop_gradient=False)
        (slope,) = ds.grad(model(x), x, create_graph=True)
        (slope**2).sum().backward()
        grads.append(model.first.weight.grad.numpy())
    np.testing.assert_allclose(*grads, rtol=1e-3, atol=1e-6)
