"""The reference back end: one numpy call per op."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Program, Value
from dy2stat.program.location import locate
from dy2stat.program.numpy_rules import quiet_context
from dy2stat.program.primitive import Attrs, listed, merge_sizes
from dy2stat.program.types import INT64, Array, TensorType, type_of


class Interpreter:
    """Runs a program. A subclass can take over some ops by overriding `run_op`."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._last_uses: dict[Block, list[list[Value]]] = {}

    def __call__(self, *inputs: Array) -> list[Array]:
        return self.run_block(self.program.body, inputs)

    def explain(self) -> str:
        count = sum(1 for _ in self.program.body.walk())
        return f"{count} ops, all interpreted by numpy: the back end is 'interpreter'"

    def run_block(self, block: Block, arguments: Sequence[Array]) -> list[Array]:
        if block not in self._last_uses:
            self._last_uses[block] = _last_uses(block)
        arrays = dict(zip(block.params, arguments))
        for op, finished in zip(block.ops, self._last_uses[block]):
            arrays.update(zip(op.results, self.run_op(op, [arrays[v] for v in op.operands])))
            for value in finished:
                del arrays[value]
        return [arrays[value] for value in block.results]

    def run_op(self, op: Op, operands: Sequence[Array]) -> list[Array]:
        try:
            if op.primitive is prim.cond:
                return self.run_block(op.regions[0 if operands[0] else 1], operands[1:])
            if op.primitive is prim.loop:
                return self._run_loop(op, operands)
            if op.primitive is prim.custom_vjp:
                return list(operands[: len(op.results)])
            return run_kernel(op, operands)
        except Exception as error:
            locate(error, op.location)
            raise

    def _run_loop(self, op: Op, operands: Sequence[Array]) -> list[Array]:
        limit, proceed, reverse = int(operands[0]), operands[1], op.attrs["reverse"]
        carries, sequences, invariants = prim.loop_inputs(op, operands[2:])
        trips: list[list[Array]] = []
        count = 0
        while proceed and count < limit:
            position = limit - 1 - count if reverse else count
            items = [_item(sequence, position) for sequence in sequences]
            results = self.run_block(op.regions[0], [*carries, *items, *invariants])
            proceed, carries, outputs = prim.loop_outputs(op, results)
            if outputs:
                trips.append(outputs)
            count += 1
        if reverse:
            trips.reverse()
        stacked = [
            _stack_padded([outputs[i] for outputs in trips], value.type)
            for i, value in enumerate(prim.loop_outputs(op, op.results).stacked)
        ]
        return [np.asarray(count, INT64), *carries, *stacked]


def run_kernel(op: Op, operands: Sequence[Array], attrs: Attrs | None = None) -> list[Array]:
    """`attrs` stands for those of the op, if it has free sizes."""
    primitive = op.primitive
    operands, attrs = merge_sizes(operands, op.attrs if attrs is None else attrs)
    if attrs is not op.attrs and "sizes" in attrs:
        attrs["sizes"] = tuple(int(size) for size in attrs["sizes"])
    if attrs is not op.attrs or not all(value.type.is_static for value in op.operands):
        # The type rule has not seen these shapes yet, and numpy accepts more than it does.
        primitive.infer(*map(type_of, operands), **attrs)
    # An effect may run the user's code, which must see the caller's context variables.
    run = operator.call if primitive.effect else quiet_context().run
    result: Any = run(primitive.numpy, *operands, **attrs)
    return [np.asarray(each) for each in listed(result)] if op.results else []


def _item(sequence: Array, position: int) -> Array:
    if position >= len(sequence):
        raise prim.index_error(position, len(sequence))
    return sequence[position, ...]


def _stack_padded(items: Sequence[Array], type: TensorType) -> Array:
    shape = [
        max((item.shape[axis] for item in items), default=size or 0)
        for axis, size in enumerate(type.shape[1:])
    ]
    stack = np.zeros((len(items), *shape), type.dtype)
    for position, item in enumerate(items):
        stack[position, ...][tuple(slice(size) for size in item.shape)] = item
    return stack


def _last_uses(block: Block) -> list[list[Value]]:
    """For each op, the values that nothing after it needs."""
    needed, finished = set(block.results), []
    for op in reversed(block.ops):
        finished.append(list({*op.operands, *op.results} - needed))
        needed.update(op.operands)
    return finished[::-1]
