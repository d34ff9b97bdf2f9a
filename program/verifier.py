"""Checks that a Program is well formed. The back ends rely on everything checked here."""

import functools
import inspect
import reprlib
import types
import typing
from typing import Any

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Program, Value
from dy2stat.program.primitive import Primitive
from dy2stat.program.types import COUNT

_REGION_COUNTS = {prim.cond: 2, prim.loop: 1, prim.custom_vjp: 1}


class InvalidProgram(ValueError):
    """A program breaks a rule of the IR."""


def verify(program: Program) -> None:
    """Raise InvalidProgram, naming the first op at fault."""
    pending, seen = [program.body], set()
    while pending:
        block = pending.pop()
        if block in seen:
            raise InvalidProgram("two ops share a region")
        seen.add(block)
        _verify_block(block)
        pending += [region for op in block.ops for region in op.regions]
    for target, others, _ in program.assumptions:
        if not all(0 <= position < len(program.inputs) for position in (target, *others)):
            raise InvalidProgram("an assumption names an input that does not exist")


def _verify_block(block: Block) -> None:
    defined: set[Value] = set()

    def define(values: list[Value], producer: Op | None) -> None:
        for value in values:
            if value in defined or value.block is not block or value.producer is not producer:
                raise InvalidProgram(f"{value} is defined twice, or belongs elsewhere")
            if any(size is not None and size < 0 for size in value.shape):
                raise InvalidProgram(f"{value} has a negative size")
            defined.add(value)

    define(block.params, None)
    for position, op in enumerate(block.ops):
        try:
            if not defined.issuperset(op.operands):
                raise ValueError("an operand is not defined before it, in its own block")
            _verify_op(op)
        except (TypeError, ValueError, IndexError) as error:
            message = f"op {position} ({op.primitive.name}): {error}\n{op.location}"
            raise InvalidProgram(message) from None
        define(op.results, op)
    if not defined.issuperset(block.results):
        raise InvalidProgram("a block returns a value that it does not define")


def _verify_op(op: Op) -> None:
    if len(op.regions) != _REGION_COUNTS.get(op.primitive, 0):
        raise ValueError(f"cannot have {len(op.regions)} regions")
    hints = _attr_hints(op.primitive)
    for name, value in op.attrs.items():
        if name not in hints or not _conforms(value, hints[name]):
            raise TypeError(f"cannot have {name[:40]!r} = {reprlib.repr(value)}")
    holes = op.size_operands
    if holes and [value.type for value in op.operands[-holes:]] != [COUNT] * holes:
        raise TypeError("each unknown size needs an int64 scalar")
    inferred, declared = op.infer(), [value.type for value in op.results]
    if inferred != declared:
        listed = [", ".join(map(str, types)) for types in (inferred, declared)]
        raise TypeError(f"gives ({listed[0]}), but declares ({listed[1]})")


@functools.cache
def _attr_hints(primitive: Primitive) -> dict[str, Any]:
    """The attrs are the type rule's keyword-only parameters."""
    hints = typing.get_type_hints(primitive.infer)
    parameters = inspect.signature(primitive.infer).parameters.values()
    return {p.name: hints[p.name] for p in parameters if p.kind is p.KEYWORD_ONLY}


def _conforms(value: object, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is tuple:
        return type(value) is tuple and all(_conforms(item, arguments[0]) for item in value)
    if origin in (types.UnionType, typing.Union):
        return any(_conforms(value, option) for option in arguments)
    if origin is typing.Literal:
        return any(type(value) is type(option) and value == option for option in arguments)
    if hint is int:
        return type(value) is int and -(2**63) <= value < 2**63
    return hint is Any or isinstance(value, origin or hint)
