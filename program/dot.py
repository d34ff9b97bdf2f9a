"""A Program as a Graphviz picture, with one colour for forward and one per order of backward."""

import itertools
import os
from collections.abc import Iterator, Sequence

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Program
from dy2stat.program.ir.printer import format_attr, format_order, named_regions

_FORWARD = "#cfe8ff"
_BACKWARD = ("#ffe0b3", "#d5f0d0", "#f6cfe3", "#e0d6f7", "#fff4b0", "#c9f0ee", "#e6d5c3")


def format_dot(program: Program) -> str:
    painter = _Painter()
    lines = ["node [shape=box, style=filled, fillcolor=white, fontname=Helvetica];"]
    lines += painter.block(program.body, [])
    lines += _legend(sorted({op.origin.order for op in program.body.walk()}))
    return "\n  ".join([f"digraph {_quote(program.name)} {{", *lines, *painter.edges]) + "\n}"


class _Painter:
    def __init__(self) -> None:
        # Kept apart, since an edge inside a cluster would pull both of its ends into it.
        self.edges: list[str] = []
        self.names = (f"n{number}" for number in itertools.count())

    def block(self, block: Block, sources: Sequence[str], user: str = "") -> Iterator[str]:
        """A region's params come from `sources`, and its results go to the node `user`."""
        nodes = {value: next(self.names) for value in block.params}
        for value, node in nodes.items():
            yield f"{node} [shape=ellipse, label={_quote(value.name, str(value.type))}];"
        self.edges += [f"{a} -> {b};" for a, b in zip(sources, nodes.values())]
        for op in block.ops:
            node, operands = next(self.names), [nodes[value] for value in op.operands]
            nodes |= dict.fromkeys(op.results, node)
            yield from self.op(op, node, operands)
        for position, value in enumerate(block.results):
            target = user or next(self.names)
            if not user:
                label = _quote(f"result {position}", str(value.type))
                yield f"{target} [shape=ellipse, peripheries=2, label={label}];"
            self.edges.append(f"{nodes[value]} -> {target};")

    def op(self, op: Op, node: str, operands: list[str]) -> Iterator[str]:
        title = format_attr(op.attrs["value"]) if op.primitive is prim.constant else op.primitive
        label = _quote(str(title), *(str(value.type) for value in op.results[:4]))
        line = _quote(f"{os.path.basename(op.location.file)}:{op.location.line}")
        yield f"{node} [label={label}, fillcolor={_colour(op.origin.order)}, tooltip={line}];"
        # A custom rule's params are gradients that do not exist yet, not the op's operands.
        passes_on = op.primitive in (prim.cond, prim.loop)
        direct = len(operands) - (len(op.regions[0].params) if passes_on else 0)
        self.edges += [f"{operand} -> {node};" for operand in operands[:direct]]
        for heading, region in named_regions(op):
            yield f"subgraph cluster_{next(self.names)} {{"
            yield f"  label={_quote(f'{op.primitive}: {heading}')};"
            yield from (f"  {line}" for line in self.block(region, operands[direct:], node))
            yield "}"


def _legend(orders: Sequence[int]) -> Iterator[str]:
    yield "subgraph cluster_legend {"
    for order in orders:
        label = _quote(format_order(order))
        yield f"  order{order} [label={label}, fillcolor={_colour(order)}];"
    yield "}"


def _colour(order: int) -> str:
    return _quote(_BACKWARD[(order - 1) % len(_BACKWARD)] if order else _FORWARD)


def _quote(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"') for line in lines if line)
    return '"' + "\\n".join(escaped) + '"'
