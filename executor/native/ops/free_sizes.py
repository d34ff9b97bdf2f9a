"""The steps that name, check and forget free sizes."""

from dy2stat.executor.native.runtime.causes import Cause
from dy2stat.executor.native.runtime.sizes import EVALUATE
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import OpStep
from dy2stat.program import primitives as prim
from dy2stat.program.primitive import Primitive
from dy2stat.program.sizes import ops


class BindSize(OpStep):
    """Sets a symbol, and has the sizes and the memory that wait for it worked out."""

    is_barrier = True

    def emit(self, site: Site) -> None:
        tables, symbol = site.unit.memory.sizes, self.op.attrs["symbol"].size
        size = site.address(self.op.operands[0])[0]
        site.fault_if(size < 0)
        site.frame[site.number(tables.word(symbol))] = size
        is_laid_out = site.service(EVALUATE, site.frame, site.number(tables.table_of(symbol)))
        site.fault_if(~is_laid_out, Cause.MEMORY)

    def describe(self) -> str:
        return f"size {self.op.attrs['symbol']}, from line {self.op.location.line}"


class RequireSizes(OpStep):
    is_barrier = True

    def emit(self, site: Site) -> None:
        a, b = map(site.count, self.op.attrs["pair"])
        site.fault_if(a != b)

    def describe(self) -> str:
        return "check that {} == {}".format(*self.op.attrs["pair"])


class ForgetSizes(OpStep):
    takes_empty = True

    def emit(self, site: Site) -> None:
        source, goal = site.buffer(self.op.operands[0]), site.buffer(self.op.result)
        site.f.copy(goal.allocate(source.shape()).cast("uint8"), source.bytes(), source.byte_size())


class WithSizes(OpStep):
    """Keeps fusion from reading a value under two types. It then gives way to an alias."""

    def emit(self, site: Site) -> None:
        raise AssertionError("an alias has no code")


STEPS: dict[Primitive, type[OpStep]] = {
    ops.bind_size: BindSize,
    ops.require_sizes: RequireSizes,
    ops.forget_sizes: ForgetSizes,
    ops.with_sizes: WithSizes,
    prim.as_real: WithSizes,
    prim.as_complex: WithSizes,
}
