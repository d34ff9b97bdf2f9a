"""`jit.save`: a layer or a function as a Model, with its programs and a snapshot of its tensors."""

import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._ops.sampling import generator_key
from dy2stat.distributed._data_parallel import DataParallel
from dy2stat.jit._export import Exported, has_known_specs
from dy2stat.jit._function import StaticFunction, dynamic_form
from dy2stat.jit._input_spec import InputSpec
from dy2stat.jit._load import TranslatedLayer
from dy2stat.jit._selection import OutputSpec, export_part
from dy2stat.nn import Layer, Parameter
from dy2stat.program import primitives as prim
from dy2stat.program.file import Method, Model, Variable, write_model
from dy2stat.program.file.atomic import PathLike
from dy2stat.program.file.encoder import Encoder
from dy2stat.program.file.nest import distinct, rebuild
from dy2stat.program.ir import Builder, Program, emit


def save(
    layer: Any,
    path: PathLike,
    input_spec: Sequence[Any] | None = None,
    *,
    output_spec: OutputSpec | None = None,
    skip_forward: bool = False,
    combine_params: bool = True,
    clip_extra: bool = True,
    skip_prune_program: bool = False,
    with_hook: bool = True,
) -> None:
    """Write a layer or a function to the one file `path` + ".dy2stat", which needs no source.

    `input_spec` has an `InputSpec`, an example tensor, a constant or a nest of those for each
    argument. Without it, that of `to_static` is used, or else the types of the latest call.
    `output_spec` keeps some results: entries of the compiled function's `outputs`, or positions.
    A layer's other compiled methods are saved too, or with `skip_forward` only they.
    An earlier file of that name stays whole until the new one is complete. The last four
    arguments have no effect.
    """
    saver = _Saver(layer)
    is_loaded = isinstance(saver.target, TranslatedLayer)
    has_forward = not is_loaded or "forward" in saver.target._saved.functions
    models = []
    if has_forward and not skip_forward:
        models.append(saver.function("forward", input_spec, output_spec))
    for name in saver.other_methods():
        try:
            models.append(saver.function(name))
        except Exception as error:
            if not models:
                raise
            problem = f"the method `{name}` could not be saved: {type(error).__name__}: {error}"
            warnings.warn(problem, stacklevel=2)
    if not models:
        raise ValueError(
            "with skip_forward there is nothing to save: give another method to_static with an "
            "input_spec, or call it once"
        )
    first, *others = (replace(each, variables=saver.variables.listed()) for each in models)
    write_model(replace(first, others=tuple(others)), path)


def snapshot(target: Any, input_spec: Sequence[Any] | None, with_train: bool = True) -> Model:
    """A function, or the `forward` of a layer."""
    return _Saver(target).function("forward", input_spec, with_train=with_train)


class _Saver:
    """Makes a Model of each function, and numbers their variables together."""

    def __init__(self, target: Any) -> None:
        if not callable(target) or isinstance(target, type):
            raise TypeError(f"only a Layer or a function can be saved, not {target!r}")
        self.target = target._layers if isinstance(target, DataParallel) else target
        plain = dynamic_form(self.target)
        owner = getattr(plain, "__self__", plain)
        self.layer = owner if isinstance(owner, Layer) else None
        self.variables = SavedVariables(self.layer)

    def other_methods(self) -> list[str]:
        """The methods of a layer that are compiled, and whose arguments' types are known."""
        target = self.target
        if isinstance(target, TranslatedLayer):
            names = [*target._saved.functions]
        else:
            names = [
                name
                for name in (dir(target) if target is self.layer else ())
                if isinstance(inspect.getattr_static(target, name, None), StaticFunction)
                and has_known_specs(getattr(target, name))
            ]
        return [name for name in names if name != "forward"]

    def function(
        self,
        name: str,
        input_spec: Sequence[Any] | None = None,
        output_spec: OutputSpec | None = None,
        with_train: bool = True,
    ) -> Model:
        if not isinstance(input_spec, list | tuple | None):
            kind = type(input_spec).__name__
            raise TypeError(f"input_spec must be a list with one entry per argument, not {kind}")
        function = self.target if name == "forward" else getattr(self.target, name)
        saved = _saved_specs(self.target, name) if isinstance(self.target, TranslatedLayer) else {}
        if input_spec is None and isinstance(self.target, TranslatedLayer):
            input_spec = [*saved.values()]
        with _in_mode(self.layer, training=False):
            exported, names = export_part(function, input_spec, output_spec)
        first = second = self.variables.method(exported)
        if self.layer is not None and with_train:
            try:
                with _in_mode(self.layer, training=True):
                    second = self.variables.method(
                        export_part(function, input_spec, output_spec)[0]
                    )
            except Exception as error:  # eval mode alone is still worth shipping
                second = _unavailable(first, error)
        pairs = zip(saved if len(saved) == len(names) else names, exported.inputs["tuple"])
        inputs = {"dict": [[*pair] for pair in pairs]}
        second = first if _same(first, second) else second
        return Model(inputs, self.variables.listed(), first, second, name)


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


class SavedVariables:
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


def _saved_specs(layer: TranslatedLayer, name: str) -> dict[str, Any]:
    model = layer._saved.function(name).model
    values = model.eval.arguments

    def spec(_: str, position: int) -> InputSpec:
        value = values[position]
        shape = [value.size_name(axis) or size for axis, size in enumerate(value.shape)]
        return InputSpec(shape, value.dtype, value.name)

    return dict(rebuild(model.inputs, spec))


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
