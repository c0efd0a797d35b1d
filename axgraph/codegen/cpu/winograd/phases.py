"""The launches of a convolution. Each only calls the routines that it is given, block by block.

A block of patches goes from the tensors to the points and back within one core's cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from axgraph.codegen.cpu.launch import Signature
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function
from axgraph.codegen.llvm.values import Value


class Extents(NamedTuple):
    """The arguments that come first in every phase. Strides count elements."""

    patches: Any
    patches_per_task: Any
    block: Any  # patches
    block_plane: Any  # the stride of a block's planes
    points: Any
    filter_rows: Any  # channels
    filter_row: Any  # the stride between them
    filter_plane: Any


@dataclass(frozen=True)
class EachFilterRow(Routine):
    """Spreads the filters, or collects their gradient; a task is one row of the planes.

    Arguments: the routine, the planes, and the filters or the epilogue's arguments.
    """

    dtype: np.dtype
    collects: bool

    def emit(self, f: Function) -> None:
        arguments, first, end, _ = Signature.declare(f)
        extents = Extents(*(arguments.integer() for _ in Extents._fields))
        routine, planes = arguments.integer(), arguments.pointer(self.dtype)
        tensor = arguments.words(0) if self.collects else arguments.pointer(self.dtype)
        rows = planes + first * extents.filter_row
        f.call_closure(routine, tensor, rows, extents.filter_plane, first, end)


@dataclass(frozen=True)
class ThroughFilters(Routine):
    """From the image to the output, or from the output's gradient to the image's.

    Arguments: spread, multiply, collect, the source, the filters' planes, and the epilogue's.
    """

    dtype: np.dtype

    def emit(self, f: Function) -> None:
        arguments, first_task, end_task, scratch = Signature.declare(f)
        extents = Extents(*(arguments.integer() for _ in Extents._fields))
        spread, multiply, collect = (arguments.integer() for _ in range(3))
        source, filters = arguments.pointer(self.dtype), arguments.pointer(self.dtype)
        # Each product takes the place of the plane that the one before it used up.
        plane, products = extents.block_plane, scratch.to(self.dtype)
        planes = products + plane
        with f.loop(first_task, end_task) as task, _blocks(f, extents, task) as (first, end):
            f.call_closure(spread, source, planes, plane, first, end)
            strides = (plane, extents.filter_plane, plane)
            f.call_closure(
                multiply, planes, filters, products, *strides, end - first, extents.filter_rows, 0
            )
            f.call_closure(collect, arguments.words(0), products, plane, first, end)


@dataclass(frozen=True)
class OntoFilters(Routine):
    """Each task sums its patches' share of the filters' gradient, at the points.

    Arguments: spread for the image and for the output, multiply, those two tensors, the shares.
    """

    dtype: np.dtype

    def emit(self, f: Function) -> None:
        arguments, first_task, end_task, scratch = Signature.declare(f)
        extents = Extents(*(arguments.integer() for _ in Extents._fields))
        spread_image, spread_output, multiply = (arguments.integer() for _ in range(3))
        image, output, shares = (arguments.pointer(self.dtype) for _ in range(3))
        plane, left = extents.block_plane, scratch.to(self.dtype)
        right = left + extents.points * plane
        with f.loop(first_task, end_task) as task, _blocks(f, extents, task) as (first, end):
            f.call_closure(spread_image, image, left, plane, first, end)
            f.call_closure(spread_output, output, right, plane, first, end)
            share = shares + task * extents.points * extents.filter_plane
            strides = (plane, plane, extents.filter_plane)
            resumed = first - task * extents.patches_per_task
            f.call_closure(
                multiply, left, right, share, *strides, extents.filter_rows, end - first, resumed
            )


@contextmanager
def _blocks(f: Function, extents: Extents, task: Value) -> Iterator[tuple[Value, Value]]:
    start = task * extents.patches_per_task
    stop = (start + extents.patches_per_task).at_most(extents.patches)
    with f.loop(start, stop, extents.block) as first:
        yield first, (first + extents.block).at_most(stop)
