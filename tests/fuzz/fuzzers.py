"""The table of fuzzers. An example is a seed and a size: `check_graph(seed, size)` repeats it.

A check raises on a disagreement. It returns "agrees...", or why the example proves nothing.
"""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from tests.fuzz import (
    free_programs,
    graph_checks,
    lanes,
    long_loops,
    onnx_checks,
    outside_state,
    program_checks,
    spectra,
    tangents,
    training,
)


class Fuzzer(NamedTuple):
    check: Callable[[int, int], str]
    largest: int  # size
    quick: int  # examples in `make test`
    tolerated: float  # the share of those that may prove nothing
    weight: float  # its part of the time of a long run

    @property
    def name(self):
        return self.check.__name__

    @property
    def first_seed(self):
        """Fuzzers that share a generator still draw different programs."""
        return Random(self.name).randrange(10**9)

    def size(self, seed):
        return Random(f"size {seed}").randint(1, self.largest)


_TABLE = [
    Fuzzer(graph_checks.check_short_passes, 3, 20, 0, 42),
    Fuzzer(graph_checks.check_passes, 10, 120, 0, 4),
    Fuzzer(graph_checks.check_derivatives, 6, 120, 0.15, 4),
    Fuzzer(graph_checks.check_graph, 12, 50, 0, 6),
    Fuzzer(graph_checks.check_modes, 7, 30, 0, 2),
    Fuzzer(graph_checks.check_network, 4, 12, 0, 3),
    Fuzzer(graph_checks.check_stencil, 5, 25, 0, 2),
    Fuzzer(graph_checks.check_large, 5, 7, 0.3, 3),
    Fuzzer(graph_checks.check_strips, 5, 12, 0.3, 3),
    Fuzzer(graph_checks.check_free_stencil, 3, 6, 0.5, 2),
    Fuzzer(graph_checks.check_free_graph, 10, 30, 0.3, 3),
    Fuzzer(graph_checks.check_free_network, 4, 3, 0.4, 3),
    Fuzzer(graph_checks.check_library, 10, 4, 0.5, 4),
    Fuzzer(graph_checks.check_xla_graph, 12, 3, 0.15, 3),
    Fuzzer(graph_checks.check_xla_network, 4, 1, 0.05, 2),
    Fuzzer(onnx_checks.check_onnx, 10, 60, 0.3, 2),
    Fuzzer(program_checks.check_program, 10, 20, 0.05, 4),
    Fuzzer(program_checks.check_xla_program, 6, 1, 0.04, 2),
    Fuzzer(free_programs.check_free_program, 6, 8, 0.2, 3),
    Fuzzer(spectra.check_spectra, 8, 6, 0, 3),
    Fuzzer(spectra.check_xla_spectra, 8, 1, 0, 1),
    Fuzzer(lanes.check_lanes, 5, 15, 0.2, 2),
    Fuzzer(tangents.check_jvp, 6, 8, 0.2, 2),
    Fuzzer(training.check_training, 4, 8, 0.2, 3),
    Fuzzer(long_loops.check_long_loops, 5, 15, 0.07, 3),
    Fuzzer(outside_state.check_outside_state, 8, 25, 0.2, 3),
]
FUZZERS = {fuzzer.name: fuzzer for fuzzer in _TABLE}
