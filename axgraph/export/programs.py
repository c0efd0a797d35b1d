"""Plan a transformer's computations for some processor, as the `cpu` transformer would."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from axgraph import compiler, graph
from axgraph.compiler.artifact import Schedule
from axgraph.errors import report
from axgraph.graph.dtypes import is_complex
from axgraph.ir.indexing import Shape
from axgraph.ir.program import Layouts
from axgraph.lowering import Source
from axgraph.plan.steps import CustomCall, Plan
from axgraph.runtime.cpu.cores import default_threads
from axgraph.target import Target
from axgraph.target.machine import Machine
from axgraph.transformers.plans import lower_for
from axgraph.transformers.rewriter import Rewriter


class Planned(NamedTuple):
    """`values` are those of the plan's symbols, at the lengths that are exported."""

    plan: Plan
    schedule: Schedule
    target: Target
    values: Sequence[int]


def target_for(transformer: Any, machine: Machine) -> Target:
    """The transformer's options, on another processor. A library has no plan to fall back on."""
    if type(transformer._rewriter) is not Rewriter:
        need = "MPI" if transformer.transformer_name == "hetr" else "Python"
        problem = f"to_c: the {transformer.transformer_name} transformer needs {need}"
        raise ValueError(report(problem, remedy="Load a checkpoint of it into a cpu one."))
    threads = getattr(transformer, "threads", None) or default_threads()
    return replace(transformer._target, machine=machine, threads=threads, device=None, guards=False)


def planned(
    computation: Any, lengths: Mapping[str, int], target: Target, layouts: Layouts
) -> Planned:
    """`layouts` gains the slots that the computation is the first to use."""
    source, rewriter = computation._source, computation.transformer._rewriter
    for op in (*source.parameters, *source.results, *source.storage):
        if is_complex(op.dtype):
            problem = "to_c: feeds, results and stored tensors must be real"
            remedy = "Keep two real tensors, and join them inside with ng.complex."
            raise ValueError(report(problem, repr(op), remedy=remedy))
    for op in graph.all_ops(source.ops):
        if isinstance(op, graph.Print):
            raise _refusal("PrintOp", "Python", op)
        if isinstance(op, graph.Call) and not op.function.is_pure:
            raise _refusal(f"the custom op {op.function.name!r}", "Python", op)
    shapes, shared = _shapes(source, lengths), layouts if source.has_fed_lengths else None
    lowered, symbols = lower_for(source, shapes, rewriter, target, shared)
    artifact = compiler.compile(replace(lowered.program, layouts=layouts), target)
    layouts.update(artifact.layouts)
    assert artifact.schedule is not None
    for launch in artifact.schedule.launches:
        if isinstance(step := launch.source, CustomCall) and launch.method == "LAPACK":
            raise _refusal(f"{step.function.name} of this size", "LAPACK", step.origins[0])
    if symbols is not None:
        symbols.is_settled = True
    return Planned(
        artifact.plan, artifact.schedule, target, symbols.values(shapes) if symbols else []
    )


def _refusal(what: str, need: str, op: Any) -> ValueError:
    return ValueError(
        report(f"to_c: {what} needs {need}, so it cannot be exported", at=op.location)
    )


def _shapes(source: Source, lengths: Mapping[str, int]) -> tuple[Shape, ...]:
    shapes = []
    for op, declared in zip(source.parameters, source.feed_shapes, strict=True):
        pairs = list(zip(op.axes, declared, strict=True))
        for axis, n in pairs:
            if n is None and axis.label not in lengths:
                problem = f"to_c: axis {axis.label!r} of {op!r} takes its length from the feed"
                raise ValueError(
                    report(problem, remedy=f"Fix it: lengths={{{axis.label!r}: ...}}.")
                )
            if n is not None and lengths.get(axis.label, n) != n:
                raise ValueError(report(f"to_c: axis {axis.label!r} already has the length {n}"))
        shapes.append(tuple(int(lengths[axis.label]) if n is None else n for axis, n in pairs))
    return tuple(shapes)
