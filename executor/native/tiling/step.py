"""A stage as one step of the compiled program."""

import math

from dy2stat.executor.native.llvm import Function, Pointer, Value, current_target, pointer
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import Step
from dy2stat.executor.native.threads import parallel
from dy2stat.executor.native.tiling.graph import Load, Node, Product, Uniform
from dy2stat.executor.native.tiling.kernels.tile import ceil_div
from dy2stat.executor.native.tiling.layout import Layout, whole_lines
from dy2stat.executor.native.tiling.lowering import lower
from dy2stat.executor.native.tiling.part import PartEmitter
from dy2stat.executor.native.tiling.rows import shape_of, size_of, work
from dy2stat.executor.native.tiling.schedule import schedule
from dy2stat.executor.native.tiling.stages import Stage, find_stages
from dy2stat.program import ir

_PARTS_PER_THREAD = 4  # so that a thread that falls behind can be relieved
_WORK_PER_THREAD = 100_000  # operations; any less is done before another thread has started
_WORK_PER_SUM = 2000  # operations that a further part must do for each element of its totals


def plan(block: ir.Block, threads: int) -> list[Step]:
    """The steps that run `block`, or parts of it, on tiles of rows."""
    return [TiledStep(stage, threads) for stage in find_stages(block)]


class TiledStep(Step):
    """Its scratch holds each thread's tile, and then each part's share of the totals."""

    def __init__(self, stage: Stage, threads: int) -> None:
        nodes = lower(stage)
        inputs = dict.fromkeys(x for node in nodes if (x := _array_read_by(node)))
        super().__init__(list(inputs), [*stage.stored, *stage.totals])
        self.stage = stage
        self.threads = threads
        self.tasks = schedule(nodes)
        self.layout = Layout(self.tasks, current_target())
        self.parts = self._count_parts()
        self.share_bytes = 0
        self.shares: dict[ir.Value, int] = {}
        for value in stage.totals:
            self.shares[value] = threads * self.layout.size + self.share_bytes
            self.share_bytes += whole_lines(size_of(value) * value.dtype.itemsize)
        self.scratch_bytes = threads * self.layout.size + self.parts * self.share_bytes

    def describe(self) -> str:
        return (
            f"tiled: {len(self.stage.ops)} ops over {self.stage.rows} rows as {len(self.tasks)} "
            f"kernel calls, {self.layout.geometry.height} rows and "
            f"{ceil_div(self.layout.size, 1024)} KiB at a time{', threaded' * (self.parts > 1)}"
        )

    def emit(self, site: Site) -> None:
        f = site.f
        emitter = PartEmitter(f.module, self.layout)
        run_part = emitter.emit(self.tasks, list(self.stage.totals))
        frame = f.stack("int64", len(emitter.words))
        for position, (name, value) in enumerate(emitter.words):
            frame[position] = self._word(site, name, value)
        parts, stride = site.number(self.parts), site.number(self.share_bytes)
        parallel(f, run_part, [frame, site.scratch(), parts], parts, self.threads)
        for value in self.stage.totals:
            shares, size = self._word(site, "shares", value), site.number(size_of(value))
            _add_shares(f, site.address(value), shares, size, parts, stride)

    def _count_parts(self) -> int:
        rows = self.stage.rows
        total = rows * sum(work(op, rows) for op in self.stage.ops)
        summed = sum(size_of(value) for value in self.stage.totals)
        # One thread adds up the shares, so past this many parts that costs more than it saves.
        balance = math.isqrt(total // (4 * summed + 1))
        threads = max(min(self.threads, total // _WORK_PER_THREAD, balance), 1)
        each = min(total // (threads * _WORK_PER_SUM * summed + 1), _PARTS_PER_THREAD)
        tiles: int = ceil_div(rows, self.layout.geometry.height)
        return 1 if threads == 1 else min(threads * max(each, 1), tiles)

    def _word(self, site: Site, name: str, value: ir.Value | None) -> Pointer | Value:
        if value is None:
            numbers = {"rows": self.stage.rows, "share_bytes": self.share_bytes}
            return site.fault_flag() if name == "fault_flag" else site.number(numbers[name])
        if name == "address":
            return site.address(value)
        if name == "shares":
            return site.scratch() + site.number(self.shares[value])
        return site.number(size_of(value) if name == "size" else shape_of(value)[0])


def _array_read_by(node: Node) -> ir.Value | None:
    if isinstance(node, Load | Uniform) and isinstance(node.source, ir.Value):
        return node.source
    return node.weight if isinstance(node, Product) else None


def _add_shares(f: Function, total: Pointer, *arguments: Pointer | Value) -> None:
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
