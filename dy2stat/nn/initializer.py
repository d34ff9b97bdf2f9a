"""Ways to fill a parameter. Pass one in a `ParamAttr`, or call it on a parameter."""

import math
from typing import Any

import numpy as np

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply
from dy2stat._core.promotion import as_tensor, convert
from dy2stat._core.tensor import Tensor
from dy2stat._core.writes import overwrite
from dy2stat.program import primitives as prim
from dy2stat.program.types import DType

__all__ = [
    "Assign",
    "Constant",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
]

Shape = tuple[int, ...]

_GAINS = {"sigmoid": 1.0, "linear": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75} | {
    f"conv{rank}d{kind}": 1.0 for rank in (1, 2, 3) for kind in ("", "_transpose")
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights that keeps the variance steady through this activation.

    `param` is the negative slope of "leaky_relu".
    """
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        known = ", ".join([*_GAINS, "leaky_relu"])
        raise ValueError(f"no gain is known for {nonlinearity!r}; use one of {known}")
    return _GAINS[nonlinearity]


class Initializer:
    """The base class. A subclass defines `forward(param, block=None)`, which fills `param`."""

    def __call__(self, param: Tensor, block: Any = None) -> None:
        """Fill `param` in place."""
        self.forward(param, block)

    def forward(self, param: Tensor, block: Any = None) -> None:
        overwrite(param, convert(self._values(tuple(param.shape), param.dtype), param.dtype))

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")


class Constant(Initializer):
    """Every element is `value`."""

    def __init__(self, value: float = 0.0) -> None:
        self._value = value

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        return ops.to_tensor(np.full(shape, self._value), dtype)


class Assign(Initializer):
    """The elements of a given array, list or tensor."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        self._value = np.array(value._read("Assign") if isinstance(value, Tensor) else value)

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        if self._value.size != math.prod(shape):
            raise ValueError(
                f"Assign: a value of shape {list(self._value.shape)} does not fit "
                f"a parameter of shape {list(shape)}"
            )
        return apply(prim.reshape, ops.to_tensor(self._value, dtype), sizes=shape)


class Uniform(Initializer):
    """Uniform between `low` and `high`."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        if high < low:
            raise ValueError(f"Uniform: low={low} is above high={high}")
        self._low, self._high = low, high

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        return ops.uniform(shape, dtype, self._low, self._high)


class Normal(Initializer):
    """Gaussian."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self._mean, self._std = mean, std

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        return ops.randn(shape, dtype) * self._std + self._mean


class TruncatedNormal(Initializer):
    """Gaussian, kept between the values `a` and `b`."""

    def __init__(
        self,
        mean: float = 0.0,
        std: float = 1.0,
        a: float = -2.0,
        b: float = 2.0,
        name: str | None = None,
    ) -> None:
        if std <= 0 or b <= a:
            raise ValueError(f"TruncatedNormal: needs std > 0 and a < b, not {std=}, {a=}, {b=}")
        self._mean, self._std, self._bounds = mean, std, (a, b)

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        from scipy.special import ndtr, ndtri

        low, high = ndtr((np.array(self._bounds) - self._mean) / self._std)
        quantiles = ops.uniform(shape, "float64", low, high)._read("TruncatedNormal")
        return as_tensor(np.clip(self._mean + self._std * ndtri(quantiles), *self._bounds))


def _fans(shape: Shape) -> tuple[int, int]:
    """Inputs and outputs per unit. A matrix is [in, out], and a kernel [out, in, ...]."""
    if len(shape) <= 2:
        fan_in, fan_out = (shape[0], shape[-1]) if shape else (1, 1)
    else:
        fan_in, fan_out = (size * math.prod(shape[2:]) for size in (shape[1], shape[0]))
    return max(fan_in, 1), max(fan_out, 1)


def _uniform_with(std: float) -> Uniform:
    return Uniform(-math.sqrt(3) * std, math.sqrt(3) * std)


class _Xavier(Initializer):
    def __init__(
        self,
        fan_in: float | None = None,
        fan_out: float | None = None,
        gain: float = 1.0,
        name: str | None = None,
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _std(self, shape: Shape) -> float:
        fan_in, fan_out = _fans(shape)
        return self._gain * math.sqrt(2 / ((self._fan_in or fan_in) + (self._fan_out or fan_out)))


class XavierNormal(_Xavier):
    """Gaussian, with variance `gain**2 * 2 / (fan_in + fan_out)`."""

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        return Normal(0.0, self._std(shape))._values(shape, dtype)


class XavierUniform(_Xavier):
    """Uniform, with variance `gain**2 * 2 / (fan_in + fan_out)`. The default for weights."""

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        return _uniform_with(self._std(shape))._values(shape, dtype)


class _Kaiming(Initializer):
    def __init__(
        self,
        fan_in: float | None = None,
        negative_slope: float = 0.0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        if mode not in ("fan_in", "fan_out"):
            raise ValueError(f"{type(self).__name__}: mode is 'fan_in' or 'fan_out', not {mode!r}")
        self._fan, self._mode = fan_in, mode
        self._gain = calculate_gain(nonlinearity, negative_slope)

    def _std(self, shape: Shape) -> float:
        fan_in, fan_out = _fans(shape)
        return self._gain / math.sqrt(self._fan or (fan_in if self._mode == "fan_in" else fan_out))


class KaimingNormal(_Kaiming):
    """Gaussian, with variance `calculate_gain(nonlinearity)**2 / fan_in`."""

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        return Normal(0.0, self._std(shape))._values(shape, dtype)


class KaimingUniform(_Kaiming):
    """Uniform, with variance `calculate_gain(nonlinearity)**2 / fan_in`."""

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        return _uniform_with(self._std(shape))._values(shape, dtype)


class Orthogonal(Initializer):
    """A random matrix with orthonormal rows or columns, times `gain`. Later axes are merged."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal: needs two or more axes, not shape {list(shape)}")
        rows, columns = shape[0], math.prod(shape[1:])
        tall = ops.randn([max(rows, columns), min(rows, columns)], "float64")
        q, r = np.linalg.qr(tall._read("Orthogonal"))
        q = q * np.sign(r.diagonal())  # QR's own choice of signs would bias the draw
        return as_tensor(self._gain * (q.T if rows < columns else q).reshape(shape))
