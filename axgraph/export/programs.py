"""Plan a transformer's computations for some processor, as the `cpu` transformer would."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from axgraph import graph
from axgraph.codegen.cpu.launch import Setting
from axgraph.codegen.cpu.schedule import TARGET
from axgraph.errors import report
from axgraph.ir.indexing import Shape
from axgraph.ir.nodes import Slot
from axgraph.ir.program import Program
from axgraph.lowering import Source
from axgraph.passes import pipeline
from axgraph.plan.planner import choose_layouts
from axgraph.plan.steps import CustomCall, Layouts
from axgraph.runtime.cpu.cores import default_threads
from axgraph.runtime.cpu.scheduled import Scheduled
from axgraph.schedule.machine import Machine
from axgraph.transformers.plans import Plans
from axgraph.transformers.rewriter import Rewriter


class Planned(NamedTuple):
    """`values` are those of its symbols, at the lengths that are exported."""

    scheduled: Scheduled
    values: Sequence[int]


class Planner:
    """It is what `Plans` needs of a transformer, and what a `Rewriter` needs of a back end."""

    takes_symbols = True

    def __init__(self, transformer: Any, machine: Machine) -> None:
        if type(transformer._rewriter) is not Rewriter:
            need = "MPI" if transformer.transformer_name == "hetr" else "Python"
            problem = f"to_c: the {transformer.transformer_name} transformer needs {need}"
            raise ValueError(report(problem, remedy="Load a checkpoint of it into a cpu one."))
        threads = getattr(transformer, "threads", None) or default_threads()
        self.setting = Setting(machine, threads, getattr(transformer, "winograd", True))
        self.layouts: Layouts = dict(getattr(transformer._backend, "layouts", {}))
        self.factors, self._passes = transformer._backend.factors, transformer._passes
        self.check_nans = transformer.check_nans
        self._rewriter = Rewriter(self, transformer._slots)  # type: ignore[arg-type]
        self._target = replace(TARGET, cache_bytes=2 * machine.cache_bytes)

    def planned(self, source: Source, lengths: Mapping[str, int]) -> Planned:
        for op in graph.all_ops(source.ops):
            if isinstance(op, graph.Print):
                raise _refusal("PrintOp", "Python", op)
            if isinstance(op, graph.Call) and not op.function.is_pure:
                raise _refusal(f"the custom op {op.function.name!r}", "Python", op)
            if isinstance(op, graph.Call) and op.function.name.endswith("fft"):
                raise _refusal(op.function.name, "Python, for NumPy's FFT", op)
        shapes = _shapes(source, lengths)
        scheduled: Any = Plans(source).select(shapes, self).executable
        for launch in scheduled.launches:
            if isinstance(step := launch.source, CustomCall) and launch.method == "LAPACK":
                raise _refusal(f"{step.function.name} of this size", "LAPACK", step.origins[0])
        symbols = scheduled.plan.symbols
        return Planned(scheduled, symbols.values(shapes) if symbols else [])

    def lay_out(self, slots: Sequence[Slot], program: Callable[[], Program]) -> None:
        choose_layouts(slots, program, self._target, self.layouts)

    def _compile(self, program: Program) -> Any:
        return Scheduled(
            pipeline.run(program, self._passes), self._target, self.layouts, self.setting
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
