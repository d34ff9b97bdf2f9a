"""A size as a polynomial in symbols.

A `Dim` stands where an int would, so type rules, rewrites and planners compute with both alike.
`==` asks whether two sizes are equal whatever the symbols are. `<` and the like answer from the
bounds of the symbols if they can, and otherwise from the sizes first seen, leaving a guard. So
does `int()`. Code that has never heard of a `Dim` is thus right, if only for fewer sizes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dy2stat.program.sizes.scope import Caution, SizeScope, UndecidedSize

# To a type checker a Dim is an int. At run time it is not, so no value can leak out unguarded.
if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object

_SMALL = 16  # the largest size that a lopsided guard turns away
_FEW_MODES = 128  # the same for half of a size, so that `spectrum[:32]` has a fixed length
_DEEPEST_PROOF = 3
_OUTGROWN = 4


class Factor:
    """A variable of the polynomials. `low` is its least value, if it has one."""

    symbols: frozenset[SizeSymbol]

    def __init__(self, scope: SizeScope, hint: int, low: int | None) -> None:
        self.scope, self.hint, self.low = scope, hint, low
        self.serial = next(scope.serials)

    def __lt__(self, other: Factor) -> bool:
        return self.serial < other.serial

    @property
    def size(self) -> Dim:
        return Dim({(self,): 1})


class SizeSymbol(Factor):
    """A size of an input, or one that the op `binder` learns while the program runs.

    `hint` is the size first seen, or a guess. Speed may depend on it, and results may not.
    """

    def __init__(self, scope: SizeScope, name: str, hint: int, binder: Any = None) -> None:
        super().__init__(scope, hint, low=1 if binder is None else 0)
        self.name, self.binder = name, binder
        self.symbols = frozenset({self})

    def __repr__(self) -> str:
        return self.name


class Derived(Factor):
    """One of `OPERATIONS` on two sizes, which a polynomial cannot express."""

    def __init__(self, scope: SizeScope, operation: str, a: int, b: int, low: int | None) -> None:
        super().__init__(scope, OPERATIONS[operation](typical(a), typical(b)), low)
        self.operation, self.operands = operation, (a, b)
        self.symbols = symbols_in(self.operands)

    def __repr__(self) -> str:
        return f"{self.operation}{self.operands}"


Term = tuple[Factor, ...]


class Dim(_Integer):
    """`terms` gives each product of factors its coefficient. A constant is never a Dim."""

    __array_ufunc__ = None
    # Set by the IR, so that a primitive which is given nothing but sizes still emits an op.
    _bind: Callable[..., Any]

    def __init__(self, terms: Mapping[Term, int]) -> None:
        in_order = sorted(terms, key=_order, reverse=True) if len(terms) > 1 else terms
        self.terms = {term: terms[term] for term in in_order}
        self._hash = hash(tuple(self.terms.items()))

    if TYPE_CHECKING:

        def __new__(cls, terms: Mapping[Term, int]) -> Dim: ...

    @cached_property
    def hint(self) -> int:
        return sum(c * math.prod(x.hint for x in term) for term, c in self.terms.items())

    @cached_property
    def symbols(self) -> frozenset[SizeSymbol]:
        return frozenset().union(*(x.symbols for term in self.terms for x in term))

    @property
    def scope(self) -> SizeScope:
        return next(iter(self.terms))[0].scope

    @property
    def is_known_at_entry(self) -> bool:
        return all(symbol.binder is None for symbol in self.symbols)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Dim and self.terms == other.terms)

    def __bool__(self) -> bool:
        """True: a step checks for itself that its sizes are not 0."""
        return True

    def __add__(self, other: int) -> int:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        terms = dict(self.terms)
        for term, coefficient in _terms(other).items():
            terms[term] = terms.get(term, 0) + coefficient
        return _polynomial(terms)

    def __mul__(self, other: int) -> int:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        if not isinstance(other, Dim) and other:
            return self if other == 1 else Dim({t: c * int(other) for t, c in self.terms.items()})
        terms: dict[Term, int] = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                term = tuple(sorted(left + right))
                terms[term] = terms.get(term, 0) + a * b
        return _polynomial(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other if isinstance(other, _OPERANDS) else NotImplemented

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __floordiv__(self, other: int) -> int:
        return _quotient(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    def __rfloordiv__(self, other: int) -> int:
        return _quotient(other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __ge__(self, other: int) -> bool:
        return _is_not_negative(self - other)

    def __le__(self, other: int) -> bool:
        return _is_not_negative(other - self)

    def __gt__(self, other: int) -> bool:
        return not self <= other

    def __lt__(self, other: int) -> bool:
        return not self >= other

    def __index__(self) -> int:
        """The size first seen, to which the plan is then tied."""
        assume(self - self.hint)
        assume(self.hint - self)
        return self.hint

    def __repr__(self) -> str:
        parts = [
            "*".join(map(str, [c] * (abs(c) != 1 or not term) + list(term)))
            if c != -1 or not term
            else "-" + "*".join(map(str, term))
            for term, c in self.terms.items()
        ]
        return "+".join(parts).replace("+-", "-")


_OPERANDS = (Dim, int, np.integer)


def _order(term: Term) -> tuple[int, list[int]]:
    return len(term), [-x.serial for x in term]


def _terms(size: int) -> Mapping[Term, int]:
    return size.terms if isinstance(size, Dim) else {(): int(size)}


def _polynomial(terms: Mapping[Term, int]) -> int:
    terms = {term: coefficient for term, coefficient in terms.items() if coefficient}
    return Dim(terms) if any(terms) else terms.get((), 0)


# Reading sizes


def typical(size: int) -> int:
    """A size to choose a strategy by. Whatever is chosen must be right for any other size too."""
    return size.hint if isinstance(size, Dim) else size


def is_concrete(sizes: Iterable[object]) -> bool:
    return Dim not in map(type, sizes)


def symbols_in(sizes: Iterable[object]) -> frozenset[SizeSymbol]:
    return frozenset().union(*(size.symbols for size in sizes if isinstance(size, Dim)))


def value_of(size: int, symbols: Callable[[SizeSymbol], int]) -> int:
    """The size with each symbol replaced, by an int or by another size."""

    def factor(x: Factor) -> int:
        if isinstance(x, Derived):
            return OPERATIONS[x.operation](*(value_of(each, symbols) for each in x.operands))
        assert isinstance(x, SizeSymbol)
        return symbols(x)

    return sum(c * math.prod(map(factor, term)) for term, c in _terms(size).items())


def as_python(size: int, symbols: Callable[[SizeSymbol], str]) -> str:
    """The size as a Python expression, given one for each symbol."""

    def factor(x: Factor) -> str:
        if isinstance(x, Derived):
            a, b = (as_python(each, symbols) for each in x.operands)
            return f"(({a}) // ({b}))" if x.operation == "div" else f"{x.operation}({a}, {b})"
        assert isinstance(x, SizeSymbol)
        return symbols(x)

    return " + ".join("*".join([str(c), *map(factor, term)]) for term, c in _terms(size).items())


# Proofs and guards


def _lowest(size: int, depth: int = _DEEPEST_PROOF) -> int | None:
    """A lower bound, if one is easy to see."""
    terms = _terms(size)
    lows = [[x.low for x in term] for term in terms]
    is_bounded = all(low is not None and low >= 0 for each in lows for low in each)
    found = []
    if is_bounded and all(c > 0 for term, c in terms.items() if term):
        found.append(sum(c * math.prod(x.low or 0 for x in term) for term, c in terms.items()))
    if depth and (not found or found[0] < 0):
        lows_below = (_lowest(smaller, depth - 1) for smaller in _sizes_below(size))
        found += [low for low in lows_below if low is not None]
    return max(found, default=None)


def _sizes_below(size: int) -> Iterator[int]:
    """The size with one derived factor replaced by an operand that cannot make it larger."""
    for term, c in _terms(size).items():
        if len(term) == 1 and isinstance(x := term[0], Derived):
            if x.operation == ("max" if c > 0 else "min"):
                yield from (size + c * (operand - x.size) for operand in x.operands)
                return
            if x.operation == "div" and c < 0 and x.low is not None:
                divisor = x.operands[1]
                share = c // divisor if is_concrete([divisor]) else c
                yield size - c * x.size + share * x.operands[0]
                return


def at_most(a: int, b: int) -> bool:
    """Whether `a <= b` whatever the symbols are."""
    gap = b - a
    if not isinstance(gap, Dim):
        return gap >= 0
    low = _lowest(gap)
    return low is not None and low >= 0


def assume(size: int, is_required: bool = True) -> None:
    """Tie the plan to calls in which `size` is not negative, as it is not in this one."""
    if isinstance(size, Dim) and not at_most(0, size):
        scope = size.scope
        is_allowed = (
            _grows(size) if scope.caution is Caution.LOPSIDED else scope.caution is Caution.ANY
        )
        if not (is_allowed and size.is_known_at_entry):
            raise UndecidedSize(f"{size} >= 0")
        scope.guards[size] = is_required or scope.guards.get(size, False)


def _grows(size: Dim) -> bool:
    """Whether it is a sum of products of symbols and of their halves, less a small number."""
    has_half = any(map(_is_half, itertools.chain(*size.terms)))
    return size.terms.get((), 0) >= -(_FEW_MODES if has_half else _SMALL) and all(
        c > 0 and all(isinstance(x, SizeSymbol) or _is_half(x) for x in term)
        for term, c in size.terms.items()
        if term
    )


def _is_half(x: Factor) -> bool:
    """Whether a factor is half of a growing size, as the number of modes of a real signal is."""
    if not isinstance(x, Derived) or x.operation != "div" or x.operands[1] != 2:
        return False
    return isinstance(whole := x.operands[0], Dim) and _grows(whole)


def _is_not_negative(size: int) -> bool:
    if at_most(0, size) or at_most(size, -1):
        return at_most(0, size)
    holds = typical(size) >= 0
    assume(size if holds else -1 - size)
    return holds


def likely_at_least(size: int, threshold: int) -> bool:
    """`size >= threshold`, for a choice that is about speed alone.

    A free size keeps the choice until it has moved well past the threshold, and is then planned
    anew. It leans to yes, since sizes that vary are more often large than small.
    """
    if is_concrete([size, threshold]):
        return size >= threshold
    holds = 2 * typical(size) >= typical(threshold)
    slack = 4 * size - threshold if holds else 2 * threshold - size
    if isinstance(slack, Dim) and slack.is_known_at_entry and not at_most(0, slack):
        slack.scope.guards.setdefault(slack, False)
    return holds


def has_outgrown(size: int, threshold: int) -> bool:
    """`size >= threshold`, where a choice made for large sizes will do for small ones too."""
    if typical(size) < threshold and isinstance(size, Dim) and size.is_known_at_entry:
        assume(_OUTGROWN * threshold - size, is_required=False)
    return typical(size) >= threshold


# What a polynomial cannot express


def _derive(operation: str, a: int, b: int, low: int | None) -> int:
    scope = next(x for x in (a, b) if isinstance(x, Dim)).scope
    key = operation, (a, b) if operation == "div" else frozenset((a, b))
    if key not in scope.derived:
        scope.derived[key] = Derived(scope, operation, a, b, low).size
    return scope.derived[key]


def _lows(sizes: Sequence[int]) -> list[int]:
    return [low for size in sizes if (low := _lowest(size)) is not None]


def least(a: int, b: int) -> int:
    """`min`, with no guard."""
    if at_most(a, b) or at_most(b, a):
        return a if at_most(a, b) else b
    lows = _lows([a, b])
    return _derive("min", a, b, min(lows) if len(lows) == 2 else None)


def greatest(a: int, b: int) -> int:
    """`max`, with no guard."""
    if at_most(a, b) or at_most(b, a):
        return b if at_most(a, b) else a
    return _derive("max", a, b, max(_lows([a, b]), default=None))


def isqrt(size: int, _: int = 0) -> int:
    return _derive("isqrt", size, 0, 0) if isinstance(size, Dim) else math.isqrt(max(size, 0))


def _quotient(a: int, b: int) -> int:
    """`a // b`. A divisor that is a Dim must not be negative, and gives 0 where it is 0."""
    if is_concrete([a, b]):
        return a // b if b else 0
    known = next(x for x in (a, b) if isinstance(x, Dim)).scope.derived
    if (a, b) not in known:  # a planner asks for the same few again and again
        known[a, b] = _new_quotient(a, b)
    return known[a, b]


def _new_quotient(a: int, b: int) -> int:
    if not isinstance(b, Dim) and b < 0:
        return _quotient(-a, -b)
    if (exact := _exact_quotient(a, b)) is not None:
        return exact
    low = _lowest(a)
    if low is None or low < 0:
        return _derive("div", a, b, None)
    return _derive("div", a, b, 0 if isinstance(b, Dim) else low // b)


def _exact_quotient(a: int, b: int) -> int | None:
    """Long division, if it leaves no remainder."""
    (leading, scale), quotient = next(iter(_terms(b).items())), 0
    while a != 0:
        term, coefficient = next(iter(_terms(a).items()))
        if coefficient % scale or any(term.count(x) < leading.count(x) for x in leading):
            return None
        rest = list(term)
        for x in leading:
            rest.remove(x)
        part = _polynomial({tuple(rest): coefficient // scale})
        a, quotient = a - part * b, quotient + part
    return quotient


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "div": _quotient,
    "min": least,
    "max": greatest,
    "isqrt": isqrt,
}
