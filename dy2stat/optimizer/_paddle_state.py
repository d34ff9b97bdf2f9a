"""Translates the state of one of Paddle's optimizers, as a `.pdopt` file holds it.

Paddle's keys are a parameter's name, a slot and a number, as in `linear_0.w_0_moment1_0`. Ours are
a position and a slot, as in `0.moment1`.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor

Group = Mapping[str, Any]


def from_paddle(
    state: Mapping[str, Any], slots: Mapping[Tensor, Mapping[str, Tensor]], groups: Sequence[Group]
) -> Mapping[str, Any]:
    """The state under our keys; or as it is, if it is not Paddle's for such an optimizer."""
    saved = _by_parameter(state, {name for held in slots.values() for name in held})
    if not saved:
        return state
    entries = _assign(saved, list(slots))
    group_of = {parameter: group for group in groups for parameter in group["params"]}
    translated = {key: state[key] for key in state.keys() & {"LR_Scheduler"}}
    for position, (parameter, held) in enumerate(slots.items()):
        entry = entries.get(parameter, held)  # Paddle has no state for what it never updated.
        if "beta1_pow_acc" in entry:
            entry = {**entry, "step": _steps_taken(entry, group_of[parameter])}
        translated |= {f"{position}.{name}": entry[name] for name in held if name in entry}
    return translated


def _by_parameter(state: Mapping[str, Any], names: set[str]) -> dict[str, dict[str, Any]]:
    powers = ["beta1_pow_acc", "beta2_pow_acc"] if "step" in names else []
    pattern = re.compile(rf"(.+?)_+({'|'.join(map(re.escape, [*names, *powers]))})_\d+")
    saved: dict[str, dict[str, Any]] = {}
    for key, value in state.items():
        if names and (found := pattern.fullmatch(str(key))):
            saved.setdefault(found[1], {})[found[2]] = value
    return saved


def _assign(
    saved: Mapping[str, Mapping[str, Any]], parameters: Sequence[Tensor]
) -> dict[Tensor, Mapping[str, Any]]:
    """By name if the user has named them all. Otherwise in order, as automatic names differ."""
    named = {parameter.name: parameter for parameter in parameters}
    if saved.keys() <= named.keys():
        return {named[name]: entry for name, entry in saved.items()}
    trained = [parameter for parameter in parameters if not parameter.stop_gradient]
    if len(trained) != len(saved):
        raise ValueError(
            f"set_state_dict: Paddle saved the state of {len(saved)} parameters, among them "
            f"`{min(saved.keys() - named.keys())}`, but this optimizer trains {len(trained)} under "
            "other names; make the same layers in the same order, and freeze the same ones"
        )
    return dict(zip(trained, saved.values()))


def _steps_taken(entry: Mapping[str, Any], group: Group) -> Any:
    """Paddle keeps `beta ** (step + 1)` instead. That of beta2 is the last to underflow."""
    beta = "beta2" if "beta2_pow_acc" in entry else "beta1"
    power = np.asarray(entry[f"{beta}_pow_acc"])
    tiny = float(np.finfo(power.dtype).tiny)
    base = max(float(power.dtype.type(group[beta])), tiny)
    return np.asarray(max(round(math.log(max(power.item(), tiny), base)) - 1, 0), np.float64)
