"""A long run of the fuzzers. It goes on from where its ledger ends, and prints the counts.

The ledger has a line for each example, begun before it runs, so a crash or a hang leaves its seed.
"""

import argparse
import faulthandler
import gc
import hashlib
import sys
import time
import traceback
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import dy2stat as ds
from tests.fuzz import drawn
from tests.fuzz.fuzzers import FUZZERS

PATIENCE = 300  # seconds for one example
COLUMNS = ("agrees", "inconclusive", "repeated", "FAILS")


class Tally:
    """A program counts once, for the first fuzzer that reaches a verdict on it."""

    def __init__(self):
        self.counts = defaultdict(Counter)
        self.seconds = Counter()
        self.programs = set()
        self.failures = []

    def add(self, line):
        name, seed, size, *outcome = line.split("\t")
        seconds, program, verdict = outcome or (0, "", "FAILS: the process ended")
        if verdict.startswith("FAILS"):
            column = "FAILS"
            self.failures.append(f"{name}({seed}, {size}) {verdict}")
        elif not verdict.startswith("agrees"):
            column = "inconclusive"
        else:
            column = "repeated" if program in self.programs else "agrees"
            self.programs.add(program)
        self.counts[name][column] += 1
        self.seconds[name] += float(seconds)

    def __str__(self):
        rows = [(name, counts, self.seconds[name]) for name, counts in self.counts.items()]
        rows.append(("all", sum(self.counts.values(), Counter()), self.seconds.total()))
        lines = [" " * 22 + "".join(f"{title:>14}" for title in (*COLUMNS, "CPU seconds"))]
        for name, counts, seconds in rows:
            cells = *(counts[column] for column in COLUMNS), round(seconds)
            lines.append(f"{name:22}" + "".join(f"{cell:14,}" for cell in cells))
        return "\n".join([*lines, *self.failures])


def run_example(fuzzer, seed):
    """Its seconds, a digest of its program, and its verdict."""
    start = time.process_time()
    drawn.latest.clear()
    ds.seed(0)
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    try:
        verdict = fuzzer.check(seed, fuzzer.size(seed))
    except Exception as error:
        traceback.print_exc()
        verdict = f"FAILS: {error!r}"
    digest = hashlib.blake2b("".join(map(str, drawn.latest)).encode(), digest_size=8).hexdigest()
    return f"{time.process_time() - start:.4f}", digest, " ".join(verdict.split())[:200]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FUZZERS), help="the fuzzers to run")
    parser.add_argument("--programs", type=int, default=200_000, help="stop at so many that agree")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="or after this long")
    parser.add_argument("--ledger", type=Path, default=Path("build/fuzz.tsv"))
    options = parser.parse_args()
    faulthandler.enable()
    warnings.simplefilter("error")
    options.ledger.parent.mkdir(parents=True, exist_ok=True)
    tally, deadline = Tally(), time.monotonic() + 60 * options.minutes
    with options.ledger.open("a+") as ledger:
        ledger.seek(0)
        for line in filter(None, ledger.read().split("\n")):
            tally.add(line)
        gc.freeze()  # Collections need not walk the imported libraries.
        while len(tally.programs) < options.programs and time.monotonic() < deadline:
            name = min(options.names, key=lambda name: tally.seconds[name] / FUZZERS[name].weight)
            fuzzer = FUZZERS[name]
            seed = fuzzer.first_seed + tally.counts[name].total()
            example = f"{name}\t{seed}\t{fuzzer.size(seed)}"
            print("\n" + example, end="", file=ledger, flush=True)
            outcome = "\t" + "\t".join(run_example(fuzzer, seed))
            print(outcome, end="", file=ledger, flush=True)
            tally.add(example + outcome)
    print(tally)
    return bool(tally.failures)


if __name__ == "__main__":
    sys.exit(main())
