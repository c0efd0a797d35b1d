"""Printing from inside a loop whose steps are not counted beforehand: a custom call."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from axgraph.graph import Print
from axgraph.graph.dtypes import INT64, real_dtype
from axgraph.ir import build
from axgraph.ir.calls import CustomFunction
from axgraph.ir.nodes import Node
from axgraph.lowering.parts import joined


def show(op: Print, value: np.ndarray) -> None:
    print(*([] if op.prefix is None else [op.prefix]), value)


class Printing(CustomFunction):
    name, output_dtypes, output_ranks = "print", (INT64,), (0,)

    def __init__(self, op: Print, parts: int, is_silent: bool) -> None:
        self.input_dtypes, self.input_ranks = (
            (real_dtype(op.dtype),) * parts,
            (len(op.axes),) * parts,
        )
        self._op, self._is_silent = op, is_silent

    def evaluate(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        if not self._is_silent:
            show(self._op, joined(inputs)[()])


def printed_at_once(op: Print, parts: Sequence[Node], is_silent: bool) -> Node:
    """An int64 zero that is computed by printing the value with these `parts`."""
    return build.call(Printing(op, len(parts), is_silent), parts, [()], op)[0]
