"""ds.jit.save and ds.jit.load, with and without grad() in the saved program."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.program.location import ConversionError
from dy2stat.static import InputSpec
from tests.autograd.support import (
    B,
    Dense,
    Slope,
    W,
    X,
    check,
    compiled,
    const,
    dense,
    leaf,
    numpy_grad,
    penalty,
    slope,
)

LOAD_AND_RUN = """
import sys, numpy as np, dy2stat as ds
model, data = sys.argv[1:]
np.save(data, ds.jit.load(model)(ds.to_tensor(np.load(data))).numpy())
"""


@pytest.fixture
def save(tmp_path):
    def save(layer, name="model"):
        path = str(tmp_path / "new_folder" / name)
        spec = InputSpec([None, 3], "float32")
        ds.jit.save(layer, path, input_spec=[spec])
        return path

    return save


def weight_and_bias(layer):
    """A loaded layer may name and order its parameters as it likes."""
    weight, bias = sorted(layer.parameters(), key=lambda p: -len(p.shape))
    return weight, bias


def test_loaded_layer_with_grad_inside_takes_any_batch_size(save):
    loaded = ds.jit.load(save(Slope()))
    assert loaded.training is False
    for rows in (1, 7, 2):
        batch = np.linspace(-1, 1, rows * 3).reshape(rows, 3)
        check(loaded(const(batch, "float32")), slope(batch))


def test_saved_program_runs_in_a_process_without_the_layers_source(save, tmp_path):
    model, data = save(Slope()), str(tmp_path / "data.npy")
    np.save(data, X.astype("float32"))
    subprocess.run([sys.executable, "-c", LOAD_AND_RUN, model, data], check=True)
    check(np.load(data), slope())


def test_save_after_training_reuses_the_traced_signature(tmp_path):
    net = compiled(Slope())
    optimizer = ds.optimizer.SGD(learning_rate=0.125, parameters=net.parameters())
    g = net(leaf(X, "float32"))
    loss = (g * g).sum()
    loss.backward()
    optimizer.minimize(loss)
    ds.jit.save(net, str(tmp_path / "model"))
    net.fc.weight.set_value(np.zeros((3, 2), "float32"))
    w = W - 0.125 * numpy_grad(lambda w: penalty(w=w), W)
    b = B - 0.125 * numpy_grad(lambda b: penalty(b=b), B)
    loaded = ds.jit.load(str(tmp_path / "model"))
    check(loaded(const(X, "float32")), slope(X, w, b))


def test_fine_tuning_a_loaded_layer_with_grad_inside(save):
    loaded = ds.jit.load(save(Slope()))
    loaded.train()
    optimizer = ds.optimizer.SGD(learning_rate=0.125, parameters=loaded.parameters())
    w, b = W, B
    for _ in range(3):
        g = loaded(leaf(X, "float32"))
        (g * g).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        d_w = numpy_grad(lambda v, b=b: penalty(X, v, b), w)
        d_b = numpy_grad(lambda v, w=w: penalty(X, w, v), b)
        w, b = w - 0.125 * d_w, b - 0.125 * d_b
    weight, bias = weight_and_bias(loaded)
    check(weight, w)
    check(bias, b)


def test_two_loads_of_one_file_are_independent(save):
    path = save(Slope())
    first, second = ds.jit.load(path), ds.jit.load(path)
    assert len({p.name for p in first.parameters() + second.parameters()}) == 4
    first.train()
    second.train()
    weight_and_bias(second)[0].set_value((2 * W).astype("float32"))
    y = second(first(leaf(X, "float32")))
    y.sum().backward()
    check(y, slope(slope(), 2 * W))
    expected = numpy_grad(lambda w: slope(slope(w=w), 2 * W).sum(), W)
    check(weight_and_bias(first)[0].grad, expected)


def test_loaded_layer_nested_in_a_static_layer_and_saved_again(save):
    class Outer(ds.nn.Layer):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner
            self.head = Dense()

        def forward(self, x):
            return self.head(self.inner(x) + x)

    outer = compiled(Outer(ds.jit.load(save(Slope(), "inner"))))
    outer.train()
    outer(leaf(X, "float32")).sum().backward()
    expected = numpy_grad(lambda w: dense(slope(w=w) + X).sum(), W)
    check(weight_and_bias(outer.inner)[0].grad, expected)
    reloaded = ds.jit.load(save(outer, "outer"))
    assert len(reloaded.parameters()) == 4
    check(reloaded(const(X[:1], "float32")), dense(slope() + X)[:1])


def test_missing_file_and_missing_signature_are_value_errors(tmp_path):
    with pytest.raises(ValueError):
        ds.jit.load(str(tmp_path / "absent"))
    with pytest.raises(ValueError):
        ds.jit.save(Dense(), str(tmp_path / "never_called"))


def test_differentiating_twice_through_a_loaded_program(save):
    loaded, x = ds.jit.load(save(Dense())), leaf(X, "float32")
    loaded.train()
    (g,) = ds.grad(loaded(x), x, create_graph=True)
    check(g, slope())
    (g * g).sum().backward()
    check(x.grad, numpy_grad(penalty, X))
    check(weight_and_bias(loaded)[0].grad, numpy_grad(lambda w: penalty(w=w), W))


def test_the_prefix_or_the_file_name_as_str_or_path(tmp_path):
    ds.jit.save(Dense(), tmp_path / "v1.2", input_spec=[const(X, "float32")])
    assert [path.name for path in tmp_path.iterdir()] == ["v1.2.dy2stat"]
    for path in (tmp_path / "v1.2", tmp_path / "v1.2.dy2stat", f"{tmp_path}/v1.2.dy2stat"):
        check(ds.jit.load(path)(const(X, "float32")), dense())


class Noisy(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.drop = ds.nn.BatchNorm1D(3), ds.nn.Dropout(0.5)
        self.unused = ds.nn.Linear(1, 1)

    def forward(self, x):
        return self.drop(self.norm(x))


@pytest.mark.parametrize("saves", [1, 2])
def test_train_mode_draws_and_updates_statistics_as_the_original_does(save, saves):
    original = loaded = Noisy()
    for _ in range(saves):
        loaded = ds.jit.load(save(loaded))
    assert original.training
    x = const(np.arange(24).reshape(8, 3) ** 2, "float32")
    results = []
    for layer in (original, loaded):
        ds.seed(5)
        results.append([layer.train()(x), layer(x), layer.eval()(x), *layer.state_dict().values()])
    assert list(loaded.state_dict()) == list(original.state_dict())
    for result, expected in zip(results[1], results[0], strict=True):
        check(result, expected.numpy())


def test_tied_parameters_stay_tied(save):
    shared = ds.nn.Linear(3, 3)
    original = ds.nn.Sequential(shared, ds.nn.Tanh(), shared)
    loaded = ds.jit.load(save(original))
    for layer in (original, loaded):
        layer(const(X, "float32")).sum().backward()
    check(weight_and_bias(loaded)[0].grad, shared.weight.grad.numpy())


def test_what_was_frozen_or_plain_data_can_be_differentiated_after_loading(tmp_path):
    net = compiled(Dense())
    net.fc.weight.stop_gradient = True
    with ds.no_grad():
        net(const(X, "float32"))
        ds.jit.save(net, tmp_path / "model")
    loaded, x = ds.jit.load(tmp_path / "model"), leaf(X, "float32")
    weight, _ = weight_and_bias(loaded)
    assert weight.stop_gradient
    assert net.fc.weight.stop_gradient
    weight.stop_gradient = False
    loaded(x).sum().backward()
    check(x.grad, slope())
    check(weight.grad, numpy_grad(lambda w: dense(w=w).sum(), W))


def test_a_layer_that_looks_at_what_is_frozen_keeps_its_values(save):
    class Penalized(Dense):
        def forward(self, x):
            return x.sum() + sum(p.sum() for p in self.parameters() if not p.stop_gradient)

    net = Penalized()
    net.fc.weight.stop_gradient = True
    check(ds.jit.load(save(net))(const(X, "float32")), X.sum() + B.sum())


def test_a_train_mode_that_cannot_be_saved_raises_when_it_is_used(save):
    class Logged(Dense):
        def forward(self, x):
            if self.training:
                np.sort(x.numpy())
            return super().forward(x)

    with pytest.warns(UserWarning, match="train mode"):
        loaded = ds.jit.load(save(Logged()))
    check(loaded(const(X, "float32")), dense())
    with pytest.raises(RuntimeError, match="train mode"):
        loaded.train()(const(X, "float32"))


def structured(batch, scale, offset=None):
    total = batch["a"].sum() + batch["b"][0] * scale
    return {"total": total, "parts": (batch["a"] * 2, None, "text"), "rows": batch["a"].shape[0]}


@pytest.fixture
def loaded_function(tmp_path):
    batch = {"a": InputSpec([None, 3], "float64"), "b": [InputSpec([], "float64")]}
    ds.jit.save(structured, tmp_path / "model", input_spec=[batch, 3.0])
    return ds.jit.load(tmp_path / "model")


def test_nested_inputs_and_outputs(loaded_function):
    batch = {"b": [const(2.0)], "a": const(X)}
    for result in (
        loaded_function(batch),
        loaded_function(batch=batch, scale=3.0),
        loaded_function(const(X), const(2.0)),
        loaded_function({"a": X, "b": [2]}),
    ):
        check(result["total"], X.sum() + 6)
        check(result["parts"][0], 2 * X)
        assert (result["parts"][1:], result["rows"]) == ((None, "text"), 2)
        assert type(result["rows"]) is int


def test_a_call_that_does_not_fit_a_nest_or_a_constant(loaded_function):
    batch = {"a": const(X), "b": [const(2.0)]}
    for args, message in [
        (({"a": const(X)},), r"`batch` must be a dict with the keys \['a', 'b'\]"),
        ((batch | {"b": []},), r"`batch\['b'\]` must be a list of length 1"),
        ((batch, 4.0), "`scale` was fixed at 3.0"),
    ]:
        with pytest.raises(ValueError, match=message):
            loaded_function(*args)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([], r"input `x` is missing.*x: float32\[\?, 3\]"),
        ([X, X], r"got 2 inputs.*takes 1"),
        ([X], r"`x` must be float32\[\?, 3\], not float64\[2, 3\]"),
        ([np.float32(X.T)], r"`x` must be float32\[\?, 3\], not float32\[3, 2\]"),
        ([np.float32(X[0])], r"`x` must be float32\[\?, 3\], not float32\[3\]"),
    ],
)
def test_a_wrong_call_names_the_input_and_what_was_expected(save, arrays, message):
    with pytest.raises(ValueError, match=message):
        ds.jit.load(save(Dense()))(*map(ds.to_tensor, arrays))


def test_a_fixed_size_is_checked_under_a_trace_that_does_not_know_it(tmp_path):
    ds.jit.save(lambda x: x.mean(), tmp_path / "mean", input_spec=[InputSpec([2], "float64")])
    loaded = ds.jit.load(tmp_path / "mean")
    outer = compiled(lambda x: loaded(x), input_spec=[InputSpec([None], "float64")])
    check(outer(const([1, 2])), 1.5)
    with pytest.raises(ValueError):
        outer(const([1, 2, 3]))


def test_a_function_keeps_the_layers_and_tensors_that_it_captures(save):
    net, shift = Dense(), const([1, 2], "float32")
    loaded = ds.jit.load(save(lambda x: net(x) + shift))
    shift.set_value(np.zeros(2, "float32"))
    assert len(loaded.parameters()) == 2
    check(loaded(const(X, "float32")), dense() + np.array([1, 2]))


def test_hooks_pylayers_and_assertions_are_kept(save):
    class Halved(ds.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return grad / 2

    def function(x):
        assert x.sum() < 100, f"too large: {x.sum():.0f}"
        y = x * 1.0
        y.register_hook(lambda grad: grad * 10)
        return Halved.apply(y)

    loaded, x = ds.jit.load(save(function)), leaf(X, "float32")
    check(ds.grad(loaded(x), x)[0], np.full(X.shape, 5))
    with pytest.raises(AssertionError, match="too large: 150"):
        loaded(x * 100)


def test_dependent_arguments_of_a_saved_grad_are_refused(tmp_path):
    def function(x, y):
        return ds.grad(x * y, x)[0]

    ds.jit.save(function, tmp_path / "model", input_spec=[InputSpec([1], "float64")] * 2)
    loaded, x = ds.jit.load(tmp_path / "model"), leaf([2.0])
    check(loaded(x, leaf([5.0])), [5.0])
    with pytest.raises(ConversionError, match="another argument was computed"):
        loaded(x, x * 3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_parameters_of_its_own_and_runs_natively(save, duplicate):
    loaded = ds.jit.load(save(Dense()), backend="native")
    twin = duplicate(loaded)
    loaded.set_state_dict(Dense(W * 0, B * 0).state_dict())
    check(twin(const(X, "float32")), dense())
    check(loaded(const(X, "float32")), np.zeros((2, 2)))
    assert "interpreted by numpy" not in loaded.explain()


def test_a_decorated_method_is_saved_with_its_layer_and_the_names_of_its_spec(tmp_path):
    class Predictor(Noisy):
        @ds.jit.to_static(input_spec=[InputSpec([None, 3], name="points")])
        def predict(self, x):
            return self(x)

    original, x = Predictor(), const(X, "float32")
    ds.jit.save(original.predict, tmp_path / "model")
    loaded = ds.jit.load(tmp_path / "model")
    assert list(loaded.state_dict()) == list(original.state_dict())
    check(loaded(points=x), original.eval()(x).numpy())


def test_a_compiled_training_step_follows_the_mode_of_a_loaded_layer(save):
    def losses(prepare):
        loaded = ds.jit.load(path)
        optimizer = ds.optimizer.Adam(0.1, parameters=loaded.parameters())

        @prepare
        def step(x):
            loss = ((loaded(x) - 1) ** 2).mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad(set_to_zero=False)
            return loss

        ds.seed(0)
        for turn in range(4):
            loaded.train(turn % 2 == 0)
            yield float(step(const(X, "float32")))

    path = save(Noisy())
    np.testing.assert_allclose([*losses(compiled)], [*losses(lambda step: step)], rtol=1e-4)


def test_a_grad_that_would_miss_a_hook_behind_a_loop_is_refused(save):
    def descend(x):
        y = x * 1.0
        y.register_hook(lambda grad: grad / 2)
        while y.sum() > 1:
            y = y - ds.grad(y * y, y)[0] / 4
        return y

    with pytest.raises(ConversionError, match="with a hook"):
        save(descend)


def test_a_compiled_function_tells_two_loaded_models_of_one_signature_apart(tmp_path):
    run = ds.jit.to_static(lambda model, x: model(x), full_graph=True)
    for name, function in {"sin": ds.sin, "cos": ds.cos}.items():
        ds.jit.save(function, tmp_path / name, [InputSpec([], "float64")])
        assert float(run(ds.jit.load(tmp_path / name), const(1))) == pytest.approx(
            float(function(const(1)))
        )


def test_a_carry_that_starts_unset_keeps_its_free_size(tmp_path):
    def momentum(x, steps):
        previous = None
        for _ in range(steps):
            if previous is not None:
                x = x + previous
            previous = 2 * x
        return x

    ds.jit.save(momentum, tmp_path / "model", [InputSpec([None]), InputSpec([], "int64")])
    loaded, inputs = ds.jit.load(tmp_path / "model"), (ds.ones([2]), ds.to_tensor(3))
    assert loaded(*inputs).tolist() == ds.to_static(loaded)(*inputs).tolist() == [9, 9]
