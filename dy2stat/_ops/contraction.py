"""Einstein summation, as matmuls of two operands at a time."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import convert, result_dtype
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_numeric, common_shape, fits, invalid, shown
from dy2stat._ops.calling import public
from dy2stat._ops.extents import Size, is_exactly, may_match, product
from dy2stat._ops.matrices import diagonal
from dy2stat._ops.products import matmul
from dy2stat._ops.rearranging import distinct, permuted, reshaped, stretched
from dy2stat.program import primitives as prim

__all__ = ["einsum"]

# A letter; or for an axis under the ellipsis, its position from the end.
Label = str | int

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_TYPICAL_SIZE = 64  # of an unknown axis, when orders are compared
_FEW_USES, _LANES = 8, 16


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    @property
    def sizes(self) -> dict[Label, Size]:
        return dict(zip(self.labels, sizes(self.tensor)))

    def ordered(self, labels: Iterable[Label]) -> Tensor:
        return permuted(self.tensor, [self.labels.index(x) for x in labels if x in self.labels])

    def summed(self, kept: set[Label]) -> "_Term":
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        tensor = apply(prim.sum_, self.tensor, axes=axes) if axes else self.tensor
        return _Term(tensor, [label for label in self.labels if label in kept])


@public
def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Products of the operands, summed over the letters that the output lacks, as in "ij,jk->ik".

    Without an arrow, the output has the letters that occur once, in alphabetical order.
    """
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(operands):
        raise invalid(f"{equation!r} does not describe {len(operands)} operands")
    tensors = [as_numeric(x) for x in operands]
    dtype = result_dtype(*tensors)
    terms = [_term(text, convert(x, dtype)) for text, x in zip(inputs.split(","), tensors)]
    wanted = _output_labels(output if arrow else None, terms)
    terms = _broadcast([_without_repeats(term) for term in terms])
    while len(terms) > 1:
        pairs = itertools.combinations(range(len(terms)), 2)
        _, pair = min((_result_size(pair, terms, wanted), pair) for pair in pairs)
        others = [term for i, term in enumerate(terms) if i not in pair]
        terms = [_contracted(terms[pair[0]], terms[pair[1]], _needed(others, wanted)), *others]
    return distinct(terms[0].summed(set(wanted)).ordered(wanted), operands[0])


def _labels(text: str, hidden: int) -> list[Label]:
    match = _SUBSCRIPTS.fullmatch(text)
    if match is None:
        raise invalid(f"{text!r} must be letters, with at most one '...'")
    return [*match[1], *range(-hidden if match[2] else 0, 0), *match[3]]


def _term(text: str, x: Tensor) -> _Term:
    labels = _labels(text, x.ndim - len(text.replace("...", "")))
    if len(labels) != x.ndim:
        raise invalid(f"{text!r} does not fit an operand of shape {shown(x)}")
    return _Term(x, labels)


def _output_labels(text: str | None, terms: Sequence[_Term]) -> list[Label]:
    given = [label for term in terms for label in term.labels]
    if text is None:
        text = "..." + "".join(
            sorted(x for x in given if isinstance(x, str) and given.count(x) == 1)
        )
    labels = _labels(text, len({label for label in given if isinstance(label, int)}))
    if len(set(labels)) < len(labels) or not set(labels) <= set(given):
        raise invalid(f"the output {text!r} must use letters of the inputs, each at most once")
    return labels


def _without_repeats(term: _Term) -> _Term:
    x, labels = term
    for first, second in itertools.combinations(range(x.ndim), 2):
        if labels[first] == labels[second]:
            if not fits([sizes(x)[first]], [sizes(x)[second]]):
                raise invalid(f"the axes {labels[first]!r} of shape {shown(x)} differ in size")
            rest = [label for axis, label in enumerate(labels) if axis not in (first, second)]
            return _without_repeats(_Term(diagonal(x, 0, first, second), [*rest, labels[first]]))
    return term


def _broadcast(terms: Sequence[_Term]) -> list[_Term]:
    """The terms, with one size for each label."""
    common: dict[Label, Size] = {}
    for term in terms:
        for label, size in term.sizes.items():
            before = common.get(label, 1)
            if not (may_match([before], [size]) or is_exactly(before, 1) or is_exactly(size, 1)):
                shapes = " and ".join(shown(each.tensor) for each in terms)
                raise invalid(f"shapes {shapes} give sizes {before} and {size} to one axis")
            (common[label],) = common_shape([before], [size])
    return [_Term(stretched(x, [common[label] for label in labels]), labels) for x, labels in terms]


def _needed(others: Iterable[_Term], wanted: Sequence[Label]) -> set[Label]:
    return {*wanted, *[label for term in others for label in term.labels]}


def _result_size(pair: tuple[int, int], terms: Sequence[_Term], wanted: Sequence[Label]) -> int:
    needed = _needed([term for i, term in enumerate(terms) if i not in pair], wanted)
    both = terms[pair[0]].sizes | terms[pair[1]].sizes
    kept = [size for label, size in both.items() if label in needed]
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in kept)


def _is_better_in_place(weight: _Term, batch: list[Label], uses: Size) -> bool:
    """Whether a fused sum of products beats moving the weight's batch axes to the front.

    So it is for a Fourier layer on a few samples, whose last axes, the modes, fill the vectors.
    """
    if state.trace is None or set(weight.labels[-len(batch) :]) != set(batch):
        return False
    counts = uses, product(weight.sizes[label] for label in batch)
    return all(isinstance(n, int) for n in counts) and uses <= _FEW_USES and counts[1] >= _LANES


def _multiplied(a: _Term, b: _Term, labels: list[Label]) -> _Term:
    x, y = (reshaped(t.ordered(labels), [t.sizes.get(n, 1) for n in labels]) for t in (a, b))
    return _Term(x * y, labels)


def _contracted(a: _Term, b: _Term, needed: set[Label]) -> _Term:
    a, b = a.summed(needed | set(b.labels)), b.summed(needed | set(a.labels))
    size_of = a.sizes | b.sizes
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = batch + rows + columns
    if not inner or not (rows or columns):  # a matmul would have a side of 1
        return _multiplied(a, b, labels + inner).summed(needed)
    for weight, thin in ((b, rows), (a, columns)):
        if _is_better_in_place(weight, batch, product(size_of[label] for label in thin)):
            cut = -len(batch)
            order = [*weight.labels[:cut], *thin, *weight.labels[cut:]]
            return _multiplied(a, b, order).summed(needed)

    def matrices(term: _Term, *groups: list[Label]) -> Tensor:
        merged = [product(size_of[label] for label in group) for group in groups]
        ordered = term.ordered(itertools.chain(batch, *groups))
        return reshaped(ordered, [*[size_of[label] for label in batch], *merged])

    result = matmul(matrices(a, rows, inner), matrices(b, inner, columns))
    return _Term(reshaped(result, [size_of[label] for label in labels]), labels)
