"""JSON to verified Programs. No rule of a primitive runs before the limits have been checked."""

import reprlib
from collections.abc import Mapping
from typing import Any

from dy2stat.program.file import version1
from dy2stat.program.file.fields import (
    MAX_DEPTH,
    MAX_ELEMENTS,
    MAX_OPS,
    InvalidFile,
    Json,
    check_limit,
    check_shape,
    expect,
    field,
    label,
    pick,
)
from dy2stat.program.ir import Block, Independence, Op, Origin, Program, Value
from dy2stat.program.location import Location
from dy2stat.program.primitive import PRIMITIVES
from dy2stat.program.types import DTYPES, Array, DType, SizeNames, TensorType, is_size_name
from dy2stat.program.verifier import verify


class Decoder:
    def __init__(self, document: Json, arrays: Mapping[str, Array], version: int) -> None:
        self._primitives = PRIMITIVES | version1.RETIRED if version == 1 else PRIMITIVES
        self._arrays = arrays
        self._types = [_type(record) for record in field(document, "types", list)]
        self._locations = [_location(record) for record in field(document, "locations", list)]

    def array(self, name: str) -> Array:
        if name not in self._arrays:
            raise InvalidFile(f"tensor {reprlib.repr(name)} is missing")
        _dtype(self._arrays[name].dtype.name)
        return self._arrays[name]

    def program(self, record: Json) -> Program:
        body = field(record, "body", dict)
        _check_extent(body)
        assumptions = [self._assumption(each) for each in field(record, "assumptions", list)]
        program = Program(self._block(body), label(record, "name"), assumptions)
        try:
            verify(program)
            return version1.migrate(program)
        except (TypeError, ValueError) as error:
            raise InvalidFile(f"its program is inconsistent: {error}") from None

    def _assumption(self, record: Json) -> Independence:
        return Independence(
            field(record, "target", int),
            tuple(expect(other, int, "an input") for other in field(record, "others", list)),
            pick(self._locations, field(record, "location", int), "location"),
        )

    def _block(self, record: Json) -> Block:
        block = Block()
        for param in field(record, "params", list):
            type = pick(self._types, field(param, "type", int), "type")
            block.add_param(type, label(param, "name"), _size_names(param, type))
        values = list(block.params)
        for each in field(record, "ops", list):
            block.ops.append(self._op(each, block, values))
            values += block.ops[-1].results
        block.results = [pick(values, n, "value") for n in field(record, "results", list)]
        return block

    def _op(self, record: Json, block: Block, values: list[Value]) -> Op:
        name, order = field(record, "op", str), field(record, "order", int, 0)
        if name not in self._primitives:
            raise InvalidFile(
                f"it uses the unknown op {reprlib.repr(name)}: if a newer dy2stat wrote it, upgrade"
            )
        if order < 0:
            raise InvalidFile(f"an op has the negative order {order}")
        op = Op(
            self._primitives[name],
            [pick(values, number, "value") for number in field(record, "in", list, [])],
            {key: self._attr(value) for key, value in field(record, "attrs", dict, {}).items()},
            Origin(pick(self._locations, field(record, "at", int), "location"), order),
            [self._block(region) for region in field(record, "regions", list, [])],
        )
        types = [pick(self._types, number, "type") for number in field(record, "out", list, [])]
        op.results = [Value(type, block, op) for type in types]
        return op

    def _attr(self, value: Json) -> Any:
        """Whether the attr suits its primitive is for the verifier to say."""
        if type(value) is list:
            return tuple(_scalar(item) for item in value)
        if type(value) is not dict:
            return _scalar(value)
        if "dtype" in value:
            return _dtype(field(value, "dtype", str))
        return self.array(field(value, "tensor", str))


def _size_names(param: Json, type: TensorType) -> SizeNames:
    names = field(param, "sizes", list, [])
    if names and len(names) != type.ndim:
        raise InvalidFile(f"a {type} cannot have {len(names)} names for its sizes")
    for name, size in zip(names, type.shape):
        if name is not None and (size is not None or not is_size_name(name)):
            raise InvalidFile(f"{reprlib.repr(name)} cannot name a size of a {type}")
    return tuple(names)


def _check_extent(body: Json) -> None:
    pending, count = [(body, 0)], 0
    while pending:
        block, depth = pending.pop()
        ops = field(block, "ops", list)
        count += len(ops)
        check_limit(count, MAX_OPS, "the ops of a program")
        check_limit(depth, MAX_DEPTH, "the nesting of branches and loops")
        pending += [(inner, depth + 1) for op in ops for inner in field(op, "regions", list, [])]


def _scalar(value: Json) -> Json:
    if type(value) in (list, dict):
        raise InvalidFile("a list in an attr can hold only scalars")
    if type(value) is int:
        check_limit(abs(value), MAX_ELEMENTS, "an integer in an attr")
    return value


def _dtype(name: str) -> DType:
    if name not in DTYPES:
        raise InvalidFile(f"dtype {reprlib.repr(name)} is not supported")
    return DTYPES[name]


def _type(record: Json) -> TensorType:
    shape = field(record, "shape", list)
    check_shape(shape)
    return TensorType(_dtype(field(record, "dtype", str)), tuple(shape))


def _location(record: Json) -> Location:
    return Location(label(record, "file"), field(record, "line", int), label(record, "function"))
