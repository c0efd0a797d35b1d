"""A plan as text, with each kernel's code. Like a program's, it is the same in any process.

`b3[8; 64, 1]` is buffer 3 from element 8 on, with the strides 64 and 1. Strides after a `|` are
those of the loops around it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from axgraph.ir.text import described
from axgraph.plan import steps
from axgraph.plan.explain import loop_title
from axgraph.plan.steps import Access, Buffer, Kernel, Loop, Plan, buffers_of


def plan_text(plan: Plan) -> str:
    buffers = dict.fromkeys([*plan.inputs, *plan.kept, *buffers_of(plan.steps)])
    names = {buffer: f"b{k}" for k, buffer in enumerate(buffers)}
    lines = list(described(plan.symbols)) if plan.symbols else []
    for buffer, name in names.items():
        kind = "result" if buffer in plan.results else buffer.kind
        lines.append(f"{name}: {kind} {buffer.dtype}{list(buffer.shape)}")
    return "\n".join([*lines, *_Writer(names).steps(plan.steps, "")])


class _Writer:
    def __init__(self, names: dict[Buffer, str]) -> None:
        self._names = names

    def steps(self, plan_steps: Sequence[Any], indent: str) -> Iterator[str]:
        for step in plan_steps:
            if isinstance(step, Loop):
                yield indent + loop_title(step)
                yield from self.steps(step.steps, indent + "    ")
            elif isinstance(step, Kernel):
                yield f"{indent}kernel {list(step.shape)}"
                yield from (f"{indent}    {line}" for line in self._code(step))
            else:
                yield " ".join([indent + step.title, *map(self._access, step.accesses)])

    def _access(self, access: Access) -> str:
        name = "position" if access.buffer is None else self._names[access.buffer]
        strides, moves = (", ".join(map(str, x)) for x in (access.strides, access.loop_strides))
        return f"{name}[{access.offset}; {strides}{f' | {moves}' if moves else ''}]"

    def _operand(self, kernel: Kernel, user: Any) -> str:
        index = getattr(user, "index", None)
        moved = "" if index is None else f" + v{index} * {user.stride}"
        return self._access(kernel.operands[user.operand]) + moved

    def _code(self, kernel: Kernel) -> Iterator[str]:
        for k, instruction in enumerate(kernel.code):
            match instruction:
                case steps.Load() | steps.Position():
                    value = self._operand(kernel, instruction)
                case steps.Immediate():
                    value = str(instruction.value)
                case steps.Scalar():
                    value = str(kernel.scalars[instruction.position])
                case steps.Apply():
                    value = f"{instruction.function} {', '.join(f'v{j}' for j in instruction.args)}"
                case _:
                    assert kernel.matmul is not None
                    factors = " and ".join(map(self._access, kernel.matmul[:2]))
                    value = f"matmul over {list(kernel.matmul.depth)} of {factors}"
            yield f"v{k} = {value}"
        for output in kernel.outputs:
            verb = {steps.Store: "", steps.Reduction: "reduce ", steps.Accumulation: "combine "}
            how = "".join([verb[type(output)], f"{getattr(output, 'function', '')} ".lstrip()])
            yield f"{self._operand(kernel, output)} = {how}v{output.value}"
