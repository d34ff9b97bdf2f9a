"""A Program as a function of tensors: one node of the eager graph, differentiable to any order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dy2stat._core.call_node import CallNode, Derivation
from dy2stat._core.gradient_plan import GradientPlan, Pass, PassHistory, plan_gradient
from dy2stat._core.graph.accumulation import AccumulationNode, edge_to
from dy2stat._core.graph.cotangents import as_tensor
from dy2stat._core.graph.node import Edges, Gradient, Node, released_error
from dy2stat._core.graph.outputs import Cotangents
from dy2stat._core.graph.traversal import ancestors
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat._core.tracing import Trace
from dy2stat.executor.run import Executable, run_program
from dy2stat.program.gradients import masked_vjp_program, split_rules
from dy2stat.program.gradients.dependence import (
    norm_results,
    ops_between,
    param_masks,
    positions,
    union,
)
from dy2stat.program.gradients.reached_inputs import decode_reach, with_reach
from dy2stat.program.gradients.reverse import may_fail_backwards
from dy2stat.program.host_calls import HOST_OPS
from dy2stat.program.ir import GradientQuery, Independence, Program, current_builder
from dy2stat.program.location import ConversionError, Location
from dy2stat.program.masking import Mask, Masked, unmasked
from dy2stat.program.primitives import custom_vjp, detach, raise_
from dy2stat.program.regions import Replay
from dy2stat.program.types import Array


class ProgramFunction:
    def __init__(
        self, program: Program, backend: str | None = None, traced: Program | None = None
    ) -> None:
        self.program = program
        self.traced = traced or program  # before its gradients were taken in a cheaper way
        self.executable = Executable(program, backend)
        # The executable that ran last: a call that records may need one with more results.
        self.latest = self.executable
        self.has_custom_rules = any(op.primitive is custom_vjp for op in program.body.walk())
        hosts = [op.attrs["host"] for op in program.body.walk() if op.primitive in HOST_OPS]
        self.calls_python = bool(hosts)
        self.needs_whole_cotangents = any(
            host.differentiable and not host.is_discarded for host in hosts
        ) or bool(split_rules.nonlinear_rules(program.body.walk()))
        # Whether a run, and its backward pass, can be made once more or for nothing, unnoticed.
        self._is_repeatable = not any(
            may_fail_backwards(op) or (op.primitive.effect and op.primitive is not raise_)
            for op in program.body.walk()
        )
        self.norm_results = norm_results(self.traced.body)
        self._possible = param_masks(program.body)
        has_paths = self.calls_python or any(op.regions for op in program.body.ops)
        self._certain = param_masks(program.body, certain=True) if has_paths else self._possible
        self._forwards: dict[int, _Forward] = {}
        self._backwards: dict[tuple[int, ...], _Backward] = {}

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Raises ConversionError, before anything runs, if the inputs break an assumption."""
        if state.trace is not None:
            return self._inline(state.trace, tensors)
        arrays, tracked, inner, bit = [], 0, 0, 1
        edges: list[Node | None] = []
        for tensor in tensors:
            arrays.append(tensor._data)
            edge = None if tensor._stopped else tensor._node or edge_to(tensor)
            edges.append(edge)
            if edge is not None:
                tracked |= bit
                if edge.edges:
                    inner |= bit
            bit <<= 1
        assumptions = self.program.assumptions
        if assumptions and (inner or len({None, *edges}) <= tracked.bit_count()):
            for assumption in assumptions:
                _check_independent(assumption, edges)
        if not state.grad_enabled:
            tracked = 0

        forward = self._forwards.get(tracked) or self._plan_forward(tracked)
        reach = forward.reach
        number, expected = forward.history.next_call()
        if expected is not None and expected.is_steady:
            self.latest = expected.plan.ahead
            results = expected.plan.run_ahead(arrays, expected.cotangents)
        else:
            self.latest = forward.executable
            results = run_program(forward.executable, arrays)
        if forward.undecided:
            reach = reach.copy()
            for position, words in zip(forward.undecided, results[len(reach) :]):
                reach[position] = decode_reach(words)
        if not forward.records:
            return [*map(wrap, results)]
        node = _ProgramNode(self, forward, arrays, edges, reach, inner)
        node.number, node.expected = number, expected
        node.ahead = results[len(reach) + len(forward.undecided) :]
        if self.calls_python:
            node.kept = [tensor._keeps for tensor in tensors]
        return [
            node.output(position, results[position]) if mask else wrap(results[position])
            for position, mask in enumerate(reach)
        ]

    def _plan_forward(self, tracked: int) -> "_Forward":
        reach = [mask & tracked for mask in self._possible]
        undecided = [i for i, mask in enumerate(self._certain) if mask & tracked != reach[i]]
        executable = self.executable
        if undecided:
            executable = Executable(
                with_reach(self.program, tracked, undecided), executable.backend
            )
        forward = _Forward(executable, reach, undecided, any(reach), PassHistory(), {})
        return self._forwards.setdefault(tracked, forward)

    def gradient_plan(
        self, forward: "_Forward", wanted: int, seeded: int, inner: int
    ) -> GradientPlan | None:
        key = wanted, seeded, inner
        if key not in forward.plans and self._is_repeatable:
            program, backend = forward.executable.program, forward.executable.backend
            forward.plans[key] = plan_gradient(program, backend, *key)
        return forward.plans.get(key)

    def backward_function(self, wanted: int, seeded: int, masked: int, inner: int) -> "_Backward":
        """The gradients of the `wanted` inputs, given cotangents of the `seeded` outputs.

        Each argument is a set of bits. The `masked` cotangents come with their live elements, and
        the `inner` inputs, which are not leaves, have a use for theirs.
        """
        key = wanted, seeded, masked, inner
        if key not in self._backwards:
            program, with_mask = masked_vjp_program(
                self.program,
                [bool(wanted >> i & 1) for i in range(len(self.program.inputs))],
                [bool(seeded >> i & 1) for i in range(len(self.program.outputs))],
                [*positions(masked)],
                [*positions(inner)],
            )
            function = ProgramFunction(program, self.executable.backend)
            self._backwards[key] = _Backward(function, [*positions(wanted)], with_mask)
        return self._backwards[key]

    def _inline(self, trace: Trace, tensors: Sequence[Tensor]) -> list[Tensor]:
        values = [trace.operand(tensor) for tensor in tensors]
        for target, others, location in self.program.assumptions:
            queried = [values[other] for other in others if other != target]
            if values[target] in ops_between(queried, [values[target]])[1]:
                raise _dependent_inputs(location)
            # What lies behind a region or an argument is checked with the rest of the trace.
            current_builder().block.queries.append(
                GradientQuery(queried, [values[target]], location)
            )
        tracked = union(1 << i for i, tensor in enumerate(tensors) if trace.is_recorded(tensor))
        results = Replay().block(self.program.body, values)
        return [
            trace.result(value, True) if mask & tracked else trace.result(detach(value), False)
            for value, mask in zip(results, self._possible)
        ]


class _Forward(NamedTuple):
    """How to run the program for one choice of tracked inputs."""

    executable: Executable
    reach: list[int]  # per output, the tracked inputs that it may depend on
    undecided: list[int]  # the outputs for which that depends on the path, and is a further result
    records: bool
    history: PassHistory
    plans: dict[tuple[int, int, int], GradientPlan | None]


class _Backward(NamedTuple):
    function: ProgramFunction
    targets: list[int]  # the input whose gradient each of its results is
    with_mask: list[int]  # the inputs whose gradients' live elements are its further results


class _ProgramNode(CallNode):
    """Keeps the inputs, and what was done `ahead`. The gradient program recomputes the rest."""

    __slots__ = ("ahead", "expected", "forward", "function", "inner", "number", "reach")
    takes_masks = True
    number: int  # among the function's calls since the last backward pass
    expected: Pass | None
    ahead: Sequence[Array]

    def __init__(
        self,
        function: ProgramFunction,
        forward: _Forward,
        arrays: list[Array],
        edges: Edges,
        reach: list[int],
        inner: int,
    ) -> None:
        super().__init__(edges)
        self.function = function
        self.forward = forward
        self.arrays = arrays
        self.reach = reach
        self.inner = inner  # a bit for each input that is no leaf
        self.derivation = self.expansion = self.kept = None

    @property
    def traced(self) -> Program:
        return self.function.traced

    @property
    def needs_whole_cotangents(self) -> bool:
        return self.function.needs_whole_cotangents

    def is_zero_norm(self, position: int, array: Array) -> bool:
        return position in self.function.norm_results and not array.all()

    def deliver_gradients(self, position: int) -> bool:
        expected, grads = self.expected, self.ahead
        if not (expected and grads and expected.source == (position, self.reach[position])):
            return False
        leaves = []
        for target in expected.plan.targets:
            leaf = self.edges[target]
            if type(leaf) is not AccumulationNode or leaf.hooks or leaf.reduce_hooks:
                return False
            leaves.append(leaf)
        for leaf, array in zip(leaves, grads):
            leaf.add(array)
        self.forward.history.record(self.number, expected)
        self.release()
        return True

    def backward(self, grad: Cotangents, wanted: Edges, create_graph: bool) -> Sequence[Gradient]:
        if self.arrays is None:
            raise released_error()
        cotangents, lives = [], []
        seeded = with_mask = reached = 0
        for position in sorted(grad):
            cotangent, mask = unmasked(grad[position])
            cotangents.append(cotangent)
            seeded |= 1 << position
            reached |= self.reach[position]
            if mask:
                lives.append(mask.spread_over(cotangent))
                with_mask |= 1 << position
        needed = reached
        if wanted is not self.edges:
            needed &= union(1 << i for i, edge in enumerate(wanted) if edge is not None)
        if not needed:
            return ()
        inner = needed & self.inner
        is_plain = not (create_graph or with_mask)
        if is_plain and (plan := self.function.gradient_plan(self.forward, needed, seeded, inner)):
            return self._by_input(plan, self._follow(plan, self.arrays, grad, needed))
        backward = self.function.backward_function(needed, seeded, with_mask, inner)
        function, targets = backward.function, backward.targets
        results: Sequence[Gradient]
        if create_graph:
            # Only a custom rule can make a gradient depend on an input that the call did not reach.
            linked = -1 if self.function.has_custom_rules else reached
            inputs = [
                wrap(array, edge if linked >> i & 1 else None)
                for i, (array, edge) in enumerate(zip(self.arrays, self.edges))
            ]
            results = function([*inputs, *cotangents, *map(as_tensor, lives)])
            for maker in {y._node.edges[0] for y in results if y._node is not None}:
                assert isinstance(maker, CallNode)
                maker.derivation, maker.kept = Derivation(self, sorted(grad), targets), self.kept
        else:
            given = map(np.asarray, cotangents + lives)
            results = run_program(function.executable, [*self.arrays, *given])
        return self._by_input(backward, results)

    def _follow(
        self, plan: GradientPlan, inputs: list[Array], grad: Cotangents, needed: int
    ) -> Sequence[Array]:
        cotangents = [np.asarray(grad[position]) for position in sorted(grad)]
        expected, kept, forward = self.expected, self.ahead, self.forward
        fits = expected is not None and expected.fits(plan, cotangents)
        if not (fits and kept):
            count = len(self.reach) + len(forward.undecided)
            kept = plan.run_ahead(inputs, cotangents)[count:]
        if not (expected and fits and expected.is_steady):
            early = [] if plan.rest else [*map(np.array, cotangents)]
            source = (min(grad), needed) if len(early) == 1 and early[0] == 1 else None
            expected = Pass(plan, early, fits or expected is None, source)
        forward.history.record(self.number, expected)
        return plan.finish(inputs, cotangents, kept)

    def _by_input(
        self, layout: GradientPlan | _Backward, results: Sequence[Gradient]
    ) -> list[Gradient]:
        grads: list[Gradient] = [None] * len(self.edges)
        for position, result in zip(layout.targets, results):
            grads[position] = result
        for position, live in zip(layout.with_mask, results[len(layout.targets) :]):
            grads[position] = Masked(grads[position], Mask.of(live))
        return grads

    def release(self) -> None:
        self.arrays, self.ahead = None, ()


def _check_independent(assumption: Independence, edges: Edges) -> None:
    target = edges[assumption.target]
    if target is None:
        return
    if target.hooks and target.edges:
        raise ConversionError(
            "an input of this grad() has a hook that was registered outside the compiled function",
            at=assumption.location,
            hint="register the hook inside it",
        )
    later = [
        edge
        for position in assumption.others
        if position != assumption.target
        and (edge := edges[position])
        and edge.serial >= target.serial
        and (edge.edges or edge is target)
    ]
    if later and target in ancestors(later, target.serial):
        raise _dependent_inputs(assumption.location)


def _dependent_inputs(location: Location) -> ConversionError:
    return ConversionError(
        "this grad() is taken with respect to a tensor from which another argument was computed "
        "before the call, and the compiled function cannot see how",
        at=location,
        hint="compute that argument inside the compiled function",
    )
