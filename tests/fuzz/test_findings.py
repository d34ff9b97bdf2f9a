"""The smallest form of each program on which the fuzzers once found a disagreement."""

import textwrap

import pytest

from tests.fuzz.program_checks import check_source
from tests.fuzz.programs import HEADER

PROGRAMS = {
    "else of an endless loop": """
        while True:
            x = x + 1
            if x.sum() > 2:
                break
        else:
            if n > 1:
                x = y
        return x
    """,
    "no second derivative by an input of the other branch": """
        z = ds.sin(x)
        if n > 1:
            return z * z
        return y * y
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    check_source(HEADER + textwrap.indent(textwrap.dedent(PROGRAMS[name]), "    "))
