"""Chooses the height of a tile, and lays out the memory of the thread that works on it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from dy2stat.executor.native.llvm import Target
from dy2stat.executor.native.memory import aligned
from dy2stat.executor.native.runtime.frame import ALIGNMENT
from dy2stat.executor.native.tiling.kernels.interleaving import row_major
from dy2stat.executor.native.tiling.kernels.sums import (
    Accumulator,
    outer_accumulator,
    row_accumulator,
)
from dy2stat.executor.native.tiling.kernels.tile import Geometry
from dy2stat.executor.native.tiling.nodes import (
    Load,
    Map,
    OuterSum,
    RowConstant,
    RowSum,
    Scatter,
    Store,
    TileNode,
)
from dy2stat.executor.native.tiling.ordering import KernelCall
from dy2stat.program.ir import Value

_VECTORS = 4  # per feature; with fewer, weights and accumulators are fetched for too little work


class Scratch:
    """Offsets in bytes: first the slots, then room for staging, then the accumulators."""

    def __init__(self, tasks: Sequence[KernelCall], target: Target) -> None:
        self.geometry = _choose_geometry(tasks, target)
        self.slots, self.staging = _assign_slots(tasks, self.geometry.height)
        self.accumulators = _choose_accumulators(tasks, self.geometry)
        self.size = self.sums = self.staging + aligned(max(self._staged(tasks), default=0))
        self.offsets: dict[Value, int] = {}
        for value, accumulator in self.accumulators.items():
            self.offsets[value] = self.size
            self.size += aligned(accumulator.size * value.dtype.itemsize)

    def _staged(self, tasks: Sequence[KernelCall]) -> Iterator[int]:
        for task in tasks:
            node = task.nodes[0]
            feature_bytes = self.geometry.height * node.dtype.itemsize
            if isinstance(node, Load | Store | Scatter):
                yield row_major(node.width, self.geometry).padded * feature_bytes
            elif isinstance(node, OuterSum):
                accumulator = self.accumulators[node.target]
                terms = min(len(task.nodes), accumulator.batch(self.geometry, node.dtype.itemsize))
                yield terms * accumulator.form.padded * feature_bytes


def _choose_geometry(tasks: Sequence[KernelCall], target: Target) -> Geometry:
    widths: Counter[str] = Counter({"float32": 0})
    for task in tasks:
        for node in task.nodes:
            if node.dtype.kind == "f":
                widths[node.dtype.name] += node.width
    lanes = target.lanes(max(widths, key=widths.__getitem__))
    return Geometry(lanes, _VECTORS, target.registers)


def _choose_accumulators(
    tasks: Sequence[KernelCall], geometry: Geometry
) -> dict[Value, Accumulator]:
    accumulators: dict[Value, Accumulator] = {}
    passes: dict[Value, list[KernelCall]] = defaultdict(list)
    for task in tasks:
        for node in task.nodes:
            if isinstance(node, RowSum):
                accumulators[node.target] = row_accumulator(node.width, geometry)
        if isinstance(first := task.nodes[0], OuterSum):
            passes[first.target].append(task)
    for value, group in passes.items():
        terms = sum(len(task.nodes) for task in group) / len(group)
        accumulators[value] = outer_accumulator(group[0].nodes[0], terms, geometry)
    return accumulators


def _assign_slots(tasks: Sequence[KernelCall], height: int) -> tuple[dict[TileNode, int], int]:
    """The offset of each node in a tile of `height` rows, and the size of the tile, in bytes."""
    last_reader = {x: task for task in tasks for x in task.reads}
    offsets: dict[TileNode, int] = {}
    free: dict[tuple[int, int], list[int]] = defaultdict(list)
    end = 0

    def kind(node: TileNode) -> tuple[int, int]:
        return node.width, node.dtype.itemsize

    for task in tasks:
        dying = {
            x: None for x in task.reads if last_reader[x] is task and type(x) is not RowConstant
        }
        writes = set(task.writes)
        for node in task.nodes:
            if isinstance(node, Map | RowSum):
                # A loop reads each element once, so it may write over what it has read.
                for x in node.inputs:
                    if x in dying and x.width == node.width:
                        del dying[x]
                        free[kind(x)].append(offsets[x])
            if node in writes and free[kind(node)]:
                offsets[node] = free[kind(node)].pop()  # the latest is the likeliest to be in cache
            elif node in writes:
                offsets[node] = end
                # An odd number of cache lines keeps the streams of a loop in different sets.
                end += aligned(node.width * height * node.dtype.itemsize) | ALIGNMENT
        for x in dying:
            free[kind(x)].append(offsets[x])
    return offsets, end
