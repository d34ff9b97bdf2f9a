"""A call of every function in nn.functional, with the formula that it must equal."""

import numpy as np
import scipy.ndimage
import scipy.signal
import scipy.special as sp
from numpy.lib.stride_tricks import sliding_window_view

import dy2stat as ds
from dy2stat.nn import functional as F
from tests.ops.harness import Case

MATRIX, SEQUENCES, IMAGES = (4, 3), (2, 4, 5), (2, 4, 5, 4)
LABELS = np.array([2, 0, 1, 2])
WEIGHTS = np.array([0.5, 1.0, 2.0])
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def like(name, reference, *inputs, domain=(-2, 2), known=(), **settings):
    function = getattr(F, name)
    return Case(
        name, lambda *xs: function(*xs, **settings), reference, *inputs, domain=domain, known=known
    )


def activation(name, reference, **settings):
    return like(name, reference, np.linspace(-7.1, 7.4, 12), **settings)


def softplus(x):
    return np.log1p(np.exp(x))


ACTIVATIONS = [
    activation("relu", lambda x: np.maximum(x, 0)),
    activation("relu6", lambda x: np.clip(x, 0, 6)),
    activation("leaky_relu", lambda x: np.maximum(x, 0.01 * x)),
    activation("elu", lambda x: np.where(x > 0, x, 2 * np.expm1(x)), alpha=2.0),
    activation("celu", lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2)), alpha=2.0),
    activation("selu", lambda x: 1.0507009874 * np.where(x > 0, x, 1.6732632424 * np.expm1(x))),
    activation("gelu", lambda x: x * sp.ndtr(x)),
    activation(
        "gelu", lambda x: x * sp.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)), approximate=True
    ),
    activation("tanh", np.tanh),
    activation("sigmoid", sp.expit),
    activation("log_sigmoid", sp.log_expit),
    activation("silu", lambda x: x * sp.expit(x)),
    activation("swish", lambda x: x * sp.expit(x)),
    activation("mish", lambda x: x * np.tanh(softplus(x))),
    activation("softplus", softplus),
    activation("softplus", lambda x: np.where(x > 2, x, softplus(2 * x) / 2), beta=2, threshold=4),
    activation("softshrink", lambda x: x - np.clip(x, -2, 2), threshold=2),
    activation("softsign", lambda x: x / (1 + abs(x))),
    activation("tanhshrink", lambda x: x - np.tanh(x)),
    activation("hardtanh", lambda x: np.clip(x, -1, 1)),
    activation("hardsigmoid", lambda x: np.clip(0.1666667 * x + 0.5, 0, 1)),
    activation("hardswish", lambda x: x * np.clip(x + 3, 0, 6) / 6),
    activation("glu", lambda x: x[:6] * sp.expit(x[6:])),
    like("prelu", lambda x, a: np.where(x > 0, x, a[:, None] * x), SEQUENCES, (4,)),
    like("softmax", lambda x: sp.softmax(x, 1), SEQUENCES, axis=1),
    like("log_softmax", lambda x: sp.log_softmax(x, -1), MATRIX),
    like("dropout", lambda x: 0.75 * x, MATRIX, p=0.25, training=False, mode="downscale_in_infer"),
    like("dropout2d", lambda x: 0 * x, IMAGES, p=1),
]

PRODUCTS = [
    like("linear", lambda x, w, b: x @ w + b, SEQUENCES, (5, 2), (2,)),
    like(
        "bilinear", lambda x, y, w: np.einsum("ni,oij,nj->no", x, w, y), MATRIX, (4, 2), (2, 3, 2)
    ),
    like("embedding", lambda i, w: w[i] * (i != 2)[:, None], LABELS, MATRIX, padding_idx=-2),
    like("one_hot", lambda i: np.eye(5, dtype="float32")[i], LABELS, num_classes=5),
    like("one_hot", lambda i: np.eye(3, dtype="float32")[i], LABELS),
]


def padded(x, *margins, **options):
    return np.pad(x, [(0, 0), (0, 0), *margins], **options)


def spread(x, step):
    """Zeros between the items of the spatial axes."""
    result = np.zeros((*x.shape[:2], *[(n - 1) * step + 1 for n in x.shape[2:]]))
    result[(..., *[slice(None, None, step)] * (x.ndim - 2))] = x
    return result


def correlate(x, w, groups=1):
    parts = zip(np.split(x, groups, 1), np.split(w, groups))
    planes = [
        [[scipy.signal.correlate(image, k, "valid")[0] for k in ws] for image in xs]
        for xs, ws in parts
    ]
    return np.concatenate(planes, 1)


def convolve(x, w):
    kernels = w.swapaxes(0, 1)
    return np.array([[sum(map(scipy.signal.convolve, image, k)) for k in kernels] for image in x])


def convolution(name, reference, *inputs, **settings):
    return like(name, reference, *inputs, domain=(-0.7, 0.7), **settings)


CONVOLUTIONS = [
    convolution(
        "conv2d", lambda x, w, b: correlate(x, w) + b[:, None, None], IMAGES, (2, 4, 2, 3), (2,)
    ),
    convolution(
        "conv2d",
        lambda x, w: correlate(padded(x, (1, 0), (2, 1)), spread(w, 2), 2)[..., ::2, :],
        IMAGES,
        (4, 2, 2, 2),
        stride=[2, 1],
        padding=[1, 0, 2, 1],
        dilation=2,
        groups=2,
    ),
    convolution(
        "conv2d",
        lambda x, w: correlate(padded(x.transpose(TO_NCHW), (0, 1), (1, 1)), w)[
            ..., ::2, ::2
        ].transpose(TO_NHWC),
        IMAGES,
        (2, 4, 3, 3),
        stride=2,
        padding="same",
        data_format="NHWC",
    ),
    convolution(
        "conv1d",
        lambda x, w: correlate(padded(x, (1, 1)), w)[..., ::2],
        SEQUENCES,
        (2, 4, 3),
        stride=2,
        padding=1,
    ),
    convolution(
        "conv2d_transpose",
        lambda x, w: convolve(spread(x, 2), w)[..., 1:, 1:],
        IMAGES,
        (4, 2, 3, 2),
        stride=2,
        padding=1,
        output_padding=1,
    ),
    convolution(
        "conv2d_transpose",
        lambda x, w: padded(convolve(spread(x, 2), w), (0, 0), (0, 1)),
        IMAGES,
        (4, 1, 2, 2),
        stride=2,
        output_size=[10, 9],
    ),
    convolution(
        "conv1d_transpose", lambda x, w, b: convolve(x, w) + b[:, None], SEQUENCES, (4, 2, 3), (2,)
    ),
]


def windows(x, span, stride, *margins):
    """Each window as the last axis, with NaN for padding."""
    axes = tuple(range(2, x.ndim))
    view = sliding_window_view(
        padded(x, *margins, constant_values=np.nan), [span] * len(axes), axes
    )
    view = view[(slice(None), slice(None), *[slice(None, None, stride)] * len(axes))]
    return view.reshape(*view.shape[: x.ndim], -1)


def largest_and_place(x):
    values = windows(x, 3, 2, (1, 1), (1, 1))
    places = windows(0 * x + np.arange(20).reshape(5, 4), 3, 2, (1, 1), (1, 1))
    chosen = np.take_along_axis(places, np.nanargmax(values, -1, keepdims=True), -1)
    return np.nanmax(values, -1), chosen[..., 0].astype("int32")


def thirds(x):
    """Of an axis 2 of size 5."""
    return np.stack([x[:, :, a:b].mean(2) for a, b in [(0, 2), (1, 4), (3, 5)]], 2)


POOLS = [
    like(
        "max_pool2d",
        largest_and_place,
        IMAGES,
        kernel_size=3,
        stride=2,
        padding=1,
        return_mask=True,
    ),
    like(
        "max_pool2d",
        lambda x: np.nanmax(windows(x, 2, 2, (0, 1), (0, 0)), -1),
        IMAGES,
        kernel_size=2,
        ceil_mode=True,
    ),
    like("max_pool1d", lambda x: windows(x, 2, 2, (0, 0)).max(-1), SEQUENCES, kernel_size=2),
    like(
        "avg_pool2d",
        lambda x: np.nanmean(windows(x, 3, 2, (1, 1), (0, 1)), -1),
        IMAGES,
        kernel_size=3,
        stride=2,
        padding="SAME",
    ),
    like(
        "avg_pool2d",
        lambda x: windows(x, 2, 2, (0, 0), (0, 0)).sum(-1) / 3,
        IMAGES,
        kernel_size=2,
        divisor_override=3,
    ),
    like(
        "avg_pool1d",
        lambda x: np.nansum(windows(x, 3, 3, (1, 1)), -1) / 3,
        SEQUENCES,
        kernel_size=3,
        padding=1,
        exclusive=False,
    ),
    like(
        "adaptive_avg_pool2d",
        lambda x: thirds(x).mean(3, keepdims=True),
        IMAGES,
        output_size=[3, 1],
    ),
    like("adaptive_avg_pool1d", thirds, SEQUENCES, output_size=3),
]


def zoom(x, *factors, centred=True):
    return scipy.ndimage.zoom(x, (1, 1, *factors), order=1, mode="nearest", grid_mode=centred)


def cubic_midpoints(x):
    """Keys's kernel at distances 1.5 and 0.5, along an axis 2 of size 5."""
    result = x.repeat(2, 2)[:, :, :-1]
    weights = np.array([-3, 19, 19, -3]) / 32
    result[:, :, 1::2] = sliding_window_view(padded(x, (1, 1), (0, 0), mode="edge"), 4, 2) @ weights
    return result


RESHAPES = [
    like("pad", lambda x: np.pad(x, [(1, 0), (0, 2)]), MATRIX, pad=[1, 0, 0, 2]),
    like(
        "pad",
        lambda x: np.pad(x[:, 1:], [(0, 0), (0, 2)], constant_values=3),
        MATRIX,
        pad=[-1, 2],
        value=3.0,
    ),
    *[
        like(
            "pad",
            lambda x, how=how: padded(x, (3, 0), (1, 2), mode=how),
            IMAGES,
            pad=[1, 2, 3, 0],
            mode=mode,
        )
        for mode, how in [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
    ],
    like("interpolate", lambda x: x.repeat(2, 2).repeat(2, 3), IMAGES, scale_factor=2),
    like(
        "interpolate", lambda x: zoom(x, 2, 0.75), IMAGES, scale_factor=[2, 0.75], mode="bilinear"
    ),
    like(
        "interpolate",
        lambda x: zoom(x, 1.6, centred=False),
        SEQUENCES,
        size=8,
        mode="linear",
        align_corners=True,
    ),
    like("interpolate", cubic_midpoints, IMAGES, size=[9, 4], mode="bicubic", align_corners=True),
    like("interpolate", thirds, SEQUENCES, size=[3], mode="area"),
    like(
        "pixel_shuffle",
        lambda x: x.reshape(2, 2, 2, 5, 4).transpose(0, 3, 1, 4, 2).reshape(2, 1, 10, 8),
        IMAGES,
        upscale_factor=2,
    ),
    like(
        "pixel_unshuffle",
        lambda x: np.concatenate([x[:, :, i::2, j::2] for i in (0, 1) for j in (0, 1)], 1),
        (2, 1, 4, 6),
        downscale_factor=2,
    ),
    Case(
        "max_unpool2d",
        lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2),
        lambda x: x * (x == x.reshape(2, 2, 1, 2, 2, 2).max((3, 5)).repeat(2, 2).repeat(2, 3)),
        (2, 2, 2, 4),
    ),
]


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def training_batch_norm(x, weight, bias):
    mean, variance = ds.zeros([4], "float64"), ds.ones([4], "float64")
    return F.batch_norm(x, mean, variance, weight, bias, training=True)


NORMS = [
    Case(
        "batch_norm",
        training_batch_norm,
        lambda x, w, b: standard(x, (0, 2)) * w[:, None] + b[:, None],
        SEQUENCES,
        (4,),
        (4,),
    ),
    like(
        "batch_norm", lambda x, mean, var: (x - mean) / np.sqrt(var + 1e-5), MATRIX, (3,), WEIGHTS
    ),
    like("instance_norm", lambda x: standard(x, (1, 2)), IMAGES, data_format="NHWC"),
    like(
        "group_norm",
        lambda x: standard(x.reshape(2, 2, 10), 2).reshape(x.shape),
        SEQUENCES,
        num_groups=2,
    ),
    Case(
        "layer_norm",
        lambda x, w, b: F.layer_norm(x, [4, 5], w, b),
        lambda x, w, b: standard(x, (1, 2)) * w.reshape(4, 5) + b,
        SEQUENCES,
        (20,),
        (4, 5),
    ),
    like("normalize", lambda x: x / np.linalg.norm(x, axis=1, keepdims=True), MATRIX),
    like(
        "cosine_similarity",
        lambda x, y: x @ y[0] / np.linalg.norm(x, axis=1) / np.linalg.norm(y),
        MATRIX,
        (1, 3),
    ),
]


def surprise(x, labels):
    return -sp.log_softmax(x, 1)[np.arange(len(x)), labels]


def binary_entropy(p, y, positive=1):
    return -positive * y * np.log(p) - (1 - y) * np.log(1 - p)


INSIDE_ONE = (0.1, 0.9)
LOSSES = [
    like("mse_loss", lambda x, y: np.mean((x - y) ** 2), MATRIX, MATRIX),
    like("l1_loss", lambda x, y: abs(x - y).sum(), MATRIX, (3,), reduction="sum"),
    like(
        "smooth_l1_loss",
        lambda x, y: sp.huber(1.5, x - y),
        MATRIX,
        MATRIX,
        reduction="none",
        delta=1.5,
    ),
    like(
        "kl_div",
        lambda x, y: sp.rel_entr(y, np.exp(x)).sum() / 4,
        MATRIX,
        MATRIX,
        domain=INSIDE_ONE,
        reduction="batchmean",
    ),
    like(
        "binary_cross_entropy",
        lambda p, y, w: np.mean(w * binary_entropy(p, y)),
        MATRIX,
        MATRIX,
        (3,),
        domain=INSIDE_ONE,
    ),
    like(
        "binary_cross_entropy_with_logits",
        lambda x, y: binary_entropy(sp.expit(x), y, WEIGHTS).mean(),
        MATRIX,
        MATRIX,
        pos_weight=ds.to_tensor(WEIGHTS),
    ),
    like("nll_loss", lambda x, i: -x[np.arange(4), i].mean(), MATRIX, LABELS),
    like("cross_entropy", lambda x, i: surprise(x, i).mean(), MATRIX, LABELS),
    like(
        "cross_entropy",
        lambda x, i: surprise(x, i[:, 0])[:, None],
        MATRIX,
        LABELS[:, None],
        reduction="none",
    ),
    like(
        "cross_entropy",
        lambda x, i, w: np.average(surprise(x, i), weights=w[i] * (i != 0)),
        MATRIX,
        LABELS,
        WEIGHTS,
        ignore_index=0,
    ),
    like(
        "cross_entropy",
        lambda x, i: 0.8 * surprise(x, i).mean() - 0.2 * sp.log_softmax(x, 1).mean(),
        MATRIX,
        LABELS,
        label_smoothing=0.2,
    ),
    like(
        "cross_entropy",
        lambda x, p: -(p * sp.log_softmax(x, 1)).sum(1).mean(),
        SEQUENCES,
        SEQUENCES,
        soft_label=True,
        axis=1,
    ),
    like(
        "cross_entropy",
        lambda p, i: -np.log(p[np.arange(4), i]).mean(),
        MATRIX,
        LABELS,
        domain=INSIDE_ONE,
        use_softmax=False,
    ),
]

VOLUME = (1, 2, 5, 2, 3)


def largest_thirds(x):
    return np.stack([x[:, :, a:b].max(2) for a, b in [(0, 2), (1, 4), (3, 5)]], 2)


def largest_of_all(x):
    flat = x.reshape(*x.shape[:2], 1, 1, -1)
    return flat.max(-1), flat.argmax(-1).astype("int32")


VOLUMES = [
    convolution(
        "conv3d",
        lambda x, w: correlate(padded(x, (1, 1), (0, 0), (1, 1)), spread(w, 2), 2)[:, :, ::2],
        VOLUME,
        (2, 1, 2, 1, 2),
        stride=[2, 1, 1],
        padding=[1, 0, 1],
        dilation=2,
        groups=2,
        known=[2],
    ),
    convolution(
        "conv3d_transpose",
        lambda x, w: convolve(spread(x, 2), w)[..., 1:, 1:, 1:],
        VOLUME,
        (2, 2, 3, 2, 2),
        stride=2,
        padding=1,
        output_padding=1,
        known=[2],
    ),
    like("max_pool3d", lambda x: windows(x, 2, 2, *[(0, 0)] * 3).max(-1), VOLUME, kernel_size=2),
    like("avg_pool3d", lambda x: windows(x, 2, 2, *[(0, 0)] * 3).mean(-1), VOLUME, kernel_size=2),
    like("adaptive_avg_pool3d", thirds, VOLUME, output_size=[3, None, None]),
    like("adaptive_max_pool1d", largest_thirds, SEQUENCES, output_size=3),
    like("adaptive_max_pool2d", largest_of_all, IMAGES, output_size=1, return_mask=True),
    like("adaptive_max_pool3d", largest_thirds, VOLUME, output_size=[3, None, None]),
    like("dropout3d", lambda x: x, VOLUME, training=False),
]


def warped(x, grid, order, mode, align_corners):
    """By scipy, whose places count in cells and list the last axis last."""
    size = np.array(x.shape[2:])
    unit = (grid[..., ::-1] + 1) / 2
    places = np.moveaxis(unit * (size - 1) if align_corners else unit * size - 0.5, -1, 1)
    read = scipy.ndimage.map_coordinates
    return np.array(
        [[read(c, at, order=order, mode=mode) for c in im] for im, at in zip(x, places)]
    )


def affine_places(theta):
    y, x = np.meshgrid([-0.5, 0.5], [-2 / 3, 0, 2 / 3], indexing="ij")
    return np.einsum("nij,jhw->nhwi", theta, [x, y, 1 + 0 * x])


def causal_attention(q, k, v, bias):
    scores = np.einsum("nqhd,nkhd->nhqk", q, k.repeat(2, 2)) / np.sqrt(q.shape[-1]) + bias
    weights = sp.softmax(np.where(np.tri(*bias.shape), scores, -np.inf), -1)
    return np.einsum("nhqk,nkhd->nqhd", weights, v.repeat(2, 2))


WARPS_AND_ATTENTION = [
    like(
        "grid_sample",
        lambda x, grid: warped(x, grid, 1, "grid-constant", True),
        IMAGES,
        (2, 2, 3, 2),
        domain=(-1.3, 1.3),
        known=[3],
    ),
    like("affine_grid", affine_places, (2, 2, 3), out_shape=[2, 1, 2, 3], align_corners=False),
    like("sequence_mask", lambda n: 1 * (np.arange(2) < n[:, None]), LABELS),
    like(
        "scaled_dot_product_attention",
        causal_attention,
        (2, 3, 4, 2),
        (2, 3, 2, 2),
        (2, 3, 2, 1),
        (3, 3),
        is_causal=True,
    ),
]

CASES = ACTIVATIONS + PRODUCTS + CONVOLUTIONS + POOLS + RESHAPES + NORMS + LOSSES
CASES += VOLUMES + WARPS_AND_ATTENTION
