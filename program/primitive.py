"""What a primitive is, and the one table that holds them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple, Protocol

import numpy as np

from dy2stat.program.sizes import Dim
from dy2stat.program.types import Array, TensorType

# Rules are written once and run on numpy arrays, on Tensors and on IR Values alike.
Operand = Any
Attrs = dict[str, Any]
Rule = Callable[..., Operand]

PRIMITIVES: dict[str, "Primitive"] = {}


class Sample(NamedTuple):
    """An example call for the table's tests. A shape stands for random floats of that shape."""

    operands: tuple[tuple[int, ...] | Array, ...]
    attrs: Attrs


def sample(*operands: tuple[int, ...] | Array, **attrs: Any) -> Sample:
    return Sample(operands, attrs)


class Raises(NamedTuple):
    """The error that an op may raise though its types fit. An attr `check` can turn it off."""

    error: type[Exception]
    operand: int | None = None  # whose values decide it; None if sizes do
    kinds: str = "fiub"  # of that operand's dtype


class Rows(NamedTuple):
    """The first `axes` axes of these operands and of all results number separate, like problems.

    Each problem reads the other operands whole.
    """

    axes: int
    operands: Sequence[int] = (0,)


def before_axis(*operands: TensorType, axis: int, **_: Any) -> Rows:
    """The rows of an op that works along `axis` of its first operand."""
    return Rows(axis)


def all_before_axis(*operands: TensorType, axis: int, **_: Any) -> Rows:
    """The rows of an op that works along `axis` of every operand."""
    return Rows(axis, range(len(operands)))


class History(Protocol):
    """What an engine can tell a rule about the ops around its own."""

    def pull_back(self, source: int, target: int, cotangent: Operand) -> Operand | None:
        """The gradient of operand `target` for this one of operand `source`. None if unknown."""

    def is_exposed(self, result: int) -> bool:
        """Whether elements of a result go one by one to code that `pull_back` would not see."""


JOINTLY: Final = "jointly"
COMPLEX_REFUSAL = "complex tensors are not supported here: use real(), imag(), abs() or as_real()"


@dataclass(eq=False, repr=False)
class Primitive:
    """One kind of op. Making one enters it in `PRIMITIVES`, whose tests check what it states.

    infer: operand types and attrs to the result's type (a list, if not exactly one result).
        Raises TypeError or ValueError. Its annotations say what each attr may be.
    numpy: the reference kernel, which gives a tuple for several results. Never writes to an
        operand; may return a view of one.
    vjp: per operand, `rule(grad, out, *operands, **attrs)` or None for no derivative; or one
        such rule that returns a list. Parameter names tell the eager engine what to keep: one
        that starts with `_` is not read, and one that ends in `_type` only for shape and dtype.
        With several results, `grad` and `out` are lists, and an unused result's `grad` is None.
        A rule never raises where the op did not.
    decomposition: the op in other primitives, for every target that has no lowering of it.
    elementwise: operands broadcast, and gradients are summed back on the rules' behalf.
    native: `lambda emit, *operands`, for an elementwise op that the back end does not know.
    linear: the operands in each of which the result is linear, with the others held fixed; or
        `JOINTLY`, if it is linear in all float operands together, as a sum is.
    rows: operand types and attrs to the `Rows` of an op that is not elementwise.
    raises: an op that may raise is never moved to where it would not have run.
    effect: runs for what it does. Never merged or removed, and dropped by a recomputation.
    symmetric: reads only the lower triangle of its first operand, whose gradient is symmetric.
    reads_history: its rules also take `history`, a `History`.
    takes_complex: it takes complex numbers wherever it takes floats. Its rules then give the
        adjoint if it `is_linear`, and otherwise multiply by the holomorphic derivative.
    domain: the interval from which the samples' floats are drawn.

    The attr `sizes` is special: its entries may be run-time int64 scalars. An Op holds None for
    each and takes the scalars as its last operands; `infer` sees the Nones, the rest the values.
    """

    name: str
    infer: Callable[..., TensorType | list[TensorType]]
    numpy: Callable[..., Any]
    vjp: Sequence[Rule | None] | Rule = ()
    decomposition: Rule | None = None
    elementwise: bool = False
    native: Callable[..., Any] | None = None
    linear: Sequence[int] | Literal["jointly"] = ()
    rows: Callable[..., Rows] | None = None
    raises: Raises | None = None
    effect: bool = False
    symmetric: bool = False
    reads_history: bool = False
    takes_complex: bool = False
    samples: Sequence[Sample] = ()
    domain: tuple[float, float] = (-2.0, 2.0)

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Operand, **attrs: Any) -> Operand:
        """Emit an op on Values, record one on Tensors, or just compute on arrays."""
        for operand in (*operands, *attrs.get("sizes", ())):
            if hasattr(operand, "_bind"):
                return operand._bind(self, operands, attrs)
        return self.numpy(*operands, **attrs)

    def rule(self, position: int) -> Rule | None:
        """The rule that gives the gradient of one operand, if it has any."""
        if callable(self.vjp):
            return self.vjp
        return self.vjp[position] if position < len(self.vjp) else None

    @property
    def is_linear(self) -> bool:
        """Whether it is jointly linear in all the operands that it has a gradient for."""
        return self.linear == JOINTLY or (list(self.linear) == [0] and not self.rule(1))

    def check_complex(self) -> None:
        """Called where an operand is complex."""
        if not self.takes_complex:
            raise TypeError(COMPLEX_REFUSAL)


def listed(results: Operand) -> list[Operand]:
    """What calling a primitive or its kernel gave, as a list of results."""
    return list(results) if isinstance(results, list | tuple) else [results]


def as_array(operand: Any, siblings: Sequence[Operand]) -> Array:
    """A Python number in a rule takes the dtype of the last operand that has one."""
    if hasattr(operand, "dtype"):
        return np.asarray(operand)
    for sibling in reversed(siblings):
        if hasattr(sibling, "dtype"):
            return np.asarray(operand, sibling.dtype)
    raise TypeError(f"no operand beside {operand!r} has a dtype")


def split_sizes(attrs: Attrs) -> tuple[Attrs, list[Operand]]:
    """Take the run-time entries out of `sizes`, leaving None in their places."""
    if "sizes" not in attrs:
        return attrs, []
    sizes = attrs["sizes"]
    static = tuple(
        size if type(size) is Dim else None if hasattr(size, "_bind") else int(size)
        for size in sizes
    )
    return {**attrs, "sizes": static}, [size for size, n in zip(sizes, static) if n is None]


def merge_sizes(operands: Sequence[Operand], attrs: Attrs) -> tuple[Sequence[Operand], Attrs]:
    """Undo `split_sizes`: move an op's last operands back into `sizes`."""
    holes = attrs["sizes"].count(None) if "sizes" in attrs else 0
    if not holes:
        return operands, attrs
    fillers = iter(operands[-holes:])
    sizes = tuple(next(fillers) if size is None else size for size in attrs["sizes"])
    return operands[:-holes], {**attrs, "sizes": sizes}
