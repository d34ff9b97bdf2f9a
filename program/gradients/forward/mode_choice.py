"""Keeps whichever mode is cheaper for a program's gradients, and says why."""

import math
from collections.abc import Collection
from typing import NamedTuple

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.dependence import param_masks
from dy2stat.program.gradients.forward.bundle import column_count
from dy2stat.program.gradients.forward.demands import Demands
from dy2stat.program.gradients.forward.guard import add_guard
from dy2stat.program.gradients.forward.rederivation import Rederivation
from dy2stat.program.gradients.forward.rows import NeedsReverseMode
from dy2stat.program.ir import Block, Builder, GradientQuery, Op, Program, Value
from dy2stat.program.location import Location
from dy2stat.program.rare_paths import without_rare_paths
from dy2stat.program.regions import Replay
from dy2stat.program.simplify import remove_dead_code, simplify
from dy2stat.program.simplify.dead_code import needed_values
from dy2stat.program.types import TensorType

_TYPICAL_UNKNOWN_SIZE = 960
# An elementwise op takes about as long, per element, as this many multiply-adds of a matmul.
_ELEMENTWISE_COST = 2


class ModeChoice(NamedTuple):
    program: Program
    explanation: list[str]


def choose_modes(program: Program) -> ModeChoice:
    """The program, or one with the same values and derivatives that needs less work."""
    demands = Demands(program.body)
    modes: dict[Location, str] = {}
    candidates = [*filter(demands.may_go_forward, demands.queries)]
    if candidates:
        try:
            program, modes = _rederived(program, demands)
        except NeedsReverseMode as refusal:
            modes = {query.location: f"reverse mode, {refusal}" for query in candidates}
    lines = [
        f"grad at {at.file}:{at.line}: {modes.get(at, 'reverse mode')}"
        for at in sorted({query.location for query in demands.queries})
    ]
    return ModeChoice(program, lines)


def _rederived(program: Program, demands: Demands) -> tuple[Program, dict[Location, str]]:
    body = program.body
    if demands.obstacle:
        raise NeedsReverseMode(
            "it has a grad inside a branch, a loop or vmap", demands.obstacle.location
        )
    if body.hooked:  # Hooks that a `grad` has run are among its ops, and would be lost with them.
        raise NeedsReverseMode("a hook runs only in reverse mode", body.hooked[0][1])
    rederived = Rederivation(demands)
    head, tail = _split_at_effect(body, rederived.skipped | demands.loops)
    block = rederived.run(head)
    candidate = Program(block, program.name, program.assumptions)
    modes = {at: f"reverse mode, {refusal}" for at, refusal in rederived.refusals.items()}
    forward = [query for query in demands.queries if query.ops[-1] in rederived.forward]
    if not forward:
        return program, modes
    if rederived.slopes:
        add_guard(head, rederived, forward)
    with Builder(block):
        block.results = Replay().block(tail, block.results)
    remove_dead_code(candidate.body)
    if param_masks(candidate.body) != param_masks(body):
        reason = "forward mode would turn a later gradient of zeros into None"
        raise NeedsReverseMode(reason, forward[-1].location)
    if not _is_cheaper(without_rare_paths(candidate), program, bool(demands.bundled)):
        return program, {
            query.location: "reverse mode, which is cheaper" for query in forward
        } | modes
    tested = {op.location for op in rederived.taylor.slopes.values()}
    return candidate, {q.location: _forward_mode(q, demands, tested) for q in forward} | modes


def _split_at_effect(body: Block, derived: Collection[Op]) -> tuple[Block, Block]:
    """At the first effect after all gradients. The test of slopes can then come before it."""
    start = 1 + max(position for position, op in enumerate(body.ops) if op in derived)
    effects = (i for i in range(start, len(body.ops)) if body.ops[i].has_effect)
    cut = next(effects, len(body.ops))
    later = set(body.ops[cut:])
    read = [*body.results, *(x for op in body.ops[cut:] for x in op.operands)]
    shared = [x for x in dict.fromkeys(read) if x.producer not in later]
    return Block(body.params, body.ops[:cut], shared), Block(shared, body.ops[cut:], body.results)


def _forward_mode(query: GradientQuery, demands: Demands, tested: Collection[Location]) -> str:
    mode = "forward mode"
    if columns := sum(column_count(x) for x in query.targets if x in demands.bundled):
        mode += f", along {columns} columns at once"
    if tested:
        places = ", ".join(f"{at.file}:{at.line}" for at in sorted(tested))
        mode += f", unless a slope is not finite at {places}"
    return mode


def _is_cheaper(candidate: Program, program: Program, is_bundled: bool) -> bool:
    if is_bundled:
        # Simplifying a backward pass per column takes long, and seldom halves their matmuls.
        (simplified,) = _at_typical_sizes(candidate)
        live = needed_values(program.body)
        matmuls = [op for op in program.body.ops if op in live and op.primitive is prim.matmul]
        if 2 * _cost(simplified.body) < _cost(Block(ops=matmuls)):
            return True
    new, old = (_cost(each.body) for each in _at_typical_sizes(candidate, program))
    return new < old


def _at_typical_sizes(*programs: Program) -> list[Program]:
    """Simplified copies. With numbers for free sizes, they lose what a plan would lose."""
    types = [
        TensorType(x.dtype, tuple(_TYPICAL_UNKNOWN_SIZE if n is None else n for n in x.shape))
        for x in programs[0].inputs
    ]
    try:
        return [simplify(program, types) for program in programs]
    except ValueError:  # those sizes do not fit together
        return [simplify(program) for program in programs]


def _cost(block: Block) -> int:
    def size(value: Value) -> int:
        return math.prod(_TYPICAL_UNKNOWN_SIZE if n is None else n for n in value.shape)

    total = 0
    for op in block.ops:
        if op.primitive is prim.matmul:
            terms = prim.summed_size(op.operands[0].shape, op.attrs)
            total += size(op.result) * (terms or _TYPICAL_UNKNOWN_SIZE)
        elif op.primitive is prim.loop and op.operands[0].constant is not None:
            never_stops = op.regions[0].results[0].constant
            total += _cost(op.regions[0]) * (int(op.operands[0].constant) if never_stops else 1)
        elif op.primitive.elementwise or op.primitive is prim.sum_:
            total += _ELEMENTWISE_COST * max(map(size, (*op.operands, op.result)))
        elif op.primitive.decomposition and op.operands and op.operands[0].ndim:
            total += max(map(size, op.operands)) * (op.operands[0].shape[-1] or 1)
    return total
