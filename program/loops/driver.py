"""The order of the passes."""

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Program
from dy2stat.program.loops.checkpoints import checkpoint
from dy2stat.program.loops.editing import loops_in
from dy2stat.program.loops.hoisting import drop_idle_carries, hoist
from dy2stat.program.loops.in_place import scatter_masks, update_in_place
from dy2stat.program.loops.residuals import choose_residuals
from dy2stat.program.loops.sums import finish_sums_outside
from dy2stat.program.simplify import remove_dead_code


def optimise_loops(program: Program) -> list[str]:
    """Change a simplified program in place. Returns a line for each loop that now checkpoints."""
    root = program.body
    if not any(op.primitive is prim.loop for op in root.walk()):
        return []
    for change in (drop_idle_carries, choose_residuals, hoist, finish_sums_outside):
        for block in reversed(_blocks_with_loops(root)):
            for loop in loops_in(block):
                change(block, loop)
        remove_dead_code(root)
    notes = [note for block in reversed(_blocks_with_loops(root)) for note in checkpoint(block)]
    remove_dead_code(root)
    scatter_masks(root)
    remove_dead_code(root)
    update_in_place(root)
    remove_dead_code(root)
    return notes


def _blocks_with_loops(root: Block) -> list[Block]:
    """Each block comes before those inside it."""
    blocks = [root, *(region for op in root.walk() for region in op.regions)]
    return [block for block in blocks if loops_in(block)]
