"""The header of a C library."""

import re
from collections.abc import Iterator, Sequence

from dy2stat.executor.native.library.context import Status
from dy2stat.executor.native.library.interface import MOST_AXES, Interface, Port
from dy2stat.executor.native.llvm import Target
from dy2stat.program.file.nest import distinct

_C_TYPES = {
    "bool": "uint8_t, 0 or 1",
    "float16": "uint16_t, the bits of an IEEE half",
    "float32": "float",
    "float64": "double",
    "complex64": "float _Complex",
    "complex128": "double _Complex",
}
_STATUSES = {
    Status.INPUT: "an input has the wrong rank or size, or a pointer is NULL",
    Status.SIZES: "sizes do not fit an op of the model",
    Status.VALUES: "a singular matrix, an integer division by zero, or the like",
    Status.INDEX: "an index is out of range",
    Status.MEMORY: "there is not enough memory",
    Status.RAISED: "an `assert` of the model has failed, or it has raised an exception",
    Status.PROCESSOR: "the processor lacks instructions that the library needs",
}

_TEMPLATE = """\
/* The model {name}, compiled by dy2stat for {target} and up to {threads} threads.
 *
 *     cc main.c {name}.o -lm -lpthread
 */
#ifndef {name}_DY2STAT_H
#define {name}_DY2STAT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Contiguous and row-major. A scalar has rank 0. */
typedef struct {{
    void *data;
    int64_t rank;
    int64_t shape[{axes}];
}} {name}_array;

/* The position of each input and output. A size shown as ? or as a name may differ from run to
 * run, and sizes of one name are equal. */
enum {{
{inputs}
}};
enum {{
{outputs}
}};

/* What {name}_run returns, if not 0. */
enum {{
{statuses}
}};

/* The memory and threads for one run at a time. Contexts are independent of each other. */
typedef struct {name}_context {name}_context;

/* `threads` counts the caller, and 0 means one for each core. At most {threads} are used.
 * Gives NULL if there is no memory. */
{name}_context *{name}_create(int threads);

/* Reads `inputs`, fills in `outputs` and returns 0. The context owns the outputs' data until its
 * next run, to which they may be passed as inputs. After a failure the context is still usable. */
int {name}_run({name}_context *context, const {name}_array *inputs, {name}_array *outputs);

/* Why the latest run failed, or "". The text lasts until the next run. */
const char *{name}_error({name}_context *context);

void {name}_destroy({name}_context *context);
{seed}
#ifdef __cplusplus
}}
#endif

#endif
"""

_SEED = """
/* Makes the random draws repeat, as dy2stat.seed does. A new context starts from a random seed. */
void {name}_seed({name}_context *context, uint64_t seed);
"""


def header(name: str, interface: Interface, target: Target, threads: int) -> str:
    statuses = [(f"{name}_ERROR_{x.name} = {x.value}", text) for x, text in _STATUSES.items()]
    return _TEMPLATE.format(
        name=name,
        target=target.name,
        threads=threads,
        axes=MOST_AXES,
        inputs=_enumerators(list(_positions(f"{name}_INPUT", interface.inputs))),
        outputs=_enumerators(list(_positions(f"{name}_OUTPUT", interface.outputs))),
        statuses=_enumerators(statuses),
        seed="" if interface.random_state is None else _SEED.format(name=name),
    )


def _positions(prefix: str, ports: Sequence[Port]) -> Iterator[tuple[str, str]]:
    taken: set[str] = set()
    for position, port in enumerate(ports):
        word = distinct("_".join(re.findall("[A-Za-z0-9]+", port.name)) or str(position), taken)
        taken.add(word)
        dtype = port.type.dtype.name
        comment = f"{port.name}: {port} of {_C_TYPES.get(dtype, f'{dtype}_t')}"
        yield f"{prefix}_{word} = {position}", comment
    yield f"{prefix}S = {len(ports)}", "how many there are"


def _enumerators(rows: Sequence[tuple[str, str]]) -> str:
    items = [item + "," * (number < len(rows)) for number, (item, _) in enumerate(rows, 1)]
    width = max(map(len, items))
    lines = (f"    {item:{width}} /* {_inert(text)} */" for item, (_, text) in zip(items, rows))
    return "\n".join(lines)


def _inert(text: str) -> str:
    """ASCII that can neither end a comment, nor start one, nor form a trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", ascii(text)[1:-1])
