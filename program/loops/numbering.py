"""Finds the values that a loop and the loops that read its tapes both compute."""

from collections.abc import Hashable, Mapping

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Value
from dy2stat.program.loops.editing import LoopPorts, retyped_from
from dy2stat.program.simplify.rewriter import identity


class TripNumbering:
    """Gives one number to values that are equal in each trip. `same` names some such pairs."""

    def __init__(self, loops: list[LoopPorts], same: Mapping[Value, Value] | None = None) -> None:
        self.numbers: dict[Value, int] = {}
        self._same = same or {}
        self._keys: dict[Hashable, int] = {}
        items: dict[Value, int] = {}
        for ports in loops:
            for param, sequence in ports.sequences.items():
                stack = retyped_from(sequence)
                self.numbers[param] = items.get(stack, self._number(("item", stack)))
            self.numbers |= {param: self._number(x) for param, x in ports.invariants.items()}
            self.numbers |= {carry.param: self._number(carry.param) for carry in ports.carries}
            self._add(ports.body)
            items |= {stack: self.numbers[item] for stack, item in ports.outputs.items()}

    def by_number(self, body: Block) -> dict[int, Value]:
        """The first value of the block with each number."""
        return {self.numbers[value]: value for value in reversed(values_in(body))}

    def _number(self, key: Hashable) -> int:
        return self._keys.setdefault(key, len(self._keys))

    def _add(self, block: Block) -> None:
        numbers = self.numbers
        for op in block.ops:
            operands = [numbers[x] for x in op.operands]
            keys: list[Hashable] = [*op.results]
            if op.primitive is prim.cond:
                for arm in op.regions:
                    numbers.update(zip(arm.params, operands[1:]))
                    self._add(arm)
                sides = zip(*(arm.results for arm in op.regions))
                keys = [(operands[0], numbers[a], numbers[b]) for a, b in sides]
            elif not op.regions and not op.has_effect:
                keys = [(identity(op, operands), i) for i in range(len(op.results))]
            for value, key in zip(op.results, keys):
                twin = op.operands[0] if op.primitive is prim.copy else self._same.get(value)
                numbers[value] = numbers[twin] if twin else self._number(key)


def values_in(block: Block) -> list[Value]:
    return [*block.params, *(value for op in block.ops for value in op.results)]
