"""Recurrent layers and attention: Paddle's values, and every way in which they can be run."""

import copy
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dy2stat as ds
from dy2stat import nn
from dy2stat.program import primitives as prim
from tests.ops.harness import Case, check_eager, check_saved


def wave(shape, phase=0):
    return np.sin(phase + 1.7 * np.arange(np.prod(shape))).reshape(shape)


def loaded(layer):
    """With weights that follow from their names, as they did when Paddle's values were recorded."""
    shapes = {name: weight.shape for name, weight in layer.state_dict().items()}
    weights = {k: 0.6 * wave(shape, zlib.crc32(k.encode()) % 99) for k, shape in shapes.items()}
    layer.astype("float64").eval()
    layer.set_state_dict(weights)
    return layer


def flat(tree):
    return [x for part in tree for x in flat(part)] if isinstance(tree, tuple | list) else [tree]


def fingerprint(tree):
    return sum(float((x.numpy() * wave(x.shape, k)).sum()) for k, x in enumerate(flat(tree)))


class Leaky(nn.RNNCellBase):
    state_shape = (3,)

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(7, 3)

    def forward(self, x, h):
        h = 0.5 * h + ds.tanh(self.mix(ds.concat([x, h], 1)))
        return 2 * h, h


X, LENGTHS = ds.to_tensor(wave((3, 5, 4))), ds.to_tensor([5, 2, 3])
STATES = ds.to_tensor(wave((4, 3, 3), 1))
KEYS = ds.to_tensor(wave((3, 1, 1, 5)) > -0.5)

# The fingerprints are those of Paddle 3.3.1.
RECORDED = [
    (lambda: nn.SimpleRNN(4, 3, 2, activation="relu"), [X], -1.235222781),
    (lambda: nn.GRU(4, 3, 2, "bidirect"), [X, STATES, LENGTHS], -0.876591435),
    (lambda: nn.LSTM(4, 3, 2, "bidirect"), [X, (STATES, -STATES), LENGTHS], -3.893502383),
    (lambda: nn.LSTM(4, 3, 2, time_major=True, proj_size=2), [X], 1.159195653),
    (lambda: nn.LSTMCell(4, 3), [X[:, 0], (STATES[0], STATES[1])], -3.833118462),
    (
        lambda: nn.BiRNN(nn.SimpleRNNCell(4, 2), nn.SimpleRNNCell(4, 2)),
        [X, None, LENGTHS],
        -5.920366521,
    ),
    (lambda: nn.RNN(Leaky(), is_reverse=True), [X, STATES[0], LENGTHS], -2.918128101),
    (lambda: nn.MultiHeadAttention(4, 2, need_weights=True), [X[:, :2], X, -X, KEYS], 3.127202888),
    (lambda: nn.Transformer(4, 2, 2, 2, 6), [X, X[:, :2], KEYS, None, KEYS], -3.505735879),
    (
        lambda: nn.TransformerEncoderLayer(4, 1, 3, 0, "gelu", normalize_before=True),
        [X],
        29.353196252,
    ),
]


@pytest.mark.parametrize(("build", "inputs", "expected"), RECORDED)
def test_paddles_weights_give_paddles_values(build, inputs, expected):
    layer = loaded(build())
    for form in (layer.forward, ds.jit.to_static(layer.forward, full_graph=True)):
        assert fingerprint(form(*inputs)) == pytest.approx(expected, abs=1e-8)


def test_three_orders_in_a_saved_program_of_any_batch_and_length(tmp_path):
    layer = loaded(nn.RNN(nn.SimpleRNNCell(4, 2), is_reverse=True))

    def run(x, lengths):
        return layer(x, None, lengths)

    case = Case("recurrent", run, run, (2, 3, 4), [3, 2], known=[2])
    check_eager(case)
    check_saved(case, tmp_path)


def test_the_users_cell_is_saved_for_any_length(tmp_path):
    layer = loaded(nn.RNN(Leaky()))
    ds.jit.save(layer, str(tmp_path / "rnn"), [ds.static.InputSpec([None, None, 4], "float64")])
    for x in (X, X[:2, :1]):
        assert fingerprint(ds.jit.load(tmp_path / "rnn")(x)) == pytest.approx(fingerprint(layer(x)))


def penalty_step(layer, optimizer, x):
    x = x.detach().requires_grad_()
    (slope,) = ds.grad(flat(layer(x))[0][..., 0], x, create_graph=True)
    loss = ((slope - 0.1) ** 2).mean()
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss


@pytest.mark.parametrize(
    "build", [lambda: nn.LSTM(4, 3), lambda: nn.MultiHeadAttention(4, 2, dropout=0.1)]
)
def test_a_gradient_penalty_trains_natively_at_any_batch_and_length(build):
    def train(step):
        ds.seed(0)
        layer = build().astype("float64")
        optimizer = ds.optimizer.Adam(0.02, parameters=layer.parameters())
        return [step(layer, optimizer, x).item() for x in [X, X[:2, :3], *[X] * 6]]

    spec = [None, None, ds.static.InputSpec([None, None, 4], "float64")]
    compiled = ds.jit.to_static(penalty_step, spec, full_graph=True, backend="native")
    losses = train(compiled)
    assert_allclose(losses, train(penalty_step), rtol=1e-8)
    assert losses[-1] < losses[0]
    assert "none interpreted" in compiled.explain()


def test_a_trace_has_one_loop_whatever_the_length():
    layer, counts = loaded(nn.LSTM(4, 3)), []
    for length in (2, 300):
        compiled = ds.jit.to_static(lambda x: layer(x)[0], full_graph=True)
        compiled(ds.zeros([1, length, 4], "float64"))
        ops = [op.primitive for op in compiled.concrete_program.body.walk()]
        counts.append((len(ops), ops.count(prim.loop)))
    assert counts[0] == counts[1] == (len(ops), 1)


@pytest.mark.parametrize(
    "build", [lambda: nn.GRU(4, 3, 1, "bidirect"), lambda: nn.TransformerEncoderLayer(4, 2, 3)]
)
def test_per_sample_gradients_under_vmap(build):
    layer = loaded(build())
    slope = ds.func.grad(lambda row: flat(layer(row[None]))[0].sin().sum())
    assert_allclose(ds.func.vmap(slope)(X), ds.stack([slope(row) for row in X]), atol=1e-12)


@pytest.mark.filterwarnings("error")
def test_pytorchs_names_are_enough_to_load():
    source, layer = loaded(nn.LSTM(4, 3, 2, "bidirect")), nn.LSTM(4, 3, 2, "bidirect")
    layer.set_state_dict({k: w for k, w in source.state_dict().items() if "cell" not in k})
    assert_allclose(layer(X)[0], source(X)[0], atol=1e-6)


def test_padding_reaches_nothing():
    layer = loaded(nn.LSTM(4, 3, 1, "bidirect"))
    x = ds.where(nn.functional.sequence_mask(LENGTHS, dtype="bool")[..., None], X, np.nan)
    outputs, (h, _) = layer(x, None, LENGTHS)
    alone, (h_alone, _) = layer(X[1:2, :2])
    assert_allclose(outputs[1], np.pad(alone[0], [(0, 3), (0, 0)]))
    assert_allclose(h[:, 1], h_alone[:, 0])
    assert all(g.isfinite().all() for g in ds.grad(outputs, layer.parameters()))


def test_a_hook_on_a_cell_sees_every_step(mode):
    layer = loaded(nn.RNN(nn.GRUCell(4, 3)))
    layer.cell.register_forward_post_hook(lambda cell, x, y: (y[0] + 1, y[1]))
    assert_allclose(mode(lambda x: layer(x)[0])(X) - 1, loaded(nn.RNN(nn.GRUCell(4, 3)))(X)[0])


def test_dropout_acts_between_layers_in_training(mode):
    layer = nn.GRU(4, 3, 2, dropout=1.0).astype("float64")
    run = mode(lambda x: layer(x))
    (outputs, states), (others, other_states) = run(X), run(-X)
    assert outputs.equal_all(others)
    assert not states[0].equal_all(other_states[0])
    layer.eval()
    assert not run(X)[0].equal_all(outputs)


def test_decoding_with_a_cache_equals_a_causal_mask(mode):
    model = loaded(nn.Transformer(4, 2, 1, 2, 3))
    expected = model.decoder(X[:, :3], X, model.generate_square_subsequent_mask(3))
    step, cache = (
        mode(lambda x, cache: model.decoder(x, X, cache=cache)),
        model.decoder.gen_cache(X),
    )
    for t in range(3):
        output, cache = step(X[:, t : t + 1], cache)
        assert_allclose(output[:, 0], expected[:, t], atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.LSTM(3, 2)(X), r"inputs must have shape \[.*3\], not"),
        (lambda: nn.LSTM(4, 2)(X[0]), "LSTM: needs 3 axes"),
        (lambda: nn.LSTM(4, 2)(X[:, :0]), "no steps"),
        (lambda: nn.LSTM(4, 3)(X, STATES[:1]), "has 2 states, not 1"),
        (lambda: nn.GRU(4, 3)(X, STATES), r"initial_states must have shape \[1, "),
        (lambda: nn.GRU(4, 3)(X, None, LENGTHS[:2]), r"sequence_length must have shape \[3\]"),
        (lambda: nn.GRU(4, 3, direction="backward"), "direction must be one of"),
        (lambda: nn.MultiHeadAttention(4, 3), "3 equal heads"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("normalize", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_a_weight_can_be_replaced_under_its_second_name(normalize):
    gru, plain, x = loaded(nn.GRU(2, 3)), loaded(nn.GRU(2, 3)), ds.to_tensor(wave((2, 4, 2)))
    gru.weight_ih_l0 = ds.nn.Parameter(2 * gru.weight_ih_l0)
    normalize(gru, "weight_hh_l0")
    gru = copy.deepcopy(gru)
    compiled = ds.to_static(lambda x: gru(x)[0], backend="interpreter", full_graph=True)
    for _ in range(2):
        plain.set_state_dict({key: getattr(gru, key) for key, _ in plain.named_parameters()})
        assert_allclose(compiled(x).numpy(), plain(x)[0].numpy())
        assert all(g.abs().sum() > 0 for g in ds.grad(gru(x)[0].sum(), gru.parameters()))
        for parameter in gru.parameters():
            parameter.set_value(parameter + 0.1)


def test_a_complex_value_for_a_real_weight_names_its_key():
    gru = nn.GRU(1, 1)
    with pytest.raises(TypeError, match="`bias_hh_l0` is float32, but its value is complex64"):
        gru.set_state_dict({"bias_hh_l0": ds.ones([3]) * 1j})
