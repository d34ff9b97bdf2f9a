"""A sum of large products as one kernel, which adds each of them straight into the result.

A weight that several passes use has such a sum for its gradient.
"""

from collections import Counter
from collections.abc import Sequence

from dy2stat.executor.native import dense
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import Step
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value

_MOST_TERMS = 8  # every term's operands stay in memory until the sum runs


class ProductSum(Step):
    def __init__(self, products: Sequence[Op], result: Value, threads: int) -> None:
        self.operands = [value for product in products for value in product.operands]
        super().__init__(self.operands, [result])
        self.kernel = dense.plan_sum(products, threads)
        self.scratch_bytes = self.kernel.scratch_bytes

    def emit(self, site: Site) -> None:
        operands = [site.address(value) for value in self.operands]
        self.kernel.emit(site.f, operands, site.address(self.outputs[0]), site.scratch())

    def describe(self) -> str:
        return f"sum of {len(self.operands) // 2} blocked products into {self.outputs[0].type}"


def merge_product_sums(block: Block, nodes: Sequence[Op | Step], threads: int) -> list[Op | Step]:
    """Replace each tree of `add` ops whose leaves are large products that nothing else reads."""
    reads = Counter(block.results)
    for node in nodes:
        reads.update(node.operands if isinstance(node, Op) else node.inputs)

    terms: dict[Op | Step | None, list[Op]] = {}  # the products whose sum an op's result is
    absorbed: set[Op | Step | None] = set()
    for op in (node for node in nodes if isinstance(node, Op)):
        if dense.is_large_product(op):
            terms[op] = [op]
        elif op.primitive is prim.add and all(
            len(terms.get(x.producer, ())) in range(1, _MOST_TERMS)
            and reads[x] == 1
            and x.type == op.result.type
            for x in op.operands
        ):
            terms[op] = [product for x in op.operands for product in terms[x.producer]]
            absorbed.update(x.producer for x in op.operands)

    return [
        ProductSum(terms[node], node.result, threads)
        if isinstance(node, Op) and len(terms.get(node, ())) > 1
        else node
        for node in nodes
        if node not in absorbed
    ]
