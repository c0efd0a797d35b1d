"""Random programs whose gradient is held to finite differences, which share no rule with it.

SmoothProgram(seed=7, size=8).check_gradient()
"""

import re

import numpy as np
from random_programs import EFFECTS, ignoring_lookalikes
from wide_programs import WideProgram

import axgraph as ng
from axgraph.transformers import allocate_transformer

# Differences say nothing where a gradient is cut or implicit, or where a value is rounded.
_UNSUITED = re.compile(r"stop_gradient|pad_idx|random\.(gamma|beta)|'b?float(16|32)'")
_STEP = 1e-6


class SmoothProgram(WideProgram):
    """It assigns nothing. It may hold derivatives itself, so higher orders are checked too."""

    def __init__(self, seed, size=8):
        super().__init__(seed, size, np.float64, without=[*EFFECTS, "conversion"])

    def apply(self, steps, x):
        start = len(self.script.lines)
        new = super().apply(steps, x)
        self.is_spoilt = any(map(_UNSUITED.search, self.script.lines[start:]))
        return None if self.is_spoilt else new

    def step(self, may_write=True):
        before = list(self.values)
        super().step(may_write)
        if self.is_spoilt:
            self.values = before

    def check_gradient(self):
        """Along a random direction in all the inputs."""
        with self.shown_on_failure(), ignoring_lookalikes():
            terms = [x for x in self.results if x.dtype == np.float64]
            cost = sum((ng.mean(ng.sin(x), out_axes=()) for x in terms), ng.constant(0, (), "f8"))
            stored = {op: op.initial_value for op in self.storage if op.is_persistent}
            start = {op: x for op, x in (self.feeds[0] | stored).items() if op.dtype == np.float64}
            rng = np.random.default_rng(0)
            direction = {op: rng.standard_normal(op.axes.lengths) for op in start}
            results = [cost, *ng.deriv(cost, list(start))]

            def moved_by(step):
                """A new transformer each time, so that the draws are the same."""
                values = self.feeds[0] | {op: x + step * direction[op] for op, x in start.items()}
                transformer = allocate_transformer("numpy", passes=(), rng_seed=0)
                return transformer.computation(results, *values)(feed_dict=values)

            (below, *_), (here, *gradients), (above, *_) = map(moved_by, (-_STEP, 0, _STEP))
            found = sum(map(np.vdot, gradients, direction.values()))
            left, right = (here - below) / _STEP, (above - here) / _STEP
            slack = abs(right - left) + 1e-7 * (1 + abs(right))  # a kink parts the two slopes
            assert abs(found - (left + right) / 2) <= slack, f"{found} is not {left} to {right}"
