"""Optimizers that step from the gradient and running averages of it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dy2stat._core.operators import as_number
from dy2stat._core.state import call_user
from dy2stat._core.tensor import Tensor
from dy2stat.optimizer._optimizer import Clip, Decay, Group, Optimizer, Parameters, Rate, Slots
from dy2stat.program import primitives as prim
from dy2stat.program.primitive import Operand
from dy2stat.program.types import Array


def _zeros(like: Array, *names: str) -> dict[str, Array | float]:
    return {name: np.zeros(like.shape, like.dtype) for name in names}


def _average(slots: Slots, name: str, sample: Operand, keep: float) -> Operand:
    """Move a running average towards the sample."""
    slots[name] = keep * slots[name] + (1 - keep) * sample
    return slots[name]


def _corrections(step: Operand, keep: float, square_keep: float) -> tuple[Operand, Operand]:
    """For averages that start at 0: Adam's factor on its step size, and that on its epsilon."""
    if not isinstance(step, Tensor):
        root = (1 - square_keep**step) ** 0.5
        return root / (1 - keep**step), root
    # Primitives, since Python's `**` and `/` would add six checks for each parameter.
    root = prim.sqrt(prim.sub(1, prim.pow_(square_keep, step)))
    return as_number(prim.div(root, prim.sub(1, prim.pow_(keep, step)))), as_number(root)


def _adam_move(g: Operand, rate: Operand, slots: Slots, group: Group) -> Operand:
    mean = _average(slots, "moment1", g, group["beta1"])
    square = _average(slots, "moment2", g * g, group["beta2"])
    if "moment2_max" in slots:
        square = slots["moment2_max"] = prim.maximum(slots["moment2_max"], square)
    step = slots["step"] = slots["step"] + 1
    # Both corrections go into the numbers, which spares two passes over the arrays.
    factor, correction = _corrections(step, group["beta1"], group["beta2"])
    size = rate * factor
    return size * (mean / (prim.sqrt(square) + group["epsilon"] * correction))


def _check_fractions(group: Group, *names: str) -> None:
    for name in names:
        if not 0 <= group[name] < 1:
            raise ValueError(f"{name} must be at least 0 and below 1, not {group[name]}")
    if group["epsilon"] < 0:
        raise ValueError(f"epsilon cannot be negative: {group['epsilon']}")


class SGD(Optimizer):
    """Plain gradient descent: `w -= lr * g`."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)

    def _update(self, w: Operand, g: Operand, rate: Operand, slots: Slots, group: Group) -> Operand:
        return w - rate * g


class Momentum(Optimizer):
    """`v = momentum * v + g`, then `w -= lr * v`; Nesterov's form steps by `g + momentum * v`."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        *,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        settings: Group = {"momentum": momentum, "use_nesterov": use_nesterov}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **settings)

    def _new_slots(self, like: Array, group: Group) -> dict[str, Array | float]:
        return _zeros(like, "velocity")

    def _update(self, w: Operand, g: Operand, rate: Operand, slots: Slots, group: Group) -> Operand:
        velocity = slots["velocity"] = group["momentum"] * slots["velocity"] + g
        return w - rate * (g + group["momentum"] * velocity if group["use_nesterov"] else velocity)


class Adam(Optimizer):
    """Steps by the mean gradient over its root mean square, both corrected for their start at 0."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        settings: Group = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "amsgrad": amsgrad}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **settings)

    def _check(self, group: Group) -> None:
        super()._check(group)
        _check_fractions(group, "beta1", "beta2")

    def _new_slots(self, like: Array, group: Group) -> dict[str, Array | float]:
        peak = ["moment2_max"] if group["amsgrad"] else []
        return _zeros(like, "moment1", "moment2", *peak) | {"step": 0.0}

    def _update(self, w: Operand, g: Operand, rate: Operand, slots: Slots, group: Group) -> Operand:
        return w - _adam_move(g, rate, slots, group)


class AdamW(Adam):
    """Adam that first scales each weight by `1 - lr * weight_decay`.

    `apply_decay_param_fun(name)` says which parameters decay, and `lr_ratio(parameter)` gives a
    factor on the rate of each.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: float = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        self._lr_ratio, self._decays = lr_ratio, apply_decay_param_fun
        super().__init__(
            learning_rate,
            beta1,
            beta2,
            epsilon,
            parameters,
            weight_decay,
            grad_clip,
            amsgrad=amsgrad,
        )

    def _check(self, group: Group) -> None:
        super()._check(group)
        if not isinstance(group["weight_decay"], int | float):
            raise TypeError(f"AdamW: weight_decay is a number, not {group['weight_decay']!r}")

    def _settings_for(self, parameter: Tensor, rate: Operand, group: Group) -> tuple[Any, Group]:
        rate, group = super()._settings_for(parameter, rate, group)
        if self._lr_ratio is not None:
            rate = rate * call_user(self._lr_ratio, parameter)
        decays = self._decays is None or call_user(self._decays, parameter.name)
        return rate, group | {
            "weight_decay": None,
            "shrink": group["weight_decay"] if decays else 0,
        }

    def _update(self, w: Operand, g: Operand, rate: Operand, slots: Slots, group: Group) -> Operand:
        return super()._update(w * (1 - rate * group["shrink"]), g, rate, slots, group)


class RMSProp(Optimizer):
    """Steps by the gradient over its running root mean square, or its deviation if `centered`."""

    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        settings: Group = {
            "rho": rho,
            "epsilon": epsilon,
            "momentum": momentum,
            "centered": centered,
        }
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **settings)

    def _check(self, group: Group) -> None:
        super()._check(group)
        _check_fractions(group, "rho")

    def _new_slots(self, like: Array, group: Group) -> dict[str, Array | float]:
        return _zeros(
            like, "mean_square", "momentum", *(["mean_grad"] if group["centered"] else [])
        )

    def _update(self, w: Operand, g: Operand, rate: Operand, slots: Slots, group: Group) -> Operand:
        square = _average(slots, "mean_square", g * g, group["rho"])
        if group["centered"]:
            square = square - _average(slots, "mean_grad", g, group["rho"]) ** 2
        move = rate * g / prim.sqrt(square + group["epsilon"])
        slots["momentum"] = group["momentum"] * slots["momentum"] + move
        return w - slots["momentum"]


class Adagrad(Optimizer):
    """Steps by the gradient over the root of the sum of all its squares so far."""

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        settings: Group = {
            "epsilon": epsilon,
            "initial_accumulator_value": initial_accumulator_value,
        }
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **settings)

    def _new_slots(self, like: Array, group: Group) -> dict[str, Array | float]:
        return {"moment": np.full_like(like, group["initial_accumulator_value"])}

    def _update(self, w: Operand, g: Operand, rate: Operand, slots: Slots, group: Group) -> Operand:
        total = slots["moment"] = slots["moment"] + g * g
        return w - rate * g / (prim.sqrt(total) + group["epsilon"])


class Adadelta(Optimizer):
    """Scales the gradient by the running root mean square of past moves over that of gradients."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        settings: Group = {"epsilon": epsilon, "rho": rho}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **settings)

    def _check(self, group: Group) -> None:
        super()._check(group)
        _check_fractions(group, "rho")

    def _new_slots(self, like: Array, group: Group) -> dict[str, Array | float]:
        return _zeros(like, "avg_squared_grad", "avg_squared_update")

    def _update(self, w: Operand, g: Operand, rate: Operand, slots: Slots, group: Group) -> Operand:
        square = _average(slots, "avg_squared_grad", g * g, group["rho"]) + group["epsilon"]
        move = prim.sqrt((slots["avg_squared_update"] + group["epsilon"]) / square) * g
        _average(slots, "avg_squared_update", move * move, group["rho"])
        return w - rate * move


class Adamax(Optimizer):
    """Adam with a fading maximum of the gradient's size in place of its root mean square."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        settings: Group = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **settings)

    def _check(self, group: Group) -> None:
        super()._check(group)
        _check_fractions(group, "beta1", "beta2")

    def _new_slots(self, like: Array, group: Group) -> dict[str, Array | float]:
        return _zeros(like, "moment", "inf_norm") | {"step": 0.0}

    def _update(self, w: Operand, g: Operand, rate: Operand, slots: Slots, group: Group) -> Operand:
        mean = _average(slots, "moment", g, group["beta1"])
        faded = group["beta2"] * slots["inf_norm"] + group["epsilon"]
        peak = slots["inf_norm"] = prim.maximum(abs(g), faded)
        step = slots["step"] = slots["step"] + 1
        factor, _ = _corrections(step, group["beta1"], 0.0)
        return w - rate * factor * (mean / peak)


class Lamb(Optimizer):
    """AdamW whose step for each parameter has `learning_rate` times that parameter's norm.

    `exclude_from_weight_decay_fn(parameter)` says which do not decay. Those take Adam's own step,
    unless `always_adapt` is set.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        grad_clip: Clip = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        settings: Group = {
            "lamb_weight_decay": lamb_weight_decay,
            "beta1": beta1,
            "beta2": beta2,
            "epsilon": epsilon,
            "exclude_from_weight_decay_fn": exclude_from_weight_decay_fn,
            "always_adapt": always_adapt,
        }
        super().__init__(learning_rate, parameters, None, grad_clip, **settings)

    def _check(self, group: Group) -> None:
        super()._check(group)
        _check_fractions(group, "beta1", "beta2")

    def _new_slots(self, like: Array, group: Group) -> dict[str, Array | float]:
        return _zeros(like, "moment1", "moment2") | {"step": 0.0}

    def _settings_for(self, parameter: Tensor, rate: Operand, group: Group) -> tuple[Any, Group]:
        rate, group = super()._settings_for(parameter, rate, group)
        excludes = group["exclude_from_weight_decay_fn"]
        if excludes is not None and call_user(excludes, parameter):
            return rate, group | {"lamb_weight_decay": 0.0}
        return rate, group

    def _update(self, w: Operand, g: Operand, rate: Operand, slots: Slots, group: Group) -> Operand:
        move = _adam_move(g, 1.0, slots, group) + group["lamb_weight_decay"] * w
        if group["lamb_weight_decay"] > 0 or group["always_adapt"]:
            size, length = (prim.sqrt((x * x).sum()) for x in (w, move))
            move = move * prim.where((size > 0) & (length > 0), size / length, 1)
        return w - rate * move
