"""The ready-made layers against the functions they stand for, and the helpers in nn.utils."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dy2stat as ds
from dy2stat import nn
from dy2stat.nn import functional as F
from dy2stat.nn import utils

RNG = np.random.default_rng(0)
ROWS, SEQUENCES, IMAGES, VOLUMES = (
    ds.to_tensor(RNG.uniform(0.1, 0.9, (3, 4, 5, 4, 2)[:rank]), "float32") for rank in (2, 3, 4, 5)
)
LABELS = ds.to_tensor([3, 0, 1])


def plain(layer, function, inputs, *args):
    return layer(*args), lambda _, *xs: function(*xs, *args), inputs


def batch_norm(layer, x):
    return F.batch_norm(x, ds.zeros([4]), ds.ones([4]), layer.weight, layer.bias, training=True)


def instance_norm(layer, x):
    return F.instance_norm(x, weight=layer.scale, bias=layer.bias, eps=0.1)


PLAIN_ACTIVATIONS = """ReLU ReLU6 GELU Tanh Sigmoid LogSigmoid Silu Swish Mish Softsign Tanhshrink
    Hardsigmoid Hardswish GLU LogSoftmax SELU"""
SIGNED, PAIR = [ROWS * 20 - 10], [ROWS, 1 - ROWS]
LAYERS = [
    *[
        plain(getattr(nn, name), getattr(F, name.lower().replace("log", "log_")), SIGNED)
        for name in PLAIN_ACTIVATIONS.split()
    ],
    plain(nn.LeakyReLU, F.leaky_relu, SIGNED, 0.3),
    plain(nn.ELU, F.elu, SIGNED, 0.3),
    plain(nn.CELU, F.celu, SIGNED, 0.3),
    plain(nn.Softplus, F.softplus, SIGNED, 2, 3),
    plain(nn.Hardtanh, F.hardtanh, SIGNED, -2, 3),
    plain(nn.Softmax, F.softmax, SIGNED, 0),
    plain(nn.MSELoss, F.mse_loss, PAIR, "sum"),
    plain(nn.L1Loss, F.l1_loss, PAIR, "none"),
    plain(nn.SmoothL1Loss, F.smooth_l1_loss, PAIR, "sum", 0.2, False),
    plain(nn.KLDivLoss, F.kl_div, PAIR, "sum", True),
    plain(nn.BCELoss, F.binary_cross_entropy, PAIR, ROWS, "sum"),
    plain(nn.BCEWithLogitsLoss, F.binary_cross_entropy_with_logits, PAIR, None, "sum", ROWS[0]),
    plain(nn.NLLLoss, F.nll_loss, [ROWS, LABELS], ROWS[0], 1),
    plain(nn.CrossEntropyLoss, F.cross_entropy, [ROWS, LABELS], ROWS[0], 1),
    plain(nn.CosineSimilarity, F.cosine_similarity, PAIR, 0),
    plain(nn.AvgPool1D, F.avg_pool1d, [SEQUENCES], 3, 2, 1, False),
    plain(nn.AvgPool2D, F.avg_pool2d, [IMAGES], 3, 2, 1, True),
    plain(nn.MaxPool1D, F.max_pool1d, [SEQUENCES], 3, 2, 1),
    plain(nn.MaxPool2D, F.max_pool2d, [IMAGES], 2, 2, 0, False, True),
    plain(nn.AdaptiveAvgPool1D, F.adaptive_avg_pool1d, [SEQUENCES], 2),
    plain(nn.AdaptiveAvgPool2D, F.adaptive_avg_pool2d, [IMAGES], 2),
    plain(nn.Upsample, F.interpolate, [IMAGES], None, 2, "bilinear", True),
    plain(nn.PixelShuffle, F.pixel_shuffle, [IMAGES], 2),
    plain(nn.PixelUnshuffle, F.pixel_unshuffle, [IMAGES[:, :, :4]], 2),
    plain(nn.Softshrink, F.softshrink, SIGNED, 3),
    (nn.BatchNorm(4, "relu"), lambda layer, x: F.relu(batch_norm(layer, x)), [SEQUENCES]),
    plain(nn.Pad1D, F.pad, [SEQUENCES], [1, 2], "reflect"),
    plain(nn.Dropout, F.dropout, [ROWS], 0.3),
    plain(nn.Dropout2D, F.dropout2d, [IMAGES], 0.3),
    plain(nn.Dropout3D, F.dropout3d, [VOLUMES], 0.3),
    plain(nn.AvgPool3D, F.avg_pool3d, [VOLUMES], 3, 2, 1, True),
    plain(nn.MaxPool3D, F.max_pool3d, [VOLUMES], 2, 2, 0, False, True),
    plain(nn.AdaptiveAvgPool3D, F.adaptive_avg_pool3d, [VOLUMES], 2),
    plain(nn.AdaptiveMaxPool1D, F.adaptive_max_pool1d, [SEQUENCES], 2),
    plain(nn.AdaptiveMaxPool2D, F.adaptive_max_pool2d, [IMAGES], 2),
    plain(nn.AdaptiveMaxPool3D, F.adaptive_max_pool3d, [VOLUMES], 2),
    (nn.Pad3D(1), lambda _, x: F.pad(x, [1] * 6), [VOLUMES]),
    (nn.Conv3D(4, 2, 2, 2, 1), lambda m, x: F.conv3d(x, m.weight, m.bias, 2, 1), [VOLUMES]),
    (
        nn.Conv3DTranspose(4, 2, 3, 2, 0, 1, 2),
        lambda m, x: F.conv3d_transpose(x, m.weight, m.bias, 2, 0, 1, dilation=2),
        [VOLUMES],
    ),
    (nn.InstanceNorm3D(4, 0.1), instance_norm, [VOLUMES]),
    (nn.Pad2D(1), lambda _, x: F.pad(x, [1, 1, 1, 1]), [IMAGES]),
    (nn.Flatten(), lambda _, x: x.reshape([3, 80]), [IMAGES]),
    (nn.Identity(), lambda _, x: x, [ROWS]),
    (nn.PReLU(4), lambda m, x: F.prelu(x, *m.parameters()), SIGNED),
    (nn.Linear(4, 2), lambda m, x: x @ m.weight + m.bias, [ROWS]),
    (nn.Bilinear(4, 4, 2), lambda m, x, y: F.bilinear(x, y, m.weight, m.bias), PAIR),
    (nn.Embedding(4, 2), lambda m, x: m.weight[x], [LABELS]),
    (nn.Conv1D(4, 2, 2, 2, 1, 3), lambda m, x: F.conv1d(x, m.weight, m.bias, 2, 1, 3), [SEQUENCES]),
    (
        nn.Conv2D(4, 2, 3, padding=1, groups=2, padding_mode="circular", bias_attr=False),
        lambda m, x: F.conv2d(F.pad(x, [1] * 4, "circular"), m.weight, groups=2),
        [IMAGES],
    ),
    (
        nn.Conv1DTranspose(4, 2, 3, 2, 0, 1, 2),
        lambda m, x: F.conv1d_transpose(x, m.weight, m.bias, 2, 0, 1, 2),
        [SEQUENCES],
    ),
    (
        nn.Conv2DTranspose(4, 2, 3, 2, 0, 1, 2),
        lambda m, x: F.conv2d_transpose(x, m.weight, m.bias, 2, 0, 1, 2),
        [IMAGES],
    ),
    (nn.BatchNorm1D(4), batch_norm, [ROWS]),
    (nn.BatchNorm2D(4), batch_norm, [IMAGES]),
    (nn.BatchNorm3D(4), batch_norm, [VOLUMES]),
    (nn.InstanceNorm1D(4, 0.1), instance_norm, [SEQUENCES]),
    (nn.InstanceNorm2D(4, 0.1), instance_norm, [IMAGES]),
    (nn.GroupNorm(2, 4, 0.1), lambda m, x: F.group_norm(x, 2, 0.1, m.weight, m.bias), [IMAGES]),
    (
        nn.LayerNorm([5, 4], 0.1),
        lambda m, x: F.layer_norm(x, [5, 4], m.weight, m.bias, 0.1),
        [IMAGES],
    ),
]


@pytest.mark.parametrize(
    ("layer", "function", "inputs"), LAYERS, ids=[type(row[0]).__name__ for row in LAYERS]
)
def test_layer_equals_its_function(layer, function, inputs):
    for parameter in layer.parameters():
        parameter.set_value(ds.rand(parameter.shape))
    ds.seed(0)
    expected = function(layer, *inputs)
    ds.seed(0)
    assert_allclose(layer(*inputs).numpy(), expected.numpy(), rtol=1e-6, strict=True)


def test_batch_norm_tracks_statistics_in_training_and_uses_them_after():
    layer, x = nn.BatchNorm1D(4), ROWS.numpy()
    layer(ROWS)
    mean, variance = 0.1 * x.mean(0), 0.9 + 0.1 * x.var(0)
    layer.eval()
    for _ in range(2):
        assert_allclose(layer(ROWS).numpy(), (x - mean) / np.sqrt(variance + 1e-5), 1e-5)
    assert list(layer.state_dict()) == ["weight", "bias", "_mean", "_variance"]


def test_dropout_rests_in_eval_mode():
    assert nn.Dropout(0.9).eval()(ROWS).tolist() == ROWS.tolist()


def test_the_padding_row_is_zero_and_gets_no_gradient():
    layer = nn.Embedding(4, 2, padding_idx=0)
    layer(LABELS).sum().backward()
    assert layer.weight[0].tolist() == [0, 0]
    assert layer.weight.grad[:, 0].tolist() == [0, 1, 0, 1]


def test_weight_norm_keeps_the_function_and_splits_the_weight():
    layer = nn.Linear(4, 2)
    before = layer(ROWS).numpy()
    utils.weight_norm(layer, dim=1)
    assert list(layer.state_dict()) == ["bias", "weight_v", "weight_g"]
    assert_allclose(layer(ROWS).numpy(), before, atol=1e-6)
    layer.weight_g.set_value(ds.to_tensor([2.0, 3.0]))
    layer(ROWS).sum().backward()
    assert_allclose((layer.weight_v.grad * layer.weight_v).sum(0).numpy(), 0, atol=1e-5)
    merged = utils.remove_weight_norm(copy.deepcopy(layer))
    assert list(merged.state_dict()) == ["bias", "weight"]
    assert_allclose(np.linalg.norm(merged.weight.numpy(), axis=0), [2, 3], 1e-6)


def test_spectral_norm_converges_in_training_and_holds_still_after():
    ds.seed(0)
    layer = utils.spectral_norm(nn.Conv2D(4, 3, 2), n_power_iterations=10)
    start = layer.weight_u.tolist()
    layer.eval()(IMAGES)
    assert layer.weight_u.tolist() == start
    layer.train()
    sum(layer(IMAGES).sum() for _ in range(10)).backward()
    assert np.linalg.norm(layer.weight.numpy().reshape(3, -1), 2) == pytest.approx(1, abs=1e-4)
    assert layer.weight_orig.grad is not None


def test_parameters_as_a_vector():
    layer = nn.Linear(2, 2)
    utils.vector_to_parameters(ds.arange(6), layer.parameters())
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[0, 1], [2, 3]], [4, 5])
    (utils.parameters_to_vector(layer.parameters()) ** 2).sum().backward()
    assert layer.bias.grad.tolist() == [8, 10]
    with pytest.raises(ValueError, match=r"\[6\], not \[5\]"):
        utils.vector_to_parameters(ds.arange(5), layer.parameters())


def test_clipping_gradients_in_place():
    layer = nn.Linear(1, 1)
    layer.weight.grad, layer.bias.grad = ds.to_tensor([[3.0]]), ds.to_tensor([-4.0])

    def grads():
        return pytest.approx([p.grad.item() for p in layer.parameters()], abs=1e-5)

    assert utils.clip_grad_norm_(layer.parameters(), 10) == 5
    assert grads() == [3, -4]
    assert utils.clip_grad_norm_(layer.parameters(), 2, norm_type=np.inf) == 4
    assert grads() == [1.5, -2]
    utils.clip_grad_value_(layer.parameters(), 1.75)
    assert grads() == [1.5, -1.75]
    layer.bias.grad = ds.to_tensor([np.nan])
    with pytest.raises(RuntimeError, match="norm is nan"):
        utils.clip_grad_norm_(layer.parameters(), 1, error_if_nonfinite=True)


@pytest.mark.parametrize("decorate", [lambda layer: layer, ds.to_static], ids=["eager", "compiled"])
def test_embedding_shortens_named_rows_and_averages_their_gradients(decorate):
    layer = nn.Embedding(3, 2, max_norm=1.0, scale_grad_by_freq=True)
    layer.weight.set_value(np.array([[3, 4], [6, 8], [0.3, 0.4]], "float32"))
    rows = decorate(layer)(ds.to_tensor([0, 2, 0]))
    (rows * ds.to_tensor([[1.0], [5.0], [2.0]])).sum().backward()
    assert_allclose(rows, [[0.6, 0.8], [0.3, 0.4], [0.6, 0.8]], rtol=1e-5)
    assert_allclose(layer.weight, [[0.6, 0.8], [6, 8], [0.3, 0.4]], rtol=1e-5)
    assert_allclose(layer.weight.grad, [[1.5, 1.5], [0, 0], [5, 5]])
