"""One small matrix product at each point, in register microtiles."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from axgraph.codegen.cpu.matmul.microkernel import Sums, over_depth, unrolling_for
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Index
from axgraph.codegen.llvm.values import Pointer
from axgraph.plan.dims import Dim


@dataclass(frozen=True)
class Multiply(Routine):
    """`totals[plane] (+)= left[plane] · right[plane]`, for each of `planes`.

    It is called with the three operands, their plane strides, the rows, the depth and whether to
    add. Rows are rounded up to whole microtiles, so the planes need room for that. `columns` is a
    whole number of vectors, and the length of the rows of `right` and of `totals`.
    """

    dtype: np.dtype
    planes: int
    left_strides: tuple[int, int]  # along the rows and along the depth
    columns: int
    microtile_rows: int
    panel: int

    def emit(self, f: Function) -> None:
        f.pointer_parameter()
        operands = [f.pointer_parameter(self.dtype) for _ in range(3)]
        plane_strides = [f.integer_parameter() for _ in range(3)]
        rows, depth, resumed = (f.integer_parameter() for _ in range(3))
        row_stride, depth_stride = self.left_strides

        def panel(left: Pointer, right: Pointer, totals: Pointer, width: int) -> None:
            with f.loop(0, rows, self.microtile_rows) as row:
                strip = left + row * row_stride
                lines = [strip + i * row_stride for i in range(self.microtile_rows)]
                sums = Sums(f, strip.dtype, len(lines), width)

                def step(in_left: Index, in_right: Index) -> None:
                    sums.add(lines, in_left, sums.line(right + in_right))

                steps = unrolling_for(len(lines), width // f.machine.lanes(self.dtype))
                over_depth(f, [Dim(0, (depth_stride, self.columns))], depth, step, steps)
                sums.store(totals + row * self.columns, self.columns, resumed)

        whole, tail = self.columns // self.panel * self.panel, self.columns % self.panel
        with f.loop(0, self.planes) as plane:
            left, right, totals = (
                start + plane * stride
                for start, stride in zip(operands, plane_strides, strict=True)
            )
            with f.loop(0, whole, self.panel) as column:
                panel(left, right + column, totals + column, self.panel)
            if tail:
                panel(left, right + whole, totals + whole, tail)
