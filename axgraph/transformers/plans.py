"""A computation's executables: one for each class of fed lengths, as far as its guards allow."""

from __future__ import annotations

import gc
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from axgraph.graph import Print
from axgraph.ir.indexing import Shape
from axgraph.ir.instances import at_values
from axgraph.ir.program import Fault, Program
from axgraph.ir.symbolic import Symbols, value_of
from axgraph.lowering import Source
from axgraph.lowering.checks import Explanation
from axgraph.passes import pipeline
from axgraph.transformers.backend import Executable
from axgraph.transformers.rewriter import Rewriter

MOST_EXECUTABLES = 128
"""How many a computation keeps. The least recently used goes."""


class Compiler(Protocol):
    """What plans need of a transformer."""

    check_nans: bool
    _rewriter: Rewriter
    _passes: tuple[pipeline.Pass, ...]

    def _compile(self, program: Program) -> Executable: ...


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

    def select(self, shapes: tuple[Shape, ...], compiler: Compiler) -> Compiled:
        """Make the executable for `shapes` the latest."""
        is_shared = self._source.has_fed_lengths and _takes_symbols(compiler)
        key = self._source.class_of(shapes) if is_shared else shapes
        found = next((x for x in reversed(self.kept) if x.key == key and x.serves(shapes)), None)
        if found is None:
            with _collector_paused():
                found = self._compile(key, shapes, is_shared, compiler)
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

    def _compile(
        self, key: Hashable, shapes: tuple[Shape, ...], is_shared: bool, compiler: Compiler
    ) -> Compiled:
        source, rewriter, symbols = self._source, compiler._rewriter, None

        def at_usual_lengths() -> Program:
            usual = rewriter.lower(source, source.bind_usual(shapes), compiler.check_nans)
            return pipeline.run(usual.program, compiler._passes)

        if is_shared:
            lengths, symbols = source.bind_class(shapes)
            stored = rewriter.slots.stored
            slots = [stored[op] for op in source.storage if op in stored]
            rewriter.backend.lay_out(slots, at_usual_lengths)
        else:
            lengths = source.bind(list(zip(source.parameters, shapes, strict=True)))
        program, prints, explanations = rewriter.lower(source, lengths, compiler.check_nans)
        executable = compiler._compile(program)
        if symbols is not None:
            symbols.is_settled = True
        own = [x.shape for x in program.inputs] if symbols else shapes
        return Compiled(key, own, symbols, executable, prints, explanations)


def _takes_symbols(compiler: Compiler) -> bool:
    """A pass of the user's expects shapes to be numbers."""
    ours = pipeline.PASSES.values()
    return compiler._rewriter.takes_symbols and all(one in ours for one in compiler._passes)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes many objects but few cycles; looking for them would be a third of it."""
    if not gc.isenabled():  # perhaps by another thread, which may enable it at any moment
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
