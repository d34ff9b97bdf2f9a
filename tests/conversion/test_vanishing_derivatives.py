"""A derivative that vanishes is zeros or None as in eager mode, whatever was simplified away."""

import pytest

import dy2stat as ds
from tests.conversion.support import assert_same, static, tensor

FUNCTIONS = {
    "zeroth power": lambda x: x**0,
    "first power": lambda x: x**1,
    "square": lambda x: x**2,
    "cube": lambda x: x**3,
    "product": lambda x: x * x,
    "constant row of a stack": lambda x: ds.stack([ds.ones_like(x), ds.sin(x)])[0],
    "one piece of a concat": lambda x: ds.concat([x, ds.sin(x)])[:2],
    "product of one element": lambda x: x[:, None].prod(1),
    "known side of a where": lambda x: ds.where(ds.ones([2]) > 0, x, x * x),
}


def derivatives(function):
    x = tensor([0.3, 0.4])
    found = [function(x)]
    while len(found) < 6 and found[-1] is not None and not found[-1].stop_gradient:
        found += ds.grad(found[-1].sum(), x, create_graph=True, allow_unused=True)
    return found


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_taken_outside(name):
    function = FUNCTIONS[name]
    assert_same(derivatives(static(function, backend="interpreter")), derivatives(function))
