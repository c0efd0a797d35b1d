"""A plan as text for people."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from axgraph.ir import memory
from axgraph.ir.indexing import Dimension, Shape
from axgraph.plan.steps import (
    Accumulation,
    Apply,
    Buffer,
    Kernel,
    Load,
    Loop,
    Opaque,
    Plan,
    Reduction,
    buffers_of,
    leaves,
)

_MOST_OPS_LISTED = 12
_COMBINED = {"add": "sum", "multiply": "product"}


def title(step: Kernel | Opaque, with_names: bool = False) -> str:
    """One line that says what a step does."""
    if isinstance(step, Opaque):
        return step.title
    stages = []
    if step.matmul is not None:
        factors = "" if step.matmul.factors is None else f"{step.matmul.factors} "
        stages.append(f"{factors}product over {math.prod(step.matmul.depth)}")
    if any(isinstance(i, Load) and i.index is not None for i in step.code):
        stages.append("gather")
    if applied := sum(isinstance(i, Apply) for i in step.code):
        stages.append(f"{applied} elementwise")
    for output in step.outputs:
        if isinstance(output, Reduction):
            stages.append(_COMBINED.get(output.function, output.function))
        elif isinstance(output, Accumulation):
            stages.append("fold" if output.index is None else "scatter")
    return f"{' + '.join(stages) or 'copy'} {named(step.shape) if with_names else list(step.shape)}"


def named(shape: Shape) -> str:
    def text(n: int) -> str:
        if isinstance(n, Dimension) and n.axis.is_named:
            return f"{repr(n.axis.label)[1:-1]}={n}"  # escaped, so that it stays on its line
        return str(n)

    return f"({', '.join(map(text, shape))})"


def loop_title(loop: Loop) -> str:
    if loop.condition is None:
        return f"loop {loop.count} times"
    return "branch" if loop.count == 1 else "loop while its condition holds"


def explain(plan: Plan, arena_bytes: int, notes: Mapping[Any, str] | None = None) -> str:
    """Each step with its ops and buffers, then the memory, of which scratch takes `arena_bytes`.

    `notes` say how the back end runs some of the kernels.
    """
    names = _names(buffers_of(plan.steps))
    lines = list(_describe(plan.steps, names, notes or {}, ""))
    sizes = memory_by_kind(names, arena_bytes)
    parts = ", ".join(f"{kind} {memory.format_bytes(size)}" for kind, size in sizes.items())
    kernels = sum(isinstance(step, Kernel) for step in leaves(plan.steps))
    total = memory.format_bytes(sum(sizes.values()))
    return "\n".join([*lines, f"{kernels} kernels; total memory {total} ({parts})"])


def memory_by_kind(buffers: Iterable[Buffer], arena_bytes: int) -> dict[str, int]:
    sizes = {"scratch": arena_bytes}
    for buffer in buffers:
        if buffer.kind not in ("scratch", "input", "tape"):
            sizes[buffer.kind] = sizes.get(buffer.kind, 0) + buffer.nbytes
    return sizes


def require_memory(buffers: Sequence[Buffer], arena_bytes: int, limit: int | None = None) -> None:
    """Raise `MemoryError`, naming the largest buffers, unless they fit."""
    described = (
        (
            f"{b.dtype}{list(b.shape)}" + (f" for {b.origin!r}" if b.origin is not None else ""),
            b.nbytes,
        )
        for b in buffers
        if b.kind != "tape"
    )
    memory.require(sum(memory_by_kind(buffers, arena_bytes).values()), described, limit)


def _names(buffers: Iterable[Buffer]) -> dict[Buffer, str]:
    names = {}
    for k, buffer in enumerate(buffers):
        if buffer.kind == "state":
            name = f"state {buffer.source.name!r} "
        else:
            name = f"{buffer.kind}{buffer.source if buffer.kind == 'input' else k} "
        names[buffer] = f"{name}{buffer.dtype}{list(buffer.shape)}"
    return names


def _describe(
    steps: Sequence[Any], names: dict[Buffer, str], notes: Mapping[Any, str], indent: str
) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Loop):
            yield indent + loop_title(step)
            yield from _describe(step.steps, names, notes, indent + "    ")
            continue
        yield f"{indent}{'kernel: ' if isinstance(step, Kernel) else ''}{title(step)}"
        if not step.written:
            continue
        if step in notes:
            yield f"{indent}    runs   {notes[step]}"
        written = step.written
        read = [access for access in step.accesses if access not in written]
        if isinstance(step, Kernel):
            read += [step.operands[i.operand] for i in step.code if isinstance(i, Load)]
        for verb, accesses in (("reads ", read), ("writes", written)):
            listed = dict.fromkeys(names[a.buffer] for a in accesses if a.buffer is not None)
            if listed:
                yield f"{indent}    {verb} {', '.join(listed)}"
        ops = [op for op in step.origins if op is not None]
        yield from (f"{indent}    op     {op!r}" for op in ops[:_MOST_OPS_LISTED])
        if len(ops) > _MOST_OPS_LISTED:
            yield f"{indent}    … and {len(ops) - _MOST_OPS_LISTED} more ops"
