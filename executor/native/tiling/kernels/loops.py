"""Fused elementwise loops, with any number of results and of sums over rows."""

from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.math import emit_elementwise
from dy2stat.executor.native.tiling.kernels.tile import Geometry, Tile
from dy2stat.executor.native.tiling.nodes import Map, RowConstant, RowSum, TileNode
from dy2stat.executor.native.tiling.ordering import KernelCall
from dy2stat.program.primitive import Primitive


class _Access(Enum):
    """What the loop does with one of its arguments."""

    SCALAR = auto()
    ROW = auto()  # one number for each feature
    COLUMN = auto()  # one number for each row
    LOAD = auto()
    STORE = auto()
    SUM = auto()


class _Instruction(NamedTuple):
    """A step of the loop's body. It holds no address, so like layers share their code."""

    action: Primitive | _Access
    operands: tuple[int, ...] = ()  # the positions of earlier instructions
    attrs: tuple[tuple[str, Hashable], ...] = ()


def emit_loop(tile: Tile, task: KernelCall) -> None:
    width, writes = task.nodes[0].width, set(task.writes)
    code: list[_Instruction] = []
    arguments: list[Pointer] = []
    positions: dict[TileNode, int] = {}

    def access(kind: _Access, argument: Pointer, *operands: int) -> None:
        code.append(_Instruction(kind, operands))
        arguments.append(argument)

    for node in task.nodes:
        for x in node.inputs:
            if x not in positions:
                positions[x] = len(code)
                access(*_source(tile, x, width))
        operands = tuple(positions[x] for x in node.inputs)
        if isinstance(node, RowSum):
            access(_Access.SUM, tile.accumulator(node.target), *operands)
        elif isinstance(node, Map):
            positions[node] = len(code)
            code.append(_Instruction(node.primitive, operands, tuple(node.attrs.items())))
            if node in writes:
                access(_Access.STORE, tile.slot(node), positions[node])
    tile.call(_loop, width, tile.count, tile.fault_flag(), *arguments, code=tuple(code))


def _source(tile: Tile, node: TileNode, width: int) -> tuple[_Access, Pointer]:
    if not isinstance(node, RowConstant):
        return _Access.LOAD if node.width == width else _Access.COLUMN, tile.slot(node)
    return _Access.SCALAR if node.width == 1 else _Access.ROW, tile.address(node.source)


def _loop(
    f: Function,
    geometry: Geometry,
    width: Numeric,
    count: Numeric,
    fault_flag: Pointer,
    *arguments: Pointer,
    code: tuple[_Instruction, ...],
) -> None:
    lanes, height = geometry.lanes, geometry.height
    accesses = [i for i, step in enumerate(code) if isinstance(step.action, _Access)]
    places = dict(zip(accesses, arguments, strict=True))
    scalars = [i for i in accesses if code[i].action is _Access.SCALAR]
    values = {i: places[i].load().splat(lanes) for i in scalars}

    with f.loop(width * height, step=lanes) as loop:
        feature, row = loop.index >> (height.bit_length() - 1), loop.index & (height - 1)
        is_real = f.const_vector(range(lanes), "int32") < (count - row).cast("int32")

        def fault(wrong: Numeric, _error: type[Exception]) -> None:
            with f.when((wrong & is_real).reduce("or"), rare=True):
                fault_flag.store(1)

        for i, (action, operands, attrs) in enumerate(code):
            inputs = [values[position] for position in operands]
            if isinstance(action, Primitive):
                values[i] = emit_elementwise(f, action, dict(attrs), inputs, fault)
            elif action is _Access.ROW:
                values[i] = places[i][feature].splat(lanes)
            elif action is _Access.COLUMN:
                values[i] = (places[i] + row).load(lanes)
            elif action is _Access.LOAD:
                values[i] = (places[i] + loop.index).load(lanes)
            elif action is _Access.STORE:
                (places[i] + loop.index).store(inputs[0])
            elif action is _Access.SUM:
                total = places[i] + feature * lanes
                total.store(total.load(lanes) + f.select(is_real, inputs[0], 0))
