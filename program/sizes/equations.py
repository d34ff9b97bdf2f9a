"""Solves for the symbols that have turned out to follow from others."""

from dy2stat.program.sizes.dim import Dim, SizeSymbol, symbols_in, value_of


class Equations:
    def __init__(self) -> None:
        self.solved: dict[SizeSymbol, int] = {}

    def applied(self, size: int) -> int:
        if not self.solved or not isinstance(size, Dim):
            return size
        return value_of(size, lambda symbol: self.solved.get(symbol, symbol.size))

    def add(self, a: int, b: int) -> None:
        """Take two sizes as equal, and solve for the latest symbol that can be solved for."""
        gap = self.applied(a - b)
        if not isinstance(gap, Dim):
            return
        for symbol in sorted(gap.symbols, reverse=True):
            sign = gap.terms.get((symbol,), 0)
            rest = symbol.size - sign * gap
            if abs(sign) == 1 and symbol not in symbols_in([rest]):
                self.solved[symbol] = rest
                self.solved = {each: self.applied(size) for each, size in self.solved.items()}
                return
