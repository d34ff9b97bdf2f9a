"""Lets the terms of one gradient share an accumulator, where a single stage computes them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import reduce

from dy2stat.executor.native.tiling.chains import Chains
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value


def gather_terms(ops: Sequence[Op], chains: Chains) -> tuple[list[Op], dict[Value, list[Op]]]:
    """Reassociate trees of additions, so that totals of one kind and one stage meet first.

    Returns the ops in their new order, and for each sum of totals the ops that it adds up.
    """
    totals = chains.totals()
    seen: set[Op] = set()
    moved: dict[Op, list[Op]] = {}  # what stands in the place of an op
    for root in reversed(ops):
        if root not in seen and _is_plain_sum(root, chains):
            additions, terms = _flatten(root, chains)
            seen.update(additions)
            if _regroup(additions, terms, chains, totals):
                moved |= {op: [] for op in additions} | {root: additions}
    return [new for op in ops for new in moved.get(op, [op])], totals


def _is_plain_sum(op: Op, chains: Chains) -> bool:
    return (
        op.primitive is prim.add
        and op not in chains.tiled
        and op.result.type.is_static
        and all(operand.type == op.result.type for operand in op.operands)
    )


def _flatten(root: Op, chains: Chains) -> tuple[list[Op], list[Value]]:
    """The additions that lead only to `root`, each after its operands, and the terms they add."""
    additions, terms = [], []
    pending = [root]
    while pending:
        additions.append(pending.pop())
        for x in additions[-1].operands:
            inner = x.producer
            is_private = len(chains.users[x]) == 1
            if is_private and inner in chains.round and _is_plain_sum(inner, chains):
                pending.append(inner)
            else:
                terms.append(x)
    return additions[::-1], terms


def _regroup(
    additions: list[Op], terms: list[Value], chains: Chains, totals: dict[Value, list[Op]]
) -> bool:
    """Give `additions` new operands, unless no two terms belong together."""
    groups: dict[Hashable, list[Value]] = defaultdict(list)
    for term in terms:
        if term in totals and len(chains.users[term]) == 1:
            (op,) = totals[term]
            groups[op.primitive, chains.tiled[op].rows, chains.round[op]].append(term)
        else:
            groups[len(groups)].append(term)
    if len(groups) == len(terms):
        return False
    unused = iter(additions)

    def add(left: Value, right: Value) -> Value:
        op = next(unused)
        op.operands = [left, right]
        return op.result

    sums = [reduce(add, group) for group in groups.values()]
    for value, group in zip(sums, groups.values()):
        if len(group) > 1:
            totals[value] = [op for term in group for op in totals.pop(term)]
    reduce(add, sums)
    for position, op in enumerate(additions, start=1):  # serials follow dependencies
        op.serial = additions[-1].serial - 1 + position / len(additions)
    return True
