"""The joint norm of the gradients, and the factors that bring it down to a limit.

Finite gradients may have a norm, and need a factor, beyond the range of their dtype. The square
roots of both are within it, so those are what is computed, and the factor is applied in two halves.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

import axgraph as ng
from axgraph.optimizers.scalars import Scalar, product

_EXTREME_UNIT = 1e200
"""Any float64 peak beyond this, or below its reciprocal, can be squared once divided by that."""


def root_of_norm(sums: Sequence[ng.Op], per_sample: Scalar, kept: ng.Axes) -> ng.Op:
    """In float64, the square root of the joint L2 norm of `sums`, each times `per_sample`.

    Float64 holds the square of any float32, so those take one pass. Float64 gradients take another
    before it, which finds the unit to measure them in.
    """
    wide = [ng.cast(total, np.float64) for total in sums]
    root_of_unit: Scalar = 1.0
    if any(total.dtype == np.float64 for total in sums):
        peaks = [ng.max(ng.absolute(x), out_axes=kept) for x in wide if x.axes.size != 0]
        least = ng.constant(1 / _EXTREME_UNIT, dtype=np.float64)
        unit = ng.minimum(functools.reduce(ng.maximum, peaks, least), _EXTREME_UNIT)
        wide, root_of_unit = [x / unit for x in wide], ng.sqrt(unit)
    squares = functools.reduce(operator.add, [ng.sum(ng.square(x), out_axes=kept) for x in wide])
    return product(root_of_unit, ng.sqrt(product(per_sample, ng.sqrt(squares))))


def half_factor(root: ng.Op, limit: float) -> ng.Op:
    """What to multiply by twice, to bring the norm `root²` down to `limit`; 1 if it is within."""
    return math.sqrt(limit) / ng.maximum(root, math.sqrt(limit))
