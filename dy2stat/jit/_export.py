"""Traces a function or a layer into a program that stands on its own, for saving."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from dy2stat._core.state import recording
from dy2stat._core.tensor import Tensor
from dy2stat._tracer.callbacks.lessons import Lessons
from dy2stat._tracer.merging.forms import Form, Freezer, Leaf, Stack, Tree, Union, describe
from dy2stat._tracer.merging.live import Live
from dy2stat._tracer.merging.values import Text
from dy2stat._tracer.state.places import TensorState
from dy2stat._tracer.state.records import Callbacks
from dy2stat._tracer.tracer import TRACING, Tracer
from dy2stat.jit._compile import OPAQUE, Call, admit_call, run_converted, until_traced
from dy2stat.jit._epilogue import Epilogue
from dy2stat.jit._errors import without_our_frames
from dy2stat.jit._function import StaticFunction
from dy2stat.jit._input_spec import InputSpec, example, map_nest
from dy2stat.program import primitives as prim
from dy2stat.program.file.nest import SCALARS, Nest
from dy2stat.program.ir import Program, Value
from dy2stat.program.location import ConversionError
from dy2stat.program.simplify import simplify
from dy2stat.program.types import DIFFERENTIABLE


class Exported(NamedTuple):
    program: Program
    specs: list[InputSpec]
    """The first inputs."""
    captured: list[Tensor]
    """The other inputs."""
    written: list[Tensor]
    """The tensors whose new values are the last outputs."""
    inputs: Nest
    """A tuple of the positional arguments."""
    outputs: Nest


def export(target: Any, input_spec: Sequence[Any] | None = None) -> Exported:
    """Without `input_spec`, the one given to `to_static` is used, or else the last call.

    The sizes that were free in that call stay free, if a program that stands alone allows it.
    """
    given, latest_sizes = known_specs(target) if input_spec is None else (input_spec, {})
    specs = map_nest(_as_spec, tuple(given))
    try:
        with TRACING.held:
            try:
                exported = _export(target, specs, all_trainable=False)
            except ConversionError:
                if not latest_sizes:
                    raise
                specs = map_nest(lambda spec: _at_sizes(spec, latest_sizes), specs)
                exported = _export(target, specs, all_trainable=False)
            return _unfrozen(exported, target, specs) or exported
    except Exception as error:
        raise without_our_frames(error) from error.__cause__


def _unfrozen(frozen: Exported, target: Any, specs: tuple[Any, ...]) -> Exported | None:
    """The same values with gradients for all arguments and parameters, if some had none."""
    flags = [spec.stop_gradient for spec in frozen.specs if spec.dtype.kind in DIFFERENTIABLE]
    if not any([*flags, *(not getattr(x, "trainable", True) for x in frozen.captured)]):
        return None
    try:
        opened = _export(target, specs, all_trainable=True)
    except (ConversionError, ValueError):  # Such as an in-place write to what is now trainable.
        return None
    # The code may have looked at the flags.
    first, second = (
        (str(simplify(each.program)), each.outputs, [*map(id, each.captured)])
        for each in (frozen, opened)
    )
    return opened if first == second else None


def _as_spec(value: Any) -> Any:
    if hasattr(value, "shape") and not isinstance(value, InputSpec):
        return InputSpec.from_tensor(example(value))
    if not isinstance(value, (InputSpec, *SCALARS)):
        kind = "an object" if value is OPAQUE else f"a {type(value).__name__}"
        raise TypeError(
            f"a saved program takes tensors, numbers, strings and containers of them, not {kind}; "
            "save a Layer that holds it, or a function that closes over it"
        )
    return value


def _at_sizes(spec: Any, sizes: Mapping[str, int]) -> Any:
    if not isinstance(spec, InputSpec):
        return spec
    shape = [sizes[size] if isinstance(size, str) else size for size in spec.named_shape]
    return InputSpec(shape, spec.dtype, spec.name, spec.stop_gradient)


def _static_function(target: Any) -> tuple[StaticFunction | None, bool]:
    """And whether its first argument is the instance."""
    function = getattr(target, "forward", target)
    is_bound = isinstance(function, MethodType)
    static = function.__func__ if is_bound else function
    return static if isinstance(static, StaticFunction) else None, is_bound


def has_known_specs(target: Any) -> bool:
    static, _ = _static_function(target)
    return static is not None and (static._options.input_spec, static._latest) != (None, None)


def known_specs(target: Any) -> tuple[Sequence[Any], Mapping[str, int]]:
    """And the sizes of the last call, if it was that which made them free."""
    static, is_bound = _static_function(target)
    if static is not None:
        if static._options.input_spec is not None:
            return static._options.input_spec, {}
        if static._latest is not None:
            args, kwargs = static._latest.signature
            return _positional(static, args, kwargs)[is_bound:], static._latest.latest_sizes
    raise ValueError(
        "the types of the arguments are unknown: pass input_spec, or call the function once"
    )


def _positional(static: StaticFunction, args: Any, kwargs: dict[str, Any]) -> Sequence[Any]:
    if not kwargs:
        return list(args)
    bound = inspect.signature(static.dygraph_function).bind(*args, **kwargs)
    if bound.kwargs:
        bound.apply_defaults()
    if bound.kwargs.keys() & kwargs.keys():
        raise ValueError("a saved program takes its arguments by position: pass input_spec")
    return bound.args


def _export(target: Any, specs: tuple[Any, ...], all_trainable: bool) -> Exported:
    def make(spec: Any) -> Any:
        value = example(spec)
        if all_trainable and isinstance(value, Tensor):
            value._stopped = value.dtype.kind not in DIFFERENTIABLE
        return value

    call = Call(target, map_nest(make, specs), {}, specs)
    name, lessons = call.location.function, Lessons()
    return until_traced(
        lambda strategy: Tracer(name, strategy, Callbacks(None, lessons)),
        lambda tracer: _trace(tracer, call, all_trainable),
    )


def _trace(tracer: Tracer, call: Call, all_trainable: bool) -> Exported:
    tracer.tensors.trains_frozen = all_trainable
    typed = call.typed_tensors()
    with tracer.running(), recording(True):
        admit_call(tracer, call)
        result, _ = run_converted(tracer, call)
        epilogue = Epilogue(tracer, call.location)
        outputs = _output_nest(epilogue, Freezer(tracer)(result), call)
        epilogue.add_tensor_writes()
        epilogue.add_hooks()
        _check_forgets_nothing(tracer, call)
        program = tracer.finish(epilogue.outputs)
    tensors = [given.tensor for given in tracer.inputs if given.tensor is not None]
    positions = {key: position for position, key in enumerate(typed)}
    specs = [
        InputSpec(spec.named_shape, spec.dtype, value.name, spec.stop_gradient)
        for (_, spec), value in zip(typed.values(), program.inputs)
    ]
    written = [given.tensor for given, _ in epilogue.written if given.tensor is not None]
    if any(id(tensor) in typed for tensor in written):
        raise ConversionError(
            "a saved program cannot write to its arguments",
            at=call.location,
            hint="write to a clone(), and return that",
        )
    inputs = _input_nest(call.args, positions)
    return Exported(program, specs, tensors[len(typed) :], written, inputs, outputs)


def _check_forgets_nothing(tracer: Tracer, call: Call) -> None:
    """A saved program has no Python objects, so state that the next call would read is refused."""
    for place, old in tracer.journal.written().items():
        is_grad = isinstance(place, TensorState) and place.key == "_grad"
        is_read = (
            tracer.outside(place.owner) is not None
            if is_grad
            else place in tracer.guards.read_places
        )
        if is_read and not place.holds(old):
            what = "a `.grad`" if is_grad else place.label or f"`{place.key}`"
            raise ConversionError(
                f"each call changes {what} for the next, which a saved program cannot do",
                at=call.location,
                hint="pass that state in and return it, or keep it in a buffer and use set_value()",
            )


def _input_nest(value: Any, positions: dict[int, int]) -> Nest:
    if isinstance(value, Tensor):
        return {"tensor": positions[id(value)]}
    if isinstance(value, dict):
        return {"dict": [[key, _input_nest(item, positions)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: [_input_nest(item, positions) for item in value]}
    return {"constant": value}


def _output_nest(
    epilogue: Epilogue, form: Form, call: Call, columns: Iterator[Value] | None = None
) -> Nest:
    """Inside the item of a list that grew in a loop, each open leaf takes one of `columns`."""

    def inner(part: Form) -> Nest:
        return _output_nest(epilogue, part, call, columns)

    if isinstance(form, Leaf) and (form.symbol or form.is_open):
        tag = "number" if form.is_number else "tensor"
        if columns is not None:
            column = next(columns)
            return {tag: epilogue.output(prim.detach(column) if form.stop_gradient else column)}
        if form.symbol:
            return {tag: epilogue.leaf_output(form.symbol)}
    if isinstance(form, Stack):
        return {"rows": _output_nest(epilogue, form.item, call, iter(form.columns or ()))}
    if isinstance(form, Union) and form.tag is not None:
        return {"choice": {"by": epilogue.output(form.tag), "options": [*map(inner, form.options)]}}
    if isinstance(form, Tree):
        layout, parts = form.layout, [*map(inner, form.parts)]
        if issubclass(layout.kind, list | tuple):
            return {"list" if issubclass(layout.kind, list) else "tuple": parts}
        keys = layout.fields if layout.keys is None else layout.keys
        if layout.kind not in (Text, Live) and all(isinstance(key, SCALARS) for key in keys):
            return {"dict": [[key, part] for key, part in zip(keys, parts)]}
    value = form.value.item() if isinstance(form.value, np.generic) else form.value
    if type(value) in SCALARS:
        return {"constant": value}
    raise ConversionError(
        f"a saved program cannot return {describe(form)}",
        at=call.location,
        hint="return tensors, numbers, strings and None, in lists, tuples and dicts",
    )
