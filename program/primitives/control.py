"""The three ops that hold regions. `program/regions.py` builds them; here are their layouts."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, NoReturn, TypeVar

from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.primitive import Primitive, Raises
from dy2stat.program.sizes import symbols_in
from dy2stat.program.types import COUNT, FLAG, TensorType

Item = TypeVar("Item")


def _needs_interpreter(*_: object, **__: object) -> NoReturn:
    raise TypeError("an op with regions runs only as part of a program")


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _check_admits(what: str, wanted: Sequence[TensorType], given: Sequence[TensorType]) -> None:
    if len(wanted) != len(given) or not all(a.admits(b) for a, b in zip(wanted, given)):
        listed = [", ".join(map(str, types)) for types in (wanted, given)]
        raise TypeError(f"{what} must be ({listed[0]}), not ({listed[1]})")


def _cond_type(
    then: Block, otherwise: Block, predicate: TensorType, *operands: TensorType
) -> list[TensorType]:
    _check_admits("the predicate", [FLAG], [predicate])
    for branch in (then, otherwise):
        _check_admits("the operands", _types(branch.params), operands)
    return [a.type.join(b.type) for a, b in zip(then.results, otherwise.results, strict=True)]


# operands: predicate, *captured. Both regions take the captured values; only one of them runs.
cond = Primitive("cond", _cond_type, _needs_interpreter, takes_complex=True)


class LoopInputs(NamedTuple, Generic[Item]):
    carries: list[Item]
    sequences: list[Item]
    invariants: list[Item]


class LoopOutputs(NamedTuple, Generic[Item]):
    control: Item
    carries: list[Item]
    stacked: list[Item]


def loop_inputs(op: Op, items: Sequence[Item]) -> LoopInputs[Item]:
    """Split what lines up with the body's params, as `op.operands[2:]` does."""
    first, second = op.attrs["carries"], op.attrs["carries"] + op.attrs["sequences"]
    return LoopInputs(list(items[:first]), list(items[first:second]), list(items[second:]))


def loop_outputs(op: Op, items: Sequence[Item]) -> LoopOutputs[Item]:
    """Split what lines up with the results of the op, or with those of its body."""
    end = 1 + op.attrs["carries"]
    return LoopOutputs(items[0], list(items[1:end]), list(items[end:]))


def item_type(sequence: TensorType) -> TensorType:
    if not sequence.shape:
        raise TypeError(f"cannot loop over a {sequence}")
    return TensorType(sequence.dtype, sequence.shape[1:])


def stacked_type(item: TensorType) -> TensorType:
    return TensorType(item.dtype, (None, *item.shape))


def _loop_type(
    body: Block,
    limit: TensorType,
    proceed: TensorType,
    *operands: TensorType,
    carries: int,
    sequences: int,
    reverse: bool,
) -> list[TensorType]:
    end = carries + sequences
    if min(carries, sequences) < 0 or end > len(operands):
        raise ValueError(f"{len(operands)} operands for {carries} carries, {sequences} sequences")
    _check_admits("the limit and the predicate", [COUNT, FLAG], [limit, proceed])
    params, yielded = _types(body.params), _types(body.results)
    given = [item_type(t) if carries <= i < end else t for i, t in enumerate(operands)]
    _check_admits("the operands", params, given)
    _check_admits("the body's results", [FLAG, *params[:carries]], yielded[: 1 + carries])
    if reverse and not body.results[0].constant:
        raise ValueError("a reversed loop cannot stop early")
    items = [_seen_from_outside(type, body) for type in yielded[1 + carries :]]
    return [COUNT, *params[:carries], *map(stacked_type, items)]


def _seen_from_outside(item: TensorType, body: Block) -> TensorType:
    """A size that the body names may differ from trip to trip."""
    inner = [any(symbol.binder in body.ops for symbol in symbols_in([n])) for n in item.shape]
    return TensorType(item.dtype, tuple(None if i else n for i, n in zip(inner, item.shape)))


# operands: limit, proceed, *carries, *sequences, *invariants
# body:     *carries, *items, *invariants -> proceed, *carries, *outputs
# results:  trips, *carries, *stacked outputs
#
# The body runs while `proceed` holds, at most `limit` times. Trip k reads item k of each sequence
# (IndexError if there is none) and makes item k of each stacked output; in a reversed loop it is
# item `limit - 1 - k`. Outputs that differ in shape are padded with zeros at the end of each axis,
# and after no trip an unknown dimension is 0.
loop = Primitive(
    "loop", _loop_type, _needs_interpreter, raises=Raises(IndexError), takes_complex=True
)


def _custom_vjp_type(
    rule: Block, *operands: TensorType, values: int, inputs: int, hook: bool
) -> list[TensorType]:
    if min(values, inputs) < 0 or values + inputs > len(operands):
        raise ValueError(f"{len(operands)} operands for {values} values, {inputs} inputs")
    if hook and (values, inputs) != (1, 1):
        raise ValueError("a hook has one value and one input")
    results, captured = operands[:values], operands[values + inputs :]
    _check_admits("the operands", _types(rule.params), [*results, *results, *captured])
    for operand, gradient in zip(operands[values : values + inputs], rule.results, strict=True):
        operand.join(gradient.type)
    return list(results)


# operands: *values, *inputs, *captured
# region:   *results, *gradients of the results, *captured -> *gradients of the inputs
# results:  the values, unchanged
#
# The derivative is whatever the region says. With `hook` there is one value and one input, and a
# gradient with respect to the result means that of the input: the one that the region returns.
custom_vjp = Primitive("custom_vjp", _custom_vjp_type, _needs_interpreter, takes_complex=True)


def custom_vjp_inputs(op: Op) -> range:
    """The positions of the operands that get a gradient."""
    return range(op.attrs["values"], op.attrs["values"] + op.attrs["inputs"])
