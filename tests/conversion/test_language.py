"""Every case is one static program, with eager mode's values and two orders of derivatives."""

import importlib
from pathlib import Path

import pytest

from tests.conversion.support import assert_same, derivatives, static

CASES = {
    f"{path.stem}.{name}": target
    for path in sorted(Path(__file__).with_name("cases").glob("*.py"))
    for name, target in vars(importlib.import_module(f"tests.conversion.cases.{path.stem}")).items()
    if hasattr(target, "input_sets")
}


def build(target):
    return target() if isinstance(target, type) else target


@pytest.mark.parametrize(
    ("backend", "order"), [("interpreter", 2), pytest.param("native", 1, marks=pytest.mark.sampled)]
)
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_eager_mode(name, backend, order):
    target = CASES[name]
    compiled, order = static(build(target), backend=backend), min(order, target.max_order)
    for values in target.input_sets:
        assert_same(derivatives(compiled, values, order), derivatives(build(target), values, order))
