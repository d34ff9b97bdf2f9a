"""A function that keys a cache by its own tensors and then replaces it, as PaddleScience does."""

import pytest

import dy2stat as ds
from dy2stat.program.location import ConversionError


class Slopes:
    def __init__(self):
        self.known = {}

    def __call__(self, y, x):
        if (y, x) not in self.known:
            self.known[y, x] = ds.grad(y, x, create_graph=True)[0]
        return self.known[y, x]


def residual(slopes, x, returns_cache=False):
    y, cache = x**3, slopes.known
    result = slopes(y, x) + slopes(slopes(y, x), x)
    slopes.known = {}
    return (result, cache) if returns_cache else result


def test_it_compiles_once_unless_the_old_cache_can_be_seen():
    compiled = ds.to_static(residual, full_graph=True, backend="interpreter")
    slopes, x = Slopes(), ds.to_tensor(2.0, stop_gradient=False)
    assert compiled(slopes, x) == 24
    program = compiled.concrete_program
    assert compiled(slopes, x) == 24 and compiled.concrete_program is program
    assert slopes.known == {}

    with pytest.raises(ConversionError, match="made anew"):
        compiled(slopes, x, returns_cache=True)
    kept = slopes.known
    with pytest.raises(ConversionError, match="something else holds that dict"):
        compiled(slopes, x)
    with pytest.warns(ds.jit.ConversionWarning, match="something else holds"):
        assert ds.to_static(residual, backend="interpreter")(slopes, x) == 24
    assert len(kept) == 2
