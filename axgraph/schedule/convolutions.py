"""Recognise a convolution, or one of its gradients, from a product's strides."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from itertools import permutations
from typing import NamedTuple

from axgraph.ir.symbolic import are_numbers, typical
from axgraph.plan.dims import Dim, merged
from axgraph.plan.steps import Access, Accumulation, Kernel

_LONGEST_WINDOW = 7
RESULT = 2  # strides are the left factor's, the right one's, then the epilogue's operands'


class Role(IntEnum):
    IMAGE = 0
    FILTERS = 1
    OUTPUT = 2


class Slide(NamedTuple):
    """One axis along which the window moves, a position at a time."""

    positions: Dim
    taps: Dim


class Convolution(NamedTuple):
    """`places[role]` is that tensor's position in `accesses` and in each dimension's strides."""

    accesses: tuple[Access, ...]
    places: tuple[int, ...]
    batch: list[Dim]
    slides: tuple[Slide, Slide]
    inputs: Dim  # channels
    outputs: Dim

    @property
    def unknown(self) -> Role:
        return Role(self.places.index(RESULT))


def convolutions(kernel: Kernel) -> Iterator[Convolution]:
    """Each way to read the kernel as a convolution over one or two axes, channels innermost."""
    assert kernel.matmul is not None
    left, right, depth, masked, factors, is_causal = kernel.matmul
    if masked or factors is not None or is_causal:
        return
    rank, accesses = len(kernel.shape), (left, right, *kernel.operands)
    dims = [
        Dim(n, tuple(access.strides[k] if k < len(access.strides) else 0 for access in accesses))
        for k, n in enumerate((*kernel.shape, *depth))
    ]
    holders = [
        {place for place, has in enumerate((*dim.strides[:RESULT], k < rank)) if has}
        for k, dim in enumerate(dims)
    ]
    # Only the image's gradient adds into windows, and then the kernel must do nothing else.
    folds = any(isinstance(output, Accumulation) for output in kernel.outputs)
    if any(len(places) != 2 for places in holders) or (folds and len(kernel.code) > 1):
        return
    for places in permutations(range(3)):
        if folds == (places[Role.IMAGE] == RESULT) and not (folds and len(kernel.outputs) > 1):
            lacking = [
                [dim for dim, has in zip(dims, holders, strict=True) if place not in has]
                for place in places
            ]
            yield from _with_roles(accesses, places, *lacking)


def _with_roles(
    accesses: tuple[Access, ...],
    places: tuple[int, ...],
    outputs: list[Dim],
    batch: list[Dim],
    inputs: list[Dim],
) -> Iterator[Convolution]:
    """The last three are the dimensions that the image, the filters and the output lack."""
    image, slides = places[Role.IMAGE], []
    for taps in list(inputs):
        step = abs(taps.strides[image])
        positions = next((dim for dim in batch if dim.strides[image] == step), None)
        if positions is None or not are_numbers([taps.length]) or taps.length > _LONGEST_WINDOW:
            continue
        inputs.remove(taps)
        batch.remove(positions)
        if taps.strides[image] < 0:  # the same sum, from the other end
            accesses = tuple(
                replace(access, offset=access.offset + stride * (taps.length - 1))
                for access, stride in zip(accesses, taps.strides, strict=True)
            )
            taps = Dim(taps.length, tuple(-stride for stride in taps.strides))
        slides.append(Slide(positions, taps))
    if len(slides) == 1:
        single = Dim(1, (0,) * len(accesses))
        slides.append(Slide(single, single))
    channels = [*merged(inputs), *merged(outputs)]
    if len(slides) != 2 or not inputs or not outputs or len(channels) != 2:
        return
    in_image, in_output = channels
    if in_image.strides[image] != 1 or not are_numbers(dim.length for dim in channels):
        return
    if places[Role.OUTPUT] != RESULT and in_output.strides[places[Role.OUTPUT]] != 1:
        return
    if places[Role.IMAGE] == RESULT and not all(dim.strides[image] for dim in batch):
        return
    slides.sort(key=lambda slide: -typical(slide.positions.strides[image]))
    batch.sort(key=lambda dim: -abs(typical(dim.strides[image])))
    yield Convolution(accesses, places, batch, (slides[0], slides[1]), in_image, in_output)
