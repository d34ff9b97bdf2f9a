"""Large matmuls that are better done together. Several passes through one layer give both kinds.

Matmuls with the same weight share the copy of it into panels, and the matmuls that make up
its gradient are added straight into the result.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from dy2stat.executor.native import dense
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import Node, Step, inputs_of, outputs_of
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.sizes import typical

_MOST_MERGED = 8  # the operands of all of them must be in memory at once
_MOST_ROWS = 256  # with more, a matmul has already earned back the copy of its weight


class MergedMatmuls(Step):
    def __init__(
        self, kernel: dense.Kernel, operands: list[Value], outputs: list[Value], summary: str
    ) -> None:
        super().__init__(operands, outputs)
        self.kernel, self.operands, self.summary = kernel, operands, summary
        self.scratch_bytes = kernel.scratch_bytes

    def emit(self, site: Site) -> None:
        arrays = [site.address(value) for value in (*self.outputs, *self.operands)]
        self.kernel.emit(site.f, arrays, site.scratch(), site.fixed_or_free)

    def describe(self) -> str:
        return self.summary


def merge_matmuls(block: Block, nodes: Sequence[Node], threads: int) -> list[Step]:
    """Steps that claim some of the ops among `nodes`, which are in order."""
    sums = _sums(block, nodes)
    steps: list[Step] = []
    for result, matmuls in sums.items():
        operands = [value for matmul in matmuls for value in matmul.operands]
        summary = f"sum of {len(matmuls)} blocked matmuls into {result.type}"
        steps.append(MergedMatmuls(dense.plan_sum(matmuls, threads), operands, [result], summary))
    if any(op.has_effect for op in block.ops):
        return steps  # waiting for a later matmul could reorder the effects
    summed = {matmul for matmuls in sums.values() for matmul in matmuls}
    for matmuls in _sharing_a_weight(nodes, summed):
        weight = matmuls[0].operands[1]
        operands = [*(matmul.operands[0] for matmul in matmuls), weight]
        outputs = [matmul.result for matmul in matmuls]
        summary = f"{len(matmuls)} blocked matmuls with one {weight.type}"
        steps.append(MergedMatmuls(dense.plan_shared(matmuls, threads), operands, outputs, summary))
    return steps


def _sums(block: Block, nodes: Sequence[Node]) -> dict[Value, list[Op]]:
    """The trees of `add` ops whose leaves are large matmuls that nothing else reads."""
    reads = Counter([*block.results, *(value for node in nodes for value in inputs_of(node))])
    terms: dict[Value, list[Op]] = {}
    for op in (node for node in nodes if isinstance(node, Op)):
        if dense.is_large_matmul(op):
            terms[op.result] = [op]
        elif (
            op.primitive is prim.add
            and all(x in terms and reads[x] == 1 and x.type == op.result.type for x in op.operands)
            and sum(len(terms[x]) for x in op.operands) <= _MOST_MERGED
        ):
            terms[op.result] = [matmul for x in op.operands for matmul in terms.pop(x)]
    return {result: matmuls for result, matmuls in terms.items() if len(matmuls) > 1}


def _sharing_a_weight(nodes: Sequence[Node], taken: set[Op]) -> list[list[Op]]:
    """Groups of like matmuls. Those equally far down a chain of matmuls are independent."""
    depths: dict[Value, int] = defaultdict(int)
    groups: dict[Hashable, list[Op]] = defaultdict(list)
    for node in nodes:
        depth = max((depths[value] for value in inputs_of(node)), default=0)
        if isinstance(node, Op) and dense.is_large_matmul(node):
            depth += 1
            if node not in taken and typical(node.result.static_shape[-2]) <= _MOST_ROWS:
                a, b = node.operands
                groups[depth, a.type, b, *sorted(node.attrs.items())].append(node)
        depths.update(dict.fromkeys(outputs_of(node), depth))
    return [group[:_MOST_MERGED] for group in groups.values() if len(group) > 1]
