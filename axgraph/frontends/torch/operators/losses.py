"""Losses that we compute without storing anything as large as the logits."""

from __future__ import annotations

from typing import Any

import axgraph as ng
from axgraph import Axis, Op
from axgraph.frontends.positional.tensors import fitted, on, reshaped, shape_of
from axgraph.frontends.torch.operators.operands import along
from axgraph.frontends.torch.operators.registry import translator
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import apply, masked_multiply

_NONE, _MEAN, _SUM = range(3)  # PyTorch's numbers for `reduction`


def _reduced(each: Op, reduction: int, counts: Op | None = None) -> Op:
    """A mean divides by the sum of `counts`, if there are any."""
    if reduction == _NONE:
        return each
    if reduction == _MEAN and counts is None:
        return ng.mean(each, each.axes)
    total = ng.sum(each, each.axes)
    return total if counts is None or reduction == _SUM else total / ng.sum(counts, counts.axes)


def _classes(scores: Op) -> Axis:
    return scores.axes[min(len(scores.axes) - 1, 1)]


def _labels_beside(labels: Op, scores: Op) -> Op:
    samples = scores.axes - _classes(scores)
    return on(labels if samples else reshaped(labels, []), samples)


def _counts(labels: Op, weights: Op | None, ignored: int, scores: Op) -> Op:
    """How much each sample counts."""
    is_ignored = apply("equal", labels, ignored)
    if weights is None:
        return ng.cast(~is_ignored, scores.dtype)
    return ng.where(
        is_ignored, 0, ng.take(weights, ng.where(is_ignored, 0, labels), weights.axes[0])
    )


@translator("cross_entropy_loss")
def cross_entropy(
    logits: Op, labels: Op, weights: Op | None, reduction: int, ignored: int, smoothing: float
) -> Op:
    logits, axis = widened(logits), _classes(logits)
    weights = None if weights is None else on(widened(weights), [axis])
    options: dict[str, Any] = {"label_smoothing": smoothing, "weights": weights}
    if len(labels.axes) == len(logits.axes) and labels.dtype.kind not in "iu":
        return _reduced(
            ng.cross_entropy(logits, on(labels, logits.axes), axis, **options), reduction
        )
    labels = ng.cast(_labels_beside(labels, logits), "int64")
    each = ng.cross_entropy(logits, labels, axis, ignore_index=ignored, **options)
    return _reduced(each, reduction, _counts(labels, weights, ignored, logits))


@translator("nll_loss_nd")
def negative_log_likelihood(
    scores: Op, labels: Op, weights: Op | None, reduction: int, ignored: int
) -> Op:
    scores, labels = widened(scores), ng.cast(_labels_beside(labels, scores), "int64")
    counts = _counts(labels, None if weights is None else widened(weights), ignored, scores)
    picked = ng.take(scores, ng.where(apply("equal", labels, ignored), 0, labels), _classes(scores))
    return _reduced(-masked_multiply(counts, picked), reduction, counts)


@translator("binary_cross_entropy_with_logits")
def binary_cross_entropy(
    logits: Op, targets: Op, weights: Op | None, positive_weights: Op | None, reduction: int
) -> Op:
    logits, targets = widened(logits), fitted(widened(targets), logits.axes)
    each = ng.binary_cross_entropy(logits, targets)
    if positive_weights is not None:
        each = each + (fitted(positive_weights, logits.axes) - 1) * targets * ng.softplus(-logits)
    return _reduced(each if weights is None else each * fitted(weights, logits.axes), reduction)


@translator("binary_cross_entropy")
def binary_cross_entropy_of_chances(y: Op, targets: Op, weights: Op | None, reduction: int) -> Op:
    """PyTorch limits the logarithms to −100, and the gradient's divisor to 1e-12."""
    y, t = widened(y), fitted(widened(targets), y.axes)
    yes, no = ng.maximum(ng.log(y), -100), ng.maximum(ng.log1p(-y), -100)

    def rule(g: Op) -> list[Op]:
        return [g * (y - t) / ng.maximum(y * (1 - y), 1e-12), g * ng.log((1 - y) / y)]

    each = ng.custom_gradient(ng.axes_with_order((t - 1) * no - t * yes, y.axes), [y, t], rule)
    return _reduced(each if weights is None else each * fitted(weights, y.axes), reduction)


@translator("multi_margin_loss")
def multi_margin(
    scores: Op, labels: Op, power: float, margin: float, weights: Op | None, reduction: int
) -> Op:
    """A class that just keeps the margin gets no gradient."""
    scores = widened(along(scores, 0)[0])
    labels, classes = _labels_beside(labels, scores), _classes(scores)
    short = ng.relu(scores + (margin - ng.take(scores, labels, classes)))
    short = ng.where(
        apply("equal", ng.arange(classes), labels), 0, short * short if power == 2 else short
    )
    each = ng.mean(short, classes)
    each = each if weights is None else each * ng.take(weights, labels, weights.axes[0])
    return _reduced(each, reduction)


@translator("multilabel_margin_loss")
def multilabel_margin(scores: Op, labels: Op, reduction: int) -> Op:
    """A sample's labels end before the first that is negative."""
    scores = widened(along(scores, 0)[0])
    classes, listed = scores.axes[-1], scores.axes[-1].alias()
    labels = on(reshaped(labels, shape_of(scores)), scores.axes[:-1] + listed)
    counts = apply("equal", ng.cumsum(apply("less", labels, 0), listed), 0)
    is_label = ng.max(counts & apply("equal", labels, ng.arange(classes)), listed)
    short = ng.relu(1 - ng.take(scores, ng.where(counts, labels, 0), classes) + scores)
    return _reduced(
        ng.mean(ng.sum(ng.where(counts & ~is_label, short, 0), listed), classes), reduction
    )
