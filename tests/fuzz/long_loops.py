"""Programs with loops that roll by themselves. Rolling may neither change nor refuse anything."""

from random import Random
from unittest import mock

from dy2stat._tracer.operators import long_loops
from dy2stat.program.location import ConversionError
from tests.fuzz.program_checks import Chaotic, ZerosForNone, check_source
from tests.fuzz.programs import Writer, random_source

TRIPS = 7  # Many more would magnify rounding errors, so this many count as long.
SERIES = f"ds.sin(ds.outer(ds.arange({TRIPS}, dtype='float64') + 1, <vector>))"


class LongLoopWriter(Writer):
    def statement(self, scope):
        if scope.depth and (scope.depth > 1 or not self.chance(0.1)):
            return super().statement(scope)
        if not scope.depth and self.budget > 1 and self.chance(0.3):
            self.budget -= 1
            return self.fill(self.pick(self.grammar.statements), scope)
        self.budget -= 1
        k = f"k{next(self.serials)}"
        row, series = ("vector", f"row_{k}"), f"series_{k}"
        counter = [("integer", k), ("real", f"({k} / 4)"), ("vector", f"{series}[{k}]")]
        counter += [("test", f"{k} {test}") for test in ("% 3 == 0", "== 0", "== 4", "> 2")]
        header, *extra = self.pick(
            [
                (f"for {k} in range({TRIPS}):", *counter),
                (f"for {k} in range({TRIPS} - 1, -1, -1):", *counter),
                (f"for row_{k} in {series}:", row),
                (f"for {k}, row_{k} in enumerate(reversed({series})):", row, *counter),
                (f"for row_{k}, {k} in zip({series}, {[*range(TRIPS)]}):", row, *counter),
                (f"{k} = -1\nwhile {k} < {TRIPS} - 1:\n    {k} += 1", *counter),
            ]
        )
        inner = scope.inner(*extra, in_loop=True)
        step = self.fill("\n    <name> = ds.tanh(<vector> + a)", inner)
        setup = self.fill(f"{series} = {SERIES}\n", scope)
        return setup + self.suite(header + step, inner) + self._loop_else(scope)


def check_long_loops(seed, size):
    source = random_source(seed, size, writer_class=LongLoopWriter)
    forms = Random(seed).choice([["interpreter"]] * 7 + [["native"], ["loaded"]])
    forms = ["interpreter"] if "state." in source else forms  # A file cannot hold it.
    try:
        with mock.patch.object(long_loops, "_MANY_TRIPS", TRIPS - 3):
            check_source(source, forms, seed)
    except Chaotic:
        return "is chaotic"
    except (ConversionError, ZerosForNone) as error:
        try:
            with mock.patch.object(long_loops, "_MANY_OPS", 10**9):
                check_source(source, forms, seed)
        except (ConversionError, ZerosForNone):
            return "differs or is refused when unrolled too"
        error.add_note(source[source.index("def function") :])
        raise
    except Exception as error:
        error.add_note(source[source.index("def function") :])
        raise
    return f"agrees: {forms[0]}"
