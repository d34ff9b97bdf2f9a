"""The fuzzers must find bugs that are planted for them.

Each search starts at the first seed that found its bug, and goes on if the generator has changed.
"""

from types import SimpleNamespace

import pytest

from dy2stat._core import operators, program_call
from dy2stat._core.counters import extremes
from dy2stat._core.gradient_plan import Pass
from dy2stat._tracer.callbacks.log import CallLog
from dy2stat._tracer.observer import Observer
from dy2stat._tracer.state.guards import Guards
from dy2stat._tracer.tracer import Tracer
from dy2stat.executor.native import loop_matrices
from dy2stat.executor.native.fourier.lines import Complex
from dy2stat.executor.native.tiling import part
from dy2stat.executor.native.tiling.kernels import transfers
from dy2stat.program import primitives as prim
from dy2stat.program.simplify import convolutions, outer_products, rewriter
from dy2stat.program.strips import loop as strip_loop
from tests.fuzz.fuzzers import FUZZERS


def assert_finds(name, first_seed, symptom):
    fuzzer = FUZZERS[name]
    with pytest.raises((AssertionError, ValueError), match=symptom):
        for seed in range(first_seed, first_seed + 2000):
            fuzzer.check(seed, fuzzer.size(seed))


def primitives_but(**changed):
    return SimpleNamespace(**vars(prim) | changed)


def test_a_vjp_that_is_off_by_a_thousandth(monkeypatch):
    monkeypatch.setattr(prim.tanh, "vjp", [lambda grad, out, _x: grad * (1.001 - out * out)])
    assert_finds("check_derivatives", 43, "differences give")


def test_a_vjp_that_is_wrong_only_at_second_order(monkeypatch):
    rule = [lambda grad, out, _x: grad * (1 - out * prim.detach(out))]
    monkeypatch.setattr(prim.tanh, "vjp", rule)
    assert_finds("check_derivatives", 43, "differences give")


def test_a_rewrite_that_forgets_a_sign(monkeypatch):
    def drop_negation(op):
        negation = op.operands[0].made_by(prim.neg)
        return negation and negation.operands[0] * op.operands[1]

    monkeypatch.setitem(rewriter._RULES, prim.mul, [drop_negation])
    assert_finds("check_passes", 39, "the simplified program")


def test_a_tile_that_loses_its_last_row(monkeypatch):
    def emit_short_load(tile, node):
        count, tile.count = tile.count, tile.count - 1
        transfers.emit_load(tile, node)
        tile.count = count

    monkeypatch.setitem(part._EMITTERS, transfers.Load, emit_short_load)
    assert_finds("check_network", 0, "native code")


def test_zeros_in_place_of_a_missing_gradient(monkeypatch):
    monkeypatch.setattr(program_call, "decode_reach", lambda words: 0b1111)
    assert_finds("check_program", 6, "derivative by")


def test_a_cell_that_is_not_guarded(monkeypatch):
    monkeypatch.setattr(Guards, "read_cell", lambda self, cell: self.cell(cell))
    assert_finds("check_outside_state", 42, "call [1-3]")


def test_a_call_into_python_that_each_attempt_repeats(monkeypatch):
    monkeypatch.setattr(CallLog, "take", lambda *_, **__: None)
    assert_finds("check_outside_state", 0, "call 0")


def test_a_comparison_that_goes_by_the_first_trip(monkeypatch):
    def first_only(a, b=0):
        span = extremes(a, b)
        return span and (span[0], span[0])

    monkeypatch.setattr(operators, "extremes", first_only)
    assert_finds("check_long_loops", 10, "is not")


def test_a_size_that_is_not_guarded(monkeypatch):
    monkeypatch.delattr(Tracer, "decide")
    assert_finds("check_free_program", 3, "cannot reshape")


def test_a_special_method_that_is_not_observed(monkeypatch):
    monkeypatch.setattr(Observer, "_convert_methods", lambda self, kind: None)
    assert_finds("check_outside_state", 8, "call [0-3]")


def test_a_gradient_done_ahead_for_another_cotangent(monkeypatch):
    monkeypatch.setattr(Pass, "fits", lambda self, plan, cotangents: plan is self.plan)
    assert_finds("check_training", 5, "gradient of")


def test_ops_along_different_axes_taken_for_the_same(monkeypatch):
    def blind(op, operands, identity=rewriter.identity):
        attrs = {name: x for name, x in op.attrs.items() if name not in ("axis", "axes")}
        stripped = SimpleNamespace(primitive=op.primitive, attrs=attrs)
        return identity(stripped, operands), *op.infer()

    monkeypatch.setattr(rewriter, "identity", blind)
    assert_finds("check_passes", 158, "the simplified program|do not broadcast")


def test_an_op_that_may_fail_hoisted_from_a_loop(monkeypatch):
    monkeypatch.setattr(rewriter, "_is_worth_hoisting", lambda op: True)
    assert_finds("check_passes", 530, "the simplified program")


def test_a_kernel_that_is_not_flipped(monkeypatch):
    monkeypatch.setattr(convolutions, "prim", primitives_but(slice_=lambda x, **_: x))
    assert_finds("check_large", 11, "the simplified program")


def test_an_outer_product_multiplied_and_not_divided(monkeypatch):
    def multiplied(op, *rest, combined=outer_products._combined):
        return combined(SimpleNamespace(primitive=prim.mul, result=op.result), *rest)

    monkeypatch.setattr(outer_products, "_combined", multiplied)
    assert_finds("check_large", 14, "elements differ")


def test_padding_cut_off_at_the_wrong_place(monkeypatch):
    def shifted(x, axis, step, sizes):
        return prim.slice_(x, axis=axis, step=step, sizes=(1, sizes[1]))

    monkeypatch.setattr(loop_matrices, "prim", primitives_but(slice_=shifted))
    assert_finds("check_large", 23, "native code")


def test_a_last_strip_that_starts_too_early(monkeypatch):
    def early(x, axis, start, length, window=strip_loop._window):
        return window(x, axis, max(start - 1, 0), length)

    monkeypatch.setattr(strip_loop, "_window", early)
    assert_finds("check_strips", 0, "native code")


def test_a_fourier_transform_without_its_conjugates(monkeypatch):
    monkeypatch.setattr(Complex, "conj", lambda self: self)
    assert_finds("check_spectra", 3, "Not equal")
