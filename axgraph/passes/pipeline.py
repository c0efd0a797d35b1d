"""The passes by name, and the order in which they usually run."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from axgraph.ir.program import Program
from axgraph.passes.contractions import find_contractions
from axgraph.passes.convolutions import unfold_convolutions
from axgraph.passes.dead import remove_dead
from axgraph.passes.fold import fold
from axgraph.passes.joins import simplify_joins
from axgraph.passes.reassociation import reassociate
from axgraph.passes.reshapes import unmerge_scores
from axgraph.passes.scans.hoist import hoist
from axgraph.passes.scans.merge import merge
from axgraph.passes.scans.sink import sink
from axgraph.passes.simplify import simplify
from axgraph.passes.slices import merge_slices
from axgraph.passes.subexpressions import eliminate_common
from axgraph.passes.sums import factor_sums
from axgraph.passes.windows import unroll_windows

Pass = Callable[[Program], Program]

PASSES: dict[str, Pass] = {
    "simplify": simplify,
    "fold": fold,
    "cse": eliminate_common,
    "dce": remove_dead,
    "contractions": find_contractions,
    "convolutions": unfold_convolutions,
    "windows": unroll_windows,
    "joins": simplify_joins,
    "merge_gates": merge,
    "sink": sink,
    "hoist": hoist,
    "slices": merge_slices,
    "sums": factor_sums,
    "reassociate": reassociate,
    "reshapes": unmerge_scores,
}

DEFAULT: tuple[str, ...] = (
    "dce",
    "fold",
    "simplify",
    "contractions",
    "reshapes",
    "cse",
    "reassociate",
    "merge_gates",
    "sink",
    "hoist",
    "slices",
    "joins",
    "convolutions",
    "windows",
    "sums",
    "dce",
    "cse",
)
"""The names of the passes that a transformer runs unless it is given others, in order."""


def resolve(passes: Iterable[str | Pass]) -> tuple[Pass, ...]:
    """Look up the names among `passes`."""
    found = []
    for entry in [passes] if isinstance(passes, str) else passes:
        if not callable(entry) and entry not in PASSES:
            raise ValueError(f"unknown pass {entry!r}; the passes are {', '.join(PASSES)}")
        found.append(entry if callable(entry) else PASSES[entry])
    return tuple(found)


def run(
    program: Program, passes: Iterable[Pass], verify: Callable[[Program, str], None] | None = None
) -> Program:
    """`verify` is given the program, and then what each pass makes of it, with the stage's name."""
    if verify:
        verify(program, "lowering")
    for one in passes:
        program = one(program)
        if not isinstance(program, Program):
            raise TypeError(f"the pass {one!r} must return a program, not {program!r}")
        if verify:
            verify(program, f"the pass {getattr(one, '__name__', one)}")
    return program
