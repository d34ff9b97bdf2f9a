"""Random Python programs under `vmap`, against eager mode on each lane."""

import runpy
import tempfile
from pathlib import Path

import numpy as np

import dy2stat as ds
from dy2stat.program.location import ConversionError
from tests.fuzz.program_checks import compare, observe
from tests.fuzz.programs import EXPRESSIONS, SIMPLE_STATEMENTS, Grammar, random_source

# Outside state, and sizes that differ by lane.
REFUSED = ("state.", "print", "assert", "items", "trail", "[: <integer>", "[<vector> >")


def _without_refused(forms):
    return [form for form in forms if not any(part in form for part in REFUSED)]


GRAMMAR = Grammar(
    expressions={kind: [*map(_without_refused, forms)] for kind, forms in EXPRESSIONS.items()},
    statements=_without_refused(SIMPLE_STATEMENTS),
)


def check_lanes(seed, size):
    source, rng = random_source(seed, size, GRAMMAR), np.random.default_rng(seed)
    arrays = *rng.uniform(-1, 1, (2, 4, 3)), rng.permutation(4)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fuzzed.py")
        path.write_text(source)
        module = runpy.run_path(str(path))
        function, w = module["function"], module["w"]

        def lane_by_lane(*batches):
            return ds.stack([function(*[x * 1 for x in lane]) for lane in zip(*batches)])

        expected = observe(lane_by_lane, w, *arrays)
        try:
            seen = observe(ds.func.vmap(function, chunk_size=[None, 3][seed % 4 == 0]), w, *arrays)
            list(compare("vmap", seen, expected))  # Under `vmap`, zeros may stand for None.
        except ConversionError as error:
            return f"refused: {error.reason}"
        except Exception as error:
            error.add_note(source[source.index("def function") :])
            raise
    return "agrees"
