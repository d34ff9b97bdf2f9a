"""Schedules in which no step needs Python."""

from dy2stat.executor.native import ops
from dy2stat.executor.native.fallback import Assertion, Interpreted
from dy2stat.executor.native.fourier import UnsizedFft
from dy2stat.executor.native.library import context
from dy2stat.executor.native.library.text import Stream, Writer
from dy2stat.executor.native.linalg.elimination import settle_pivots
from dy2stat.executor.native.linalg.grids import Grid, Loops
from dy2stat.executor.native.linalg.matrix_step import MatrixStep
from dy2stat.executor.native.linalg.routines import ROUTINES
from dy2stat.executor.native.llvm import Numeric, Pointer
from dy2stat.executor.native.ops import plain
from dy2stat.executor.native.runtime import frame
from dy2stat.executor.native.runtime.causes import Cause
from dy2stat.executor.native.runtime.cpython import call_c
from dy2stat.executor.native.schedule import REGION_STEPS, schedule
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import OpStep, Schedule, Step
from dy2stat.program import planar
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op
from dy2stat.program.location import ConversionError
from dy2stat.program.primitive import Primitive
from dy2stat.program.rare_paths import checks_rare_path


def fast_schedule(block: Block, threads: int) -> Schedule:
    """The schedule that Python runs, with native steps in place of the interpreted ones."""
    return _without_python(schedule(block, threads))


def _without_python(steps: Schedule) -> Schedule:
    for position, step in enumerate(steps.steps):
        if isinstance(step, Interpreted | Assertion):
            steps.steps[position] = _plain_step(step.op)
        for region in step.regions:
            _without_python(region)
    return steps


def is_plainly_lowered(primitive: Primitive) -> bool:
    """`ops.is_lowered`, but for the kernels that need their sizes named."""
    return ops.is_lowered(primitive) and primitive not in (planar.interleave, planar.deinterleave)


def plain_schedule(block: Block, threads: int) -> Schedule:
    """A step for each op, which takes any sizes, and faults only where the op is in error."""
    steps = [
        REGION_STEPS[op.primitive](op, [plain_schedule(region, threads) for region in op.regions])
        if op.regions
        else _plain_step(op)
        for op in block.ops
        if op.primitive is not prim.constant
    ]
    return Schedule(block, steps, {})


def _plain_step(op: Op) -> Step:
    if op.primitive is prim.raise_:
        return Assertion(op) if checks_rare_path(op) else _Raise(op)
    if op.primitive is prim.print_:
        return _Print(op)
    if op.primitive is planar.fft:
        return UnsizedFft(op)
    if op.primitive in ROUTINES:
        return (_FinalLU if op.primitive is prim.lu else MatrixStep)(op, 1, needs_vectors=True)
    if op.primitive in plain.KERNELS:
        return ops.General(op, plain.KERNELS[op.primitive])
    if step := ops.general_step(op):
        return step
    raise ConversionError(
        f"the op `{op.primitive.name}` has no native form, so it cannot be in a C library",
        at=op.location,
        hint="give its primitive a `native` rule or a decomposition",
    )


class _FinalLU(MatrixStep):
    """An LU that settles a doubtful pivot itself, since it has no interpreter to fault to."""

    def fail_if(self, site: Site, wrong: Numeric | None) -> None:
        """A factorisation by itself never fails."""

    def emit_one(self, site: Site, grids: list[Grid], workspace: Pointer | None) -> None:
        super().emit_one(site, grids, workspace)
        settle_pivots(Loops(site.f, grids[1].dtype, 1, is_unrolled=False), grids[1])


class _Message(OpStep):
    takes_empty = True

    def write(self, site: Site, stream: Stream, first_field: int, prefix: str = "") -> None:
        words, (start, *texts) = _context(site), self.op.attrs["texts"]
        writer, fields = Writer(site.f, words), self.op.operands[first_field:]
        words[context.STREAM] = int(stream)
        writer.write(prefix + start)
        for value, style, text in zip(fields, self.op.attrs["styles"], texts):
            writer.write_styled(site.buffer(value), style)
            writer.write(text)
        words[context.STREAM] = int(Stream.MESSAGE)


class _Raise(_Message):
    def emit(self, site: Site) -> None:
        attrs = self.op.attrs
        with site.f.when(site.address(self.op.operands[0])[0], rare=True):
            colon = ": " if any(attrs["texts"]) or attrs["styles"] else ""
            self.write(site, Stream.MESSAGE, first_field=1, prefix=attrs["kind"] + colon)
            site.fault(Cause.RAISED)


class _Print(_Message):
    """A print, which is silent if a plan that then faulted has already made it in this run."""

    def emit(self, site: Site) -> None:
        words, attrs = _context(site), self.op.attrs
        words[context.PRINTS_MET] = met = words[context.PRINTS_MET] + 1
        with site.f.when(met > words[context.PRINTS_DONE]):
            words[context.PRINTS_DONE] = met
            self.write(site, Stream.STDERR if attrs["stderr"] else Stream.STDOUT, first_field=0)
            if attrs["flush"]:
                call_c(site.f, "fflush", site.f.const(0), returns="int32")


def _context(site: Site) -> Pointer:
    return site.frame[frame.HOST].to_pointer("int64")
