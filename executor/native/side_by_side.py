"""Regions that run at the same time, each on one thread."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dy2stat.executor.native.codegen import deliver, emit_block
from dy2stat.executor.native.memory import Address, Located
from dy2stat.executor.native.region_steps import RegionStep
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import Schedule


class SideBySide(RegionStep):
    """No region faults. They share the frame, but none of its slots and no memory."""

    def describe(self) -> str:
        return f"{len(self.regions)} parts of the batch side by side, each"

    def emit(self, site: Site) -> None:
        unit = replace(site.unit, polls=False)
        arguments = [site.located(value).place for value in self.op.operands]
        outputs, calls = iter(self.outputs), []
        for region in self.regions:
            goals = [site.located(next(outputs)) for _ in region.block.results]
            with unit.memory.apart():
                emit = partial(self._emit_region, region, arguments, goals)
                calls.append(unit.function("region", None, emit, self.no_memory, []))
        with site.in_parallel(len(calls)) as part:
            for number, call in enumerate(calls):
                with site.f.when(site.f.const(number) == part):
                    site.call_unchecked(*call)

    def _emit_region(
        self, region: Schedule, arguments: Sequence[Address], goals: Sequence[Located], site: Site
    ) -> None:
        for goal, result in zip(goals, emit_block(site, region, arguments, goals)):
            deliver(site, goal, result, self.no_memory)
