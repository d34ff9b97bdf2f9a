"""Puts a loop over strips in the place of a chain."""

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.ir import Builder, Op, Value, literal, originating
from dy2stat.program.loops.editing import substitute
from dy2stat.program.simplify import remove_dead_code
from dy2stat.program.strips.chains import Chain
from dy2stat.program.strips.cuts import Cut, emit_piece
from dy2stat.program.types import replace_axis


class StripLoop:
    """The strips of full length are its trips. Any rest follows it, and is never empty."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        is_even = chain.extent % chain.length == 0
        self.trips = (chain.extent if is_even else chain.extent - 1) // chain.length
        self.covered = self.trips * chain.length
        self.cut_inputs = [(x, axis) for x, axis in chain.inputs if axis is not None]
        self.sums = [x for x in chain.results if x not in chain.axes]
        self.joined = [x for x in chain.results if x in chain.axes]

    def replace_chain(self) -> None:
        chain, block = self.chain, self.chain.block
        moved = {*chain.members, *chain.later}
        block.ops = [op for op in block.ops if op not in moved]
        with Builder(block), originating(next(iter(chain.members)).origin):
            new = self._full_strips()
            if (rest := chain.extent - self.covered) != 0:
                inputs = [_window(x, axis, self.covered, rest) for x, axis in self.cut_inputs]
                made = self._strip(inputs, rest)
                new |= {x: new[x] + made[x] for x in self.sums}
                new |= {x: prim.concat(new[x], made[x], axis=chain.axes[x]) for x in self.joined}
        substitute(block, new, chain.later)
        block.ops += chain.later
        remove_dead_code(block)

    def _full_strips(self) -> dict[Value, Value]:
        def trip(totals: list[Value], items: list[Value]) -> prim.LoopOutputs[Value]:
            made = self._strip(items, self.chain.length)
            following = [total + made[x] for total, x in zip(totals, self.sums)]
            return prim.LoopOutputs(literal(True), following, [made[x] for x in self.joined])

        zeros = [prim.broadcast(literal(x.dtype.type(0)), sizes=x.shape) for x in self.sums]
        sequences = [self._by_strips(x, axis) for x, axis in self.cut_inputs]
        _, totals, stacks = regions.loop(trip, zeros, sequences, limit=literal(self.trips))
        wholes = map(self._whole, stacks, self.joined)
        return dict(zip([*self.sums, *self.joined], [*totals, *wholes]))

    def _strip(self, inputs: list[Value], length: int) -> dict[Value, Value]:
        """Emit the chain for one strip. Returns the piece of each member's result."""
        given, made = dict(zip(self.cut_inputs, inputs)), dict[Value, Value]()

        def operand(x: Value, axis: int | None) -> Value:
            if view := self.chain.view(x, axis):
                return piece(*view)
            return x if axis is None else made.get(x) or given[x, axis]

        def piece(op: Op, cut: Cut) -> Value:
            with originating(op.origin):
                return emit_piece(op, cut, [*map(operand, op.operands, cut.operands)], length)

        for op, cut in self.chain.members.items():
            made[op.result] = piece(op, cut)
        return made

    def _by_strips(self, x: Value, axis: int) -> Value:
        sizes = replace_axis(x.shape, axis, self.trips, self.chain.length)
        return _moved(prim.reshape(_window(x, axis, 0, self.covered), sizes=sizes), axis, 0)

    def _whole(self, stack: Value, like: Value) -> Value:
        axis = self.chain.axes[like]
        apart = _moved(prim.reshape(stack, sizes=(self.trips, *stack.shape[1:])), 0, axis)
        return literal(prim.reshape(apart, sizes=replace_axis(like.shape, axis, self.covered)))


def _window(x: Value, axis: int, start: int, length: int) -> Value:
    is_whole = length == x.shape[axis]
    return x if is_whole else prim.slice_(x, axis=axis, step=1, sizes=(start, length))


def _moved(x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(target, source)
    return x if source == target else prim.transpose(x, perm=tuple(order))
