"""Native code for axgraph's own custom calls: sorting, factorizations and Fourier transforms."""

from __future__ import annotations

from axgraph.codegen.cpu.launch import Launch, Setting
from axgraph.codegen.cpu.library import fourier, lapack, ordering, small_matrices
from axgraph.plan.steps import CustomCall


def launch_library_call(step: CustomCall, setting: Setting) -> list[Launch] | None:
    """None if there is no native code to be had, so that the call is left to NumPy."""
    name, outputs = step.function.name, step.shapes[len(step.read) :]
    if all(0 in shape for shape in outputs):
        return []
    if name == "argsort":
        return [ordering.launch_ranking(step, setting)]
    if name == "searchsorted":
        return [ordering.launch_search(step)]
    if name.endswith("fft"):
        transform = fourier.launch(step, setting)
        return None if transform is None else [transform]
    if small_matrices.fits(step):
        return [small_matrices.launch(step, setting)]
    return [lapack.launch(step)]
