"""A stage as one step of the compiled program."""

import itertools

from dy2stat.executor.native.llvm import Function, Numeric, Pointer, current_target, pointer
from dy2stat.executor.native.memory import aligned
from dy2stat.executor.native.packing import Packing
from dy2stat.executor.native.rounding import ceil_div
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import Step
from dy2stat.executor.native.tiling.graph_builder import lower
from dy2stat.executor.native.tiling.nodes import Load, RowConstant, TileNode, WeightMatmul
from dy2stat.executor.native.tiling.ordering import schedule
from dy2stat.executor.native.tiling.part import PartEmitter, Shares
from dy2stat.executor.native.tiling.row_analysis import work
from dy2stat.executor.native.tiling.scratch import Scratch
from dy2stat.executor.native.tiling.stages import Stage, find_stages
from dy2stat.program import ir
from dy2stat.program.sizes import greatest, isqrt, least, typical

_PARTS_PER_THREAD = 4  # so that a thread that falls behind can be relieved
_WORK_PER_THREAD = 100_000  # operations; any less is done before another thread has started
_WORK_PER_SUM = 2000  # operations that a further part must do for each element of its totals


def plan(block: ir.Block, threads: int) -> list[Step]:
    """The steps that run `block`, or parts of it, on tiles of rows."""
    steps = [TiledStep(stage, threads) for stage in find_stages(block)]
    _pack_kept_values(steps)
    return list(steps)


def _pack_kept_values(steps: list["TiledStep"]) -> None:
    """Leave a value in the tiles' own layout, where all stages that use it agree on that."""
    heights: dict[ir.Value, set[int]] = {x: set() for step in steps for x in step.stage.kept}
    for step in steps:
        for x in heights.keys() & (*step.inputs, *step.outputs):
            heights[x].add(step.layout.geometry.height)
    for step in steps:
        step.packed = {
            x: Packing(step.layout.geometry.height, width)
            for x in (*step.inputs, *step.outputs)
            if len(heights.get(x, ())) == 1 and (width := x.static_size // step.stage.rows) > 1
        }


class TiledStep(Step):
    """The step's scratch holds each thread's tile, and then each part's share of the totals."""

    def __init__(self, stage: Stage, threads: int) -> None:
        nodes = lower(stage)
        inputs = dict.fromkeys(x for node in nodes if (x := _array_read_by(node)))
        super().__init__(list(inputs), [*stage.stored, *stage.totals])
        self.stage = stage
        self.threads = threads
        self.tasks = schedule(nodes)
        self.layout = Scratch(self.tasks, current_target())
        self.parts = self._count_parts()
        sizes = [aligned(value.static_size * value.dtype.itemsize) for value in stage.totals]
        offsets = itertools.accumulate(sizes, initial=threads * self.layout.size)
        self.shares = Shares(dict(zip(stage.totals, offsets)), sum(sizes))
        self.scratch_bytes = threads * self.layout.size + self.parts * self.shares.stride

    def describe(self) -> str:
        threaded = ", threaded" if typical(self.parts) > 1 else ""
        return (
            f"tiled: {len(self.stage.ops)} ops over {self.stage.rows} rows as {len(self.tasks)} "
            f"kernel calls, {self.layout.geometry.height} rows and "
            f"{ceil_div(self.layout.size, 1024)} KiB at a time{threaded}"
        )

    def emit(self, site: Site) -> None:
        parts, stride = site.number(self.parts), site.number(self.shares.stride)
        emitter = PartEmitter(site, self.layout, self.shares, self.packed)
        emitter.launch(self.tasks, self.stage.rows, parts, self.threads)
        for value, offset in self.shares.offsets.items():
            first, size = site.scratch() + site.number(offset), site.number(value.static_size)
            _add_shares(site.f, site.address(value), first, size, parts, stride)

    def _count_parts(self) -> int:
        rows = self.stage.rows
        total = rows * sum(work(op, rows) for op in self.stage.ops)
        summed = sum(value.static_size for value in self.stage.totals)
        # One thread adds up the shares, so past this many parts that costs more than it saves.
        balance = isqrt(total // (4 * summed + 1))
        threads = greatest(least(least(self.threads, total // _WORK_PER_THREAD), balance), 1)
        each = least(total // (threads * _WORK_PER_SUM * summed + 1), _PARTS_PER_THREAD)
        tiles = ceil_div(rows, self.layout.geometry.height)
        most = least(threads * greatest(each, 1), tiles)
        return 1 + least(threads - 1, 1) * (most - 1)


def _array_read_by(node: TileNode) -> ir.Value | None:
    if isinstance(node, Load | RowConstant):
        return node.source
    return node.weight if isinstance(node, WeightMatmul) else None


def _add_shares(f: Function, total: Pointer, *arguments: Pointer | Numeric) -> None:
    """Add up the parts' shares in their order, which makes the result repeatable."""
    g = f.module.function("add_shares", [total.type, pointer(), "int64", "int64", "int64"])
    goal, shares, size, parts, stride = g.params
    lanes = g.target.lanes(total.dtype)
    with g.loop(size, step=lanes) as element:  # a share is padded to whole vectors
        with g.loop(parts, carry=[g.const(0, total.dtype, lanes)]) as part:
            share = (shares + part.index * stride).cast(total.dtype)
            part.next(part.carried[0] + (share + element.index).load(lanes))
        (goal + element.index).store(part.results[0], g.first_lanes(size - element.index, lanes))
    f.call(g.finish(), total, *arguments)
