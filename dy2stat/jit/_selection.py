"""Saving a part of a function: fewer results by `output_spec`, fewer inputs by `input_spec`."""

import inspect
from collections.abc import Sequence
from typing import Any

from dy2stat.jit._compile import Call
from dy2stat.jit._export import Exported, export, has_known_specs, known_specs
from dy2stat.jit._function import dynamic_form, output_name
from dy2stat.jit._input_spec import InputSpec
from dy2stat.program.file.nest import Nest, leaves
from dy2stat.program.pruning import pruned

OutputSpec = Sequence[InputSpec | int]


def export_part(
    target: Any, input_spec: Sequence[Any] | None, output_spec: OutputSpec | None
) -> tuple[Exported, list[str]]:
    """And the names of the arguments that remain."""
    kept = None if input_spec is None else _kept_arguments(target, input_spec, output_spec)
    if kept is not None:
        input_spec = [kept.get(at, spec) for at, spec in enumerate(known_specs(target)[0])]
    whole = export(target, input_spec)
    nests = whole.inputs["tuple"]
    names = Call(target, tuple(nests), {}).parameters()[: len(nests)]
    if kept is None and output_spec is None:
        return whole, names
    positions = sorted(range(len(nests)) if kept is None else kept)
    part = _part(whole, {"tuple": [nests[at] for at in positions]}, output_spec)
    return part, [names[at] for at in positions]


def _kept_arguments(
    target: Any, given: Sequence[Any], output_spec: OutputSpec | None
) -> dict[int, Any] | None:
    """The given specs by position, if they are some of those that `to_static` knows."""
    known = known_specs(target)[0] if has_known_specs(target) else ()
    if len(given) >= len(known):
        return None
    parameters = Call(target, tuple(known), {}).parameters()
    named = {name: at for at, name in enumerate(parameters[: len(known)])}
    named |= {x.name: at for at, x in enumerate(known) if isinstance(x, InputSpec) and x.name}
    kept = {named.get(getattr(spec, "name", ""), at): spec for at, spec in enumerate(given)}
    if len(kept) < len(given):
        raise ValueError(f"input_spec must give each entry its own name, from {list(named)}")
    is_whole_call = [*kept] == [*range(len(given))] and _takes(target, len(given))
    return None if is_whole_call and output_spec is None else kept


def _takes(target: Any, count: int) -> bool:
    try:
        inspect.signature(dynamic_form(getattr(target, "forward", target))).bind(*[None] * count)
    except TypeError:
        return False
    return True


def _part(whole: Exported, inputs: Nest, output_spec: OutputSpec | None) -> Exported:
    program = whole.program
    results, outputs = [*range(len(program.outputs) - len(whole.written))], whole.outputs
    writes = range(len(results), len(program.outputs))
    if output_spec is not None:
        results = _chosen(outputs, output_spec)
        items = [{"tensor": position} for position in range(len(results))]
        outputs = items[0] if len(items) == 1 else {"list": items}
    arguments = [position for _, tag, position in leaves(inputs) if tag == "tensor"]
    reads = range(len(whole.specs), len(program.inputs))
    return whole._replace(
        program=pruned(program, [*arguments, *reads], [*results, *writes]),
        specs=[whole.specs[position] for position in arguments],
        inputs=_renumbered(inputs, arguments),
        outputs=outputs,
    )


def _chosen(outputs: Nest, output_spec: OutputSpec) -> list[int]:
    """The program's result for each entry."""
    tensors = [position for _, tag, position in leaves(outputs) if tag == "tensor"]
    known: dict[Any, int] = dict(enumerate(tensors))
    known |= {output_name(number): position for number, position in enumerate(tensors)}
    keys = [each if isinstance(each, int) else getattr(each, "name", None) for each in output_spec]
    if not keys or not all(key in known for key in keys):
        raise ValueError(
            "output_spec must list some of the compiled function's `outputs`, or positions "
            f"among its {len(tensors)} tensor results"
        )
    return [known[key] for key in keys]


def _renumbered(nest: Nest, order: list[int]) -> Nest:
    ((tag, content),) = nest.items()
    if tag == "dict":
        return {tag: [[key, _renumbered(item, order)] for key, item in content]}
    if tag in ("list", "tuple"):
        return {tag: [_renumbered(item, order) for item in content]}
    return {tag: order.index(content)} if tag == "tensor" else nest
