"""Layers as functions of their weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from dy2stat._core.state import call_user
from dy2stat._core.tensor import Tensor
from dy2stat._core.trees import tensors_in
from dy2stat._ops.concat_split import stack

if TYPE_CHECKING:  # `vmap` and `grad` need not load the layers.
    from dy2stat.nn._layer import Layer

Weights = Mapping[str, Tensor]


def functional_call(
    module: Layer,
    parameter_and_buffer_dicts: Weights | Sequence[Weights],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a layer with these tensors in place of its parameters and buffers of the same names.

    With `tie_weights`, a tensor that the layer holds under several names is replaced under all.
    With `strict`, the names must be exactly the layer's.
    """
    given = _merged(parameter_and_buffer_dicts)
    own: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    own |= module.named_buffers(remove_duplicate=False)
    if tie_weights:
        given = _tied(given, own)
    if strict and given.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - given.keys()), sorted(given.keys() - own.keys())
        raise ValueError(f"functional_call: missing {missing}, and unexpected {unexpected}")
    layers = dict(module.named_sublayers(include_self=True, remove_duplicate=False))
    with ExitStack() as replacements:
        for name in own.keys() & given.keys():
            path, _, member = name.rpartition(".")
            replacements.enter_context(_replaced(layers[path], member, given[name]))
        arguments = () if args is None else args if isinstance(args, tuple) else (args,)
        return call_user(module, *arguments, **(kwargs or {}))


def stack_module_state(models: Sequence[Layer]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters, and the buffers, of like layers as new leaves, stacked for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise ValueError("stack_module_state: needs layers of one class, all in one mode")
    parameters = _stacked([dict(model.named_parameters()) for model in models])
    return parameters, _stacked([dict(model.named_buffers()) for model in models])


def _stacked(states: Sequence[Weights]) -> dict[str, Tensor]:
    if any(each.keys() != states[0].keys() for each in states):
        raise ValueError("stack_module_state: the layers' weights have different names")
    stacked = {name: stack([each[name].detach() for each in states]) for name in states[0]}
    for name, tensor in stacked.items():
        tensor.stop_gradient = states[0][name].stop_gradient
    return stacked


def _merged(dicts: Weights | Sequence[Weights]) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for each in [dicts] if isinstance(dicts, Mapping) else dicts:
        if twice := sorted(merged.keys() & each.keys()):
            raise ValueError(f"functional_call: {twice} are in more than one of the dicts")
        merged.update(zip(each, tensors_in(each, "functional_call: a dict of weights")))
    return merged


def _tied(given: dict[str, Tensor], own: Weights) -> dict[str, Tensor]:
    by_tensor: dict[int, Tensor] = {}
    for name in own.keys() & given.keys():
        if by_tensor.setdefault(id(own[name]), given[name]) is not given[name]:
            raise ValueError(
                f"functional_call: `{name}` is tied to a weight that is given another value; "
                "pass tie_weights=False"
            )
    return given | {name: by_tensor[id(x)] for name, x in own.items() if id(x) in by_tensor}


@contextmanager
def _replaced(layer: Layer, name: str, tensor: Tensor) -> Iterator[None]:
    """A layer takes only a `Parameter` as one, so this goes past its `__setattr__`."""

    def swap(new: Tensor) -> Tensor:
        members = layer._parameters if name in layer._parameters else vars(layer)
        old: Tensor = members[name]
        members[name] = new
        return old

    own = swap(tensor)
    try:
        yield
    finally:
        swap(own)
