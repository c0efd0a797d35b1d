"""Checks that run with the program: of indices, conditions and loops' limits.

A check's *verdict* is a code, 0 if all is well, and a detail: two int64 scalars.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

import numpy as np

from axgraph import graph
from axgraph.axes import Axes, Axis
from axgraph.errors import report
from axgraph.graph import Op
from axgraph.graph.dtypes import INT64
from axgraph.ir import build
from axgraph.ir.build import apply
from axgraph.ir.indexing import Shape
from axgraph.ir.nodes import Node

Verdict = tuple[Node, Node]

Explanation = Callable[[int], Exception]
"""Makes the user's exception from a failed check's detail."""


class Checks:
    """Makes a program's checks. The one with code `k` is explained by `explanations[k - 1]`."""

    def __init__(self) -> None:
        self.explanations: list[Explanation] = []

    def index(self, op: graph.CheckIndex, indices: Node, length: int) -> Verdict:
        """Read as unsigned, a negative index is huge, so one maximum finds both kinds of fault."""
        if length > np.iinfo(indices.dtype).max and indices.dtype.kind == "i":
            indices = build.cast(indices, INT64, op)
        unsigned = build.bitcast(indices, f"u{indices.dtype.itemsize}", op)
        largest = build.reduce("maximum", unsigned, range(len(indices.shape)), op)
        detail = build.cast(build.bitcast(largest, indices.dtype), INT64)
        failed = apply("greater_equal", build.cast(largest, np.uint64), length)
        return self.verdict(failed, detail, partial(_index_error, op, length))

    def ended(self, op: graph.Scan, lasts: Sequence[Node], length: int) -> Verdict:
        """Fails where an open loop, with these last carries, would have gone on."""
        problem = f"{op.kind}: the condition still holds after max_steps={length} steps"
        remedy = "To stop there, count the steps in the state and the condition."
        k = int(op.stops_by_element and lasts[1].size != 0)  # the elements' own conditions
        failure = graph.Failure(RuntimeError, problem, remedy)
        return self._everywhere(op, apply("less_equal", lasts[k], 0), op.carries[k].axes, failure)

    def factored(self, op: graph.Call, status: Node) -> Verdict:
        """Fails where a library routine's status is not 0."""
        function = op.function
        remedy = "With check=False, such a matrix alone gives NaN."
        failure = graph.Failure(np.linalg.LinAlgError, f"{op.kind}: {function.failure}", remedy)
        return self._everywhere(op, apply("equal", status, 0), op.looped, failure)

    def required(self, op: graph.Require, holds: Node) -> Verdict:
        return self._everywhere(op, holds, op.args[1].axes, op.failure)

    def _everywhere(self, op: Op, holds: Node, axes: Axes, failure: graph.Failure) -> Verdict:
        """The detail is the first row-major position where `holds` is false."""
        shape, size = holds.shape, holds.size
        position = build.reshape(build.iota((size,), 0, INT64, op), shape)
        first = build.reduce("minimum", apply("where", holds, size, position), range(len(shape)))
        explanation = partial(_error_at_position, op, failure, axes, shape)
        return self.verdict(apply("less", first, size), first, explanation)

    def verdict(self, failed: Node, detail: Node, explanation: Explanation) -> Verdict:
        self.explanations.append(explanation)
        return apply("multiply", build.cast(failed, INT64), len(self.explanations)), detail


def first_failure(verdicts: Sequence[Verdict]) -> Verdict:
    def either(first: Verdict, second: Verdict) -> Verdict:
        failed = apply("not_equal", first[0], 0)
        code, detail = (apply("where", failed, a, b) for a, b in zip(first, second, strict=True))
        return code, detail

    return reduce(either, verdicts)


def _index_error(op: graph.CheckIndex, length: int, index: int) -> IndexError:
    index = index % 2**64 if op.dtype.kind == "u" else index
    problem = f"{op.kind}: index {index} is outside axis {op.axis.label!r}, of length {length}"
    return IndexError(report(problem, remedy="No state was changed.", at=op.location))


def position_lines(axes: Iterable[Axis], shape: Shape, flat: int) -> list[str]:
    pairs = zip(axes, np.unravel_index(flat, shape), strict=True)
    position = ", ".join(f"{axis.label}={k}" for axis, k in pairs)
    return [f"first at position {position}"] if position else []


def _error_at_position(
    op: Op, failure: graph.Failure, axes: Axes, shape: Shape, first: int
) -> Exception:
    details, remedy = position_lines(axes, shape, first), f"No state was changed. {failure.remedy}"
    return failure.error(report(failure.problem, *details, remedy=remedy.strip(), at=op.location))
