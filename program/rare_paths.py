"""A program without its rare branches, which need not be compiled until a call takes one."""

from collections.abc import Callable

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Builder, Op, Program, Value, current_builder, emit, literal
from dy2stat.program.regions import Replay
from dy2stat.program.types import FLAG

_TAKEN = FloatingPointError("this call takes a branch that was left out as rare")


def without_rare_paths(program: Program) -> Program:
    """A copy that raises where `program` would take a rare branch; with none, `program` itself."""
    if not any(map(_is_rare_flag, program.body.ops)):
        return program
    with Builder() as builder:
        block, replay = builder.block, _AssumingFalse(builder)
        block.results = replay.block(program.body, block.add_params_like(program.inputs))
        replay.check()
    return Program(block, program.name, program.assumptions)


def took_rare_path(error: Exception) -> bool:
    return type(error) is type(_TAKEN) and str(error).startswith(str(_TAKEN))


def checks_rare_path(op: Op) -> bool:
    """Whether this is the `raise` that `without_rare_paths` puts in a branch's place."""
    return op.primitive is prim.raise_ and op.attrs == prim.raise_attrs(_TAKEN)


def can_restart(program: Program) -> bool:
    """Whether a run leaves no trace up to its last rare branch, so that another may follow it."""
    ops = program.body.ops
    end = max((position for position, op in enumerate(ops) if _is_rare_flag(op)), default=0)
    earlier = Block(ops=ops[:end]).walk()
    return all(op.primitive is prim.raise_ for op in earlier if op.primitive.effect)


def may_act(op: Op, is_doubtful: Callable[[Value], bool]) -> bool:
    """Whether wrong numbers in the doubtful values could make the op print, raise or never end."""
    if op.has_effect or op.primitive is prim.loop:
        return True
    if op.regions:
        return any(may_act(x, _is_variable) for region in op.regions for x in region.ops)
    fact = op.primitive.raises if op.raises else None
    return bool(fact and fact.operand is not None and is_doubtful(op.operands[fact.operand]))


def _is_variable(value: Value) -> bool:
    return value.constant is None


def _is_rare_flag(op: Op) -> bool:
    return op.primitive is prim.rarely and op.result.type == FLAG


class _AssumingFalse(Replay):
    """Checks the flags as late as it can, since a check ends a tiled stage."""

    def __init__(self, root: Builder) -> None:
        super().__init__()
        self._unchecked: list[Value] = []
        self._root = root

    def check(self) -> None:
        while self._unchecked:
            emit(prim.raise_, [self._unchecked.pop()], prim.raise_attrs(_TAKEN))

    def op(self, op: Op, operands: list[Value]) -> list[Value]:
        if current_builder() is self._root:
            if _is_rare_flag(op):
                self._unchecked += operands
                return [literal(np.False_)]
            is_inlined = op.primitive is prim.cond and operands[0].constant is not None
            if self._unchecked and not is_inlined and may_act(op, _is_variable):
                self.check()
        return super().op(op, operands)
