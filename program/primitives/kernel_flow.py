"""Control flow for a decomposition that also serves as the numpy kernel."""

from collections.abc import Callable

from dy2stat.program import regions
from dy2stat.program.ir import Value
from dy2stat.program.primitive import Operand


def choose(flag: Operand, then: Callable[[], Operand], otherwise: Callable[[], Operand]) -> Operand:
    """The one result of either function."""
    if not isinstance(flag, Value):
        return then() if flag else otherwise()
    return regions.cond(flag, lambda: [then()], lambda: [otherwise()])[0]


def repeat(
    count: Operand, step: Callable[..., list[Operand]], state: list[Operand]
) -> list[Operand]:
    """The state after `count` steps."""
    if not isinstance(count, Value):
        for _ in range(count):
            state = step(*state)
        return state
    return regions.loop(lambda state, _: (True, step(*state), []), state, limit=count).carries
