"""The `numpy` transformer: interprets a program node by node. Other back ends are held to it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from axgraph.ir import memory, nodes
from axgraph.ir.interpreter import Evaluator, evaluate
from axgraph.ir.nodes import Node, Slot
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Fault, Program, all_nodes
from axgraph.ir.remarks import Missed
from axgraph.ir.text import Listing
from axgraph.passes.pipeline import optimized
from axgraph.plan.explain import named
from axgraph.target import Target
from axgraph.transformers.backend import Backend, Executable, Timing
from axgraph.transformers.base import Transformer
from axgraph.transformers.summary import Estimate

_LEAVES = (nodes.Input, nodes.State, nodes.Parameter, nodes.Constant)
_NO_WORK = (*_LEAVES, nodes.View, nodes.ScanResult, nodes.CallResult, nodes.Barrier)


class NumPyTransformer(Transformer):
    """Runs computations in plain NumPy. It compiles nothing, and is slow."""

    transformer_name = "numpy"

    def _make_backend(self) -> Backend:
        return NumPyBackend()


class NumPyBackend(Backend):
    """Holds each slot as an array that is replaced, never changed."""

    def __init__(self) -> None:
        self.state: dict[Slot, np.ndarray] = {}

    def compile(self, program: Program, target: Target) -> Executable:
        return Interpreted(optimized(program, target), self)

    def value(self, slot: Slot) -> np.ndarray:
        if slot not in self.state:
            self.write(slot, np.broadcast_to(slot.initial, slot.shape))
        return self.state[slot]

    def read(self, slot: Slot) -> np.ndarray:
        return self.value(slot).copy()

    def write(self, slot: Slot, value: np.ndarray) -> None:
        self.state[slot] = np.array(value, slot.dtype, order="C")

    def close(self) -> None:
        """There are no threads, and scratch memory lasts for one call."""


class Interpreted(Executable):
    def __init__(self, program: Program, backend: NumPyBackend) -> None:
        self.program = program
        self.backend = backend
        self.evaluator = Evaluator(program.roots)
        order = self.evaluator.order
        self.states = [node for node in order if isinstance(node, nodes.State)]
        self.inputs = [node for node in order if isinstance(node, nodes.Input)]
        self.peak_bytes = _peak_bytes(program.roots) + sum(root.nbytes for root in program.roots)
        self._fits = False

    def run(self, feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._finish(self.evaluator(self._given(feeds)))

    def profile(self, feeds: Sequence[np.ndarray]) -> list[Timing]:
        values, timings = self._given(feeds), []
        with np.errstate(all="ignore"):
            for node in self.evaluator.order:
                if node in values:
                    continue
                began = time.perf_counter()
                values[node] = evaluate(node, [values[arg] for arg in node.args])
                seconds = time.perf_counter() - began
                if not isinstance(node, _NO_WORK):
                    origins = () if node.origin is None else (node.origin,)
                    timings.append(Timing(_title(node), origins, 1, seconds, _flops(node)))
        self._finish([values[root] for root in self.program.roots])
        return timings

    def explain(self) -> tuple[str, str]:
        written = ", ".join(slot.name for slot in self.program.writes) or "nothing"
        size = memory.format_bytes(self.peak_bytes)
        lines = [*_steps(self.program.roots), f"writes {written}", f"total memory: about {size}"]
        return "numpy", "\n".join(lines)

    def text(self) -> str:
        """There is no plan but the program."""
        return str(Listing(self.program))

    def estimates(self) -> Iterator[Estimate]:
        missed = Missed("interpreter", '"numpy" interprets; "cpu" compiles')
        for x in self.evaluator.order:
            if not isinstance(x, _NO_WORK):
                title = f"{_title(x)} {named(x.shape)}"
                yield Estimate(x, title, (x.origin,), _flops(x) + x.size, missed)

    def scratch_bytes(self) -> int:
        return self.peak_bytes - sum(x.nbytes for x in (*self.states, *self.program.results))

    def _given(self, feeds: Sequence[np.ndarray]) -> dict[Node, np.ndarray]:
        if not self._fits:
            roots = self.program.roots
            tensors = (n for n in all_nodes(roots) if _own_bytes(n) or n in roots)
            memory.require(self.peak_bytes, ((memory.describe(n), n.nbytes) for n in tensors))
            self._fits = True
        given: dict[Node, np.ndarray] = {node: feeds[node.position] for node in self.inputs}
        given.update((node, self.backend.value(node.slot)) for node in self.states)
        return given

    def _finish(self, values: list[np.ndarray]) -> list[np.ndarray]:
        program = self.program
        if program.fault and values[0]:
            raise Fault(int(values[0]), int(values[1]))
        copies = [np.array(value, order="C") for value in values[len(program.fault) :]]
        count = len(program.results)
        self.backend.state.update(zip(program.writes, copies[count:], strict=True))
        return copies[:count]


def _own_bytes(node: Node) -> int:
    is_tape = isinstance(node, nodes.ScanResult) and node.is_tape
    is_free = isinstance(node, nodes.View | nodes.Input | nodes.Parameter | nodes.Barrier)
    return 0 if is_tape or is_free else node.nbytes


def _peak_bytes(roots: Sequence[Node]) -> int:
    """The most that is alive at once when each value is dropped after its last use."""

    def owner(node: Node) -> Node:
        return node.args[0] if isinstance(node, nodes.View) else node

    order = [node for node in ordered(roots) if not isinstance(node, nodes.View)]
    uses = Counter(owner(arg) for node in order for arg in node.args)
    uses.update(owner(root) for root in roots)
    uses.update(node for node in order if isinstance(node, nodes.State))
    alive = peak = 0
    for node in order:
        alive += _own_bytes(node)
        inside = _peak_bytes(node.body.outputs) if isinstance(node, nodes.Scan) else 0
        peak = max(peak, alive + inside)
        for arg in map(owner, node.args):
            uses[arg] -= 1
            alive -= 0 if uses[arg] else _own_bytes(arg)
    return peak


def _title(node: Node) -> str:
    if isinstance(node, nodes.Reduce):
        return f"reduce {node.function}"
    return node.function if isinstance(node, nodes.Map) else type(node).__name__.lower()


def _steps(roots: Sequence[Node]) -> list[str]:
    lines = []
    for node in ordered(roots):
        if isinstance(node, nodes.Scan):
            times = "while its condition holds" if node.is_open else f"{node.length} times"
            lines.append(f"repeat {times} for {node.origin!r}:")
            lines.extend("  " + line for line in _steps(node.body.outputs))
        elif not isinstance(node, _NO_WORK):
            lines.append(f"{_title(node)}: {memory.describe(node)}")
    return lines


def _flops(node: Node) -> int:
    if isinstance(node, nodes.Scan):
        return (1 if node.is_open else node.length) * sum(map(_flops, ordered(node.body.outputs)))
    if isinstance(node, nodes.Contract):
        return 2 * node.args[0].size
    if isinstance(node, nodes.Map | nodes.Reduce | nodes.Prefix | nodes.Fold | nodes.Scatter):
        return node.args[0].size
    return 0
