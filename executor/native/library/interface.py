"""What a C program sees of a model, and the one program that runs behind that."""

from dataclasses import dataclass
from typing import NamedTuple

from dy2stat.executor.native.library.float16 import widened, without_float16
from dy2stat.program.file import Model, Variable
from dy2stat.program.ir import Builder, Program, Value, literal
from dy2stat.program.location import UNKNOWN, ConversionError
from dy2stat.program.regions import Replay
from dy2stat.program.size_analysis import SizeAnalysis
from dy2stat.program.types import Array, SizeNames, TensorType, type_of

MOST_AXES = 8


class Port(NamedTuple):
    """An array that crosses the boundary. `size_names` has an entry for each axis."""

    name: str
    type: TensorType
    size_names: SizeNames

    def __str__(self) -> str:
        sizes = zip(self.type.shape, self.size_names)
        shown = (name or "?" if size is None else str(size) for size, name in sizes)
        return f"{self.type.dtype.name}[{', '.join(shown)}]"


@dataclass
class Interface:
    """`program` takes the inputs, the state and the weights, and gives the outputs and new state.

    The state is the variables that a call both reads and writes, which a context keeps.
    """

    inputs: list[Port]
    outputs: list[Port]
    state: list[Variable]
    weights: list[Array]
    program: Program

    @property
    def state_ports(self) -> list[Port]:
        return [Port(x.name, type_of(x.array), (None,) * x.array.ndim) for x in self.state]

    @property
    def random_state(self) -> int | None:
        """The position in `state` of the generator's key, if the model draws."""
        return next((i for i, each in enumerate(self.state) if each.role == "random"), None)


def interface_of(model: Model) -> Interface:
    method = model.eval
    state = [position for position in method.reads if position in method.writes]
    weights = [position for position in method.reads if position not in method.writes]
    with Builder() as builder:
        block = builder.block
        arguments = block.add_params_like(method.arguments)
        variables = {i: block.add_param(type_of(model.variables[i].array)) for i in state + weights}
        reads = [variables[position] for position in method.reads]
        results = Replay().block(method.program.body, [*arguments, *reads])
        sources = method.named_outputs.values()
        outputs = [results[x] if isinstance(x, int) else literal(x) for x in sources]
        written = dict(zip(method.writes, results[len(method.results) :]))
        block.results = [*outputs, *(written[position] for position in state)]
    program = Program(block, method.program.name)
    names = method.input_names
    interface = Interface(
        [
            _port(name, x, tuple(map(x.size_name, range(x.ndim))))
            for name, x in zip(names, arguments)
        ],
        _output_ports(program, dict(zip(method.named_outputs, outputs))),
        [model.variables[position] for position in state],
        [widened(model.variables[position].array) for position in weights],
        without_float16(program, len(weights)),
    )
    for variable, value in zip(interface.state, block.results[len(outputs) :]):
        _port(variable.name, value, ())
    return interface


def _output_ports(program: Program, outputs: dict[str, Value]) -> list[Port]:
    analysis = SizeAnalysis(program.body)
    named = {
        size: x.size_name(axis)
        for x in program.inputs
        for axis, size in enumerate(analysis.shape(x))
    }
    return [_port(name, x, tuple(map(named.get, analysis.shape(x)))) for name, x in outputs.items()]


def _port(name: str, value: Value, size_names: SizeNames) -> Port:
    if value.ndim > MOST_AXES:
        raise ConversionError(
            f"`{name}` has {value.ndim} axes, and an array of a C library has at most {MOST_AXES}",
            at=value.producer.location if value.producer else UNKNOWN,
            hint="pass it with fewer axes, and reshape it inside the model",
        )
    return Port(name, value.type, size_names)
