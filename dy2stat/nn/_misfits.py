"""Says why a state dict does not fit a layer, and what was probably meant."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from dy2stat._core.tensor import Tensor

_MOST_LISTED = 5
_PYTORCH_NAMES = {"running_mean": "_mean", "running_var": "_variance"}
_TRANSPOSE = (
    "PyTorch keeps a Linear weight as [out, in], and here it is [in, out]: "
    "transpose every one, the square ones too"
)


def describe_wrong_shapes(targets: Mapping[str, Tensor], misfits: Mapping[str, Tensor]) -> str:
    lines = [
        f"`{key}` has shape {targets[key].shape}, but the value given for it has shape {x.shape}"
        for key, x in misfits.items()
    ]
    is_transposed = any(_is_transposed(x, targets[key]) for key, x in misfits.items())
    return _message(lines, len(lines), is_transposed)


def describe_missing(
    targets: Mapping[str, Tensor], values: Mapping[Any, Any], missing: Sequence[str]
) -> str:
    spare = {key: x for key, x in values.items() if isinstance(key, str) and key not in targets}
    lines, is_transposed = [], False
    for key in missing[:_MOST_LISTED]:
        lines.append(f"`{key}` is missing, and keeps its value")
        if nests := [name for name, x in spare.items() if isinstance(x, Mapping) and key in x]:
            lines[-1] += f"; did you mean to pass the entry [{nests[0]!r}]?"
        elif match := _likely_match(key, targets[key], spare):
            lines[-1] += f"; is it `{match}`?"
            is_transposed |= _is_transposed(spare[match], targets[key])
    return _message(lines, len(missing), is_transposed)


def _likely_match(key: str, target: Tensor, spare: Mapping[str, Any]) -> str | None:
    """The key that differs only by a prefix such as `module.`, or a like one of a fitting shape."""
    for name in sorted(spare, key=len):
        ours = ".".join(_PYTORCH_NAMES.get(part, part) for part in name.split("."))
        if f".{ours}".endswith(f".{key}") or key.endswith(f".{ours}"):
            return name
    fitting = [
        name
        for name, x in spare.items()
        if target.shape == getattr(x, "shape", None) or _is_transposed(x, target)
    ]
    return next(iter(difflib.get_close_matches(key, fitting, n=1)), None)


def _is_transposed(value: object, target: Tensor) -> bool:
    shape = getattr(value, "shape", None)
    return target.ndim == 2 and target.shape != shape and target.shape[::-1] == shape


def _message(lines: Sequence[str], count: int, is_transposed: bool) -> str:
    rest = [f"and {count - _MOST_LISTED} more"] if count > _MOST_LISTED else []
    hint = [f"hint: {_TRANSPOSE}"] if is_transposed else []
    return "set_state_dict: " + "\n  ".join([*lines[:_MOST_LISTED], *rest, *hint])
