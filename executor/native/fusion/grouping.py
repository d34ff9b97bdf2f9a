"""Decides which ops share a nest. Each pass is linear and only moves an op where it is legal."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence

from dy2stat.executor.native.fusion.loop_nest import Nest, nest_for
from dy2stat.executor.native.fusion.matvec import Matvec
from dy2stat.executor.native.fusion.patchwork import Patchwork, bases_of, patches_in
from dy2stat.executor.native.fusion.sweep import Sweep
from dy2stat.executor.native.fusion.transposition import Transposition
from dy2stat.executor.native.fusion.view_choice import Views, is_regular
from dy2stat.executor.native.fusion.views import StridedView
from dy2stat.executor.native.llvm import current_target
from dy2stat.executor.native.ops.free_sizes import WithSizes
from dy2stat.executor.native.step import Node, Schedule, Step
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.sizes import typical
from dy2stat.program.sizes.ops import size_value

_LARGE = 2048  # elements
_NEARBY = 4  # steps; work that moves further ahead holds its memory for too long

Group = Nest | Step
Corner = tuple[int, ...] | None


def fuse(
    block: Block, nodes: Sequence[Node], lower: Callable[[Op], Step], threads: int
) -> Schedule:
    """The steps for `nodes`, which are in order. `lower` takes the ops that fit no nest."""
    grouping = _Grouping(views := Views(block, nodes))
    groups = grouping.join_producers(grouping.join_readers(block, nodes, lower))
    groups = [
        lower(group.terms[0].op)
        if isinstance(group, Nest) and _is_plain_copy(group, views)
        else group
        for group in groups
    ]
    stored = {grouping.home(result) for result in block.results}
    for group in groups:
        stored.update({base for base, _ in grouping.reads(group)}.difference(_results(group)))
    steps = [
        group if isinstance(group, Step) else _step_for(group, stored, threads) for group in groups
    ]
    renamed = {s.outputs[0]: (s.inputs[0], 0) for s in steps if isinstance(s, WithSizes)}
    steps = [step for step in steps if not isinstance(step, WithSizes)]
    return Schedule(block, steps, grouping.aliases | renamed)


def _step_for(nest: Nest, stored: set[Value], threads: int) -> Step:
    special = Transposition.of(nest, stored, threads) or Matvec.of(nest, threads)
    return special or Sweep(nest, [v for v in _results(nest) if v in stored], threads)


def _results(group: Group) -> list[Value]:
    return group.outputs if isinstance(group, Step) else [term.op.result for term in group.terms]


def _is_plain_copy(nest: Nest, views: Views) -> bool:
    """Whether it only pads or joins values that are in memory, which their kernels do in runs."""
    op = nest.terms[0].op
    return (
        len(nest.terms) == 1
        and op.primitive in (prim.concat, prim.unslice)
        and all(map(views.is_in_memory, op.operands))
    )


class _Grouping:
    def __init__(self, views: Views) -> None:
        self.views, self.aliases = views, views.aliases

    def home(self, value: Value) -> Value:
        return self.aliases[value][0] if value in self.aliases else value

    def reads(self, group: Group) -> Iterator[tuple[Value, bool]]:
        """What the group reads, and whether it could do so from a register."""
        if isinstance(group, Step):
            yield from ((self.home(value), False) for value in group.inputs)
            return
        for term in group.terms:
            for view in term.reads:
                if isinstance(view, StridedView):
                    yield view.base, view.is_whole
                else:
                    yield from ((base, False) for base in view.bases)

    def join_readers(
        self, block: Block, nodes: Sequence[Node], lower: Callable[[Op], Step]
    ) -> list[Group]:
        """From last to first, each op joins the nest of its first reader, if that can take it."""
        groups: list[Group] = []  # last first
        # The index in `groups` of a value's first reader, and whether a register would do for it.
        readers = {self.home(result): (-1, False) for result in block.results}
        # Where a value lies in its first reader, if that reads it only as one large patch.
        corners: dict[Value, tuple[int, Corner]] = {value: (-1, None) for value in readers}
        has_masked_stores = current_target().name == "avx512"  # elsewhere they are slow
        for node in reversed(nodes):
            group = node if isinstance(node, Step) else self._group_for(node, readers, lower)
            if group is None:
                continue
            index, in_register = -1, False
            if isinstance(group, Nest) and not group.reduced and not group.can_fail:
                op = group.terms[0].op
                index, in_register = readers.get(op.result, (-1, False))
                _, corner = corners.get(op.result, (-1, None))
                if corner and op.primitive.elementwise:
                    host = groups[index]
                    assert isinstance(host, Nest)
                    if host.has_room_for(inside := group.placed(corner, host.shape)):
                        group, in_register = inside, True
            reader = groups[index] if in_register else None
            if isinstance(group, Nest) and isinstance(reader, Nest) and reader.has_room_for(group):
                reader.absorb(group, first=True)
            else:
                index = len(groups)
                groups.append(group)
            for base, whole in self.reads(group):
                first, all_whole = readers.get(base, (-1, False))
                if index >= first:
                    readers[base] = index, whole and (index > first or all_whole)
            for base, corner in self._corners(group) if self.views.has_patches else ():
                first, known = corners.get(base, (index, corner))
                if first == index or not has_masked_stores:
                    is_agreed = first == index and known == corner
                    corners[base] = max(first, index), corner if is_agreed else None
                elif index > first:
                    corners[base] = index, corner
        return groups[::-1]

    def _corners(self, group: Group) -> Iterator[tuple[Value, Corner]]:
        """What the group reads, and if all of it is read as a large patch, that patch's corner."""
        if isinstance(group, Step):
            yield from ((base, None) for base, _ in self.reads(group))
            return
        for view in (view for term in group.terms for view in term.reads):
            patches = list(patches_in([view]))
            for patch in patches:
                fits = patch.view.is_whole and 1 not in patch.view.shape
                is_large = fits and patch.box.fills_most_of(group.shape)
                yield patch.view.base, patch.corner if is_large else None
            patched = {patch.view.base for patch in patches}
            yield from ((base, None) for base in bases_of(view) if base not in patched)

    def _group_for(
        self, op: Op, readers: dict[Value, tuple[int, bool]], lower: Callable[[Op], Step]
    ) -> Group | None:
        if op.primitive in (prim.constant, size_value):
            return None
        if len(op.results) == 1:
            view = self.views.definitions.get(op.result)
            if (view or op.result in self.views.costly) and op.result not in readers:
                return None
            if view and not op.primitive.elementwise:
                return Nest.around(op, view.shape, [view])
        is_fusible = len(op.results) == 1 and is_regular(op)
        return (is_fusible and nest_for(op, self.views.read)) or lower(op)

    def join_producers(self, groups: Sequence[Group]) -> list[Group]:
        """From first to last, each nest joins the one it waits for, or one with like inputs."""
        merged: list[Group] = []
        makers: dict[Value, int] = {}
        siblings: dict[tuple[int, tuple[int, ...]], int] = {}  # by what they wait for, and shape
        loaders: dict[Hashable, int] = {}  # the latest nest of each shape to stream a large value
        first_open = 0  # the nests before a barrier take in no later ones
        for group in groups:
            index = len(merged)
            if isinstance(group, Step) and group.is_barrier:
                first_open = index
            if isinstance(group, Nest):
                awaited = max((makers.get(base, -1) for base, _ in self.reads(group)), default=-1)
                kin = (awaited if group.shape else -1, group.shape)
                is_related = awaited >= 0 or not group.shape
                choices = [awaited, siblings.get(kin, -1)] if is_related else []
                streamed = [(value, group.shape) for value in _streamed(group)]
                choices += [i for x in streamed if (i := loaders.get(x, -1)) >= index - _NEARBY]
                fitting = (
                    i for i in choices if i >= max(awaited, first_open) and _fits(group, merged[i])
                )
                index = siblings[kin] = next(fitting, index)
                loaders.update(dict.fromkeys(streamed, index))
            makers.update(dict.fromkeys(_results(group), index))
            host = merged[index] if index < len(merged) else None
            if isinstance(host, Nest) and isinstance(group, Nest):
                host.absorb(group, first=False)
            else:
                merged.append(group)
        return merged


def _streamed(nest: Nest) -> list[Value]:
    """The large values that it reads. Two nests that read the same are better one."""
    if typical(math.prod(nest.shape)) < _LARGE:
        return []
    views = (view for term in nest.terms for view in term.reads)
    bases = dict.fromkeys(base for view in views for base in bases_of(view))
    return [
        base for base in bases if 2 * typical(base.static_size) > typical(math.prod(nest.shape))
    ]


def _fits(nest: Nest, earlier: Group) -> bool:
    """Whether `nest` can run in the loops of `earlier`, reading its results from registers."""
    if not isinstance(earlier, Nest) or nest.can_fail or not earlier.has_room_for(nest):
        return False
    made = {term.op.result: term for term in earlier.terms}
    return all(
        not isinstance(view, Patchwork) and view.is_whole and not made[base].reduction
        for term in nest.terms
        for view in term.reads
        for base in bases_of(view)
        if base in made
    )
