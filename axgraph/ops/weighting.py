"""The weights of a mean, for terms that may have been weighted already."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from axgraph.graph import Constant, Op, ordered
from axgraph.ops.elementwise import where

_WEIGHTED: WeakKeyDictionary[Op, tuple[Op, Op]] = WeakKeyDictionary()


def note_class_weights(loss: Op, classes: Op, each: Op) -> None:
    """The terms of `loss` have the factors `each`, which were taken from the weights `classes`."""
    _WEIGHTED[loss] = classes, each


def still_to_apply(weights: Op, x: Op) -> Op:
    """`weights`, less the class weights that both they and the terms of `x` were made from.

    PyTorch's mean of a weighted cross-entropy counts those once, and divides by their sum.
    """
    if x not in _WEIGHTED:
        return weights
    classes, each = _WEIGHTED[x]
    if not any(_is_same(op, classes.tensor) for op in ordered([weights])):
        return weights
    return where(each, weights / where(each, each, 1), 1)


def _is_same(a: Op, b: Op) -> bool:
    if isinstance(a, Constant) and isinstance(b, Constant):
        return np.array_equal(a.value.astype(np.float32), b.value.astype(np.float32))
    return a is b
