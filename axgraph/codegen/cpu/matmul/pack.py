"""Copy a block of the right operand into panels, in the order in which microtiles read it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Index
from axgraph.codegen.llvm.transposing import LINES, transpose
from axgraph.codegen.llvm.values import Pointer
from axgraph.ir.symbolic import Symbolic
from axgraph.plan.dims import Dim, round_up


@dataclass(frozen=True)
class Pack(Routine):
    """`target[panel][depth][column] = source[depth, panel · columns + column]`.

    `depth` holds the source's and the panel's strides; the first one's length is an argument.
    A last vector that the columns do not fill ends in zeros, or in repeats if they are symbolic.
    """

    dtype: np.dtype
    columns: int
    column_stride: int
    depth: tuple[Dim, ...]

    def emit(self, f: Function) -> None:
        f.pointer_parameter()
        source, target = (f.pointer_parameter(self.dtype) for _ in range(2))
        panels, count, panel_stride = (f.integer_parameter() for _ in range(3))
        lengths: list[Index] = [count, *(dim.length for dim in self.depth[1:])]
        lanes = f.machine.lanes(self.dtype)
        transposes = self.column_stride != 1 and self.depth[-1].strides[0] == 1 and lanes >= LINES

        def each_panel(source: Pointer, target: Pointer, level: int) -> None:
            with f.loop(0, panels) as p:
                start = source + p * (self.columns * self.column_stride)
                walk(start, target + p * panel_stride, level, in_panel=True)

        def walk(source: Pointer, target: Pointer, level: int, in_panel: bool) -> None:
            if level == len(self.depth):
                if not in_panel:
                    return each_panel(source, target, level)
                return self._copy_line(source, target)
            from_stride, to_stride = self.depth[level].strides
            done: Index = 0
            if transposes and level == len(self.depth) - 1:
                done = f.index(lengths[level]) & -LINES
                with f.loop_if_any(0, done, LINES) as k:
                    self._transpose(source + k, target + k * to_stride, to_stride)
            with f.loop_if_any(done, lengths[level]) as k:
                walk(source + k * from_stride, target + k * to_stride, level + 1, in_panel)

        # Either way the source is read along its own lines.
        if self.column_stride == 1:
            walk(source, target, 0, in_panel=False)
        else:
            each_panel(source, target, 0)

    def _copy_line(self, source: Pointer, target: Pointer) -> None:
        f, stride = source.f, self.column_stride
        lanes = f.machine.lanes(self.dtype)
        if not isinstance(self.columns, Symbolic):
            line = source.load(self.columns, stride).splat(self.columns)
            return target.store(line.padded(round_up(self.columns, lanes), 0))
        with f.loop(0, self.columns, lanes) as j:
            with f.only_first(self.columns - j, lanes):
                line = (source + j * stride).load(lanes, stride).splat(lanes)
            (target + j).store(line)

    def _transpose(self, source: Pointer, target: Pointer, line_stride: int) -> None:
        f, stride = source.f, self.column_stride
        if not isinstance(self.columns, Symbolic):
            return transpose(source, self.columns, stride, target, line_stride)
        lanes = f.machine.lanes(self.dtype)
        with f.loop(0, self.columns, lanes) as j:
            last = self.columns - 1 - j
            transpose(source + j * stride, lanes, stride, target + j, line_stride, last)
