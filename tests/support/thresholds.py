"""Makes the compiler treat small tensors as it does large ones, which are slow to test."""

import contextlib
from unittest import mock

from axgraph.plan.strips import loops, regions

from axgraph.codegen.cpu.winograd import schedule as winograd
from axgraph.passes import sums
from axgraph.plan import planner, recompute
from axgraph.schedule import costs

_LOWERED = [
    (costs.Costs, {"worth_tiling": 1e-9, "smallest_launch": 0}),
    (costs, {"_LEAST_BALANCE": 0, "_TERMS_A_PARTIAL": 0, "_ROWS_IN_A_LOOP": 0, "_ROWS_A_FETCH": 0}),
    (recompute, {"_SMALLEST_BYTES": 0}),
    (sums, {"_SMALLEST_BYTES": 0, "_FEWEST_TERMS": 2}),
    (winograd, {"_LEAST_SAVING": -1e15}),
    (
        regions,
        {"_FEWEST_ROWS": 2, "_ROWS": 4, "_DEEP_ROWS": 4, "_FEWEST_STRIPS": 2, "_EXPANSION": 1},
    ),
    (planner, {"strip_mine": lambda program, cache_bytes: loops.strip_mine(program, 64)}),
]


@contextlib.contextmanager
def as_if_large():
    """Inside, the smallest plans get tiles, strips, recomputed values and Winograd's method."""
    with contextlib.ExitStack() as stack:
        for owner, values in _LOWERED:
            stack.enter_context(mock.patch.multiple(owner, **values))
        yield
