"""Makes the compiler treat small tensors as it does large ones, which are slow to test."""

import contextlib
from unittest import mock

from axgraph import compiler
from axgraph.codegen.cpu.winograd import schedule as winograd
from axgraph.passes import matching, narrowing, sums
from axgraph.passes.scans import sink as sinking
from axgraph.plan.attention import scores
from axgraph.schedule import costs
from axgraph.target import Target

_LOWERED = [
    (Target, {"worth_tiling": 1e-9, "smallest_launch": 0, "within_cache": 0, "beyond_cache": 64}),
    (costs, {"_LEAST_BALANCE": 0, "_TERMS_A_PARTIAL": 0, "_ROWS_IN_A_LOOP": 0, "_ROWS_A_FETCH": 0}),
    (costs, {"_ROWS_A_FAR_FETCH": 0}),
    (sinking, {"_MOST_STEPS_IN_A_TOTAL": 3}),
    (sums, {"_FEWEST_TERMS": 2}),
    (winograd, {"_LEAST_SAVING": -1e15}),
    (narrowing, {"_HUGE": 0}),
    (matching, {"EXPANSION": 1}),
    (scores, {"_FEWEST_ROWS": 2, "_ROWS": 4, "_DEEP_ROWS": 4, "_FEWEST_BLOCKS": 2, "EXPANSION": 1}),
    (compiler.cache, {"_read": lambda key: None, "LARGEST_ENTRY": 0}),
]


@contextlib.contextmanager
def as_if_large():
    """Inside, the smallest plans get tiles, query blocks, recomputing and Winograd's method."""
    with contextlib.ExitStack() as stack:
        for owner, values in _LOWERED:
            stack.enter_context(mock.patch.multiple(owner, **values))
        yield
