"""What a plan means, in NumPy. Transformations of plans are tested against this."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from axgraph.ir import calls, functions, memory
from axgraph.ir.nodes import Slot
from axgraph.ir.program import Fault
from axgraph.plan import steps
from axgraph.plan.steps import Access, Buffer, Kernel, Plan, Step

Passes = tuple[int, ...]


def interpret(
    plan: Plan, feeds: Sequence[np.ndarray], state: Mapping[Slot, np.ndarray]
) -> list[np.ndarray]:
    """The results. `state` has each slot's flat array, in the plan's layout, and is written."""
    machine = _Interpreter(feeds, state)
    with np.errstate(all="ignore"):
        machine.run(plan.steps, ())
    return [machine.memory_of(buffer).reshape(buffer.shape) for buffer in plan.results]


class _Interpreter:
    """Scratch begins with all bits set, which is NaN, and tiles run backwards: faults show."""

    def __init__(self, feeds: Sequence[np.ndarray], state: Mapping[Slot, np.ndarray]) -> None:
        self._memory: dict[Buffer, np.ndarray] = {}
        self._makers: dict[str, Callable[[Buffer], np.ndarray]] = {
            "input": lambda b: feeds[b.source],
            "state": lambda b: state[b.source],
            "constant": lambda b: b.source,
            "padded": lambda b: np.full(b.shape, b.source.fill, b.dtype),
            "scratch": lambda b: np.full(b.nbytes, 255, np.uint8).view(b.dtype),
            "tape": lambda b: memory.tape(b.shape, b.dtype),
        }

    def memory_of(self, buffer: Buffer | None) -> np.ndarray:
        assert buffer is not None
        if buffer not in self._memory:
            self._memory[buffer] = np.ravel(self._makers[buffer.kind](buffer))
        return self._memory[buffer]

    def run(self, plan_steps: Sequence[Step], passes: Passes) -> None:
        for step in plan_steps:
            RULES[type(step)](self, step, passes)

    def _load(self, access: Access, places: Any, dtype: Any = None) -> np.ndarray:
        assert np.min(places, initial=0) >= 0 or access.buffer is None
        return (
            np.asarray(places, dtype)
            if access.buffer is None
            else self.memory_of(access.buffer)[places]
        )

    def _whole(self, access: Access, shape: Sequence[int], passes: Passes) -> np.ndarray:
        return self._load(access, _places(access, shape, passes))

    def kernel(self, kernel: Kernel, passes: Passes) -> None:
        values: list[Any] = []

        def places(x: Any) -> np.ndarray:
            found = _places(kernel.operands[x.operand], kernel.shape, passes)
            if getattr(x, "index", None) is None:
                return found
            return found + np.clip(values[x.index].astype(np.int64), 0, x.limit - 1) * x.stride

        for i in kernel.code:
            match i:
                case steps.Load() | steps.Position():
                    value = self._load(kernel.operands[i.operand], places(i), i.dtype)
                case steps.Immediate():
                    value = np.array(i.value, i.dtype)
                case steps.Scalar():
                    value = np.array(kernel.scalars[i.position])
                case steps.Apply():
                    value = functions.evaluate(i.function, i.dtype, *(values[k] for k in i.args))
                case steps.MatmulValue():
                    value = self._product(kernel, passes)
            values.append(np.broadcast_to(value, kernel.shape))
        for output in kernel.outputs:
            target = self.memory_of(kernel.operands[output.operand].buffer)
            at, value = places(output), values[output.value]
            match output:
                case steps.Store():
                    target[at] = value
                case steps.Accumulation():
                    functions.combine_at(output.function, target, at, value)
                case steps.Reduction(function=function):
                    dims = [k for k in range(value.ndim) if k not in kernel.kept_by(output)]
                    total = functions.reduce(function, value, tuple(dims))
                    target[at] = np.expand_dims(total, dims)

    def _product(self, kernel: Kernel, passes: Passes) -> np.ndarray:
        assert kernel.matmul is not None
        left, right = (self._whole(x, kernel.space, passes) for x in kernel.matmul[:2])
        if (factors := kernel.matmul.factors) is not None:
            left, right = (x.astype(factors).astype(kernel.matmul_dtype) for x in (left, right))
        function = "masked_multiply" if kernel.matmul.masked else "multiply"
        terms = functions.evaluate(function, kernel.matmul_dtype, left, right)
        return functions.reduce("add", terms, tuple(range(len(kernel.shape), terms.ndim)))

    def loop(self, loop: steps.Loop, passes: Passes) -> None:
        def remaining() -> int:
            return int(self._whole(loop.condition.remaining, (), passes)) if loop.condition else 1

        first = loop.count - remaining() if loop.condition and loop.condition.counts_down else 0
        for number in range(first, loop.count):
            if remaining() <= 0:
                break
            self.run(loop.steps, (*passes, number))

    def tiled(self, tiled: steps.Tiled, passes: Passes) -> None:
        for number in reversed(range(tiled.count)):
            for buffer in tiled.private:
                self._memory.pop(buffer, None)
            self.run(tiled.versions[-(number == tiled.count - 1)], (*passes, number))

    def halt(self, halt: steps.Halt, passes: Passes) -> None:
        code, detail = self._whole(halt.fault, (2,), passes).tolist()
        if code:
            raise Fault(code, detail)

    def prefix(self, step: steps.Prefix, passes: Passes) -> None:
        line = self._line(step.target, step.shape, passes)
        line[...] = functions.prefix(step.function, line, 1, step.reverse)

    def custom_call(self, step: steps.CustomCall, passes: Passes) -> None:
        inputs = [self._whole(*x, passes) for x in zip(step.read, step.shapes, strict=False)]
        places = list(zip(step.written, step.shapes[len(inputs) :], strict=True))
        outputs = [np.empty(shape, self.memory_of(x.buffer).dtype) for x, shape in places]
        calls.run(step.function, list(map(np.asarray, inputs)), outputs)
        for (access, shape), output in zip(places, outputs, strict=True):
            self.memory_of(access.buffer)[_places(access, shape, passes)] = output

    def _line(self, access: Access, shape: Sequence[int], passes: Passes) -> np.ndarray:
        """A row-major tensor where it lies."""
        return self.memory_of(access.buffer)[access.start(passes) :][
            : np.prod(shape, dtype=int)
        ].reshape(shape)


def _places(access: Access, shape: Sequence[int], passes: Passes) -> np.ndarray:
    grid: Sequence[np.ndarray] = np.indices(shape, sparse=True)
    moves = (line * stride for line, stride in zip(grid, access.strides, strict=True))
    return np.asarray(sum(moves, access.start(passes)))


RULES: dict[type, Callable[..., None]] = {
    Kernel: _Interpreter.kernel,
    steps.Loop: _Interpreter.loop,
    steps.Tiled: _Interpreter.tiled,
    steps.Halt: _Interpreter.halt,
    steps.Prefix: _Interpreter.prefix,
    steps.CustomCall: _Interpreter.custom_call,
    steps.While: lambda *args: None,
    steps.Fence: lambda *args: None,
}
