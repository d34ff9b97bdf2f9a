"""Weights that are computed from other parameters, afresh each time they are read."""

from dataclasses import dataclass
from typing import Any, TypeVar

from dy2stat import _ops as ops
from dy2stat._core.state import recording
from dy2stat._core.tensor import Tensor
from dy2stat._core.writes import overwrite
from dy2stat._ops.arguments import as_axis, invalid
from dy2stat.nn._layer import Layer
from dy2stat.nn._layers.convolution import TransposedConv
from dy2stat.nn._layers.linear import Linear
from dy2stat.nn._parameter import Parameter, new_state
from dy2stat.nn.functional import normalize
from dy2stat.nn.functional._arguments import along
from dy2stat.program import primitives as prim

AnyLayer = TypeVar("AnyLayer", bound=Layer)


def _parameter(layer: Layer, name: str) -> Parameter:
    parameter: Parameter | None = layer._parameters.get(name)
    if parameter is None:
        reason = "it is already normalized" if name in layer._computed else "there is none"
        raise invalid(f"cannot normalize parameter `{name}` of {type(layer).__name__}: {reason}")
    return parameter


@dataclass
class _WeightNorm:
    name: str
    axis: int | None

    def lengths(self, v: Tensor) -> Tensor:
        others = tuple(axis for axis in range(v.ndim) if axis != self.axis)
        return ops.sqrt(prim.sum_(v * v, axes=others) + 1e-12)

    def __call__(self, layer: Layer) -> Tensor:
        v, g = getattr(layer, f"{self.name}_v"), getattr(layer, f"{self.name}_g")
        scale = g / self.lengths(v)
        result: Tensor = v * (scale if self.axis is None else along(scale, self.axis, v.ndim))
        return result


def weight_norm(layer: AnyLayer, name: str = "weight", dim: int | None = 0) -> AnyLayer:
    """Train a weight's direction `weight_v` and length `weight_g` apart. Returns the layer.

    Each slice along `dim` has its own length; with None or -1, the whole weight has one.
    """
    weight = _parameter(layer, name)
    rule = _WeightNorm(name, None if dim is None or dim == -1 else as_axis(dim, weight.ndim))
    with new_state("a normalized weight"):
        layer.add_parameter(f"{name}_v", Parameter(weight, weight.trainable))
        layer.add_parameter(f"{name}_g", Parameter(rule.lengths(weight), weight.trainable))
    delattr(layer, name)
    layer._computed[name] = rule
    return layer


def remove_weight_norm(layer: AnyLayer, name: str = "weight") -> AnyLayer:
    """Undo `weight_norm`, keeping the weight's current value. Returns the layer."""
    if not isinstance(layer._computed.get(name), _WeightNorm):
        raise invalid(f"`{name}` of {type(layer).__name__} has no weight_norm")
    with new_state("a weight"):
        layer.add_parameter(
            name, Parameter(getattr(layer, name), getattr(layer, f"{name}_v").trainable)
        )
    delattr(layer, f"{name}_v")
    delattr(layer, f"{name}_g")
    return layer


@dataclass
class _SpectralNorm:
    name: str
    axis: int
    iterations: int
    eps: float

    def _parts(self, layer: Layer) -> list[Tensor]:
        return [getattr(layer, f"{self.name}_{part}") for part in ("orig", "u", "v")]

    def matrix(self, weight: Tensor) -> Tensor:
        order = [self.axis, *[axis for axis in range(weight.ndim) if axis != self.axis]]
        return ops.reshape(ops.transpose(weight, order), [weight.shape[self.axis], -1])

    def refine(self, layer: Layer, inputs: Any) -> None:
        """Move `u` and `v` towards the leading singular vectors."""
        weight, u, v = self._parts(layer)
        with recording(False):
            for _ in range(self.iterations if layer.training else 0):
                overwrite(v, normalize(u @ self.matrix(weight), axis=0, epsilon=self.eps))
                overwrite(u, normalize(self.matrix(weight) @ v, axis=0, epsilon=self.eps))

    def __call__(self, layer: Layer) -> Tensor:
        weight, u, v = self._parts(layer)
        return weight / ops.sum(u * (self.matrix(weight) @ v))


def spectral_norm(
    layer: AnyLayer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyLayer:
    """Divide a weight, now `weight_orig`, by its largest singular value. Returns the layer.

    Each call in training mode improves the estimate by power iteration. `dim` is the axis of the
    layer's outputs.
    """
    if n_power_iterations < 1:
        raise invalid(f"n_power_iterations must be positive, not {n_power_iterations}")
    weight = _parameter(layer, name)
    if dim is None:
        dim = 1 if isinstance(layer, Linear | TransposedConv) else 0
    rule = _SpectralNorm(name, as_axis(dim, weight.ndim), n_power_iterations, eps)
    with new_state("a normalized weight"):
        for part, size in zip("uv", rule.matrix(weight).shape):
            layer.register_buffer(
                f"{name}_{part}", normalize(ops.randn([size], weight.dtype), axis=0)
            )
    delattr(layer, name)
    layer.add_parameter(f"{name}_orig", weight)
    layer._computed[name] = rule
    layer.register_forward_pre_hook(rule.refine)
    return layer
