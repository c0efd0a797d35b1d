"""A computation's executables: one for each class of fed lengths, as far as its guards allow."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from axgraph.graph import Print
from axgraph.graph.dtypes import is_complex
from axgraph.ir.indexing import Shape
from axgraph.ir.instances import at_values
from axgraph.ir.program import Fault, Layouts
from axgraph.ir.symbolic import Symbols, value_of
from axgraph.lowering import Lowered, Source
from axgraph.lowering.checks import Explanation
from axgraph.support.collector import collector_paused
from axgraph.target import Target
from axgraph.transformers.backend import Executable
from axgraph.transformers.complex import ComplexExecutable
from axgraph.transformers.rewriter import Rewriter

MOST_EXECUTABLES = 128
"""How many a computation keeps. The least recently used goes."""


@dataclass(eq=False)
class Compiled:
    """`shapes` are the feeds', in terms of `symbols` if there are any."""

    key: Hashable
    shapes: Sequence[Shape]
    symbols: Symbols | None
    executable: Executable
    prints: list[Print]
    explanations: list[Explanation]

    def serves(self, shapes: Sequence[Shape]) -> bool:
        """For shapes with its `key`."""
        if self.symbols and not self.symbols.admits(shapes):
            return False
        own = [n for shape in self.shapes for n in shape]
        values = self.symbols.values(shapes, own) if self.symbols else []
        return [value_of(n, values) for n in own] == [n for shape in shapes for n in shape]

    def explained(self, fault: Fault) -> Exception:
        values = self.symbols.values(self.executable.shapes) if self.symbols else []
        return at_values(self.explanations[fault.code - 1], values)(fault.detail)


class Plans:
    """`made` counts those that were dropped too."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.kept: list[Compiled] = []  # the latest comes last
        self.made = 0

    def select(self, shapes: tuple[Shape, ...], rewriter: Rewriter, target: Target) -> Compiled:
        """Make the executable for `shapes` the latest."""
        source = self._source
        is_shared = source.has_fed_lengths and rewriter.takes_symbols
        key = source.class_of(shapes) if is_shared else shapes, target.guards
        found = next((x for x in reversed(self.kept) if x.key == key and x.serves(shapes)), None)
        if found is None or found.executable.is_outdated:
            with collector_paused():
                layouts = rewriter.backend.layouts if is_shared else None
                lowered, symbols = lower_for(source, shapes, rewriter, target, layouts)
                executable = rewriter.compile(lowered.program, target)
            results = [op for op in (*source.results, *lowered.prints) if op.has_value]
            if any(is_complex(op.dtype) for op in (*source.parameters, *results)):
                executable = ComplexExecutable(executable, source.parameters, results)
            if symbols is not None:
                symbols.is_settled = True
            own = [x.shape for x in lowered.program.inputs[: len(shapes)]] if symbols else shapes
            found = Compiled(key, own, symbols, executable, lowered.prints, lowered.explanations)
            self.made += 1
        found.executable.shapes = shapes
        self.kept = [*(x for x in self.kept if x is not found), found][-MOST_EXECUTABLES:]
        return found

    def describe(self, compiled: Compiled) -> list[str]:
        """For people: the calls that it serves."""
        if (symbols := compiled.symbols) is None:
            return []
        parts = []
        for number, (low, high) in symbols.fed_ranges().items():
            _, position, dim = symbols.atoms[number]
            label = repr(self._source.parameters[position].axes[dim].label)[1:-1]
            parts.append(f"{label} from {low} to {high}" if low < high else f"{label}={low}")
        is_partial = any(symbols.range_of(guard)[0] < 0 for guard in symbols.guards)
        return [f"one plan for {'some of ' * is_partial}{', '.join(parts)}"] if parts else []


def lower_for(
    source: Source,
    shapes: Sequence[Shape],
    rewriter: Rewriter,
    target: Target,
    layouts: Layouts | None,
) -> tuple[Lowered, Symbols | None]:
    """The program for a call with these `shapes`; given `layouts`, for their whole class.

    Those then gain the slots that it uses. They are chosen at usual lengths, so that they owe
    nothing to the lengths that happened to come first.
    """
    if layouts is None:
        lengths = source.bind(list(zip(source.parameters, shapes, strict=True)))
        return rewriter.lower(source, lengths, target), None
    (lengths, symbols), stored = source.bind_class(shapes), rewriter.slots.stored
    slots = [slot for op in source.storage if op in stored for slot in stored[op].parts]
    if any(slot not in layouts and sum(n != 1 for n in slot.shape) > 1 for slot in slots):
        from axgraph import compiler  # a transformer that only interprets does without

        usual = rewriter.lower(source, source.bind_usual(shapes), target).program
        layouts.update(compiler.with_layouts(replace(usual, layouts=layouts), target, slots))
    return rewriter.lower(source, lengths, target), symbols
