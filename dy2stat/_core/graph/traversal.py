"""The one walk behind `backward` and `grad`. It visits each node once, and never recurses."""

from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter

from dy2stat._core.graph.cotangents import as_tensor, checked_gradient
from dy2stat._core.graph.node import Gradient, Node
from dy2stat._core.graph.passes import backward_pass
from dy2stat._core.state import eagerly, state
from dy2stat._core.tensor import Tensor
from dy2stat.program.masking import masked, unmasked
from dy2stat.program.numpy_rules import quiet
from dy2stat.program.primitives import copy

_by_age = attrgetter("serial")


def ancestors(
    roots: Iterable[Node], oldest: float = 0, blocked: Collection[Node] = ()
) -> list[Node]:
    """The roots and the nodes they come from, inputs first, back to the serial `oldest`."""
    nodes = [root for root in set(roots) if root not in blocked]
    seen = {*nodes, *blocked}
    for node in nodes:  # grows as it goes
        for edge in node.edges:
            if edge is not None and edge not in seen:
                seen.add(edge)
                if edge.serial >= oldest:
                    nodes.append(edge)
    nodes.sort(key=_by_age)
    return nodes


@backward_pass
def propagate(
    seeds: Sequence[tuple[Node, Tensor]],
    targets: Collection[Node] | None = None,
    blocked: Collection[Node] = (),
    retain_graph: bool = False,
    create_graph: bool = False,
) -> dict[Node, Tensor]:
    """Send gradients back from the seeds, and return those that reach the targets.

    With no targets they go all the way, into the leaves' `.grad`.
    """
    roots = [node for node, _ in seeds]
    on_path = None
    nodes = _revealed_ancestors(roots, targets or (), blocked, create_graph)
    if targets is not None:
        nodes, on_path = _leading_to(targets, nodes)

    grads: dict[Node, Gradient] = {}
    found = {}
    was_enabled, state.grad_enabled = state.grad_enabled, create_graph
    try:
        with quiet():
            for node, seed in seeds:
                grad = seed if create_graph else seed._data
                grads[node] = grads[node] + grad if node in grads else grad
            for node in reversed(nodes):
                grad = grads.pop(node, None)
                if grad is None:
                    continue
                if node.hooks and (targets is None or node.edges):
                    grad = _run_hooks(node, grad, create_graph)
                wanted = node.edges
                if targets is not None and on_path is not None:
                    wanted = [edge if edge in on_path else None for edge in wanted]
                    if node in targets:
                        found[node] = as_tensor(unmasked(grad)[0])
                        if not any(wanted):
                            continue
                passed_on = node.backward(grad, wanted, create_graph)
                if not passed_on:
                    continue
                for edge, each in zip(wanted, passed_on):
                    if each is not None and edge is not None:
                        grads[edge] = grads[edge] + each if edge in grads else each
                if not retain_graph:
                    node.release()
    finally:
        state.grad_enabled = was_enabled
    return found


def _revealed_ancestors(
    roots: Sequence[Node], targets: Collection[Node], blocked: Collection[Node], create_graph: bool
) -> list[Node]:
    oldest = min([target.birth for target in targets]) if targets else 0
    while True:
        nodes = ancestors(roots, oldest, blocked)
        hiding = [node for node in (*nodes, *targets) if node.hides_graph]
        for node in hiding:
            with eagerly():
                if node.reveal(hiding, targets, create_graph):
                    break
        else:
            return nodes


def _leading_to(
    targets: Collection[Node], nodes: list[Node]
) -> tuple[list[Node], set[Node | None]]:
    between: list[Node] = []
    on_path: set[Node | None] = set()
    for node in nodes:
        if node in targets or not on_path.isdisjoint(node.edges):
            between.append(node)
            on_path.add(node)
    return between, on_path


def _run_hooks(node: Node, grad: Gradient, create_graph: bool) -> Gradient:
    grad, mask = unmasked(grad)
    for hook in node.hooks or ():
        # A tensor of its own, so that writing to it cannot touch the caller's cotangent.
        given = copy(as_tensor(grad))
        returned = hook(given)
        replacement = given if returned is None else returned
        grad = checked_gradient(replacement, node.shape, grad.dtype, "a hook", create_graph)
    return masked(grad, mask and mask.including(grad))
