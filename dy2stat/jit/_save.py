"""`jit.save`: a layer or a function as a Model, with its programs and a snapshot of its tensors."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._ops.sampling import generator_key
from dy2stat.jit._compile import Call
from dy2stat.jit._export import Exported, export
from dy2stat.jit._function import StaticFunction
from dy2stat.jit._input_spec import InputSpec
from dy2stat.jit._load import TranslatedLayer
from dy2stat.nn import Layer, Parameter
from dy2stat.program import primitives as prim
from dy2stat.program.file import Method, Model, Variable, write_model
from dy2stat.program.file.atomic import PathLike
from dy2stat.program.file.encoder import Encoder
from dy2stat.program.file.nest import Nest, distinct, rebuild
from dy2stat.program.ir import Builder, Program, emit


def save(
    layer: Any,
    path: PathLike,
    input_spec: Sequence[Any] | None = None,
    *,
    combine_params: bool = True,
) -> None:
    """Write a layer or a function to the one file `path` + ".dy2stat", which needs no source.

    `input_spec` has an `InputSpec`, an example tensor, a constant or a nest of those for each
    argument. Without it, that of `to_static` is used, or else the types of the latest call.
    An earlier file of that name stays whole until the new one is complete. `combine_params`
    has no effect.
    """
    write_model(snapshot(layer, input_spec), path)


def snapshot(target: Any, input_spec: Sequence[Any] | None, with_train: bool = True) -> Model:
    if not callable(target) or isinstance(target, type):
        raise TypeError(f"only a Layer or a function can be saved, not {target!r}")
    if not isinstance(input_spec, list | tuple | None):
        kind = type(input_spec).__name__
        raise TypeError(f"input_spec must be a list with one entry per argument, not {kind}")
    if input_spec is None and isinstance(target, TranslatedLayer):
        input_spec = _saved_specs(target)
    plain = target.dygraph_function if isinstance(target, StaticFunction) else target
    owner = getattr(plain, "__self__", plain)
    layer = owner if isinstance(owner, Layer) else None
    variables = _Variables(layer)
    with _in_mode(layer, training=False):
        exported = export(target, input_spec)
    first = second = variables.method(exported)
    if layer is not None and with_train:
        try:
            with _in_mode(layer, training=True):
                second = variables.method(export(target, input_spec))
        except Exception as error:  # eval mode alone is still worth shipping
            second = _unavailable(first, error)
    inputs = _named_inputs(target, exported.inputs)
    return Model(inputs, variables.listed(), first, first if _same(first, second) else second)


@contextmanager
def _in_mode(layer: Layer | None, training: bool) -> Iterator[None]:
    if layer is None:
        yield
        return
    before = [(each, each.training) for each in layer.sublayers(include_self=True)]
    (layer.train if training else layer.eval)()
    try:
        yield
    finally:
        for each, was_training in before:
            each.training = was_training


class _Variables:
    """All the state of the layer under its own keys, then whatever else the programs read."""

    def __init__(self, layer: Layer | None) -> None:
        self._positions: dict[Tensor, int] = {}
        self._named: dict[str, Variable] = {}
        self._paths = {} if layer is None else {t: path for path, t in layer.named_buffers()}
        for key, tensor in ({} if layer is None else layer.state_dict()).items():
            self._position(tensor, key, "buffer")

    def listed(self) -> list[Variable]:
        return list(self._named.values())

    def method(self, exported: Exported) -> Method:
        reads, writes = (
            [self._position(tensor, self._paths.get(tensor, ""), "captured") for tensor in tensors]
            for tensors in (exported.captured, exported.written)
        )
        return Method(exported.program, reads, writes, exported.outputs)

    def _position(self, tensor: Tensor, name: str, role: str) -> int:
        if tensor not in self._positions:
            array, trainable = tensor._data, not tensor._stopped
            if tensor is generator_key:
                role, array = "random", np.zeros_like(array)
            elif isinstance(tensor, Parameter) or (trainable and role == "captured"):
                role = "parameter"
            name = distinct(name or tensor._name or role, self._named)
            self._named[name] = Variable(name, array, role, trainable and role == "parameter")
            self._positions[tensor] = len(self._positions)
        return self._positions[tensor]


def _saved_specs(layer: TranslatedLayer) -> list[Any]:
    values = layer.program().inputs

    def spec(_: str, position: int) -> InputSpec:
        value = values[position]
        shape = [value.size_name(axis) or size for axis, size in enumerate(value.shape)]
        return InputSpec(shape, value.dtype, value.name)

    return list(rebuild(layer._saved.model.inputs, spec).values())


def _named_inputs(target: Any, positional: Nest) -> Nest:
    nests = positional["tuple"]
    names = Call(target, tuple(nests), {}).parameters()
    if isinstance(target, TranslatedLayer) and len(target._saved.model.inputs["dict"]) == len(
        nests
    ):
        names = [name for name, _ in target._saved.model.inputs["dict"]]
    return {"dict": [[name, nest] for name, nest in zip(names, nests)]}


def _same(first: Method, second: Method) -> bool:
    encoder = Encoder()
    return first is second or (
        (first.reads, first.writes, first.outputs) == (second.reads, second.writes, second.outputs)
        and encoder.program(first.program) == encoder.program(second.program)
    )


def _unavailable(like: Method, error: Exception) -> Method:
    """A method that raises, so that train mode never silently behaves as eval mode."""
    message = f"the train mode of this model could not be saved: {type(error).__name__}: {error}"
    warnings.warn(message, stacklevel=4)
    with Builder() as builder:
        for value in like.arguments:
            builder.block.add_param(value.type, value.name, value.size_names)
        emit(prim.raise_, [np.True_], prim.raise_attrs(RuntimeError(message)))
    return Method(Program(builder.block, like.program.name), [], [], {"constant": None})
