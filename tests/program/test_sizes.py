"""The algebra of free sizes, against plain ints."""

import itertools
import operator
from random import Random

import pytest

from dy2stat.program.sizes import (
    Dim,
    SizeScope,
    SizeSymbol,
    UndecidedSize,
    as_python,
    at_most,
    greatest,
    least,
    value_of,
)

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (least, min),
    (greatest, max),
    (lambda a, _: a // 3, lambda a, _: a // 3),
    (lambda a, _: a % 2, lambda a, _: a % 2),
]


def random_size(random, symbols, depth):
    """A size, and the function of the symbols' values that it stands for."""
    if depth == 0:
        at, constant = random.randrange(len(symbols) + 1), random.randint(-3, 6)
        if at == len(symbols):
            return constant, lambda _: constant
        return symbols[at].size, operator.itemgetter(symbols[at])
    (a, f), (b, g) = (random_size(random, symbols, random.randrange(depth)) for _ in "ab")
    symbolic, plain = random.choice(OPERATIONS)
    return symbolic(a, b), lambda values: plain(f(values), g(values))


@pytest.mark.parametrize("seed", range(4))
def test_values_proofs_and_guards_hold_at_every_size(seed):
    random = Random(seed)
    for _ in range(100):
        scope = SizeScope()
        symbols = [SizeSymbol(scope, name, random.randint(1, 9)) for name in "nm"]
        (a, f), (b, g) = (random_size(random, symbols, 3) for _ in "ab")
        is_proved, is_less = at_most(a, b), a < b
        for sizes in itertools.product([1, 2, 3, 7, 12], repeat=2):
            values = dict(zip(symbols, sizes))
            assert (
                value_of(a, values.get)
                == f(values)
                == eval(as_python(a, lambda x, v=values: str(v[x])))
            )
            assert not is_proved or f(values) <= g(values)
            if all(value_of(guard, values.get) >= 0 for guard in scope.guards):
                assert is_less == (f(values) < g(values))


def test_sums_and_products_have_one_form():
    scope = SizeScope()
    n, m = (SizeSymbol(scope, name, 5).size for name in "nm")
    assert (n + m) * (n - m) + m * m == n * n != n * m
    assert (3 * n * m - 3 * m) // (n - 1) == 3 * m
    assert not isinstance(n + 2 - n, Dim) and not scope.guards


def test_int_ties_a_plan_to_the_size_first_seen_unless_data_decides_it():
    scope = SizeScope()
    n, k = SizeSymbol(scope, "n", 5).size, SizeSymbol(scope, "k", 5, binder=object()).size
    assert len(range(n)) == 5 and [*scope.guards] == [n - 5, 5 - n]
    with pytest.raises(UndecidedSize):
        range(k)
