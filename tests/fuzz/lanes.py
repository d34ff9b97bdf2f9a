"""Random Python programs under `vmap`, against eager mode on each lane."""

import numpy as np

import dy2stat as ds
from dy2stat.program.location import ConversionError
from tests.fuzz.program_checks import compare, module_of, observe
from tests.fuzz.programs import PLAIN, random_source

# Outside state, and sizes that differ by lane.
GRAMMAR = PLAIN.without(
    "state.", "print", "assert", "items", "trail", "[: <integer>", "[<vector> >"
)


def check_lanes(seed, size):
    source, rng = random_source(seed, size, GRAMMAR), np.random.default_rng(seed)
    arrays = *rng.uniform(-1, 1, (2, 4, 3)), rng.permutation(4)
    with module_of(source) as module:
        function, w = module["function"], module["w"]

        def lane_by_lane(*batches):
            return ds.stack([function(*[x * 1 for x in lane]) for lane in zip(*batches)])

        expected = observe(lane_by_lane, w, *arrays)
        try:
            seen = observe(ds.func.vmap(function, chunk_size=[None, 3][seed % 4 == 0]), w, *arrays)
        except ConversionError as error:
            return f"refused: {error.reason}"
        list(compare("vmap", seen, expected))  # Under `vmap`, zeros may stand for None.
    return "agrees"
