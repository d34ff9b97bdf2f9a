"""The fuzzers must find bugs that are planted for them."""

import pytest

from dy2stat._core import operators, program_call
from dy2stat._core.counters import extremes
from dy2stat._tracer.callbacks.log import CallLog
from dy2stat._tracer.state.guards import Guards
from dy2stat.executor.native.tiling import part
from dy2stat.executor.native.tiling.kernels import transfers
from dy2stat.program import primitives as prim
from dy2stat.program.simplify import rewriter
from tests.fuzz.graph_checks import check_derivatives, check_network, check_passes
from tests.fuzz.long_loops import check_long_loops
from tests.fuzz.outside_state import check_outside_state
from tests.fuzz.program_checks import check_program


def assert_finds(check, size, symptom):
    with pytest.raises(AssertionError, match=symptom):
        for seed in range(200):
            check(seed, size)


def test_a_vjp_that_is_off_by_a_thousandth(monkeypatch):
    monkeypatch.setattr(prim.tanh, "vjp", [lambda grad, out, _x: grad * (1.001 - out * out)])
    assert_finds(check_derivatives, 4, "differences give")


def test_a_vjp_that_is_wrong_only_at_second_order(monkeypatch):
    rule = [lambda grad, out, _x: grad * (1 - out * prim.detach(out))]
    monkeypatch.setattr(prim.tanh, "vjp", rule)
    assert_finds(check_derivatives, 4, "differences give")


def test_a_rewrite_that_forgets_a_sign(monkeypatch):
    def drop_negation(op):
        negation = op.operands[0].made_by(prim.neg)
        return negation and negation.operands[0] * op.operands[1]

    monkeypatch.setitem(rewriter._RULES, prim.mul, [drop_negation])
    assert_finds(check_passes, 8, "the simplified program")


def test_a_tile_that_loses_its_last_row(monkeypatch):
    def emit_short_load(tile, node):
        count, tile.count = tile.count, tile.count - 1
        transfers.emit_load(tile, node)
        tile.count = count

    monkeypatch.setitem(part._EMITTERS, transfers.Load, emit_short_load)
    assert_finds(check_network, 2, "native code")


def test_zeros_in_place_of_a_missing_gradient(monkeypatch):
    monkeypatch.setattr(program_call, "decode_reach", lambda words: 0b1111)
    assert_finds(check_program, 3, "is not None")


def test_a_cell_that_is_not_guarded(monkeypatch):
    monkeypatch.setattr(Guards, "read_cell", lambda self, cell: self.cell(cell))
    assert_finds(check_outside_state, 4, "call [1-3]")


def test_a_call_into_python_that_each_attempt_repeats(monkeypatch):
    monkeypatch.setattr(CallLog, "take", lambda *_, **__: None)
    assert_finds(check_outside_state, 3, "call 0")


def test_a_comparison_that_goes_by_the_first_trip(monkeypatch):
    def first_only(a, b=0):
        span = extremes(a, b)
        return span and (span[0], span[0])

    monkeypatch.setattr(operators, "extremes", first_only)
    assert_finds(check_long_loops, 3, "is not")
