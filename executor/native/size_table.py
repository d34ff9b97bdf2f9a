"""Writes the tables by which a running program works out its free sizes and their memory."""

import itertools
from collections.abc import Callable, Mapping

import numpy as np

from dy2stat.executor.native.runtime.sizes import ENTRY, GUARDS, INSTRUCTION_WORDS, LARGEST, Opcode
from dy2stat.program.sizes import Derived, Dim, SizeSymbol, symbols_in
from dy2stat.program.types import Array

Instruction = tuple[int, int, int, int]


class SizeTables:
    """Each size gets a word of the frame, which is set as soon as its last symbol is known."""

    def __init__(self, new_word: Callable[[], int]) -> None:
        self._new_word = new_word
        self._words: dict[int, int] = {}
        self._tables: list[list[Instruction]] = [[], []]
        self._numbers: dict[SizeSymbol, int] = {}

    def table_of(self, size: int) -> int:
        """The table that runs when the last symbol of `size` is bound."""
        last = max(symbols_in([size]), default=None)
        if last is None or last.binder is None:
            return ENTRY
        if last not in self._numbers:
            self._numbers[last] = len(self._tables)
            self._tables.append([])
        return self._numbers[last]

    def word(self, size: int) -> int:
        """Where in the frame the size is."""
        if size not in self._words:
            self._words[size] = self._evaluate(size)
        return self._words[size]

    def emit(self, table: int, opcode: Opcode, a: int, b: int = 0, goal: int | None = None) -> int:
        goal = self._new_word() if goal is None else goal
        self._tables[table].append((opcode, goal, a, b))
        return goal

    def _evaluate(self, size: int) -> int:
        # Sizes that are known at entry come first of all, since guards read them too.
        table = GUARDS if self.table_of(size) == ENTRY else self.table_of(size)
        if not isinstance(size, Dim):
            return self.emit(table, Opcode.CONSTANT, max(-LARGEST, min(size, LARGEST)))
        operands: tuple[int, int]
        term, coefficient = next(iter(size.terms.items()))
        if len(size.terms) > 1:
            leading = Dim({term: coefficient})
            opcode, operands = Opcode.ADD, (leading, size - leading)
        elif coefficient != 1:
            opcode, operands = Opcode.MUL, (Dim({term: 1}), coefficient)
        elif len(term) > 1:
            opcode, operands = Opcode.MUL, (term[0].size, Dim({term[1:]: 1}))
        elif isinstance(term[0], Derived):
            opcode, operands = Opcode[term[0].operation.upper()], term[0].operands
        else:
            return self._new_word()  # the entry or a `bind_size` sets it
        return self.emit(table, opcode, *map(self.word, operands))

    def finish(self, guards: Mapping[int, bool]) -> Array | None:
        """All the tables as `runtime/sizes.py` reads them, or None if no size is free."""
        for guard, is_required in guards.items():
            opcode = Opcode.REQUIRE if is_required else Opcode.PREFER
            self.emit(GUARDS, opcode, self.word(guard), goal=0)
        if not self._words:
            return None
        lengths = (INSTRUCTION_WORDS * len(table) for table in self._tables)
        starts = itertools.accumulate(lengths, initial=len(self._tables) + 1)
        return np.array([*starts, *itertools.chain(*itertools.chain(*self._tables))], np.int64)
