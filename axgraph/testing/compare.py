"""Finding the op at which two transformers begin to disagree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from axgraph.errors import report
from axgraph.graph import ComputationOp, Op, Storage
from axgraph.lowering import Source
from axgraph.testing.tolerance import comparable
from axgraph.transformers import Transformer, allocate_transformer


def compare_transformers(
    results: Any,
    feed_dict: Mapping[Op, Any] | None = None,
    transformers: Sequence[str | Transformer] = ("numpy", "cpu"),
    *,
    rtol: float = 1e-4,
    atol: float = 1e-5,
) -> None:
    """Call one computation on two transformers, and raise `AssertionError` if they disagree.

    Each of `transformers` is a name or a transformer; those made from names share one seed. The
    results, and the state that the call leaves, are compared. If any differ, the call is repeated
    with every op as a result, and the message names the first that differs, with its line and the
    position. The transformers' state is left as it was.
    """
    if len(transformers) != 2:
        raise ValueError(f"expected two transformers, not {len(transformers)}")
    feeds = dict(feed_dict or {})
    pair = [allocate_transformer(t, rng_seed=0) if isinstance(t, str) else t for t in transformers]
    asked = ComputationOp(results).args
    source = Source(asked, list(feeds))
    written = list(source.ordering.final)
    steps = [op for op in source.ops if not isinstance(op, Storage)]

    def first_difference(ops: Sequence[Op]) -> str | None:
        first, second = (_call(transformer, ops, feeds) for transformer in pair)
        for op, a, b in zip(ops, first, second, strict=True):
            if op.has_value and (text := _difference(op, a, b, rtol, atol)):
                names = " and ".join(transformer.transformer_name for transformer in pair)
                return report(f"{names} first differ at {op!r}", text, at=op.location)
        return None

    try:
        outcome = first_difference([*asked, *written])
        if outcome is not None:
            # Keeping every value may stop the fusion that was at fault; then the outcome stands.
            raise AssertionError(first_difference([*steps, *written]) or outcome)
    finally:
        for transformer, given in zip(pair, transformers, strict=True):
            if transformer is not given:
                transformer.close()


def _call(transformer: Transformer, ops: Sequence[Op], feeds: Mapping[Op, Any]) -> tuple[Any, ...]:
    computation = transformer.computation(ops, *feeds)
    with transformer._state_kept():
        return computation(*feeds.values())


def _difference(op: Op, a: np.ndarray, b: np.ndarray, rtol: float, atol: float) -> str | None:
    a, b = comparable(a), comparable(b)
    differs = ~np.isclose(a, b, rtol, atol, equal_nan=True) if a.dtype.kind in "fc" else a != b
    if not differs.any():
        return None
    position = np.unravel_index(np.argmax(differs), a.shape)
    named = ", ".join(f"{axis.label}={k}" for axis, k in zip(op.axes, position, strict=True))
    count = f"{differs.sum()} of {a.size} elements differ"
    return f"{count}; the first, at ({named}), is {a[position]} against {b[position]}"
