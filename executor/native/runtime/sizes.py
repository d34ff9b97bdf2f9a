"""Evaluates free sizes while a program runs, from tables, so that a plan needs no code for it.

The tables are one array: where each starts and ends, and then the instructions. An instruction is
an opcode and three numbers, which are positions in the frame unless the opcode says otherwise.
"""

from enum import IntEnum

from dy2stat.executor.native.llvm import Callee, Function, Module, Numeric, pointer, vector
from dy2stat.executor.native.runtime import frame

EVALUATE = Callee("dy2stat_evaluate", (pointer("int64"), vector("int64")), vector("bool"))
GUARDS, ENTRY = range(2)  # the first tables; each `bind_size` has another
INSTRUCTION_WORDS = 4
LARGEST = 2**63 - 1


class Opcode(IntEnum):
    """Each but the last four sets its first word from the two others. Arithmetic saturates."""

    ADD, MUL, DIV, MIN, MAX, ISQRT = range(6)
    ALIGN = 6  # rounds a size or an address up, and to at least one cache line
    CONSTANT = 7  # sets its first word to its second number
    REQUIRE = 8  # fails if its second word is negative
    RESERVE = 9  # grows the slot at its first word to the bytes in its second, or fails
    PREFER = 10  # as REQUIRE, unless the frame is lenient


def define_evaluate(module: Module, reserve: Callee) -> Callee:
    """`evaluate(frame, table)` runs one table, and returns whether it got to the end."""
    f = module.function(EVALUATE.name, EVALUATE.params, export=True)
    words, table = f.params
    tables = words[frame.TABLES].to_pointer("int64")
    with f.loop(tables[table + 1], tables[table], INSTRUCTION_WORDS) as each:
        opcode, goal, first, second = (tables[each.index + i] for i in range(INSTRUCTION_WORDS))
        is_constant = opcode == Opcode.CONSTANT
        a, b = words[f.select(is_constant, 0, first)], words[second]
        acts = f.branch(opcode >= Opcode.REQUIRE)
        with acts.then():
            f.return_unless((a >= 0) | (opcode == Opcode.PREFER) & (words[frame.LENIENT] != 0))
            with f.when(opcode == Opcode.RESERVE):
                f.return_unless(a <= frame.LARGEST_BYTES)
                f.return_unless(f.call(reserve, words + goal, a))
        with acts.otherwise():
            words[goal] = f.select(is_constant, first, _compute(f, opcode, a, b))
    return f.finish(f.const(True, "bool"))


def _compute(f: Function, opcode: Numeric, a: Numeric, b: Numeric) -> Numeric:
    estimate = a.cast("float64") * b.cast("float64")
    limit = f.select(estimate < 0, f.const(-LARGEST), LARGEST)
    bounded = f.minimum(f.maximum(a, 1), LARGEST - frame.ALIGNMENT)
    result = f.intrinsic("sadd.sat", a, b)
    for other, value in {
        Opcode.MUL: f.select(abs(estimate) < 0.999 * LARGEST, a * b, limit),
        Opcode.MIN: f.minimum(a, b),
        Opcode.MAX: f.maximum(a, b),
        Opcode.ALIGN: (bounded + (frame.ALIGNMENT - 1)) & -frame.ALIGNMENT,
    }.items():
        result = f.select(opcode == other, value, result)
    with f.when((opcode == Opcode.DIV) | (opcode == Opcode.ISQRT), default=[result]) as slow:
        divisor = f.maximum(b, 1)
        quotient = f.select(b > 0, a // divisor - (a % divisor < 0).cast("int64"), 0)
        root = f.intrinsic("sqrt", f.maximum(a, 0).cast("float64")).cast("int64")
        slow.give(f.select(opcode == Opcode.DIV, quotient, root))
    return slow.results[0]
