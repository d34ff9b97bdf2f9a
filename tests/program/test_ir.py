"""The builder, the verifier and the text form."""

import textwrap

import numpy as np
import pytest

from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.location import ConversionError
from dy2stat.program.regions import cond
from dy2stat.program.types import FLOAT32, TensorType
from dy2stat.program.verifier import InvalidProgram, verify
from tests.program.support import build

VECTOR = TensorType(FLOAT32, (3,))


def test_text_shows_types_regions_and_where_the_backward_ops_begin():
    def function(x, flag):
        (y,) = cond(flag, lambda: [prim.exp(x)], lambda: [x])
        return gradients([prim.exp(y)], [y], [x])

    assert str(build(function, TensorType(FLOAT32, (None,)), np.True_)) == textwrap.dedent("""\
        program main(%0: float32[?], %1: bool[]) {
          %2: float32[?] = cond(%1, %0)
            then(%3: float32[?]) {
              %4: float32[?] = exp(%3)
              return %4
            }
            else(%5: float32[?]) {
              return %5
            }
          %6: float32[?] = exp(%2)
          # backward, order 1
          %7: float32[?] = mul(%0, %6)
          return %7
        }""")


def test_a_value_cannot_leave_its_region():
    def function(x, flag):
        leaked = []
        cond(flag, lambda: leaked.append(-x) or [], list)
        return prim.exp(leaked[0])

    with pytest.raises(ConversionError, match="inside a branch"):
        build(function, VECTOR, np.True_)


def wrong_order(body):
    body.ops.reverse()


def wrong_type(body):
    body.ops[0].result.type = TensorType(FLOAT32, (4,))


def wrong_attr(body):
    body.ops[1].attrs["axes"] = (0.0,)


def missing_operand(body):
    body.ops[0].operands.clear()


def missing_result(body):
    body.ops.pop()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (wrong_order, "not defined before"),
        (wrong_type, r"declares \(float32\[4\]\)"),
        (wrong_attr, "axes"),
        (missing_operand, "operands"),
        (missing_result, "does not define"),
    ],
)
def test_the_verifier_names_the_fault(damage, message):
    program = build(lambda x: prim.sum_(prim.exp(x), axes=(0,)), VECTOR)
    damage(program.body)
    with pytest.raises(InvalidProgram, match=message):
        verify(program)
