"""Random graphs and Python programs must mean the same however they are run.

Set DY2STAT_FUZZ_EXAMPLES for a long run with fresh seeds. An example is a seed and a size, and
`check_graph(seed, size)` or one of its like repeats it. Should one crash the process, its call
is in the file `latest` in the test's temporary folder.
"""

import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dy2stat.program import primitives as prim
from dy2stat.program.primitive import PRIMITIVES
from tests.fuzz import (
    free_programs,
    graph_checks,
    lanes,
    long_loops,
    onnx_checks,
    outside_state,
    program_checks,
    spectra,
)
from tests.program.test_primitives import ON_COMPLEX

EXAMPLES = int(os.environ.get("DY2STAT_FUZZ_EXAMPLES", 0))

# Each fuzzer's largest size, its examples in a quick run, and the share that may prove nothing.
FUZZERS = {
    graph_checks.check_graph: (12, 50, 0),
    graph_checks.check_passes: (10, 120, 0),
    graph_checks.check_network: (4, 12, 0),
    graph_checks.check_stencil: (5, 25, 0),
    graph_checks.check_free_stencil: (3, 6, 0.5),
    graph_checks.check_free_graph: (10, 30, 0.3),
    graph_checks.check_free_network: (4, 5, 0.4),
    graph_checks.check_library: (10, 4, 0.5),
    graph_checks.check_xla_graph: (12, 3, 0.15),
    graph_checks.check_xla_network: (4, 1, 0.05),
    graph_checks.check_modes: (7, 30, 0),
    graph_checks.check_derivatives: (6, 120, 0.15),
    onnx_checks.check_onnx: (10, 60, 0.3),
    free_programs.check_free_program: (6, 12, 0.2),
    program_checks.check_program: (10, 25, 0.04),
    spectra.check_spectra: (8, 6, 0),
    spectra.check_xla_spectra: (8, 1, 0),
    program_checks.check_xla_program: (6, 1, 0.04),
    lanes.check_lanes: (5, 15, 0.2),
    long_loops.check_long_loops: (5, 15, 0.07),
    outside_state.check_outside_state: (8, 25, 0.2),
}


@pytest.mark.parametrize("check", FUZZERS, ids=lambda check: check.__name__)
def test_nothing_disagrees(check, tmp_path):
    largest, quick, tolerated = FUZZERS[check]
    verdicts = []

    @settings(
        max_examples=EXAMPLES or quick,
        derandomize=not EXAMPLES,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(seed=st.integers(0, 2**32), size=st.integers(1, largest))
    def example(seed, size):
        (tmp_path / "latest").write_text(f"{check.__name__}({seed}, {size})")
        verdicts.append(check(seed, size))

    example()
    inconclusive = [verdict for verdict in verdicts if not verdict.startswith("agrees")]
    assert len(inconclusive) <= tolerated * len(verdicts), inconclusive


def test_the_graphs_use_every_primitive():
    programs = [graph_checks.generate(seed, 20)[1] for seed in range(250)]
    used = {op.primitive for program in programs for op in program.body.walk()}
    assert set(PRIMITIVES.values()) - used == {prim.print_, *ON_COMPLEX}
