"""Rotations of a matrix's rows, which wait in a log and are then applied a panel at a time.

A panel of columns stays in cache through all of them, and threads take whole panels.
"""

from typing import NamedTuple

from dy2stat.executor.native.linalg.row_updates import share_out
from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.matrix import Matrix
from dy2stat.executor.native.rounding import ceil_div

PANEL = 32  # columns; the rows are padded to whole panels
_ENTRY_WORDS = 4  # two rows, a cosine and a sine
_CAPACITY = 8192 * _ENTRY_WORDS
LOG_WORDS = 1 + _CAPACITY


class Vectors(NamedTuple):
    """One in each row. `log` starts with the count of its words in use, which is 0 at first."""

    rows: Matrix
    length: Numeric
    log: Pointer
    threads: Numeric

    def rotate(self, f: Function, i: Numeric, j: Numeric, cosine: Numeric, sine: Numeric) -> None:
        with f.when(self.length > 0):
            used = self.log[0]
            for word, number in enumerate((i, j, cosine, sine), start=1):
                self.log[used + word] = number.bitcast("int64")
            self.log[0] = used + _ENTRY_WORDS
            with f.when(used + _ENTRY_WORDS == _CAPACITY, rare=True):
                self.flush(f)

    def flush(self, f: Function) -> None:
        """Apply the rotations so far."""
        with f.when(self.log[0] > 0):
            panels, work = ceil_div(self.length, PANEL), self.length * self.log[0]
            arguments = self.rows.data, self.rows.rows, self.log
            share_out(f, _rotate_panel, arguments, panels, work, self.threads)
            self.log[0] = 0


def _rotate_panel(
    f: Function, panel: Numeric, data: Pointer, stride: Numeric, log: Pointer
) -> None:
    """Most rotations start from the row where the last one ended, so that stays in registers."""
    lanes, x = f.target.lanes(data.dtype), Matrix(data + panel * PANEL, stride)

    def load(row: Numeric) -> list[Numeric]:
        start = x.at(row)
        return [(start + offset).load(lanes) for offset in range(0, PANEL, lanes)]

    def store(row: Numeric, vectors: list[Numeric]) -> None:
        start = x.at(row)
        for number, vector in enumerate(vectors):
            (start + number * lanes).store(vector)

    with f.loop(log[0] + 1, 1, _ENTRY_WORDS, carry=[log[1], *load(log[1])]) as entry:
        i, j, *factors = (log[entry.index + word] for word in range(_ENTRY_WORDS))
        cosine, sine = (z.bitcast("float64").cast(data.dtype).splat(lanes) for z in factors)
        held, *vectors = entry.carried
        with f.when(held != i, default=vectors, rare=True) as moved:
            store(held, vectors)
            moved.give(*load(i))
        pairs = list(zip(moved.results, load(j)))
        store(i, [cosine * a + sine * b for a, b in pairs])
        entry.next(j, *(cosine * b - sine * a for a, b in pairs))
    store(entry.results[0], entry.results[1:])
