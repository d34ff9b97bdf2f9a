"""A hand-built program as a saved model, and a saved model as a program."""

import warnings
from collections.abc import Sequence
from typing import Any

from dy2stat._core.promotion import as_tensor
from dy2stat._core.tensor import Tensor
from dy2stat._ops.sampling import generator_key
from dy2stat.jit._export import Exported
from dy2stat.jit._input_spec import flat
from dy2stat.jit._load import TranslatedLayer
from dy2stat.jit._save import SavedVariables
from dy2stat.program.file import Model, read_model, write_model
from dy2stat.program.file.atomic import PathLike
from dy2stat.program.ir import Value
from dy2stat.program.pruning import pruned
from dy2stat.static._executor import fetched_value
from dy2stat.static._program import Program, building, data, default_main_program


def save_inference_model(
    path_prefix: PathLike,
    feed_vars: Tensor | Sequence[Tensor],
    fetch_vars: Tensor | Sequence[Tensor],
    executor: object = None,
    *,
    program: Program | None = None,
    clip_extra: bool = True,
) -> None:
    """Write the ops that lead from `feed_vars` to `fetch_vars`, as `jit.save` would.

    The optimizer's step is left out. `clip_extra` has no effect.
    """
    program = program or default_main_program()
    trace, feeds = program._trace, flat(feed_vars)
    if trace.model_writes():
        warnings.warn(
            "this program draws random numbers or updates buffers, as dropout and batch "
            "normalisation do in train mode, and its results are saved as they are computed; "
            "for eval mode, call the layers under a second program after eval()",
            stacklevel=2,
        )
    outputs = [fetched_value(program, each) for each in flat(fetch_vars)]
    count = len(outputs)
    written = [generator_key] if trace.has_stand_in(generator_key) else []
    whole = trace.finish([*outputs, *(fetched_value(program, each) for each in written)])

    arguments = _positions(program, feeds)
    held = [at for at, each in enumerate(trace.inputs) if each.tensor is not None]
    results = range(len(whole.outputs))
    needed = pruned(whole, [*arguments, *held], results)
    used: set[Value] = {*needed.outputs, *(x for op in needed.body.ops for x in op.operands)}
    reads = [at for at, value in zip(held, needed.inputs[len(feeds) :]) if value in used]

    variables = SavedVariables(None)
    exported = Exported(
        program=pruned(whole, [*arguments, *reads], results),
        specs=[],
        captured=[tensor for at in reads if (tensor := trace.inputs[at].tensor) is not None],
        written=written,
        inputs={"dict": [[each.name, {"tensor": at}] for at, each in enumerate(feeds)]},
        outputs={"tensor": 0} if count == 1 else {"list": [{"tensor": i} for i in range(count)]},
    )
    method = variables.method(exported)
    write_model(Model(exported.inputs, variables.listed(), method, method), path_prefix)


def _positions(program: Program, feeds: Sequence[Tensor]) -> list[int]:
    inputs = program._trace.inputs
    fed = {id(each.stand_in): at for at, each in enumerate(inputs) if each.tensor is None}
    if len(fed.keys() & map(id, feeds)) < len(feeds):
        raise ValueError(
            "feed_vars must be distinct inputs that static.data made in this program; "
            "outside its program_guard, pass program="
        )
    return [fed[id(each)] for each in feeds]


def load_inference_model(path_prefix: PathLike, executor: object = None) -> list[Any]:
    """`[program, names to feed, tensors to fetch]`, for `Executor.run`.

    It reads what `save_inference_model` or `jit.save` wrote, in eval mode.
    """
    model, program = read_model(path_prefix), Program()
    layer, names = TranslatedLayer(model), model.eval.input_names
    with building(program):
        feeds = [data(name, x.shape, x.dtype) for name, x in zip(names, model.eval.arguments)]
        results = flat(layer(*feeds))
        fetched = [as_tensor(each) for each in results if not isinstance(each, str | None)]
    return [program, names, fetched]
