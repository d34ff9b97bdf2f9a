"""What all optimizers share: parameter groups, the learning rate, clipping, decay and state."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from dy2stat._core.flat import real_array
from dy2stat._core.promotion import convert
from dy2stat._core.state import at_once, call_user, recording, state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat._core.writes import overwrite
from dy2stat._ops.complex_numbers import from_real_view, real_view
from dy2stat.autograd._hooks import dense_grad, if_it_has_grad
from dy2stat.nn._clip import ClipGradBase, Pairs
from dy2stat.nn._layer import load_state
from dy2stat.nn._parameter import check_new_state
from dy2stat.optimizer._paddle_state import from_paddle
from dy2stat.optimizer._scheduler import LRScheduler, read_number, write_number
from dy2stat.program import primitives as prim
from dy2stat.program.numpy_rules import quiet
from dy2stat.program.primitive import Operand
from dy2stat.program.types import FLOAT32, FLOAT64, Array, DType
from dy2stat.regularizer import L2Decay, WeightDecayRegularizer

Rate = float | LRScheduler
Decay = float | WeightDecayRegularizer | None
Clip = ClipGradBase | None
Parameters = Iterable[Tensor] | Iterable[dict[str, Any]] | None
Group = dict[str, Any]
Slots = dict[str, Operand]
_Update = Callable[[Operand, Operand, Slots], Operand]


class Optimizer:
    """The base class.

    `parameters` is a list of tensors, or of groups: dicts with the tensors under "params", any
    settings that differ from the optimizer's, and under "learning_rate" a factor on its rate.
    `weight_decay=c` adds `c * w` to each gradient, after `grad_clip` has been applied.
    A complex parameter counts as its two real parts.
    """

    def __init__(
        self,
        learning_rate: Rate,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        check_new_state("an optimizer")
        self._use_rate(learning_rate)
        self._defaults = {"weight_decay": weight_decay, "grad_clip": grad_clip, **settings}
        self._check(self._defaults)
        self._param_groups: list[Group] = []
        self._parameter_list: list[Tensor] = []
        self._slots: dict[Tensor, dict[str, Tensor]] = {}
        self._numbers: set[str] = set()  # the slots that hold a number, not an array
        if parameters is not None:
            for group in _as_groups(parameters):
                self._add_param_group(group)

    # What a subclass defines

    def _check(self, group: Group) -> None:
        """Raise if a setting is out of range."""
        if group["grad_clip"] is not None and not callable(group["grad_clip"]):
            raise TypeError("grad_clip must be an object such as nn.ClipGradByGlobalNorm(1.0)")

    def _new_slots(self, like: Array, group: Group) -> dict[str, Array | float]:
        """The state to keep for one parameter: arrays like it, and numbers."""
        return {}

    def _update(self, w: Operand, g: Operand, rate: Operand, slots: Slots, group: Group) -> Operand:
        """The new value of a parameter. It also replaces the entries of `slots`.

        In eager mode it gets arrays and Python numbers, and under a trace their traced forms.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    # Parameters

    def _add_param_group(self, group: Group) -> None:
        check_new_state("an optimizer's state")
        unknown = group.keys() - self._defaults.keys() - {"params", "learning_rate", "name"}
        if unknown or "params" not in group:
            raise ValueError(
                f"a parameter group needs 'params', and may set 'learning_rate' or any of "
                f"{list(self._defaults)}; this one has {list(group)}"
            )
        given = group["params"]
        params = [given] if isinstance(given, Tensor) else list(given)
        for each in params:
            if not isinstance(each, Tensor):
                raise TypeError(f"parameters must be Tensors, not {type(each).__name__}")
            if each in self._slots:
                raise ValueError(f"parameter {each.name} is in more than one group")
        group = self._defaults | {"learning_rate": 1.0} | group
        group["params"] = list(dict.fromkeys(params))
        self._check(group)
        self._param_groups.append(group)
        self._parameter_list += group["params"]
        # All state exists from the start, so a first step under a trace is like any other.
        for each in group["params"]:
            like = real_array(each._data)
            slots = self._new_slots(like.astype(_working(like.dtype), copy=False), group)
            self._slots[each] = {name: wrap(np.asarray(value)) for name, value in slots.items()}
            self._numbers |= {name for name, value in slots.items() if isinstance(value, float)}

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Fill the parameters' gradients with zeros, or without `set_to_zero`, make them None."""
        for parameter in self._parameter_list:
            parameter.clear_gradient(set_to_zero)

    clear_gradients = clear_grad

    # The learning rate

    def _use_rate(self, rate: Rate) -> None:
        self._scheduler = rate if isinstance(rate, LRScheduler) else None
        if self._scheduler is not None:
            self._rate = self._scheduler._rate
        elif isinstance(rate, int | float | np.number):
            self._rate = wrap(np.asarray(rate, FLOAT64))
        else:
            raise TypeError(
                f"learning_rate must be a number or an LRScheduler, not {type(rate).__name__}; "
                "pass the parameters by keyword, as parameters=..."
            )

    @property
    def _learning_rate(self) -> Any:
        """The scheduler, or else the rate. Paddle's clients reach for it by this name."""
        return self.get_lr() if self._scheduler is None else self._scheduler

    def get_lr(self) -> Any:
        """The current learning rate."""
        return read_number(self._rate)

    def set_lr(self, value: float) -> None:
        """Change the learning rate. Compiled steps follow without compiling again."""
        if self._scheduler is not None:
            raise RuntimeError("set_lr: this optimizer's rate belongs to its scheduler")
        write_number(self._rate, value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Take the learning rate from this scheduler from now on."""
        self._use_rate(scheduler)

    # Stepping

    def step(self) -> Any:
        """Update each parameter that has a gradient."""
        if not self._param_groups:
            raise ValueError(f"{type(self).__name__} has nothing to update; pass parameters=...")
        self._apply_gradients({p: p.grad for p in self._parameter_list})

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor] | None = None,
        no_grad_set: Iterable[Tensor] | None = None,
    ) -> tuple[list[Any], Pairs]:
        """Step with the gradients that `loss.backward()` left, for all or some parameters.

        In static mode it appends the backward pass and the step to the program.
        Returns an empty list, and the (parameter, gradient) pairs.
        """
        chosen = self._parameter_list if parameters is None else list(parameters)
        skipped = set(no_grad_set or ())
        trace = state.trace
        grads = None if trace is None else trace.gradients_to_apply(loss, chosen, skipped)
        if grads is None:
            grads = {p: p.grad for p in chosen if p not in skipped}
        pairs = [(p, grad) for p, grad in grads.items() if grad is not None]
        if new := [p for p, _ in pairs if p not in self._slots]:
            self._add_param_group({"params": new})
        self._apply_gradients(dict(pairs))
        return [], pairs

    def _apply_gradients(self, grads: Mapping[Tensor, Tensor | None]) -> None:
        rate = self.get_lr()
        with recording(False), quiet():
            for group in self._param_groups:
                pairs = [
                    (p, grad if isinstance(grad, Tensor) else dense_grad(p))
                    for p in group["params"]
                    if (grad := grads.get(p)) is not None and not p.stop_gradient
                ]
                if group["grad_clip"] is not None:
                    pairs = call_user(group["grad_clip"], pairs)
                for parameter, grad in pairs:
                    step = partial(self._step_one, parameter, grad, rate, group)
                    if isinstance(grads.get(parameter, grad), Tensor):
                        step()
                    else:  # Under a trace, the path taken decides whether it has a gradient.
                        if_it_has_grad(parameter, step)

    def _step_one(self, parameter: Tensor, grad: Tensor, rate: Operand, group: Group) -> None:
        rate, group = self._settings_for(parameter, rate, group)
        decay = getattr(parameter, "regularizer", None) or _as_regularizer(group["weight_decay"])

        def update(w: Operand, g: Operand, slots: Slots) -> Operand:
            return self._update(w, g if decay is None else decay(w, g), rate, slots, group)

        run = self._run_on_arrays if state.trace is None else self._run_on_tensors
        new = run(update, self._slots[parameter], real_view(parameter), real_view(grad))
        overwrite(parameter, from_real_view(new, parameter))

    def _run_on_arrays(
        self, update: _Update, held: dict[str, Tensor], parameter: Tensor, grad: Tensor
    ) -> Tensor:
        """Eager mode's way, since an op on small arrays costs far less than one on tensors."""
        numbers, dtype = self._numbers, _working(parameter.dtype)
        slots = {k: v._data.item() if k in numbers else v._data for k, v in held.items()}
        new = update(np.asarray(parameter._data, dtype), np.asarray(grad._data, dtype), slots)
        for name, slot in held.items():
            slot._data = np.asarray(slots[name], FLOAT64 if name in numbers else dtype)
        return wrap(np.asarray(new, parameter._data.dtype))

    def _run_on_tensors(
        self, update: _Update, held: dict[str, Tensor], parameter: Tensor, grad: Tensor
    ) -> Tensor:
        numbers, dtype = self._numbers, _working(parameter.dtype)
        slots = {k: read_number(v) if k in numbers else v for k, v in held.items()}
        new = update(convert(parameter, dtype), convert(grad, dtype), slots)
        for name, slot in held.items():
            overwrite(slot, convert(slots[name], slot.dtype))
        return convert(new, parameter.dtype)

    def _settings_for(self, parameter: Tensor, rate: Operand, group: Group) -> tuple[Any, Group]:
        own = getattr(parameter, "optimize_attr", None)
        factor = group["learning_rate"] * (own["learning_rate"] if own else 1)
        return rate if factor == 1 else rate * factor, group

    # State

    def _state_tensors(self) -> dict[str, Tensor]:
        return {
            f"{position}.{name}": slot
            for position, slots in enumerate(self._slots.values())
            for name, slot in slots.items()
        }

    @at_once()
    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the moments and the scheduler. Keys count the parameters in order."""
        saved: dict[str, Any] = {k: prim.detach(v) for k, v in self._state_tensors().items()}
        if self._scheduler is not None:
            saved["LR_Scheduler"] = self._scheduler.state_dict()
        return saved

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to what `state_dict` returned, here or in a like optimizer, Paddle's included.

        The state of another kind of optimizer is ignored, with a warning.
        """
        state_dict = from_paddle(state_dict, self._slots, self._param_groups)
        own, given = self._state_tensors(), state_dict.keys() - {"LR_Scheduler"}
        if (own or given) and given.isdisjoint(own):
            return self._ignore_state()
        if misfits := sorted(own.keys() ^ given):
            raise ValueError(
                f"set_state_dict: this is not the state of {type(self).__name__} on these "
                f"{len(self._slots)} parameters; only one of the two has `{misfits[0]}`"
            )
        load_state(own, state_dict)
        if self._scheduler is not None and "LR_Scheduler" in state_dict:
            self._scheduler.set_state_dict(state_dict["LR_Scheduler"])

    def _ignore_state(self) -> None:
        """Not an error, since clients restore a whole checkpoint just to get at its weights."""
        name = type(self).__name__
        warnings.warn(f"set_state_dict: ignored a state that is not {name}'s", stacklevel=3)


def _as_groups(parameters: Iterable[Any]) -> list[Group]:
    if isinstance(parameters, Tensor | Mapping):
        raise TypeError("parameters must be a list of Tensors, or a list of groups")
    items = list(parameters)
    if not items:
        raise ValueError("parameters is empty, so there is nothing to optimize")
    return items if isinstance(items[0], dict) else [{"params": items}]


def _as_regularizer(decay: Decay) -> WeightDecayRegularizer | None:
    if isinstance(decay, WeightDecayRegularizer):
        return decay
    return L2Decay(decay) if decay else None


def _working(dtype: DType) -> DType:
    """In float16, squared gradients and epsilon would round to zero."""
    return FLOAT32 if dtype.itemsize < FLOAT32.itemsize else dtype
