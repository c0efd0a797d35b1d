"""Native code for axgraph's own custom calls: sorting, factorizations and Fourier transforms."""

from __future__ import annotations

from axgraph.codegen.cpu.launch import Launch
from axgraph.codegen.cpu.library import fourier, lapack, ordering, small_matrices
from axgraph.ir.calls import CustomFunction
from axgraph.plan.steps import CustomCall
from axgraph.target import Target


def launch_library_call(step: CustomCall, target: Target) -> list[Launch] | None:
    """None if there is no native code to be had, so that the call is left to NumPy."""
    name, outputs = step.function.name, step.shapes[len(step.read) :]
    if all(0 in shape for shape in outputs):
        return []
    if name == "argsort":
        return [ordering.launch_ranking(step, target)]
    if name == "searchsorted":
        return [ordering.launch_search(step)]
    if name.endswith("fft"):
        return [fourier.launch(step, target)] if has_native_code(step.function) else None
    if small_matrices.fits(step):
        return [small_matrices.launch(step, target)]
    return [lapack.launch(step)]


def has_native_code(function: CustomFunction) -> bool:
    return not function.name.endswith("fft") or bool(fourier.addresses(function))


def link_library_call(function: CustomFunction) -> dict[str, int]:
    """The addresses that its launch names."""
    return (fourier if function.name.endswith("fft") else lapack).addresses(function)
