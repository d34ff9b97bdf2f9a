"""A branch on a tensor: both arms are traced, and what they leave differently is merged."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dy2stat._tracer.merging.joining import Joiner
from dy2stat._tracer.merging.packing import pack_all, unpack
from dy2stat._tracer.merging.paths import Path, Variables, explore, settle
from dy2stat._tracer.merging.raising import defer
from dy2stat._tracer.merging.values import Lost
from dy2stat._tracer.state.places import MISSING, Place
from dy2stat._tracer.state.session import Session
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value, current_builder
from dy2stat.program.regions import append_cond

Arm = Callable[[], Any]

_NO_VARIABLES = Variables()


def branch(
    session: Session,
    predicate: Value,
    arms: tuple[Arm, Arm],
    variables: Variables = _NO_VARIABLES,
    live: Sequence[str] = ("", ""),
    roots: Iterable[Any] = (),
) -> Any:
    """Returns the merged result of the arms. `live` names what is needed after each."""
    paths: list[Path] = []
    for arm, holds in zip(arms, (True, False)):
        with _assuming(session, predicate, holds):
            paths.append(
                explore(session, current_builder().region(), arm, variables, [arms, roots])
            )
        if paths[0].raised:
            # Only the other arm gets past here, so it needs no region and nothing is merged.
            _raise_if(session, predicate, paths[0])
            session.facts[predicate] = False
            return arms[1]()

    dead = [variables.other_than(names) for names in live]
    changed = list({**paths[0].writes, **paths[1].writes})
    places = [place for place in changed if not all(place in each for each in dead)]
    merged = _merge(session, predicate, paths, places, dead)
    for place in changed:
        if place in variables:
            place.set(MISSING)
    for place, value in zip(places, merged):
        settle(session, place, value, variables)
    if isinstance(merged[-1], Lost):
        raise merged[-1].refusal()
    return merged[-1]


def _merge(
    session: Session,
    predicate: Value,
    paths: list[Path],
    places: list[Place],
    dead: list[set[Place]],
) -> list[Any]:
    sides = []
    for path, unneeded, holds in zip(paths, dead, (True, False)):
        with _assuming(session, predicate, holds):
            sides.append(path.snapshots(session, places, unneeded))
    join = Joiner("is {} if this condition holds, and {} if it does not")
    labels = [*(place.label for place in places), "the value of this expression"]
    forms = [join(a, b, label) for a, b, label in zip(*sides, labels)]
    if join.coercions and session.rolling.varies(predicate):
        session.rolling.forbid(join.coercions[0])
    for path, snapshots in zip(paths, sides):
        with path.builder:
            path.builder.block.results = pack_all(forms, snapshots)
            path.builder.check_visible(path.builder.block.results)
        path.install_hooks()
    results = append_cond(predicate, *(path.builder.block for path in paths))
    return unpack(session, forms, results)


def _raise_if(session: Session, predicate: Value, path: Path) -> None:
    assert path.raised is not None
    block = path.builder.block
    if [op.primitive for op in block.ops if op.primitive is not prim.constant] == [prim.raise_]:
        defer(session, path.raised, predicate)
    else:
        append_cond(predicate, block, current_builder().region().block)


@contextmanager
def _assuming(session: Session, predicate: Value, holds: bool) -> Iterator[None]:
    facts = session.facts
    session.facts = facts | {predicate: holds}
    try:
        yield
    finally:
        session.facts = facts
