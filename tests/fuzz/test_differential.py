"""Random graphs and Python programs must mean the same however they are run.

These are a few examples of each fuzzer, and `campaign.py` is the long run. Should one crash the
process, its call is in the file `latest` in the test's temporary folder.
"""

import pytest

from dy2stat.program import primitives as prim
from dy2stat.program.primitive import PRIMITIVES
from tests.fuzz import graph_checks
from tests.fuzz.campaign import Tally
from tests.fuzz.fuzzers import FUZZERS
from tests.program.test_primitives import ON_COMPLEX


@pytest.mark.parametrize("fuzzer", FUZZERS.values(), ids=FUZZERS)
def test_nothing_disagrees(fuzzer, tmp_path):
    verdicts = []
    for seed in range(fuzzer.first_seed, fuzzer.first_seed + fuzzer.quick):
        (tmp_path / "latest").write_text(f"{fuzzer.name}({seed}, {fuzzer.size(seed)})")
        verdicts.append(fuzzer.check(seed, fuzzer.size(seed)))
    inconclusive = [verdict for verdict in verdicts if not verdict.startswith("agrees")]
    assert len(inconclusive) <= fuzzer.tolerated * len(verdicts), inconclusive


def test_a_long_run_counts_a_program_once_and_a_crash_as_a_failure():
    tally = Tally()
    for line in ["a 1 2 0 p agrees", "a 2 2 0 p agrees", "a 3 2 0 q refused", "a 4 2"]:
        tally.add(line.replace(" ", "\t"))
    assert tally.counts["a"] == {"agrees": 1, "repeated": 1, "inconclusive": 1, "FAILS": 1}
    assert tally.programs == {"p"} and tally.failures[0].startswith("a(4, 2)")


def test_the_graphs_use_every_primitive():
    programs = [graph_checks.generate(seed, 20)[1] for seed in range(250)]
    used = {op.primitive for program in programs for op in program.body.walk()}
    assert set(PRIMITIVES.values()) - used == {prim.print_, *ON_COMPLEX}
