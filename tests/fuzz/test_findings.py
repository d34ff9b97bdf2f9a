"""The smallest form of each program on which the fuzzers once found a disagreement."""

import textwrap

import pytest

from tests.fuzz.program_checks import check_source
from tests.fuzz.programs import HEADER

PROGRAMS = {
    "a break that cannot be reached": """
        flag = False
        for row in [x]:
            if row[0] > 0.1:
                continue
            else:
                flag = bool(n > 1)
                return row * 0.5
            if n > 2:
                break
        else:
            return y
        return x + flag
    """,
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
    "a loop whose first trip always returns": """
        for k in range(2):
            for j in range(n):
                if x[0] > 0.1:
                    return y
            x = x * k
            return x + y
    """,
    "a variable that only a finally clause reads": """
        count = 0
        for k in range(n):
            try:
                x = x * y
                continue
            finally:
                count += 1
        return x
    """,
    "a guarded square root": """
        root = ds.sqrt((x * x).sum() * bool(n > 1))
        return x / root if root > 0.1 else x * y
    """,
    "a square root that only the next trip would use": """
        root = ds.sqrt((x * x).sum() * bool(n > 0))
        for k in range(n):
            y = y * ds.sin(x / root) if root > 0.1 else y * x
            root = ds.sqrt((y * y).sum() * (k != 1))
        return y
    """,
    "no second derivative through ops that only the other branch uses": """
        z = ds.sin(x * y)
        return z * z if n > 1 else x * x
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
