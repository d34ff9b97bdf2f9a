"""Losses. `reduction` is "mean", "sum" or "none"."""

import math

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import as_tensor, convert, promote
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_axis, as_float, as_index, as_inexact, invalid, within
from dy2stat._ops.probabilities import log_softmax
from dy2stat._ops.rearranging import positions, reshaped, with_axis
from dy2stat.nn.functional._arguments import along, check_shape, one_of
from dy2stat.program import primitives as prim

_LEAST_LOG = -100.0


def _reduce(loss: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    """`weights` says how much each item counts towards a mean. The mean of nothing is then 0."""
    one_of("reduction", reduction, "mean", "sum", "none")
    loss = as_float(loss)  # which refuses a complex one
    if reduction == "none":
        return loss
    if reduction == "sum":
        return ops.sum(loss)
    if weights is None:
        return ops.mean(loss)
    total = ops.sum(weights)
    return ops.sum(loss) / apply(prim.where, total == 0, 1, total)


def _weighted(loss: Tensor, weight: Tensor | None) -> Tensor:
    return loss if weight is None else loss * weight


def mse_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """`(input - label) ** 2`."""
    return _reduce((as_float(input) - label) ** 2, reduction)


def l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """`abs(input - label)`."""
    return _reduce(abs(as_inexact(input) - label), reduction)


def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Huber's loss: half the squared error up to `delta`, and linear beyond.

    Without `is_huber` it is divided by `delta`.
    """
    error = as_float(input) - label
    size = abs(error)
    loss = apply(prim.where, size <= delta, error * error * 0.5, (size - 0.5 * delta) * delta)
    return _reduce(loss if is_huber else loss / delta, reduction)


def _floored_log(x: Tensor) -> Tensor:
    is_zero = x == 0
    log = ops.log(apply(prim.where, is_zero, 1, x))
    return apply(prim.where, is_zero | (log < _LEAST_LOG), _LEAST_LOG, log)


def binary_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`-label * log(input) - (1 - label) * log(1 - input)`, with each log at least -100."""
    input, label = promote(input, label, floating=True)
    check_shape("label", label, sizes(input))
    loss = (label - 1) * _floored_log(1 - input) - label * _floored_log(input)
    return _reduce(_weighted(loss, weight), reduction)


def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(logit)`, without overflow.

    `pos_weight` multiplies the term of the positive class.
    """
    logit, label = promote(logit, label, floating=True)
    check_shape("label", label, sizes(logit))
    positive = _weighted(label * apply(prim.softplus, -logit), pos_weight)
    loss = positive + (1 - label) * apply(prim.softplus, logit)
    return _reduce(_weighted(loss, weight), reduction)


def kl_div(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    name: str | None = None,
) -> Tensor:
    """`label * (log(label) - input)`, for an input of log-probabilities.

    The reduction "batchmean" divides the sum by the size of the batch.
    """
    input, label = promote(input, label, floating=True)
    if log_target:
        loss = ops.exp(label) * (label - input)
    else:
        absent = label <= 0
        gap = ops.log(apply(prim.where, absent, 1, label)) - input
        loss = label * apply(prim.where, absent, 0, gap)
    return ops.sum(loss) / sizes(loss)[0] if reduction == "batchmean" else _reduce(loss, reduction)


def _class_loss(
    logs: Tensor,
    label: Tensor,
    axis: int,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
) -> tuple[Tensor, Tensor]:
    """The loss of each integer label, and how much it counts. Both have the shape of `label`."""
    label, shape = as_index(label), sizes(logs)
    column = (*shape[:axis], 1, *shape[axis + 1 :])
    check_shape(
        "label", label, column if label.ndim == logs.ndim else column[:axis] + column[axis + 1 :]
    )
    counted = label != ignore_index
    index = reshaped(within(apply(prim.where, counted, label, 0), shape[axis]), column)
    is_label = index == along(positions(shape[axis]), axis, logs.ndim)
    picked = ops.sum(apply(prim.where, is_label, logs, 0), axis)
    if smoothing:
        picked = picked * (1 - smoothing) + ops.mean(logs, axis) * smoothing
    loss = apply(prim.where, counted, -reshaped(picked, sizes(label)), 0)
    counts = convert(counted, logs.dtype)
    if weight is None:
        return loss, counts
    weights = reshaped(apply(prim.take, weight, index, axis=0), sizes(label))
    if smoothing:
        weights = weights * (1 - smoothing) + ops.mean(weight) * smoothing
    return loss * weights, counts * weights


def _distribution_loss(
    logs: Tensor, label: Tensor, axis: int, weight: Tensor | None, smoothing: float
) -> tuple[Tensor, Tensor | None]:
    check_shape("a soft label", label, sizes(logs))
    label = convert(label, logs.dtype)
    if smoothing:
        label = label * (1 - smoothing) + smoothing / sizes(logs)[axis]
    # A class that is masked out with -inf must not turn its zero label into NaN.
    logs = apply(prim.where, (label == 0) & (logs == -math.inf), 0, logs)
    loss = -ops.sum(label * logs, axis, keepdim=True)
    if weight is None:
        return loss, None
    weights = ops.sum(label * along(weight, axis, logs.ndim), axis, keepdim=True)
    return loss * weights, weights


def _class_weights(weight: Tensor | None, logs: Tensor, axis: int) -> Tensor | None:
    if weight is None:
        return None
    weight = convert(as_tensor(weight), logs.dtype)
    check_shape("weight", weight, [sizes(logs)[axis]])
    return weight


def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus the log-probability that `input` holds for each label. Classes lie along axis 1."""
    input, axis = as_float(input), as_axis(1, input.ndim)
    loss, counts = _class_loss(
        input, label, axis, _class_weights(weight, input, axis), ignore_index, 0
    )
    return _reduce(loss, reduction, counts)


def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """`-log(softmax(input))` at each label, with the classes along `axis`.

    Labels are integers, or with `soft_label`, probabilities. `weight` has one entry per class, and
    a mean divides by the labels' total weight. Without `use_softmax`, `input` holds probabilities.
    """
    if not 0 <= label_smoothing <= 1:
        raise invalid(f"label_smoothing must be between 0 and 1, not {label_smoothing}")
    input, label, axis = as_float(input), as_tensor(label), as_axis(axis, input.ndim)
    logs = log_softmax(input, axis) if use_softmax else _floored_log(input)
    weight = _class_weights(weight, logs, axis)
    counts: Tensor | None
    if label.dtype.kind == "f" if label_smoothing else soft_label:
        loss, counts = _distribution_loss(logs, label, axis, weight, label_smoothing)
    else:
        loss, counts = _class_loss(logs, label, axis, weight, ignore_index, label_smoothing)
        if label_smoothing and loss.ndim < logs.ndim:  # Paddle gives it the shape of a soft loss
            loss = with_axis(loss, axis)
    return _reduce(loss, reduction, counts)
