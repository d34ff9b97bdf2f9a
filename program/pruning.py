"""The part of a program that some of its results need. It can still be differentiated."""

from collections.abc import Sequence

from dy2stat.program.ir import Builder, Independence, Program, Value
from dy2stat.program.regions import Replay
from dy2stat.program.simplify import remove_dead_code


def pruned(program: Program, inputs: Sequence[int], outputs: Sequence[int]) -> Program:
    """A copy with only the inputs and outputs at these positions, in this order.

    A check or a print that reads another input is dropped. An output that does is a ValueError.
    """
    with Builder() as builder:
        block = builder.block
        params = block.add_params_like(program.inputs)
        results = Replay().block(program.body, params)
        block.results = [results[position] for position in outputs]
    remove_dead_code(block)
    block.params = [params[position] for position in inputs]

    lacks: dict[Value, Value] = {param: param for param in {*params} - {*block.params}}
    ops, block.ops = block.ops, []
    for op in ops:
        if lacking := [lacks[value] for value in op.operands if value in lacks]:
            lacks.update(dict.fromkeys(op.results, lacking[0]))
        else:
            block.ops.append(op)
    for result in block.results:
        if result in lacks:
            raise ValueError(
                f"the results depend on the input `{lacks[result].name}`, which is left out: "
                "list it too, or keep fewer results"
            )

    new = {old: position for position, old in enumerate(inputs)}
    assumptions = [
        Independence(new[target], tuple(new[other] for other in others if other in new), location)
        for target, others, location in program.assumptions
        if target in new
    ]
    return Program(block, program.name, assumptions)
