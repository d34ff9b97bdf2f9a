"""A saved model: its variables, and a program for each of eval and train mode."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dy2stat.program.file import container
from dy2stat.program.file.atomic import PathLike, write_atomically
from dy2stat.program.file.decoder import Decoder
from dy2stat.program.file.encoder import Encoder
from dy2stat.program.file.fields import InvalidFile, Json, field, label, pick
from dy2stat.program.file.nest import Nest, distinct, leaves, rebuild
from dy2stat.program.ir import Builder, Program, Value, literal
from dy2stat.program.regions import Replay
from dy2stat.program.types import COUNT, DTYPES, Array, type_of

SUFFIX = ".dy2stat"
ROLES = ("parameter", "buffer", "captured", "random")


class Variable(NamedTuple):
    """A tensor that the model reads besides its arguments."""

    name: str
    array: Array
    role: str
    trainable: bool = False


@dataclass(frozen=True)
class Method:
    """The program takes the arguments, then `reads`. It returns the outputs, then `writes`."""

    program: Program
    reads: list[int]  # positions in `Model.variables`
    writes: list[int]
    outputs: Nest

    @property
    def arguments(self) -> list[Value]:
        return self.program.inputs[: len(self.program.inputs) - len(self.reads)]

    @property
    def results(self) -> list[Value]:
        return self.program.outputs[: len(self.program.outputs) - len(self.writes)]

    @property
    def input_names(self) -> list[str]:
        names: dict[str, None] = {}
        for position, value in enumerate(self.arguments):
            names[distinct(value.name or f"input_{position}", names)] = None
        return list(names)

    @property
    def named_outputs(self) -> dict[str, int | Array]:
        """The outputs in order, each a position in `results` or a number that never changes.

        They are called `output`, or `output_0` and so on, or by the keys of a dict.
        """
        named: dict[str, int | Array] = {}
        taken = set(self.input_names)
        for path, tag, content in leaves(self.outputs):
            source = np.asarray(content) if tag == "constant" else content
            if tag != "constant" or source.dtype.name in DTYPES:
                is_keyed = path and isinstance(path[0], str) and path[0]
                name = distinct("_".join(map(str, path if is_keyed else ("output", *path))), taken)
                named[name] = source
                taken.add(name)
        return named

    def flattened(self) -> Program:
        """The program with `named_outputs` for its results, and no writes."""
        with Builder() as builder:
            block = builder.block
            params = block.add_params_like(self.program.inputs)
            results = Replay().block(self.program.body, params)
            sources = self.named_outputs.values()
            block.results = [results[x] if isinstance(x, int) else literal(x) for x in sources]
        return Program(block, self.program.name)


@dataclass(frozen=True)
class Model:
    inputs: Nest  # a dict of the function's arguments by name, in order
    variables: list[Variable]
    eval: Method
    train: Method  # the same object, if the mode makes no difference
    name: str = "forward"  # of the layer's method
    others: tuple["Model", ...] = ()  # the layer's other methods, on the same variables
    version: int = container.VERSION  # of the format that it was read from


def write_model(model: Model, path: PathLike) -> None:
    """Write `path` + SUFFIX, unless it already ends so."""
    path = with_suffix(path, SUFFIX)
    with container.blaming("save", path):
        document, arrays = encode_model(model)
        decode_model(document, arrays)  # never replace a good file by one that cannot be loaded
        write_atomically(path, container.pack(container.MODEL, document, arrays))


def read_model(path: PathLike) -> Model:
    """Read the file that `write_model` made of this path, or else the file of just this name."""
    path = _find(os.fspath(path))
    with container.blaming("load", path), container.open_file(path) as file:
        contents, version = container.unpack_with_version(file, container.MODEL)
        return decode_model(*contents, version)


def with_suffix(path: PathLike, suffix: str) -> str:
    path = os.fspath(path)
    if os.path.basename(path) in ("", ".", ".."):
        raise ValueError(f"{path!r} names no file: give a prefix such as 'folder/model'")
    return path if path.endswith(suffix) else path + suffix


def _find(path: str) -> str:
    # Paddle's files come last, so that the error says what they are.
    names = [with_suffix(path, SUFFIX), path, path + ".pdmodel", path + ".json"]
    return next(filter(os.path.isfile, names), names[0])


def encode_model(model: Model) -> container.Contents:
    encoder = Encoder()
    document = _encode_function(model, encoder)
    document["variables"] = [
        {"name": each.name, "role": each.role, "trainable": each.trainable}
        for each in model.variables
    ]
    if model.others:
        document["others"] = [_encode_function(each, encoder) for each in model.others]
    arrays = {variable.name: variable.array for variable in model.variables}
    return container.Contents(document | encoder.tables(), encoder.arrays | arrays)


def _encode_function(model: Model, encoder: Encoder) -> dict[str, Json]:
    methods = {"eval": model.eval} | ({} if model.train is model.eval else {"train": model.train})
    return {
        **({} if model.name == "forward" else {"name": model.name}),
        "inputs": model.inputs,
        "methods": {
            mode: {
                "program": encoder.program(method.program),
                "reads": method.reads,
                "writes": method.writes,
                "outputs": method.outputs,
            }
            for mode, method in methods.items()
        },
    }


def decode_model(
    document: Json, arrays: dict[str, Array], version: int = container.VERSION
) -> Model:
    decoder = Decoder(document, arrays, version)
    variables = [_variable(record, decoder) for record in field(document, "variables", list)]
    if len({variable.name for variable in variables}) < len(variables):
        raise InvalidFile("two variables have the same name")
    records = [document, *field(document, "others", list, [])]
    first, *others = (_function(record, decoder, variables) for record in records)
    if len({each.name for each in (first, *others)}) < len(records):
        raise InvalidFile("two methods have the same name")
    return replace(first, others=tuple(others), version=version)


def _function(record: Json, decoder: Decoder, variables: list[Variable]) -> Model:
    inputs, methods = field(record, "inputs", dict), field(record, "methods", dict)
    first = _method(field(methods, "eval", dict), decoder, variables)
    second = _method(methods["train"], decoder, variables) if "train" in methods else first
    if [value.type for value in first.arguments] != [value.type for value in second.arguments]:
        raise InvalidFile("its eval and train programs take different arguments")
    _check_inputs(inputs, first.arguments)
    name = label(record, "name") if "name" in record else "forward"
    return Model(inputs, variables, first, second, name)


def _variable(record: Json, decoder: Decoder) -> Variable:
    name, role = label(record, "name"), label(record, "role")
    variable = Variable(name, decoder.array(name), role, field(record, "trainable", bool))
    if role not in ROLES:
        raise InvalidFile(f"variable {name} has the unknown role '{role}'")
    if role == "random" and type_of(variable.array) != COUNT:
        raise InvalidFile(f"the random state must be {COUNT}, not {type_of(variable.array)}")
    return variable


def _method(record: Json, decoder: Decoder, variables: list[Variable]) -> Method:
    program = decoder.program(field(record, "program", dict))
    reads, writes = field(record, "reads", list), field(record, "writes", list)
    for positions, values in ((reads, program.inputs), (writes, program.outputs)):
        if len(positions) > len(values):
            raise InvalidFile("its program has too few inputs or outputs for its variables")
        for position, value in zip(positions, values[len(values) - len(positions) :]):
            name, array, *_ = pick(variables, position, "variable")
            if not value.type.admits(type_of(array)):
                raise InvalidFile(
                    f"variable {name} is {type_of(array)}, but its program needs {value.type}"
                )
    method = Method(program, reads, writes, field(record, "outputs", dict))
    _check_outputs(method.outputs, method.results)
    return method


def _check_inputs(inputs: Nest, arguments: Sequence[Value]) -> None:
    positions: list[int] = []

    def leaf(tag: str, position: Json) -> None:
        _check_leaf(tag, position, arguments)
        positions.append(position)

    named = rebuild(inputs, leaf)
    if type(named) is not dict or any(type(name) is not str for name in named):
        raise InvalidFile("its inputs must be a dict of named arguments")
    if len(named) < len(inputs["dict"]) or sorted(positions) != list(range(len(arguments))):
        raise InvalidFile("its inputs do not name each argument of the program once")


def _check_outputs(outputs: Nest, results: Sequence[Value]) -> None:
    def leaf(tag: str, content: Json) -> None:
        if tag == "rows":
            rebuild(content, lambda tag, position: _check_leaf(tag, position, results, stacked=1))
            if all(tag == "constant" for _, tag, _ in leaves(content)):
                raise InvalidFile("rows must hold an output")
        elif tag == "choice":
            if pick(results, field(content, "by", int), "input or output").type != COUNT:
                raise InvalidFile(f"a choice must be made by an {COUNT}")
            rebuild({"list": field(content, "options", list)}, leaf)
        else:
            _check_leaf(tag, content, results)

    try:
        rebuild(outputs, leaf)
    except RecursionError:
        raise InvalidFile("its outputs are nested too deeply") from None


def _check_leaf(tag: str, position: Json, values: Sequence[Value], stacked: int = 0) -> None:
    if tag not in ("tensor", "number"):
        raise InvalidFile(f"a nest has the unknown tag {tag[:20]!r}")
    value = pick(values, position, "input or output")
    if value.ndim < stacked or (tag == "number" and value.ndim > stacked):
        raise InvalidFile(f"a {value.type} cannot stand for this {tag}")
