"""`print`, `assert` and `raise` happen when the call runs, on the path that it takes."""

import math
import sys
import traceback

import pytest

import dy2stat as ds
from tests.conversion.support import static, tensor

pytestmark = pytest.mark.usefixtures("backend")


def test_print_shows_what_eager_mode_shows(capsys):
    def report(x, n):
        print("start", x, [x.sum(), {"n": n}], sep="|")
        status = "none"
        for i in range(n):
            x = x * 1.5
            if i % 2 == 0:
                status = "even"
                print(f"{i:03d}: {x.sum():.3f} {x.max().item()!r}", "%5.1f%% %d" % (x[0], i))  # noqa: UP031
            else:
                print(f"{i / 2} {x!s}" + "!", end=";", file=sys.stderr)
        print(status, ", ".join(f"{v:.1f}" for v in x))
        return ds.grad(x.sum() * x.sum(), x, create_graph=True)[0]

    compiled = static(report)
    for n in (3, 0):
        printed = []
        for function in (report, compiled):
            function(tensor([1.0, 2.0]), tensor(n)).backward()
            printed.append(capsys.readouterr())
        assert printed[0] == printed[1]


def test_a_formatted_string_is_returned():
    label = static(lambda x: f"loss {x * 2:.2f}")
    assert [label(tensor(value)) for value in (1.0, 2.5)] == ["loss 2.00", "loss 5.00"]


class Diverged(ArithmeticError):
    def __init__(self, step, size):
        super().__init__(f"step {step} reached {size:.1f}")
        self.step = step


def test_the_users_own_exception_is_raised_at_its_line():
    @static
    def grow(x, n):
        for step in range(n):
            x = x * x
            if x > 10:
                raise Diverged(step, x)
        return x

    with pytest.raises(Diverged, match=r"^step 1 reached 16\.0") as caught:
        grow(tensor(2.0), tensor(5))
    assert caught.value.step == 1
    assert traceback.extract_tb(caught.tb)[-1].line == "raise Diverged(step, x)"
    assert float(grow(tensor(0.5), tensor(1))) == 0.25


def test_assert_in_a_function_that_pytest_rewrote():
    @static
    def inverse(x):
        assert x != 0, "zero has no inverse"
        return 1 / x

    assert float(inverse(tensor(4.0))) == 0.25
    with pytest.raises(AssertionError, match="zero has no inverse"):
        inverse(tensor(0.0))


def test_every_path_but_one_raises():
    @static
    def checked(x):
        if x > 0:
            y = ds.log(x)
        elif x == 0:
            raise ZeroDivisionError
        else:
            raise ValueError("negative", x)
        return y

    assert float(checked(tensor(1.0))) == 0
    with pytest.raises(ZeroDivisionError):
        checked(tensor(0.0))
    with pytest.raises(ValueError, match="negative") as caught:
        checked(tensor(-2.0))
    assert float(caught.value.args[1]) == -2


def test_a_loop_that_runs_out_raises():
    @static
    def halve(x):
        for _ in range(20):
            x = x / 2
            if x < 1:
                return x
        raise RuntimeError("no convergence")

    assert float(halve(tensor(6.0))) == 0.75
    with pytest.raises(RuntimeError, match="no convergence"):
        halve(tensor(1e9))


def unset_on_one_path(x):
    if x > 0:
        y = x
    return y


def none_on_one_path(x):
    y = x if x > 0 else None
    return y * 2


def empty_on_one_path(x):
    return ds.stack([v for v in [x] if v > 0])


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (unset_on_one_path, UnboundLocalError),
        (none_on_one_path, TypeError),
        (empty_on_one_path, ValueError),
        (lambda x: 1 / int(x), ZeroDivisionError),
        (lambda x: [x, x][int(x) - 3], IndexError),
        (lambda x: {1: x}[int(x)], KeyError),
        (lambda x: int(1 / x), (ValueError, OverflowError)),
    ],
)
def test_what_python_would_raise_is_raised(function, error):
    compiled = static(function)
    assert float(compiled(tensor(1.0))) == float(function(tensor(1.0)))
    for each in (function, compiled):
        with pytest.raises(error):
            each(tensor(0.0))


def test_an_int_that_outgrows_64_bits_raises():
    @static
    def factorial(n):
        product = 1
        for k in range(2, n + 1):
            product *= k
        return product

    assert factorial(tensor(20)) == math.factorial(20)
    with pytest.raises(OverflowError, match="64 bits"):
        factorial(tensor(21))


@pytest.mark.parametrize(
    ("function", "error", "reason"),
    [
        (lambda n: 2 ** int(n), ValueError, "make the base a float"),
        (lambda n: float(n) ** 0.5, ValueError, "fractional power"),
        (lambda n: (int(n) + 1) ** -1, ZeroDivisionError, "negative power"),
        (lambda n: 10 ** (16 - 4 * int(n)), OverflowError, "64 bits"),
        (lambda n: int((n - 4) * 1e30), OverflowError, "64 bits"),
    ],
)
def test_a_number_that_does_not_fit_its_type_raises(function, error, reason):
    compiled = static(function)
    assert compiled(tensor(4)) == function(tensor(4))
    with pytest.raises(error, match=reason):
        compiled(tensor(-1))


def test_unequal_items_that_are_read_one_by_one_raise():
    @static
    def first_and_all(x, n):
        prefixes = [x[: i + 1] for i in range(n)]
        return ds.concat(prefixes), prefixes[0]

    assert first_and_all(tensor([1.0, 2.0]), tensor(1))[1].tolist() == [1]
    with pytest.raises(ValueError, match="must have one shape"):
        first_and_all(tensor([1.0, 2.0]), tensor(2))
