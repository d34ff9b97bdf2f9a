"""Fused elementwise loops, with any number of results and of sums over rows."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from dy2stat.executor.native.llvm import Function, Pointer, Value
from dy2stat.executor.native.math import emit_elementwise
from dy2stat.executor.native.tiling.graph import Map, Node, RowSum, Uniform
from dy2stat.executor.native.tiling.kernels.tile import Geometry, Tile
from dy2stat.executor.native.tiling.schedule import Task

_LONGEST_UNROLLED = 48  # instructions; a longer body keeps the processor busy by itself


class _Instruction(NamedTuple):
    """A step of the loop's body. `operands` are the positions of earlier ones."""

    action: Any  # a primitive, or one of the names in `_Body.run`
    operands: tuple[int, ...] = ()
    attrs: tuple[tuple[str, Hashable], ...] = ()


def emit_loop(tile: Tile, task: Task) -> None:
    width, writes = task.nodes[0].width, set(task.writes)
    code: list[_Instruction] = []
    arguments: dict[int, Pointer | Value] = {}
    positions: dict[Node, int] = {}

    def position(node: Node) -> int:
        if node not in positions:
            action, arguments[len(code)] = _source(tile, node, width)
            positions[node] = len(code)
            code.append(_Instruction(action))
        return positions[node]

    for node in task.nodes:
        operands = tuple(map(position, node.inputs))
        if isinstance(node, RowSum):
            arguments[len(code)] = tile.accumulator(node.target)
            code.append(_Instruction("sum", operands))
        elif isinstance(node, Map):
            positions[node] = len(code)
            code.append(_Instruction(node.primitive, operands, tuple(node.attrs.items())))
            if node in writes:
                arguments[len(code)] = tile.slot(node)
                code.append(_Instruction("store", (positions[node],)))
    passed = tile.count, tile.fault_flag(), *arguments.values()
    tile.call(_loop, width, *passed, code=tuple(code))


def _source(tile: Tile, node: Node, width: int) -> tuple[str, Pointer | Value]:
    if not isinstance(node, Uniform):
        return "load" if node.width == width else "load column", tile.slot(node)
    if isinstance(node.source, int | float):
        return "scalar", tile.f.const(node.source, node.dtype)
    address = tile.address(node.source)
    return "load scalar" if node.width == 1 else "load row", address


def _loop(
    f: Function,
    geometry: Geometry,
    width: Value,
    count: Value,
    fault_flag: Pointer,
    *arguments: Any,
    code: tuple[_Instruction, ...],
) -> None:
    body = _Body(f, geometry, count, fault_flag)
    remaining = iter(arguments)
    places: list[Any] = [next(remaining) if isinstance(step.action, str) else None for step in code]
    for i, step in enumerate(code):
        if step.action in ("scalar", "load scalar"):
            scalar = places[i] if step.action == "scalar" else places[i].load()
            places[i] = scalar.splat(geometry.lanes)
    together = 2 if len(code) <= _LONGEST_UNROLLED else 1
    with f.loop(width * geometry.height, step=together * geometry.lanes) as loop:
        body.run(code, places, loop.index, together)


class _Body(NamedTuple):
    f: Function
    geometry: Geometry
    rows: Value
    fault_flag: Pointer

    def run(self, code: tuple[_Instruction, ...], places: list[Any], at: Value, count: int) -> None:
        """Run `code` on `count` vectors of one feature, from element `at` of each slot."""
        lanes, height = self.geometry.lanes, self.geometry.height
        feature, row = at >> height.bit_length() - 1, at & height - 1
        starts = range(0, count * lanes, lanes)
        numbers = self.f.const_vector(range(lanes), "int32") + row.cast("int32")
        masks = [numbers < (self.rows - start).cast("int32") for start in starts]
        values: list[list[Value]] = []
        for (action, operands, attrs), place in zip(code, places):
            inputs = [values[i] for i in operands]
            result: list[Value] = []
            if action in ("scalar", "load scalar"):
                result = [place] * count
            elif action == "load row":
                result = [place[feature].splat(lanes)] * count
            elif action in ("load", "load column"):
                place += at if action == "load" else row
                result = [(place + start).load(lanes) for start in starts]
            elif action == "store":
                for start, vector in zip(starts, inputs[0]):
                    (place + at + start).store(vector)
            elif action == "sum":
                self._add(place + feature * lanes, inputs[0], masks)
            else:
                result = [self._apply(action, dict(attrs), *each) for each in zip(masks, *inputs)]
            values.append(result)

    def _add(self, accumulator: Pointer, vectors: list[Value], masks: list[Value]) -> None:
        first, *rest = [self.f.select(mask, vector, 0) for mask, vector in zip(masks, vectors)]
        accumulator.store(accumulator.load(first.lanes) + sum(rest, first))

    def _apply(self, primitive: Any, attrs: dict[str, Any], mask: Value, *inputs: Value) -> Value:
        def fault(wrong: Value, _error: type[Exception]) -> None:
            with self.f.when((wrong & mask).reduce("or"), rare=True):
                self.fault_flag.store(1)

        return emit_elementwise(self.f, primitive, attrs, inputs, fault)
