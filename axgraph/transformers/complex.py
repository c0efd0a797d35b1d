"""An executable with complex feeds or results, in front of one that has their real parts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from axgraph.graph import Op
from axgraph.graph.dtypes import is_complex
from axgraph.ir.nodes import Shape
from axgraph.lowering.parts import grouped, joined, split
from axgraph.transformers.backend import Executable, Timing
from axgraph.transformers.summary import Estimate


class ComplexExecutable(Executable):
    """The `inner` one takes and gives parts in the order that `Lowered` describes."""

    def __init__(self, inner: Executable, parameters: Sequence[Op], results: Sequence[Op]) -> None:
        self._inner, self._parameters, self._results = inner, parameters, results
        self._complex = [k for k, op in enumerate(parameters) if is_complex(op.dtype)]
        self.declined, self.is_guarded = inner.declined, inner.is_guarded

    @property
    def shapes(self) -> Sequence[Shape]:
        return self._inner.shapes[: len(self._parameters)]

    @shapes.setter
    def shapes(self, shapes: Sequence[Shape]) -> None:
        self._inner.shapes = (*shapes, *(shapes[k] for k in self._complex))

    @property
    def is_outdated(self) -> bool:
        return self._inner.is_outdated

    def run(self, feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._joined(self._inner.run(self._split(feeds)))

    def try_run(self, feeds: Any) -> list[np.ndarray] | None:
        if len(feeds) != len(self._parameters) or not all(
            type(feeds[k]) is np.ndarray and feeds[k].dtype == self._parameters[k].dtype
            for k in self._complex
        ):
            return None
        results = self._inner.try_run(self._split(feeds))
        return None if results is None else self._joined(results)

    def profile(self, feeds: Sequence[np.ndarray]) -> list[Timing]:
        return self._inner.profile(self._split(feeds))

    def explain(self) -> tuple[str, str]:
        return self._inner.explain()

    def text(self) -> str:
        return self._inner.text()

    def estimates(self) -> Iterable[Estimate]:
        return self._inner.estimates()

    def scratch_bytes(self) -> int:
        return self._inner.scratch_bytes()

    def _split(self, feeds: Sequence[Any]) -> tuple[Any, ...]:
        given = list(feeds)
        for k in self._complex:
            whole = feeds[k]
            given[k], imaginary = split(whole) if isinstance(whole, np.ndarray) else whole.split()
            given.append(imaginary)
        return tuple(given)

    def _joined(self, results: list[np.ndarray]) -> list[np.ndarray]:
        return list(map(joined, grouped(results, self._results)))
