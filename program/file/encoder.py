"""Programs to JSON. Nothing here knows one primitive from another."""

from collections.abc import Hashable
from typing import Any, TypeVar

import numpy as np

from dy2stat.program.file.fields import MAX_DEPTH, Json, check_limit
from dy2stat.program.ir import Block, Op, Program, Value
from dy2stat.program.location import Location
from dy2stat.program.types import Array, TensorType

Key = TypeVar("Key", bound=Hashable)


def _number(table: dict[Key, int], key: Key) -> int:
    return table.setdefault(key, len(table))


class Encoder:
    """Types, locations and constants are stored once for all the programs of a file."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._types: dict[TensorType, int] = {}
        self._locations: dict[Location, int] = {}
        self._constants: dict[Hashable, int] = {}

    def tables(self) -> dict[str, Json]:
        return {
            "types": [{"dtype": t.dtype.name, "shape": _plain(t.shape)} for t in self._types],
            "locations": [location._asdict() for location in self._locations],
        }

    def program(self, program: Program) -> Json:
        assumptions = [
            {"target": target, "others": list(others), "location": _number(self._locations, at)}
            for target, others, at in program.assumptions
        ]
        return {
            "name": program.name,
            "body": self._block(program.body, 0),
            "assumptions": assumptions,
        }

    def _block(self, block: Block, depth: int) -> Json:
        check_limit(depth, MAX_DEPTH, "the nesting of branches and loops")
        values = [*block.params, *(result for op in block.ops for result in op.results)]
        numbers = {value: number for number, value in enumerate(values)}
        return {
            "params": [
                {"name": value.name, "type": _number(self._types, value.type)}
                | ({"sizes": list(value.size_names)} if value.size_names and not depth else {})
                for value in block.params
            ],
            "ops": [self._op(op, numbers, depth) for op in block.ops],
            "results": [numbers[value] for value in block.results],
        }

    def _op(self, op: Op, numbers: dict[Value, int], depth: int) -> Json:
        optional = {
            "in": [numbers[value] for value in op.operands],
            "out": [_number(self._types, value.type) for value in op.results],
            "attrs": {name: self._attr(value) for name, value in op.attrs.items()},
            "regions": [self._block(region, depth + 1) for region in op.regions],
            "order": op.origin.order,
        }
        record = {"op": op.primitive.name, "at": _number(self._locations, op.location)}
        return record | {name: value for name, value in optional.items() if value}

    def _attr(self, value: Any) -> Json:
        if isinstance(value, np.ndarray):
            key = (value.dtype, value.shape, value.tobytes())
            name = f"constant:{_number(self._constants, key)}"
            self.arrays[name] = value
            return {"tensor": name}
        return {"dtype": value.name} if isinstance(value, np.dtype) else _plain(value)


def _plain(value: Any) -> Json:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
