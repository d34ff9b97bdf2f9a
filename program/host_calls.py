"""Finds a program's calls into Python."""

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Program
from dy2stat.program.primitives import Host

HOST_OPS = (prim.host_call, prim.host_recall)


def hosts_in(program: Program) -> list[Host]:
    ops = (op for op in program.body.walk() if op.primitive is prim.host_call)
    return [*dict.fromkeys(op.attrs["host"] for op in ops)]


def take_trailing_calls(block: Block) -> list[Op]:
    """Remove the last calls that have no results, for the caller to make afterwards.

    An effect in the middle of a step would keep the ops around it from being tiled and fused. The
    calls pass only quick ops, and checks, whose failure has the whole call repeated eagerly.
    """
    taken: list[Op] = []
    for op in reversed(block.ops):
        if op.primitive is prim.host_call and op.attrs["host"].is_discarded:
            taken.append(op)
        elif any(
            each.primitive in (*HOST_OPS, prim.loop, prim.print_) for each in Block(ops=[op]).walk()
        ):
            break
    block.ops = [op for op in block.ops if op not in taken]
    return taken[::-1]
