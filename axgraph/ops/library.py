"""The base of axgraph's own custom calls: sorting, factorizations and Fourier transforms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from axgraph.axes import Axes
from axgraph.graph import Call, CallResult, Op
from axgraph.graph.dtypes import INT32
from axgraph.ir.calls import CustomFunction


@dataclass(frozen=True, repr=False)
class Library(CustomFunction):
    """Equal calls are made once. `evaluate`, in NumPy, is what the native code is held to."""

    input_dtypes: tuple[np.dtype, ...]
    input_ranks: tuple[int, ...]
    output_dtypes: tuple[np.dtype, ...]
    output_ranks: tuple[int, ...]
    flag: bool = False
    failure: str = ""

    is_pure = True

    @classmethod
    def applied(
        cls,
        operands: Sequence[tuple[Op, Sequence]],
        outputs: Sequence[Sequence],
        dtype: np.dtype | None = None,
        flag: bool = False,
        failure: str | None = None,
    ) -> list[Op]:
        """The results, given each operand with its core axes, and the outputs' core axes.

        They have the first operand's dtype, or `dtype`. With a `failure`, even an empty one, the
        function has a status as one more output.
        """
        ops, cores = zip(*operands, strict=True)
        dtypes = [dtype or ops[0].dtype] * len(outputs) + [INT32] * (failure is not None)
        made = [*map(Axes, outputs), *[Axes()] * (failure is not None)]
        given = tuple(x.dtype for x in ops), tuple(map(len, cores))
        function = cls(*given, tuple(dtypes), tuple(map(len, made)), flag, failure or "")
        call = Call(function, ops, list(map(Axes, cores)), made)
        return [CallResult(call, position) for position in range(len(outputs))]

    def gradients(self, call: Call, errors: Mapping[int, Op]) -> Sequence[Op | None]:
        """For each operand, from the errors of the outputs at some positions."""
        raise NotImplementedError
