"""The base class of models."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from dy2stat._core.dtypes import DTypeLike, as_dtype, default_float
from dy2stat._core.promotion import as_tensor, convert
from dy2stat._core.state import at_once, call_user
from dy2stat._core.tensor import Tensor
from dy2stat._core.writes import overwrite
from dy2stat.nn._misfits import describe_missing, describe_wrong_shapes
from dy2stat.nn._parameter import AttrLike, Parameter, create_parameter, new_state, unique_name
from dy2stat.program import primitives as prim
from dy2stat.program.types import DIFFERENTIABLE, complex_dtype

Member = TypeVar("Member")


class _Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool


class ForwardHookHandle:
    """What registering a hook on a layer returns."""

    def __init__(self, hooks: dict["ForwardHookHandle", _Hook], hook: _Hook, first: bool) -> None:
        self._hooks = hooks
        hooks[self] = hook
        if first:
            for handle in list(hooks)[:-1]:
                hooks[handle] = hooks.pop(handle)

    def remove(self) -> bool:
        """Remove the hook. Returns whether it was still there."""
        return self._hooks.pop(self, None) is not None


class Layer:
    """A model, or a part of one. A subclass calls `super().__init__()` and defines `forward`.

    Parameters and layers that are assigned to attributes become its own. So do other tensors, as
    buffers, which `state_dict` holds only if they went through `register_buffer`.
    """

    _names_errors = True  # an op that fails inside is reported under the layer's class name

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike | None = None) -> None:
        self._parameters: dict[str, Any] = {}
        self._sub_layers: dict[str, Any] = {}
        self._computed: dict[str, Callable[[Layer], Tensor]] = {}  # such as a normalized weight
        self._persistent_buffers: dict[str, bool] = {}
        self._forward_pre_hooks: dict[ForwardHookHandle, _Hook] = {}
        self._forward_post_hooks: dict[ForwardHookHandle, _Hook] = {}
        self._full_name = unique_name(name_scope or _snake_case(type(self).__name__))
        self._dtype = (default_float() if dtype is None else as_dtype(dtype)).name
        self.training = True

    # Calling

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The layer's computation. Call the layer itself, so that its hooks run too."""
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (self._forward_pre_hooks or self._forward_post_hooks):
            return call_user(self.forward, *args, **kwargs)
        for hook, with_kwargs in list(self._forward_pre_hooks.values()):
            if with_kwargs:
                args, kwargs = call_user(hook, self, args, kwargs) or (args, kwargs)
            elif (changed := call_user(hook, self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        output = call_user(self.forward, *args, **kwargs)
        for hook, with_kwargs in list(self._forward_post_hooks.values()):
            given = (args, kwargs) if with_kwargs else (args,)
            if (changed := call_user(hook, self, *given, output)) is not None:
                output = changed
        return output

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> ForwardHookHandle:
        """Call `hook(layer, inputs)` before `forward`. What it returns replaces the inputs."""
        return ForwardHookHandle(self._forward_pre_hooks, _Hook(hook, with_kwargs), prepend)

    def register_forward_post_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> ForwardHookHandle:
        """Call `hook(layer, inputs, output)` afterwards. What it returns replaces the output."""
        return ForwardHookHandle(self._forward_post_hooks, _Hook(hook, with_kwargs), prepend)

    def train(self, mode: bool = True) -> Self:
        """Put this layer and those in it in training mode, which is how they start."""
        for layer in self.sublayers(include_self=True):
            layer.training = mode
        return self

    def eval(self) -> Self:
        """Switch off dropout and the updating of batch statistics. Gradients still flow."""
        for layer in self.sublayers(include_self=True):
            layer.training = False
        return self

    # Members

    def __getattr__(self, name: str) -> Any:
        own = vars(self)
        if "_parameters" not in own:
            raise AttributeError(self._uninitialized())
        if name in own["_sub_layers"]:
            return self._sub_layers[name]
        if name in own["_parameters"]:
            return self._parameters[name]
        if name in own["_computed"]:
            return self._computed[name](self)
        return object.__getattribute__(self, name)  # a property's own error, if it raised one

    def __setattr__(self, name: str, value: Any) -> None:
        own = vars(self)
        if isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
        elif isinstance(value, Parameter):
            self.add_parameter(name, value)
        elif isinstance(value, Layer):
            self.add_sublayer(name, value)
        elif name in own.get("_parameters", ()):
            self.add_parameter(name, value)
        elif name in own.get("_sub_layers", ()):
            self.add_sublayer(name, value)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if name in self._parameters or name in self._sub_layers:
            self._vacate(name)
        else:
            self._persistent_buffers.pop(name, None)
            object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._parameters, *self._sub_layers]

    def _uninitialized(self) -> str:
        return f"{type(self).__name__}.__init__ must call super().__init__() first"

    def _vacate(self, name: str, keep: object = None) -> None:
        """Free a name for a new member. One of the same kind keeps its place in the order."""
        if "_parameters" not in vars(self):
            raise ValueError(self._uninitialized())
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"a member's name must be a non-empty string without dots, not {name!r}")
        members = (self._parameters, self._sub_layers, self._computed, self._persistent_buffers)
        for table in (vars(self), *members):
            if table is not keep:
                table.pop(name, None)

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: AttrLike = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Callable[[Tensor], Any] | None = None,
    ) -> Any:
        """A new parameter, to be assigned to an attribute. None if `attr` is False."""
        if attr is False:
            return None
        name = unique_name(f"{self._full_name}.{'b' if is_bias else 'w'}")
        dtype = self._dtype if dtype is None else dtype
        return create_parameter(shape, dtype, name, attr, is_bias, default_initializer)

    def add_parameter(self, name: str, parameter: Parameter | None) -> Any:
        """Hold `parameter` under this name, and return it."""
        if parameter is not None and not isinstance(parameter, Parameter):
            raise TypeError(
                f"`{name}` takes a Parameter or None, not {type(parameter).__name__}; "
                "use set_value() to change a parameter's data"
            )
        self._vacate(name, keep=vars(self).get("_parameters"))
        self._parameters[name] = parameter
        return parameter

    def add_sublayer(self, name: str, sublayer: "Layer | None") -> Any:
        """Hold `sublayer` under this name, and return it."""
        if sublayer is not None and not isinstance(sublayer, Layer):
            raise TypeError(f"`{name}` takes a Layer or None, not {type(sublayer).__name__}")
        self._vacate(name, keep=vars(self).get("_sub_layers"))
        self._sub_layers[name] = sublayer
        return sublayer

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Hold a tensor that is not trained. If `persistable`, it is part of `state_dict`."""
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(f"buffer `{name}` takes a Tensor or None, not {type(tensor).__name__}")
        self._vacate(name)
        self._persistent_buffers[name] = persistable
        object.__setattr__(self, name, tensor)

    @property
    def _buffers(self) -> dict[str, Tensor]:
        names = [name for name, value in vars(self).items() if isinstance(value, Tensor)]
        return {name: getattr(self, name) for name in names}  # So that a trace sees the reads.

    # Walking

    def named_children(self) -> Iterator[tuple[str, "Layer"]]:
        """The layers directly in this one, with their names."""
        return _distinct(self._sub_layers.items())

    def children(self) -> Iterator["Layer"]:
        """The layers directly in this one."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self, prefix: str = "", include_self: bool = False, *, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, "Layer"]]:
        """Every layer in this one with its attribute path, parents first."""
        pending: list[tuple[str, Layer, set[int]]] = [(prefix, self, set())]
        while pending:
            path, layer, seen = pending.pop()
            if layer is None or id(layer) in seen:
                continue
            # Where repeats are wanted, only a layer's ancestors count as seen, which stops cycles.
            seen = seen if remove_duplicate else set(seen)
            seen.add(id(layer))
            if include_self or layer is not self:
                yield path, layer
            children = reversed(layer._sub_layers.items())
            pending += [(_join(path, name), child, seen) for name, child in children]

    def sublayers(self, include_self: bool = False) -> list["Layer"]:
        """Every layer in this one, parents first."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def _members(
        self, of: Callable[["Layer"], Mapping[str, Any]], prefix: str, deep: bool, distinct: bool
    ) -> Iterator[tuple[str, Any]]:
        layers = self.named_sublayers(prefix, True, remove_duplicate=distinct)
        members = [
            (_join(path, name), member)
            for path, layer in (layers if deep else [(prefix, self)])
            for name, member in of(layer).items()
            if member is not None
        ]
        return _distinct(members) if distinct else iter(members)

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their attribute paths."""
        return self._members(lambda x: x._parameters, prefix, include_sublayers, remove_duplicate)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """A list of the parameters. One that several layers share is in it once."""
        return [each for _, each in self.named_parameters(include_sublayers=include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their attribute paths."""
        return self._members(lambda x: x._buffers, prefix, include_sublayers, remove_duplicate)

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """A list of the buffers."""
        return [each for _, each in self.named_buffers(include_sublayers=include_sublayers)]

    def apply(self, fn: Callable[["Layer"], Any]) -> Self:
        """Call `fn` on every layer in this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        call_user(fn, self)
        return self

    # State

    def _own_state(self) -> dict[str, Tensor]:
        kept = [name for name, persistable in self._persistent_buffers.items() if persistable]
        return self._parameters | {name: getattr(self, name) for name in kept}

    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
    ) -> dict[str, Tensor]:
        """The parameters and persistable buffers themselves, not copies, by attribute path."""
        result = {} if destination is None else destination
        for path, tensor in self._members(Layer._own_state, "", include_sublayers, False):
            result[structured_name_prefix + path] = tensor
        return result

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy tensors or arrays into place, and return the keys (missing, unexpected).

        If any shape differs, nothing is changed. A warning names missing keys and likely matches.
        """
        own = self.state_dict()
        if not use_structured_name:
            own = {tensor.name: tensor for tensor in own.values()}
        load_state(own, state_dict)
        missing = [key for key in own if key not in state_dict]
        loaded = {tensor for key, tensor in own.items() if key in state_dict}
        if unchanged := [key for key in missing if own[key] not in loaded]:  # under any name
            warnings.warn(describe_missing(own, state_dict, unchanged), stacklevel=2)
        return missing, [k for k in state_dict if k not in own]

    set_dict = load_dict = set_state_dict

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Fill the parameters' gradients with zeros, or without `set_to_zero`, make them None."""
        for parameter in self.parameters():
            parameter.clear_gradient(set_to_zero)

    def to(self, device: Any = None, dtype: DTypeLike | None = None, blocking: Any = None) -> Self:
        """Cast the float parameters and buffers in place. The only device is the CPU."""
        if dtype is None and (isinstance(device, np.dtype) or str(device).startswith("float")):
            device, dtype = None, device
        if device is not None and "cpu" not in str(device).lower():
            raise ValueError(f"to: the only device is 'cpu', not {device!r}")
        return self if dtype is None else self.astype(dtype)

    def astype(self, dtype: DTypeLike) -> Self:
        """Cast the float parameters and buffers in place, with their gradients.

        Complex ones stay complex, in the same precision.
        """
        dtype = as_dtype(dtype)
        if dtype.kind != "f":
            raise TypeError(f"a layer can be cast only to a float type, not {dtype.name}")
        with new_state("a layer of another dtype"):
            for tensor in [*self.parameters(), *self.buffers()]:
                for each in (tensor, tensor._grad):
                    if each is not None and each.dtype.kind in DIFFERENTIABLE:
                        wanted = complex_dtype(dtype) if each.is_complex() else dtype
                        each._data = each._data.astype(wanted, copy=False)
        for layer in self.sublayers(include_self=True):
            layer._dtype = dtype.name
        return self

    # Describing

    def full_name(self) -> str:
        """A name that no other layer has, such as "linear_3"."""
        return self._full_name

    def extra_repr(self) -> str:
        """The settings to show when the layer is printed."""
        return ""

    def __repr__(self) -> str:
        settings = self.extra_repr()
        if not self._sub_layers:
            return f"{type(self).__name__}({settings})"
        lines = [settings] if settings else []
        lines += [f"({name}): {layer!r}" for name, layer in self._sub_layers.items()]
        body = "\n".join(lines).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"


@at_once()
def load_state(targets: Mapping[str, Tensor], values: Mapping[str, Any]) -> None:
    """Copy each value into the tensor with the same key, once all are known to fit."""
    given = {key: as_tensor(values[key]) for key in targets if key in values}
    if misfits := {key: x for key, x in given.items() if x.shape != targets[key].shape}:
        raise ValueError(describe_wrong_shapes(targets, misfits))
    for key, value in given.items():
        if value.is_complex() and not targets[key].is_complex():
            dtype = targets[key].dtype
            raise TypeError(f"set_state_dict: `{key}` is {dtype}, but its value is {value.dtype}")
    # Copies first, since a value may itself be one of the targets.
    copies = {key: convert(prim.detach(value), targets[key].dtype) for key, value in given.items()}
    for key, value in copies.items():
        overwrite(targets[key], value)


def _distinct(members: Iterable[tuple[str, Member]]) -> Iterator[tuple[str, Member]]:
    seen = {id(None)}
    for name, member in members:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
