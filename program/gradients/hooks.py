"""Puts a hook in front of every use of a value, also of the uses that are already there."""

from dy2stat.program.gradients.recompute import recomputed, redirect_uses, renumber
from dy2stat.program.gradients.reverse import before_hooks
from dy2stat.program.ir import Builder, Op


def install_hook(op: Op) -> None:
    """Move a `custom_vjp` hook up to its value, and let all that follows use its result."""
    # Hooks run in the order of registration, so each goes under those that are there already.
    value, block = before_hooks(op.operands[1]), op.result.block
    op.operands[:2] = value, value
    start = block.ops.index(value.producer) + 1 if value.producer else 0
    later = [each for each in block.ops[start:] if each is not op]
    del block.ops[start:]
    with Builder(block):  # The rule may read what later ops compute.
        op.operands = recomputed(op.operands, later, {})
    block.ops += [op, *later]
    redirect_uses(later, value, op.result)
    block.results = [op.result if each is value else each for each in block.results]
    renumber(block.ops[start:])
