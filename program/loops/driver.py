"""The order of the passes."""

from collections.abc import Callable

from dy2stat.program.ir import Block, Op, Program
from dy2stat.program.loops.checkpoints import checkpoint
from dy2stat.program.loops.editing import loops_in
from dy2stat.program.loops.hoisting import drop_idle_carries, hoist
from dy2stat.program.loops.in_place import scatter_masks, update_in_place
from dy2stat.program.loops.items import multiply_all_trips_at_once, read_rows_as_items
from dy2stat.program.loops.residuals import choose_residuals
from dy2stat.program.loops.row_split import split_rows
from dy2stat.program.loops.sums import finish_sums_outside
from dy2stat.program.loops.trip_flags import fold_trip_flags
from dy2stat.program.simplify import remove_dead_code

LoopPass = Callable[[Block, Op], None]  # changes one loop of a block

_BEFORE_CHECKPOINTS: list[LoopPass] = [
    drop_idle_carries,
    choose_residuals,
    hoist,
    read_rows_as_items,
    finish_sums_outside,
    drop_idle_carries,
    multiply_all_trips_at_once,
]


def shed_carries(program: Program) -> None:
    """Drop the carries that an invariant or a counter can replace. Simplify before and after."""
    fold_trip_flags(program.body)
    remove_dead_code(program.body)
    _change_each_loop(program.body, drop_idle_carries)


def optimise_loops(program: Program, for_threads: bool = True) -> list[str]:
    """Change a simplified program in place. Returns a line for each loop that now checkpoints."""
    root = program.body
    if not _blocks_with_loops(root):
        return []
    for change in _BEFORE_CHECKPOINTS:
        _change_each_loop(root, change)
    notes = [note for block in _blocks_with_loops(root) for note in checkpoint(block)]
    if scatter_masks(root) or notes:
        remove_dead_code(root)
    update_in_place(root)
    remove_dead_code(root)
    if for_threads:
        _change_each_loop(root, split_rows)
    return notes


def _change_each_loop(root: Block, change: LoopPass) -> None:
    """Every pass changes the ports of the loops that it touches, and leaves dead code behind."""
    loops = [(block, loop) for block in _blocks_with_loops(root) for loop in loops_in(block)]

    def ports() -> list[object]:
        return [(len(block.ops), *loop.operands, *loop.regions[0].results) for block, loop in loops]

    before = ports()
    for block, loop in loops:
        change(block, loop)
    if ports() != before:
        remove_dead_code(root)


def _blocks_with_loops(root: Block) -> list[Block]:
    """Each block comes after those inside it."""
    blocks = [root, *(region for op in root.walk() for region in op.regions)]
    return [block for block in reversed(blocks) if loops_in(block)]
