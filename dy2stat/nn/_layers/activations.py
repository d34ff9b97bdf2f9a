"""The activations, as layers."""

from dy2stat._core.tensor import Tensor
from dy2stat.nn import functional as F
from dy2stat.nn._layers.base import FunctionLayer
from dy2stat.nn._parameter import AttrLike
from dy2stat.nn.functional._activations import SELU_ALPHA, SELU_SCALE
from dy2stat.nn.initializer import Constant


class ReLU(FunctionLayer):
    """`max(x, 0)`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.relu)


class ReLU6(FunctionLayer):
    """`x` kept between 0 and 6."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.relu6)


class LeakyReLU(FunctionLayer):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(F.leaky_relu, negative_slope=negative_slope)


class ELU(FunctionLayer):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(F.elu, alpha=alpha)


class CELU(FunctionLayer):
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(F.celu, alpha=alpha)


class SELU(FunctionLayer):
    """`scale * elu(x, alpha)`."""

    def __init__(
        self, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA, name: str | None = None
    ) -> None:
        super().__init__(F.selu, scale=scale, alpha=alpha)


class GELU(FunctionLayer):
    """`x` times the normal distribution function at `x`."""

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(F.gelu, approximate=approximate)


class Tanh(FunctionLayer):
    """`tanh(x)`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.tanh)


class Sigmoid(FunctionLayer):
    """`1 / (1 + exp(-x))`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.sigmoid)


class LogSigmoid(FunctionLayer):
    """`log(sigmoid(x))`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.log_sigmoid)


class Silu(FunctionLayer):
    """`x * sigmoid(x)`."""

    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__(F.silu, inplace=inplace)


class Swish(FunctionLayer):
    """Another name for `Silu`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.swish)


class Mish(FunctionLayer):
    """`x * tanh(softplus(x))`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.mish)


class Softplus(FunctionLayer):
    """`log(1 + exp(beta * x)) / beta`."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(F.softplus, beta=beta, threshold=threshold)


class Softshrink(FunctionLayer):
    """`x` moved towards 0 by `threshold`, and no further than 0."""

    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(F.softshrink, threshold=threshold)


class Softsign(FunctionLayer):
    """`x / (1 + abs(x))`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.softsign)


class Tanhshrink(FunctionLayer):
    """`x - tanh(x)`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.tanhshrink)


class Hardtanh(FunctionLayer):
    """`x` kept between `min` and `max`."""

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(F.hardtanh, min=min, max=max)


class Hardsigmoid(FunctionLayer):
    """`x / 6 + 0.5`, kept between 0 and 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.hardsigmoid)


class Hardswish(FunctionLayer):
    """`x * relu6(x + 3) / 6`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.hardswish)


class GLU(FunctionLayer):
    """The first half of `x` along `axis`, times the sigmoid of the second."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(F.glu, axis=axis)


class Softmax(FunctionLayer):
    """`exp(x)`, scaled to sum to 1 along `axis`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(F.softmax, axis=axis)


class LogSoftmax(FunctionLayer):
    """`log(softmax(x))`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(F.log_softmax, axis=axis)


class PReLU(FunctionLayer):
    """A leaky ReLU with trainable slopes: one, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(F.prelu, data_format=data_format)
        self._weight = self.create_parameter(
            [num_parameters], weight_attr, default_initializer=Constant(init)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.prelu(x, self._weight, self.data_format)
