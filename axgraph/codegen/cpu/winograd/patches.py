"""Take patches to the points and back, a vector of channels at a time.

At the points, values lie in one *plane* for each point, with a row of channels for each patch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from axgraph.codegen.cpu.body import Body, sum_of
from axgraph.codegen.cpu.launch import Arguments
from axgraph.codegen.cpu.matmul.blocks import offset_of
from axgraph.codegen.cpu.winograd.matrices import Matrix, from_points, to_points
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Variable
from axgraph.codegen.llvm.scalar_functions import across_lanes
from axgraph.codegen.llvm.values import Pointer, Value
from axgraph.ir.symbolic import surely
from axgraph.plan.dims import Dim, round_up


class Cut(NamedTuple):
    """An axis cut into `count` patches that start `step` apart. The last may pass its end."""

    dim: Dim
    count: int  # type: ignore[assignment]
    step: int
    matrix: Matrix

    @property
    def size(self) -> int:
        return len(self.matrix[0])

    @property
    def points(self) -> int:
        return len(self.matrix)

    @property
    def overhangs(self) -> bool:
        return not surely((self.count - 1) * self.step + self.size <= self.dim.length)


class Patches(NamedTuple):
    """Patches are counted through `outer`, whose first length is left open, and both cuts."""

    dtype: np.dtype
    outer: tuple[Dim, ...]
    down: Cut
    across: Cut
    channels: Dim

    def locate(self, patch: Value) -> tuple[list[Value], Value, Value]:
        """Each operand's offset, and how many of the patch's rows and columns exist."""
        rest, column = divmod(patch, self.across.count)
        rest, row = divmod(rest, self.down.count)
        top, left = row * self.down.step, column * self.across.step
        offsets = [
            offset_of(rest, self.outer, k) + top * down + left * self.across.dim.strides[k]
            for k, down in enumerate(self.down.dim.strides)
        ]
        height, width = (
            (cut.dim.length - start).at_most(cut.size) if cut.overhangs else patch.like(cut.size)
            for cut, start in ((self.down, top), (self.across, left))
        )
        return offsets, height, width

    def over_channels(self, f: Function, visit: Callable[[Value, int], None]) -> None:
        """Call `visit(first channel, lanes)` for the whole vectors, and then for the rest."""
        lanes = f.machine.lanes(self.dtype)
        whole, tail = self.channels.length // lanes * lanes, self.channels.length % lanes
        if whole:
            with f.loop(0, whole, lanes) as channel:
                visit(channel, lanes)
        if tail:
            visit(f.index(whole), tail)


@dataclass(frozen=True)
class Spread(Routine):
    """`spread(source, planes, plane_stride, first, end)` fills a row for each of those patches.

    What lies past the tensor's edge, or past its last channel, counts as zero.
    """

    patches: Patches

    def emit(self, f: Function) -> None:
        patches = self.patches
        dtype, _, down, across, channels = patches
        f.pointer_parameter()
        source, planes = f.pointer_parameter(dtype), f.pointer_parameter(dtype)
        plane_stride, first, end = (f.integer_parameter() for _ in range(3))
        lanes = f.machine.lanes(dtype)
        halfway = f.stack_vectors(down.points * across.size, dtype)

        def transform(channel: Value, filled: int) -> None:
            def fetch(i: int, j: Value) -> Value:
                # An element that does not exist is read from one that does, and then dropped.
                row = f.index(i).at_most(height - 1) if down.overhangs else f.index(i)
                column = j.at_most(width - 1) if across.overhangs else j
                place = corner + row * down.dim.strides[0] + column * across.dim.strides[0]
                place += channel * channels.strides[0]
                (place + across.step * across.dim.strides[0]).prefetch()  # for the next patch
                value = place.load(filled, channels.strides[0]).padded(lanes, 0)
                if down.overhangs or across.overhangs:
                    value = ((height > i) & (width > j)).select(value, 0)
                return value

            with f.loop(0, across.size) as j:
                column = to_points(down.matrix, [fetch(k, j) for k in range(down.size)])
                for k, value in enumerate(column):
                    (halfway + (j + k * across.size) * lanes).store(value)
            with f.loop(0, down.points) as i:
                line = [
                    (halfway + (i * across.size + j) * lanes).load(lanes)
                    for j in range(across.size)
                ]
                place = target + channel + i * across.points * plane_stride
                for k, value in enumerate(to_points(across.matrix, line)):
                    (place + plane_stride * k).store(value)

        with f.loop(first, end) as patch:
            (offset,), height, width = patches.locate(patch)
            corner = source + offset
            target = planes + (patch - first) * round_up(channels.length, lanes)
            patches.over_channels(f, transform)


@dataclass(frozen=True)
class Collect(Routine):
    """`collect(arguments, planes, plane_stride, first, end)` runs the epilogue on those patches.

    `arguments` are a `Direct` routine, its three, and the epilogue's. The planes are the sum of
    `shares` sets, one after another.

    Every value of a patch gets rounding errors in proportion to the values at the points, even from
    inputs that it does not depend on. So a patch is summed directly if the squares at the points
    are not finite, or add up to more than `tolerance` times those at one of its positions.
    """

    patches: Patches
    epilogue: Body
    shares: int
    tolerance: float

    def emit(self, f: Function) -> None:
        patches, epilogue = self.patches, self.epilogue
        dtype, _, down, across, channels = patches
        f.pointer_parameter()
        arguments, planes = Arguments(f.pointer_parameter()), f.pointer_parameter(dtype)
        plane_stride, first, end = (f.integer_parameter() for _ in range(3))
        direct, direct_arguments = arguments.integer(), arguments.words(3)
        addresses, scalars = epilogue.read_addresses(arguments), epilogue.read_scalars(arguments)
        lanes = f.machine.lanes(dtype)
        row = round_up(channels.length, lanes)
        halfway = f.stack_vectors(down.size * across.points, dtype)
        values = f.stack_vectors(down.size * across.size * row // lanes, dtype)

        def total(place: Pointer) -> Value:
            share_stride = plane_stride * (down.points * across.points)
            return sum_of(place, self.shares, share_stride, lanes)

        def transform(source: Pointer, target: Pointer) -> None:
            with f.loop(0, across.points) as j:
                column = [
                    total(source + (j + i * across.points) * plane_stride)
                    for i in range(down.points)
                ]
                own = column[0] * column[0]
                for value in column[1:]:
                    own = value.fma(value, own)
                squares.set(squares.get() + own)
                for k, value in enumerate(from_points(down.matrix, column)):
                    (halfway + (j + k * across.points) * lanes).store(value)
            with f.loop(0, down.size) as i:
                line = [
                    (halfway + (i * across.points + j) * lanes).load(lanes)
                    for j in range(across.points)
                ]
                for k, value in enumerate(from_points(across.matrix, line)):
                    (target + (i * across.size + k) * row).store(value)

        def is_accurate() -> Value:
            """The lane with the largest sum stands for all, which spares adding them up."""
            total = across_lanes("add", squares.get())
            least = total * (1 / (self.tolerance * min(lanes, channels.length)))
            accurate = Variable(total < math.inf)
            with f.loop(0, height) as i, f.loop(0, width) as j:
                own = Variable(zeros)
                with f.loop(0, row, lanes) as channel:
                    value = (values + (i * across.size + j) * row + channel).load(lanes)
                    own.set(value.fma(value, own.get()))
                accurate.set(accurate.get() & (own.get() >= least).any())
            return accurate.get()

        def finish(channel: Value, filled: int) -> None:
            here = [
                address + offsets[k] + i * down.dim.strides[k] + j * across.dim.strides[k]
                for k, address in enumerate(addresses)
            ]
            here = [a + channel * step for a, step in zip(here, channels.strides, strict=True)]
            matmul = (values + (i * across.size + j) * row + channel).load(filled)
            epilogue.emit(f, here, channels.strides, filled, scalars, matmul)

        zeros = f.constant(0, dtype, lanes)
        with f.loop(first, end) as patch:
            squares = Variable(zeros)
            with f.loop(0, row, lanes) as channel:
                transform(planes + (patch - first) * row + channel, values + channel)
            offsets, height, width = patches.locate(patch)
            with f.when(~is_accurate()):
                f.call_closure(direct, direct_arguments, patch, values)
            with f.loop(0, height) as i, f.loop(0, width) as j:
                patches.over_channels(f, finish)
