"""A Model as an ONNX file: arguments become inputs, and variables initializers."""

import onnx
from onnx import helper

from dy2stat.program import primitives as prim
from dy2stat.program.file.atomic import PathLike, write_atomically
from dy2stat.program.file.model import Method, Model, Variable, with_suffix
from dy2stat.program.file.nest import distinct
from dy2stat.program.ir import Program, Value
from dy2stat.program.location import ConversionError
from dy2stat.program.onnx.graph import Graph, Wire, element_type
from dy2stat.program.onnx.lowering import RULES, lower_block
from dy2stat.program.simplify import simplify
from dy2stat.program.size_analysis import SizeAnalysis
from dy2stat.program.types import FLOAT32, INT64

OPSET = 18
_LARGEST_FILE = 2**31 - 1


def write_onnx(model: Model, path: PathLike, opset: int = OPSET) -> str:
    """Write `path` + ".onnx", unless it already ends so, and return that name."""
    path = with_suffix(path, ".onnx")
    if sum(variable.array.nbytes for variable in model.variables) > _LARGEST_FILE:
        raise ValueError("an ONNX file holds at most 2 GB of weights: use jit.save for this model")
    exported = to_onnx(model, opset)
    onnx.checker.check_model(exported)
    write_atomically(path, exported.SerializeToString())
    return path


def to_onnx(model: Model, opset: int = OPSET) -> onnx.ModelProto:
    """The model in eval mode. Raises ConversionError, at the user's line, for what ONNX lacks."""
    newest = onnx.defs.onnx_opset_version()
    if not OPSET <= opset <= newest:
        raise ValueError(f"the opset must be from {OPSET} to {newest}, not {opset}")
    method = model.eval
    inputs, outputs = method.input_names, list(method.named_outputs)
    if not outputs:
        raise ValueError("an ONNX model needs an output, and this one returns no tensor")
    _check_real_ports(method)
    program = simplify(method.flattened(), is_lowered=RULES.__contains__)
    _check_stateless(model, program)

    variables = [model.variables[position] for position in method.reads]
    graph = Graph(reserved={*inputs, *outputs, *(variable.name for variable in variables)})
    arguments = [Wire(graph, name, *value.type) for name, value in zip(inputs, program.inputs)]
    weights = [_variable(graph, variable, {*inputs, *outputs}) for variable in variables]
    results = lower_block(graph, program.body, [*arguments, *weights])
    for name, wire in zip(outputs, results):
        graph.append("Identity", [wire], [Wire(graph, name, wire.dtype)])

    used = _names_used(graph.nodes)
    proto = helper.make_graph(
        graph.nodes,
        program.name or "main",
        *_declarations(program, inputs, outputs),
        [initializer for initializer in graph.initializers if initializer.name in used],
    )
    opsets = [helper.make_opsetid("", opset)]
    version = helper.find_min_ir_version_for(opsets)
    return helper.make_model(
        proto, opset_imports=opsets, ir_version=version, producer_name="dy2stat"
    )


def _check_real_ports(method: Method) -> None:
    body = method.program.body
    for value in (*body.params[: len(method.arguments)], *body.results[: len(method.results)]):
        if value.is_complex:
            op = value.producer or next((op for op in body.ops if value in op.operands), None)
            raise ConversionError(
                "the standard ops of ONNX take no complex tensor as an input or an output",
                at=op.location if op else None,
                hint="take real tensors and call as_complex() inside, and return as_real()",
            )


def _check_stateless(model: Model, program: Program) -> None:
    """A graph forgets its writes, which is harmless only if its outputs never read them."""
    method = model.eval
    used = {*program.outputs, *(value for op in program.body.ops for value in op.operands)}
    reads = dict(zip(method.reads, program.inputs[len(method.arguments) :]))
    for position, new in zip(method.writes, method.program.outputs[len(method.results) :]):
        variable = model.variables[position]
        if variable.role != "random" and reads.get(position) in used:
            raise ConversionError(
                f"each call changes `{variable.name}`, and ONNX keeps no state between runs",
                at=new.producer.location if new.producer else None,
                hint="take that state as an argument and return its new value",
            )


def _variable(graph: Graph, variable: Variable, taken: set[str]) -> Wire:
    if variable.role == "random":  # the runtime draws the key, so that runs differ
        draw = graph.node("RandomUniform", shape=[2], dtype=FLOAT32)
        halves = (draw * 2.0**24).cast(INT64) * graph.lift([2**24, 1])
        key: Wire = halves.to("ReduceSum", keepdims=0)
        return key
    name, array = graph.new_name() if variable.name in taken else variable.name, variable.array
    stored = graph.initializer(name, prim.as_real(array) if array.dtype.kind == "c" else array)
    return Wire(graph, stored.name, array.dtype, array.shape)


def _declarations(
    program: Program, inputs: list[str], outputs: list[str]
) -> tuple[list[onnx.ValueInfoProto], list[onnx.ValueInfoProto]]:
    """An input's free size has the name from its InputSpec. An output's has that of its equal."""
    sizes = SizeAnalysis(program.body)
    for value in program.outputs:
        sizes.shape(value)  # which learns the sizes that must be equal
    taken = {name for value in program.inputs for name in value.size_names if name}
    names: dict[int, str] = {}

    def declare(name: str, value: Value) -> onnx.ValueInfoProto:
        shape: list[int | str] = []
        for axis, (size, found) in enumerate(zip(value.shape, sizes.shape(value))):
            own = value.size_name(axis) or distinct(f"{name}_dim{axis}", taken)
            first = names.setdefault(found, own)
            shape.append(size if size is not None else own if value.producer is None else first)
        return helper.make_tensor_value_info(name, element_type(value.dtype), shape)

    return [*map(declare, inputs, program.inputs)], [*map(declare, outputs, program.outputs)]


def _names_used(nodes: list[onnx.NodeProto]) -> set[str]:
    used, pending = set(), list(nodes)
    while pending:
        node = pending.pop()
        used.update(node.input)
        pending += [inner for attribute in node.attribute for inner in attribute.g.node]
    return used
