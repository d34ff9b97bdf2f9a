"""The losses, as layers. Each is called with (input, label)."""

from dy2stat._core.tensor import Tensor
from dy2stat.nn import functional as F
from dy2stat.nn._layers.base import FunctionLayer


class MSELoss(FunctionLayer):
    """`(input - label) ** 2`."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(F.mse_loss, reduction=reduction)


class L1Loss(FunctionLayer):
    """`abs(input - label)`."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(F.l1_loss, reduction=reduction)


class SmoothL1Loss(FunctionLayer):
    """Half the squared error up to `delta`, and linear beyond."""

    def __init__(
        self,
        reduction: str = "mean",
        delta: float = 1.0,
        is_huber: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(F.smooth_l1_loss, reduction=reduction, delta=delta, is_huber=is_huber)


class CrossEntropyLoss(FunctionLayer):
    """`-log(softmax(input))` at each label. See `functional.cross_entropy`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.cross_entropy,
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            soft_label=soft_label,
            axis=axis,
            use_softmax=use_softmax,
            label_smoothing=label_smoothing,
        )


class NLLLoss(FunctionLayer):
    """Minus the log-probability that the input holds for each label."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(F.nll_loss, weight=weight, ignore_index=ignore_index, reduction=reduction)


class BCELoss(FunctionLayer):
    """Binary cross-entropy of probabilities."""

    def __init__(
        self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(F.binary_cross_entropy, weight=weight, reduction=reduction)


class BCEWithLogitsLoss(FunctionLayer):
    """Binary cross-entropy of `sigmoid(input)`, without overflow."""

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.binary_cross_entropy_with_logits,
            weight=weight,
            reduction=reduction,
            pos_weight=pos_weight,
        )


class KLDivLoss(FunctionLayer):
    """`label * (log(label) - input)`, for an input of log-probabilities."""

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(F.kl_div, reduction=reduction, log_target=log_target)


class CosineSimilarity(FunctionLayer):
    """The cosine of the angle between the vectors of two tensors along `axis`."""

    def __init__(self, axis: int = 1, eps: float = 1e-8) -> None:
        super().__init__(F.cosine_similarity, axis=axis, eps=eps)
