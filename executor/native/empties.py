"""What a step does where data has made one of its sizes 0, which its kernel may not see."""

from functools import cache

from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import Step
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.sizes import Dim, at_most

# For each size that may be 0, the positions of the outputs that are then zeros. The others are
# empty. None, if it is not that simple, and the step must fault.
Shortcuts = tuple[tuple[int, tuple[int, ...] | None], ...]


def find_shortcuts(step: Step) -> Shortcuts:
    if step.takes_empty:
        return ()
    ops = step.covered_ops()
    values = [*step.inputs, *(value for op in ops for value in op.results)]
    sizes = {size for value in values for size in value.shape if isinstance(size, Dim)}
    found = [(size, _zeroed(step, ops, size)) for size in sizes if not at_most(1, size)]
    return tuple(sorted(found, key=lambda pair: (pair[1] is not None, str(pair[0]))))


def take_shortcuts(site: Site, step: Step, shortcuts: Shortcuts) -> None:
    for size, zeroed in shortcuts:
        is_empty = site.number(size) == 0
        if zeroed is None:
            site.fault_if(is_empty)
            continue
        with site.f.when(is_empty, rare=True):
            for position in zeroed:
                output = site.buffer(step.outputs[position])
                site.f.zero(output.bytes(), output.byte_size())
            site.end_if(True)


def _zeroed(step: Step, ops: set[Op], size: Dim) -> tuple[int, ...] | None:
    def is_empty(value: Value) -> bool:
        return any(_vanishes_with(side, size) for side in value.shape)

    @cache
    def is_zero(value: Value) -> bool:
        op = value.producer
        if op is None or op not in ops:
            return False
        if op.primitive in (prim.add, prim.sub):
            return all(map(is_zero, op.operands))
        return any(all(is_empty(op.operands[i]) for i in group) for group in op.linear_groups)

    def may_fail(op: Op) -> bool:
        if op.primitive in (prim.max_, prim.min_):
            return any(_vanishes_with(op.operands[0].shape[a], size) for a in op.attrs["axes"])
        fact = op.primitive.raises if op.raises else None
        return bool(fact and fact.operand is not None and not is_empty(op.operands[fact.operand]))

    filled = {i: value for i, value in enumerate(step.outputs) if not is_empty(value)}
    is_sized = all(value.type.is_static for value in step.outputs)
    if not is_sized or any(map(may_fail, ops)) or not all(map(is_zero, filled.values())):
        return None
    return tuple(filled)


def _vanishes_with(side: int | None, size: Dim) -> bool:
    """Whether `side` is 0 wherever `size` is."""
    if side == size or not isinstance(side, Dim) or len(size.terms) > 1:
        return side == size
    (factors,) = size.terms
    return all(set(factors) <= set(term) for term in side.terms)
