"""Loops and branches as context managers. Values that cross their edges become phi nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from dy2stat.executor.native.llvm.body import Body
from dy2stat.executor.native.llvm.machine_types import vector
from dy2stat.executor.native.llvm.registers import Numeric, Register, constant, register

Edge = tuple[str, Sequence[Register]]  # the block that control comes from, and what it brings


class LoopBlock:
    """Inside the loop read `index` and `carried`, and end with `next`. After it read `results`."""

    index: Numeric

    def __init__(self, body: Body, carry: Sequence[Register]) -> None:
        self._body = body
        self._head, self._exit = body.fresh(), body.fresh()
        self.carried: list[Any] = list(carry)
        self.results: list[Any] = []
        self._following: list[Any] | None = None

    def next(self, *values: Register) -> None:
        """Give the carried values of the next iteration."""
        if [value.type for value in values] != [value.type for value in self.carried]:
            raise TypeError("a loop must carry the same types in every iteration")
        self._following = list(values)

    def proceed_if(self, condition: Numeric) -> None:
        """Leave a `while_` loop unless `condition` holds."""
        rest = self._body.fresh()
        self._body.lines.append(f"br {condition}, label %{rest}, label %{self._exit}")
        self._body.start_block(rest)

    @contextmanager
    def _header(self, initial: Sequence[Register]) -> Iterator[tuple[list[Any], list[Register]]]:
        """Yields the phi nodes, and a list to fill with their values on the back edge."""
        body = self._body
        entry = (body.block, initial)
        body.jump(self._head)
        body.start_block(self._head)
        position = len(body.lines)
        phis = [register(body, body.assign("phi"), value.type) for value in initial]
        back: list[Register] = []
        yield phis, back
        for i, phi in enumerate(phis):
            body.lines[position + i] = f"{phi.ref} = {_phi([entry, (body.block, back)], i)}"

    def _carried_on(self) -> list[Any]:
        if self._following is None and self.carried:
            raise TypeError("a loop that carries values must call `next`")
        return self._following or []


@contextmanager
def while_loop(body: Body, carry: Sequence[Register]) -> Iterator[LoopBlock]:
    loop = LoopBlock(body, carry)
    with loop._header(carry) as (phis, back):
        loop.carried = loop.results = phis
        yield loop
        back += loop._carried_on()
        body.jump(loop._head)
    body.start_block(loop._exit)


@contextmanager
def counted_loop(
    body: Body, start: Numeric | int, stop: Numeric | int, step: int, carry: Sequence[Register]
) -> Iterator[LoopBlock]:
    """The test is at the bottom, behind a guard that known bounds make needless."""
    loop = LoopBlock(body, carry)
    first = start if isinstance(start, Numeric) else constant(body, start, vector("int64"))
    trips = 0
    if not isinstance(start, Numeric) and not isinstance(stop, Numeric):
        trips = len(range(start, stop, step))
    if trips == 1:
        loop.index = first
        yield loop
        loop.results = loop._carried_on()
        return

    def in_range(index: Numeric) -> Numeric:
        return index < stop if step > 0 else index > stop

    edges: list[Edge] = []
    if not trips:
        edges.append((body.block, carry))
        loop.proceed_if(in_range(first))
    with loop._header([first, *carry]) as (phis, back):
        loop.index, *loop.carried = phis
        yield loop
        following = loop.index + step
        back += [following, *loop._carried_on()]
        body.lines.append(f"br {in_range(following)}, label %{loop._head}, label %{loop._exit}")
    loop.results = _join(body, loop._exit, [*edges, (body.block, back[1:])])


class Branch:
    """Enter `then()` and `otherwise()` once each, and `give` in both what `results` will hold."""

    def __init__(self, body: Body, condition: Numeric, rare: bool) -> None:
        self._body = body
        self._then, self._otherwise, self._end = body.fresh(), body.fresh(), body.fresh()
        self._edges: list[Edge] = []
        self._given: Sequence[Register] = ()
        self.results: list[Any] = []
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rare else ""
        body.lines.append(f"br {condition}, label %{self._then}, label %{self._otherwise}{weights}")

    def give(self, *values: Register) -> None:
        self._given = values

    def then(self) -> AbstractContextManager[None]:
        return self._arm(self._then)

    def otherwise(self) -> AbstractContextManager[None]:
        return self._arm(self._otherwise)

    @contextmanager
    def _arm(self, label: str) -> Iterator[None]:
        self._body.start_block(label)
        self._given = ()
        yield
        self._edges.append((self._body.block, self._given))
        self._body.jump(self._end)
        if len(self._edges) == 2:
            self.results = _join(self._body, self._end, self._edges)


def _join(body: Body, label: str, edges: Sequence[Edge]) -> list[Any]:
    body.start_block(label)
    types = [value.type for value in edges[0][1]]
    if any([value.type for value in values] != types for _, values in edges):
        raise TypeError("both arms of a branch must give the same types")
    return [register(body, body.assign(_phi(edges, i)), type) for i, type in enumerate(types)]


def _phi(edges: Sequence[Edge], position: int) -> str:
    sources = ", ".join(f"[{values[position].ref}, %{block}]" for block, values in edges)
    return f"phi {edges[0][1][position].type.text} {sources}"
