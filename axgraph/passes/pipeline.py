"""The passes by name, and the order in which they usually run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from axgraph.ir.program import Program
from axgraph.ir.verify import ProgramVerifier
from axgraph.passes.contractions import find_contractions
from axgraph.passes.convolutions import unfold_convolutions
from axgraph.passes.dead import remove_dead
from axgraph.passes.fold import fold
from axgraph.passes.groups import group_products
from axgraph.passes.joins import simplify_joins
from axgraph.passes.narrowing import narrow
from axgraph.passes.reassociation import reassociate
from axgraph.passes.reshapes import unmerge_scores
from axgraph.passes.scans.collect import collect_slices
from axgraph.passes.scans.hoist import hoist
from axgraph.passes.scans.merge import merge
from axgraph.passes.scans.rematerialize import rematerialize
from axgraph.passes.scans.sink import sink
from axgraph.passes.scans.stacks import drop_cheap_stacks
from axgraph.passes.simplify import simplify
from axgraph.passes.slices import merge_slices
from axgraph.passes.stencils import share_pads
from axgraph.passes.subexpressions import eliminate_common
from axgraph.passes.sums import factor_sums
from axgraph.passes.windows import unroll_windows
from axgraph.target import Target

Pass = Callable[[Program], Program]
"""One of the user's, or one of ours that is the same for every target."""

Rewrite = Callable[[Program, Target], Program]


def _for_any_target(one: Pass) -> Rewrite:
    def rewrite(program: Program, target: Target) -> Program:
        return one(program)

    rewrite.__name__ = getattr(one, "__name__", repr(one))
    return rewrite


PASSES: dict[str, Rewrite] = {
    "simplify": _for_any_target(simplify),
    "fold": _for_any_target(fold),
    "cse": _for_any_target(eliminate_common),
    "dce": _for_any_target(remove_dead),
    "contractions": _for_any_target(find_contractions),
    "convolutions": _for_any_target(unfold_convolutions),
    "windows": _for_any_target(unroll_windows),
    "joins": _for_any_target(simplify_joins),
    "merge_gates": _for_any_target(merge),
    "sink": sink,
    "hoist": hoist,
    "slices": _for_any_target(merge_slices),
    "sums": factor_sums,
    "reassociate": _for_any_target(reassociate),
    "collect": _for_any_target(collect_slices),
    "rematerialize": rematerialize,
    "groups": _for_any_target(group_products),
    "reshapes": _for_any_target(unmerge_scores),
    "narrow": _for_any_target(narrow),
    "stencils": _for_any_target(share_pads),
    "stacks": drop_cheap_stacks,
}

DEFAULT: tuple[str, ...] = (
    "collect",
    "dce",
    "fold",
    "simplify",
    "contractions",
    "cse",
    "narrow",
    "reshapes",
    "rematerialize",
    "stacks",
    "reassociate",
    "merge_gates",
    "sink",
    "hoist",
    "groups",
    "slices",
    "stencils",
    "joins",
    "convolutions",
    "windows",
    "sums",
    "dce",
    "cse",
)
"""The names of the passes that a transformer runs unless it is given others, in order."""


def checked(passes: Iterable[str | Pass]) -> tuple[str | Pass, ...]:
    entries = (passes,) if isinstance(passes, str) else tuple(passes)
    for entry in entries:
        if not callable(entry) and entry not in PASSES:
            raise ValueError(f"unknown pass {entry!r}; the passes are {', '.join(PASSES)}")
    return entries


def optional(target: Target) -> list[Rewrite]:
    """The passes that the user has chosen."""
    return [PASSES[one] if isinstance(one, str) else _for_any_target(one) for one in target.passes]


def run(program: Program, rewrites: Iterable[Rewrite], target: Target) -> Program:
    verify = ProgramVerifier() if target.verify else lambda program, stage: None
    verify(program, "lowering")
    for rewrite in rewrites:
        before, program = program, rewrite(program, target)
        if not isinstance(program, Program):
            raise TypeError(f"the pass {rewrite.__name__} must return a program, not {program!r}")
        if before.layouts and not program.layouts:  # a pass of the user's need not know of them
            program = replace(program, layouts=before.layouts)
        verify(program, f"the pass {rewrite.__name__}")
    return program


def optimized(program: Program, target: Target) -> Program:
    return run(program, optional(target), target)
