"""Native code for axgraph's own custom calls that sort, search and factor."""

from __future__ import annotations

from axgraph.codegen.cpu.launch import Launch
from axgraph.codegen.cpu.library import lapack, ordering, small_matrices
from axgraph.plan.steps import CustomCall
from axgraph.target import Target


def launch_library_call(step: CustomCall, target: Target) -> Launch:
    if step.function.name == "argsort":
        return ordering.launch_ranking(step, target)
    if step.function.name == "searchsorted":
        return ordering.launch_search(step)
    return small_matrices.launch(step, target) if small_matrices.fits(step) else lapack.launch(step)
