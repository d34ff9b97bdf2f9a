"""Groups tiled ops into stages: one pass over the rows each."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from dy2stat.executor.native.tiling.chains import Chains
from dy2stat.executor.native.tiling.row_analysis import work
from dy2stat.executor.native.tiling.totals import gather_terms
from dy2stat.program import primitives as prim
from dy2stat.program.blocks import readers_in
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.sizes import has_outgrown, typical

_CHEAP_TO_REPEAT = 16  # operations per element, against a store and a load of it
_MOST_KEPT_BYTES = 16 << 20  # between stages; any more would have to come back from main memory
_MOST_REPEATED_WORK = 2  # times the work without repeats
_MOST_REPEATING_STAGES = 16


@dataclass
class Stage:
    rows: int
    ops: list[Op] = field(default_factory=list)  # each after its operands; others' may repeat here
    stored: list[Value] = field(default_factory=list)
    kept: list[Value] = field(default_factory=list)  # of those, the ones that only stages read
    totals: dict[Value, list[Op]] = field(default_factory=dict)  # each is the sum of these ops


def find_stages(block: Block) -> list[Stage]:
    """The stages of `block`. Its sums of totals are reassociated in place, to suit them."""
    users, stages, ordered = readers_in(block), [], []
    for _, run in itertools.groupby(block.ops, key=lambda op: op.has_effect):
        ops = list(run)
        chains = Chains(ops, users)
        if chains.tiled:
            chains = _better_timing(chains)
            ops, totals = gather_terms(ops, chains)
            stages += _cheapest_division(chains, totals)
        ordered += ops
    block.ops[:] = ordered
    return stages


def _better_timing(chains: Chains) -> Chains:
    """Run ops as late as they can, if that is cheaper: a loss then shares its gradients' stage."""
    if not any(chains.round[op] for op in chains.tiled):
        return chains
    totals, keeps = chains.totals(), _costly(chains).__contains__

    def cost(option: Chains) -> int:
        stages = _divide(option, totals, keeps)
        stored = sum(typical(x.static_size) for stage in stages for x in stage.stored)
        return _total_work(stages) + _CHEAP_TO_REPEAT * stored

    return min(chains, chains.delayed(), key=cost)


def _total_work(stages: list[Stage]) -> int:
    return sum(typical(stage.rows) * work(op, stage.rows) for stage in stages for op in stage.ops)


def _cheapest_division(chains: Chains, totals: dict[Value, list[Op]]) -> list[Stage]:
    """Keep costly values between stages, unless there are so many that repeating them is faster."""
    keeping = _divide(chains, totals, _costly(chains).__contains__)
    kept = [x for stage in keeping for x in stage.kept]
    if not has_outgrown(sum(x.static_size * x.dtype.itemsize for x in kept), _MOST_KEPT_BYTES + 1):
        return keeping
    if len(keeping) > _MOST_REPEATING_STAGES:
        return keeping  # the repeats grow with the square of the number of stages
    repeating = _divide(chains, totals, lambda op: _is_compared(op, chains))
    is_affordable = _total_work(repeating) <= _MOST_REPEATED_WORK * _total_work(keeping)
    return repeating if is_affordable else keeping


def _is_compared(op: Op, chains: Chains) -> bool:
    """Whether a max or a min reads the op. Its VJP tests equality, which a repeat may break."""
    users = (user for result in op.results for user in chains.users[result])
    return any(user and user.primitive in (prim.max_, prim.min_) for user in users)


def _costly(chains: Chains) -> set[Op]:
    """The ops to keep, chosen so that any other is cheap to repeat from them."""
    costly: set[Op] = set()
    cost: dict[Op, float] = {}
    for op, fit in chains.tiled.items():
        if not fit.is_total:
            cost[op] = work(op, fit.rows) + sum(cost[source] for source in set(chains.sources(op)))
            limit = _CHEAP_TO_REPEAT * op.results[0].static_size // fit.rows
            if cost[op] >= limit or _is_compared(op, chains):
                costly.add(op)
                cost[op] = 0
    return costly


def _divide(
    chains: Chains, totals: dict[Value, list[Op]], keeps: Callable[[Op], bool]
) -> list[Stage]:
    """Give each result to the stage of its round, along with what it needs."""
    stages: dict[tuple[int, int], Stage] = {}
    roots: dict[tuple[int, int], list[Op]] = defaultdict(list)

    def stage_of(op: Op) -> Stage:
        key = chains.round[op], chains.tiled[op].rows
        roots[key].append(op)
        return stages.setdefault(key, Stage(key[1]))

    for value, terms in totals.items():
        for term in terms:
            stage_of(term).totals[value] = terms
    for op, fit in chains.tiled.items():
        if not fit.is_total and (needed := list(filter(chains.is_needed_whole, op.results))):
            stage_of(op).stored += needed

    position = {op: i for i, op in enumerate(chains.tiled)}
    first_stage: dict[Op, Stage] = {}
    order = sorted(stages, key=lambda key: (key[0], typical(key[1])))
    for key in order:
        members, pending = set(roots[key]), list(roots[key])
        while pending:
            for value, source in chains.streams(pending.pop()):
                earlier = first_stage.get(source)
                if earlier and value in earlier.stored:
                    continue
                if earlier and keeps(source):
                    earlier.stored.append(value)
                    earlier.kept.append(value)
                elif source not in members:
                    members.add(source)
                    pending.append(source)
        stages[key].ops = sorted(members, key=position.__getitem__)
        for op in members:
            first_stage.setdefault(op, stages[key])
    return [stages[key] for key in order]
