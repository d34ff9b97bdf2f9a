"""`jit.load`: a saved model as a Layer."""

from collections.abc import Callable, Sequence
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from dy2stat._core.dispatch import apply
from dy2stat._core.program_call import ProgramFunction
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat._core.traced import TracedNumber
from dy2stat._core.writes import overwrite
from dy2stat._ops.sampling import generator_key, with_leased_key
from dy2stat.jit._binding import bind_arguments
from dy2stat.nn import Layer, Parameter
from dy2stat.program import primitives as prim
from dy2stat.program.file import Method, Model, read_model
from dy2stat.program.file.atomic import PathLike
from dy2stat.program.file.model import decode_model, encode_model
from dy2stat.program.file.nest import Nest, Spliced, distinct, leaves, rebuild
from dy2stat.program.ir import Program


def load(path: PathLike, *, backend: str | None = None) -> "TranslatedLayer":
    """The model that `jit.save` wrote, in eval mode. `path` is the prefix or the file's name.

    It runs no code from the file. One that is missing, damaged, foreign or newer is a ValueError.
    """
    return TranslatedLayer(read_model(path), backend)


class TranslatedLayer(Layer):
    """A loaded model. It can be called, differentiated to any order, trained and saved again.

    Its `state_dict` has the keys of the layer that was saved, and it has that layer's compiled
    methods.
    """

    def __init__(self, model: Model, backend: str | None = None) -> None:
        super().__init__()
        self._saved = _Saved(model, backend)
        self._slots: list[str | None] = []
        taken = {*dir(self), *self._saved.functions}
        for name, array, role, trainable in model.variables:
            slot = None if role == "random" else distinct(name, taken)
            self._slots.append(slot)
            if slot is None:
                continue
            taken.add(slot)
            if role == "parameter":
                self._parameters[slot] = Parameter(array, trainable)
            else:
                self._persistent_buffers[slot] = role == "buffer"
                vars(self)[slot] = wrap(array)
        self.eval()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Takes what the saved function took. Arguments that were no tensors may be left out."""
        return self._call(self._saved.function("forward"), args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if "_saved" in vars(self) and name in self._saved.functions:
            return MethodType(self._saved.functions[name].unbound, self)
        return super().__getattr__(name)

    def _call(self, saved: "_Function", args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        method, function = saved.modes[bool(self.training)]
        arguments = bind_arguments(saved.model.inputs, method, args, kwargs)
        written = dict(zip(self._variables(method.writes), range(-len(method.writes), 0)))
        run: Callable[[Sequence[Tensor]], list[Tensor]] = function
        if generator_key in written and state.trace is None:
            run = with_leased_key(function, written.pop(generator_key))
        results = run([*arguments, *self._variables(method.reads)])
        for variable, position in written.items():
            overwrite(variable, results[position])
        return _arranged(method.outputs, results.__getitem__)

    def program(self) -> Program:
        """The program that a call runs in the current mode."""
        return self._first()[0].program

    def explain(self) -> str:
        """How the latest call in the current mode was run."""
        runner = self._first()[1].latest.latest
        return "not called yet" if runner is None else runner.explain()

    def extra_repr(self) -> str:
        method = self._saved.model.eval
        return ", ".join(f"{n}: {v.type}" for n, v in zip(method.input_names, method.arguments))

    def _first(self) -> tuple[Method, ProgramFunction]:
        return self._saved.function(self._saved.model.name).modes[bool(self.training)]

    def _variables(self, positions: Sequence[int]) -> list[Tensor]:
        parameters, slots = self._parameters, [self._slots[position] for position in positions]
        return [
            parameters[slot]
            if slot in parameters
            else getattr(self, slot)
            if slot
            else generator_key
            for slot in slots
        ]


class _Function:
    """One method of the layer that was saved, in both modes."""

    def __init__(self, model: Model, backend: str | None) -> None:
        self.model = model
        first = ProgramFunction(model.eval.program, backend)
        same = model.train is model.eval
        second = first if same else ProgramFunction(model.train.program, backend)
        self.modes: dict[bool, tuple[Method, ProgramFunction]] = {
            False: (model.eval, first),
            True: (model.train, second),
        }

        def unbound(layer: TranslatedLayer, /, *args: Any, **kwargs: Any) -> Any:
            return layer._call(self, args, kwargs)

        self.unbound = unbound


class _Saved:
    """What never changes, and so is shared by copies of the layer."""

    def __init__(self, model: Model, backend: str | None) -> None:
        self.model, self.backend = model, backend
        self.functions = {each.name: _Function(each, backend) for each in (model, *model.others)}

    def function(self, name: str) -> _Function:
        if name not in self.functions:
            raise NotImplementedError(
                f"this model was saved without `{name}`; its methods are {list(self.functions)}"
            )
        return self.functions[name]

    def __deepcopy__(self, memo: object) -> "_Saved":
        return self

    def __getstate__(self) -> tuple[Any, ...]:
        return encode_model(self.model), self.backend

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        contents, backend = state
        vars(self).update(vars(_Saved(decode_model(*contents), backend)))


def _arranged(nest: Nest, result: Callable[[int], Tensor]) -> Any:
    """The Python value that the saved function returned."""

    def leaf(tag: str, content: Any) -> Any:
        if tag == "choice":
            which = result(content["by"])._read("a result whose kind depends on the path taken")
            return _arranged(content["options"][int(which)], result)
        if tag == "rows":
            count = min(len(result(at)) for _, tag, at in leaves(content) if tag != "constant")
            return Spliced(_arranged(content, partial(row, number)) for number in range(count))
        return result(content) if tag == "tensor" else _number(result(content))

    def row(number: int, position: int) -> Tensor:
        return apply(prim.take, result(position), np.int64(number), axis=0)

    return rebuild(nest, leaf)


def _number(result: Tensor) -> Any:
    if state.trace is None:
        return result._data.item()
    return TracedNumber(state.trace.stand_in(result)._symbol)
