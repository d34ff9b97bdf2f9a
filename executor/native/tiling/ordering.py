"""Orders the nodes of a tile, and fuses the elementwise ones into loops.

Matmuls run as early as they can. That brings together those that share a weight, and frees what
a weight's gradient reads. Elementwise nodes run as late as they can, so all that lies between two
layers becomes one loop, and a cheap result is computed again instead of being kept.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from dy2stat.executor.native.tiling.nodes import (
    Load,
    Map,
    OuterSum,
    RowConstant,
    RowSum,
    Sink,
    TileNode,
    WeightMatmul,
)
from dy2stat.program import primitives as prim

Time = tuple[int, int]  # how many matmuls lie before, and how many other nodes since the last

_CHEAP = {prim.add, prim.sub, prim.mul, prim.neg, prim.copy, prim.where, prim.lt, prim.le}
_MOST_REPEATED = 12  # operations, to save the store and the loads of one value


@dataclass(eq=False)
class KernelCall:
    """One call of a kernel: a single node, a loop of `Map`s and `RowSum`s, or `OuterSum`s."""

    nodes: list[TileNode]
    writes: list[TileNode]

    @property
    def reads(self) -> list[TileNode]:
        own = set(self.nodes)
        return list(dict.fromkeys(x for node in self.nodes for x in node.inputs if x not in own))


def schedule(nodes: Sequence[TileNode]) -> list[KernelCall]:
    users: dict[TileNode, list[TileNode]] = defaultdict(list)
    for node in nodes:
        for x in node.inputs:
            users[x].append(node)
    times = _choose_times(nodes, users)
    kept = _choose_kept(nodes, users, times)

    groups: dict[tuple[Time, int, Hashable], list[TileNode]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, RowSum) or (isinstance(node, Map) and node in kept):
            groups[times[node], 0 if node.width == 1 else 1, node.width].append(node)
        elif isinstance(node, OuterSum):
            groups[times[node], 2, node.target].append(node)
        elif isinstance(node, WeightMatmul):
            groups[times[node], 3, node.weight].append(node)
        elif not _is_lazy(node):
            groups[times[node], 2, node].append(node)
    ordered = sorted(groups, key=lambda key: key[:2])
    return list(_with_loads([task for key in ordered for task in _tasks(groups[key], kept)]))


def _is_lazy(node: TileNode) -> bool:
    return isinstance(node, Map) or not node.inputs


def _choose_times(
    nodes: Sequence[TileNode], users: dict[TileNode, list[TileNode]]
) -> dict[TileNode, Time]:
    times: dict[TileNode, Time] = {}
    for node in nodes:
        depth, steps = max((times[x] for x in node.inputs), default=(0, 0))
        if _is_lazy(node):
            times[node] = depth, steps
        else:
            times[node] = (
                (depth + 1, 0) if isinstance(node, WeightMatmul | Sink) else (depth, steps + 1)
            )
    for node in reversed(nodes):
        if _is_lazy(node):
            times[node] = min(times[user] for user in users[node])
    return times


def _choose_kept(
    nodes: Sequence[TileNode], users: dict[TileNode, list[TileNode]], times: dict[TileNode, Time]
) -> set[TileNode]:
    """The nodes that get a place in the tile. Each loop that needs another one computes it."""
    last_use = {node: max(times[user] for user in after) for node, after in users.items()}
    kept: set[TileNode] = set()
    cones: dict[TileNode, set[TileNode]] = {}  # what it takes to compute a node from kept ones
    for node in nodes:
        if not isinstance(node, Map):
            kept.add(node)
            continue
        cone = {node}.union(*(cones[x] for x in node.inputs if x not in kept))
        if len(cone) > _MOST_REPEATED:
            cone = {node, *list(cone)[:_MOST_REPEATED]}
        cones[node] = cone
        if any(not isinstance(u, Map | RowSum) or u.width != node.width for u in users[node]):
            kept.add(node)
        elif last_use[node] > times[node]:
            leaves = {
                x for y in cone for x in y.inputs if x in kept and not isinstance(x, RowConstant)
            }
            prolonged = [x for x in leaves if last_use[x] < last_use[node]]
            if len(prolonged) > 1 or len(cone) > _MOST_REPEATED or not all(map(_is_cheap, cone)):
                kept.add(node)
            else:
                last_use.update(dict.fromkeys(prolonged, last_use[node]))
    return kept


def _is_cheap(node: TileNode) -> bool:
    return isinstance(node, Map) and node.primitive in _CHEAP


def _tasks(group: list[TileNode], kept: set[TileNode]) -> list[KernelCall]:
    if isinstance(group[0], Map | RowSum):
        return [
            KernelCall(_loop_body(group, kept), [node for node in group if isinstance(node, Map)])
        ]
    if isinstance(group[0], OuterSum):
        return [KernelCall(group, [])]
    return [KernelCall([node], [] if isinstance(node, Sink) else [node]) for node in group]


def _loop_body(roots: list[TileNode], kept: set[TileNode]) -> list[TileNode]:
    """Depth first, which holds few values in registers at a time."""
    body: dict[TileNode, None] = {}
    pending = roots[::-1]
    while pending:
        node = pending[-1]
        missing = [x for x in node.inputs if x not in kept and x not in body]
        if missing:
            pending += missing[::-1]
        else:
            body[pending.pop()] = None
    return list(body)


def _with_loads(tasks: list[KernelCall]) -> Iterator[KernelCall]:
    """Load each input just before its first use."""
    loaded: set[TileNode] = set()
    for task in tasks:
        for x in task.reads:
            if isinstance(x, Load) and not x.inputs and x not in loaded:
                loaded.add(x)
                yield KernelCall([x], [x])
        yield task
