"""The form that describes two others."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dy2stat._core.traced import Symbol
from dy2stat._tracer.merging.forms import (
    NOTHING,
    OPEN,
    Atom,
    Conflict,
    Form,
    Layout,
    Leaf,
    Stack,
    Tree,
    Union,
    describe,
)
from dy2stat._tracer.merging.values import Lost
from dy2stat._tracer.policy import BY_VALUE
from dy2stat._tracer.state.guards import alike, item_label
from dy2stat._tracer.state.places import MISSING
from dy2stat.program.ir import Builder, current_builder
from dy2stat.program.location import user_location
from dy2stat.program.types import TensorType

_MOST_OPTIONS = 32
ABSENT = Atom(MISSING)


class _Mismatch(Exception):
    def __init__(self, a: Form, b: Form, hint: str = "") -> None:
        self.a, self.b, self.hint = a, b, hint


class Joiner:
    """Joins the forms of one merge. It returns the first form itself if that is wide enough.

    `wording` has a slot for each side, as in "is {} on one path and {} on the other".
    """

    def __init__(self, wording: str) -> None:
        self._wording = wording
        self.coercions: list[str] = []
        """Where the joined form is not quite that of each side, as of an int and a float."""
        self._joined: dict[tuple[int, int], Form] = {}
        self._reused: set[int] = set()
        self._kept: list[Form] = []  # So that no id is used twice.

    def __call__(self, a: Form, b: Form, label: str) -> Form:
        key = id(a), id(b)
        if key not in self._joined:
            self._kept += (a, b)
            try:
                self._joined[key] = self._join(a, b, label)
            except _Mismatch as error:
                reason = self._coerce(error.a, error.b, label)
                hint = error.hint or "give it the same structure, dtype and rank on every path"
                self._joined[key] = Conflict(Lost(reason, hint, user_location()))
        return self._joined[key]

    def _coerce(self, a: Form, b: Form, label: str) -> str:
        self.coercions.append(f"{label} {self._wording.format(describe(a), describe(b))}")
        return self.coercions[-1]

    def _join(self, a: Form, b: Form, label: str) -> Form:
        if are_same(a, b) or isinstance(a, Conflict):
            return a
        if isinstance(b, Conflict):
            return b
        if a is NOTHING or b is NOTHING:
            only = b if a is NOTHING else a
            if not only.is_open and is_visible(only, current_builder()):
                return only
            return self._widened(only, NOTHING, label)
        if isinstance(a, Atom | Union) or isinstance(b, Atom | Union):
            return self._union(a, b, label)
        if type(a) is not type(b):
            raise _Mismatch(a, b)
        return self._widened(a, b, label)

    def _widened(self, a: Form, b: Any, label: str) -> Form:
        if isinstance(a, Leaf):
            if b is not NOTHING and _kind(a) != _kind(b):
                self._coerce(a, b, label)
            return self._settle(a, b, _join_leaves(a, a if b is NOTHING else b, label))
        if isinstance(a, Tree):
            return self._tree(a, b, label)
        if isinstance(a, Union):
            return self._union(a, b, label)
        assert isinstance(a, Stack)
        return self._stack([a], [] if b is NOTHING else [b], label)

    def _settle(self, a: Form, b: Form, joined: Form) -> Form:
        """Keep `a` if nothing changed, unless it was shared and its sharers now differ."""
        origins = [side.value for side in (a, b) if _is_mutable(side)]
        if a.is_open and id(a) not in self._reused and _are_equal(a, joined):
            self._reused.add(id(a))
            a.origins += origins
            return a
        joined.origins = [*a.origins, *origins]
        return joined

    def _tree(self, a: Tree, b: Any, label: str) -> Form:
        if b is NOTHING:
            layout, pairs = a.layout, [(part, NOTHING) for part in a.parts]
        elif _differ_in_length(a, b):
            return self._settle(a, b, self._sequence(a, b, label))
        else:
            layout = _join_layouts(a, b)
            pairs = list(zip(aligned(a, layout), aligned(b, layout)))
        labels = _labels(layout, len(pairs), label)
        parts = [self(x, y, name) for (x, y), name in zip(pairs, labels)]
        conflict = next((part for part in parts if isinstance(part, Conflict)), None)
        return conflict or self._settle(a, b, Tree(OPEN, layout, parts))

    def _sequence(self, a: Tree, b: Tree, label: str) -> Tree:
        """What the two start with stays as it is; the rest becomes one run of items."""
        pairs = zip(a.parts, b.parts)
        differing = (i for i, (x, y) in enumerate(pairs) if not are_same(x, y))
        shared = next(differing, min(len(a.parts), len(b.parts)))
        rest = self._stack(a.parts[shared:], b.parts[shared:], label)
        return Tree(OPEN, a.layout, [*a.parts[:shared], rest])

    def _stack(self, a: list[Form], b: list[Form], label: str) -> Form:
        items = [part.item if isinstance(part, Stack) else _opened(part) for part in [*a, *b]]
        item = items[0]
        for other in items[1:]:
            join = Joiner("holds {} and {}")
            joined = join(item, _opened(other), label)
            self.coercions += join.coercions
            sizes = [[leaf.type.shape for leaf in leaves(x)] for x in (item, other, joined)]
            if not _is_stackable(joined) or sizes[2] not in sizes[:2]:
                raise _Mismatch(
                    item, other, f"the items of {label} must be alike if its length varies"
                )
            item = joined
        if not _is_stackable(item):
            raise _Mismatch(
                Atom([]), item, f"{label} must hold tensors or numbers if its length varies"
            )
        first = a[0] if len(a) == 1 else NOTHING
        run = self._settle(first, NOTHING, Stack(OPEN, item))
        run.origins += [x for part in [*a, *b] if part is not run for x in _objects_in(part)]
        return run

    def _union(self, a: Form, b: Form, label: str) -> Form:
        others = [] if b is NOTHING else options_of(b)
        options = []
        for option in options_of(a):
            match = find_option(others, option)
            other = NOTHING if match is None else others[match]
            options.append(self(option, other, label))
        options += [self(NOTHING, x, label) for x in others if find_option(options, x) is None]
        if conflict := next((x for x in options if isinstance(x, Conflict)), None):
            return conflict
        if len(options) > _MOST_OPTIONS or any(
            isinstance(x.value, np.ndarray | set) for x in options
        ):
            raise _Mismatch(a, b, "use a tensor for what differs between the paths")
        return self._settle(a, b, Union(OPEN, options, label))


def are_same(a: Form, b: Form) -> bool:
    x, y = a.value, b.value
    return x is not OPEN and (x is y or (isinstance(x, BY_VALUE) and alike(x, y)))


def options_of(form: Form) -> list[Form]:
    return form.options if isinstance(form, Union) else [form]


def find_option(options: list[Form], form: Form) -> int | None:
    """Each constant is an option of its own, and all else shares one."""
    for position, option in enumerate(options):
        is_either_constant = isinstance(option, Atom) or isinstance(form, Atom)
        if are_same(option, form) or not is_either_constant:
            return position
    return None


def aligned(tree: Tree, layout: Layout) -> list[Form]:
    """The parts of a tree in the order of a layout that may have more keys and fields."""
    own = tree.layout
    count = len(tree.parts) - len(own.fields)
    items, fields = tree.parts[:count], dict(zip(own.fields, tree.parts[count:]))
    if layout.keys is not None:
        entries = dict(zip(own.keys or (), items))
        items = [entries.get(key, ABSENT) for key in layout.keys]
    return [*items, *(fields.get(name, ABSENT) for name in layout.fields)]


def leaves(form: Form) -> Iterator[Leaf]:
    """The leaves of the form of a list's item."""
    if isinstance(form, Leaf):
        yield form
    elif isinstance(form, Tree):
        for part in form.parts:
            yield from leaves(part)


def stacked(parts: list[Form], label: str, join: Joiner) -> Stack:
    """The form of all the items of a list as one run."""
    joined = join(Tree(OPEN, Layout(list), list(parts)), Tree(OPEN, Layout(list), []), label)
    if isinstance(joined, Conflict):
        raise joined.value.refusal()
    assert isinstance(joined, Tree) and isinstance(joined.parts[0], Stack)
    return joined.parts[0]


def _join_leaves(a: Leaf, b: Leaf, label: str) -> Leaf:
    if a.is_number and b.is_number:
        type = TensorType(np.result_type(a.type.dtype, b.type.dtype), ())
    elif a.is_number or b.is_number:
        number, tensor = (a, b) if a.is_number else (b, a)
        if not np.can_cast(number.type.dtype, tensor.type.dtype, "same_kind"):
            raise _Mismatch(a, b, f"make {label} a tensor of one dtype on every path")
        type = tensor.type
    elif a.type.dtype != b.type.dtype:
        raise _Mismatch(a, b, f"cast {label} beforehand, with .astype('{b.type.dtype.name}')")
    elif a.type.ndim != b.type.ndim:
        raise _Mismatch(a, b, f"give {label} the same number of dimensions on every path")
    else:
        type = a.type.join(b.type)
    flags = a.stop_gradient and b.stop_gradient, a.is_leaf and b.is_leaf
    numpy_dtype = a.numpy_dtype if _kind(a) == _kind(b) else None
    return Leaf(OPEN, type, a.is_number and b.is_number, *flags, numpy_dtype=numpy_dtype)


def _kind(leaf: Leaf) -> tuple[TensorType, bool, str]:
    # As a string, since numpy takes float64 for equal to None.
    return leaf.type, leaf.is_number, str(leaf.numpy_dtype)


def _differ_in_length(a: Tree, b: Tree) -> bool:
    if a.layout != b.layout or a.layout.kind not in (list, tuple):
        return False
    return len(a.parts) != len(b.parts) or any(isinstance(x, Stack) for x in a.parts + b.parts)


def _join_layouts(a: Tree, b: Tree) -> Layout:
    x, y = a.layout, b.layout
    counts = [len(tree.parts) - len(tree.layout.fields) for tree in (a, b)]
    if (x.kind, x.option) != (y.kind, y.option) or (x.keys is None and counts[0] != counts[1]):
        raise _Mismatch(a, b)
    if set(x.keys or ()) != set(y.keys or ()):
        raise _Mismatch(a, b, "give the dict the same keys on every path")
    is_ordered = x.is_ordered and y.is_ordered and x.keys == y.keys
    return x._replace(fields=tuple(dict.fromkeys(x.fields + y.fields)), is_ordered=is_ordered)


def _labels(layout: Layout, count: int, label: str) -> list[str]:
    keys = range(count - len(layout.fields)) if layout.keys is None else layout.keys
    return [item_label(label, key) for key in keys] + [
        f"`{name}` of {label}" for name in layout.fields
    ]


def _are_equal(a: Form, b: Form) -> bool:
    """Whether two open forms agree, given that their parts have been settled."""
    if isinstance(a, Leaf) and isinstance(b, Leaf):
        return (_kind(a), a.stop_gradient, a.is_leaf) == (_kind(b), b.stop_gradient, b.is_leaf)
    if isinstance(a, Tree) and isinstance(b, Tree):
        return a.layout == b.layout and a.parts == b.parts
    if isinstance(a, Union) and isinstance(b, Union):
        return a.options == b.options
    return isinstance(a, Stack) and isinstance(b, Stack) and a.item is b.item


def _opened(form: Form) -> Form:
    """A form with every leaf open and none shared."""
    if isinstance(form, Leaf):
        return replace(form, value=OPEN, symbol=None, origins=[])
    if isinstance(form, Tree):
        return Tree(OPEN, form.layout, [*map(_opened, form.parts)])
    return form


def _is_stackable(form: Form) -> bool:
    def is_regular(part: Form) -> bool:
        if isinstance(part, Tree):
            return all(map(is_regular, part.parts))
        return isinstance(part, Leaf | Atom)

    return is_regular(form) and any(leaves(form))


def _is_mutable(form: Form) -> bool:
    if form.is_open or isinstance(form.value, Symbol | tuple):
        return False
    return isinstance(form, Tree) or (isinstance(form, Leaf) and not form.is_number)


def _objects_in(form: Form) -> Iterator[Any]:
    """What could be changed in place, of all that goes into a run."""
    yield from form.origins
    if _is_mutable(form) or (isinstance(form, Stack) and not form.is_open):
        yield form.value
    for part in getattr(form, "parts", ()):
        yield from _objects_in(part)


def is_visible(form: Form, builder: Builder) -> bool:
    """Whether a snapshot holds only values that the builder may use."""
    visible = builder.visible
    if isinstance(form, Leaf):
        return form.symbol is None or form.symbol.value.block in visible
    if isinstance(form, Tree):
        return all(is_visible(part, builder) for part in form.parts)
    if isinstance(form, Union):
        assert form.tag is not None
        return form.tag.block in visible and all(is_visible(x, builder) for x in form.options)
    if isinstance(form, Stack):
        return all(column.block in visible for column in form.columns or ())
    return True
