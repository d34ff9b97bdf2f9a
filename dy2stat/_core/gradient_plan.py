"""How a plain backward pass goes through a compiled call, and how much the call does for it ahead.

Training repeats itself. So a call expects the pass that followed the same call in the last step,
and does that part of it which saves computing the forward values twice.
"""

from collections.abc import Sequence
from typing import NamedTuple

from dy2stat.executor.run import Executable, run_program
from dy2stat.program.gradients import masked_vjp_program
from dy2stat.program.gradients.dependence import positions
from dy2stat.program.gradients.residuals import split_vjp
from dy2stat.program.ir import Program
from dy2stat.program.types import Array

_CALLS_AHEAD = 16  # in one step; each of them holds a set of gradients until the pass comes


class GradientPlan(NamedTuple):
    ahead: Executable
    """Gives the call's results. Then come the gradients, or if there is a `rest`, its residuals."""
    rest: Executable | None
    targets: list[int]  # the input that each gradient is for
    with_mask: list[int]  # the inputs whose gradients' live elements follow the gradients

    def run_ahead(self, inputs: list[Array], cotangents: list[Array]) -> Sequence[Array]:
        return run_program(self.ahead, inputs if self.rest else inputs + cotangents)

    def finish(
        self, inputs: list[Array], cotangents: list[Array], kept: Sequence[Array]
    ) -> Sequence[Array]:
        return run_program(self.rest, [*inputs, *cotangents, *kept]) if self.rest else kept


def plan_gradient(
    program: Program, backend: str, wanted: int, seeded: int, inner: int
) -> GradientPlan | None:
    """A plan for the pass that `backward_function` would make, or None if it would gain nothing."""
    is_wanted = [bool(wanted >> i & 1) for i in range(len(program.inputs))]
    is_seeded = [bool(seeded >> i & 1) for i in range(len(program.outputs))]
    targets, masks_wanted = [*positions(wanted)], [*positions(inner)]
    # The cotangent of a loss is the same in every step, so all can be done ahead.
    if all(program.outputs[position].type.size == 1 for position in positions(seeded)):
        joint, with_mask = masked_vjp_program(
            program, is_wanted, is_seeded, (), masks_wanted, with_outputs=True
        )
        return GradientPlan(Executable(joint, backend), None, targets, with_mask)
    if split := split_vjp(program, is_wanted, is_seeded, masks_wanted):
        halves = Executable(split.forward, backend), Executable(split.backward, backend)
        return GradientPlan(*halves, targets, split.with_mask)
    return None


class Pass(NamedTuple):
    """A backward pass through one call."""

    plan: GradientPlan
    cotangents: list[Array]  # those that the plan needs ahead
    is_steady: bool  # whether the next step is likely to make the same pass
    source: tuple[int, int] | None  # for `loss.backward()`: that result, and the inputs it reached

    def fits(self, plan: GradientPlan, cotangents: list[Array]) -> bool:
        if plan is not self.plan:
            return False
        for expected, given in zip(self.cotangents, cotangents):
            if expected.tobytes() != given.tobytes():
                return False
        return True


class PassHistory:
    """The passes through a function's calls in the last step, by the number of the call."""

    def __init__(self) -> None:
        self._passes: dict[int, Pass] = {}
        self._calls = 0

    def next_call(self) -> tuple[int, Pass | None]:
        """A call that no pass follows, as in an evaluation, expects none the next time."""
        number = self._calls
        self._calls = number + 1
        return number, self._passes.pop(number, None)

    def record(self, number: int, made: Pass) -> None:
        self._calls = 0
        if number < _CALLS_AHEAD:
            self._passes[number] = made
