"""Losses, and accuracy."""

from __future__ import annotations

import math
from numbers import Integral, Real

from axgraph.axes import Axes, AxesLike, Axis, AxisLike
from axgraph.errors import UnmatchedAxesError, called_from, report
from axgraph.graph import Arange, Broadcast, CustomGradient, Gather, Op, Size, Slice, StopGradient
from axgraph.graph.context import CONTEXT
from axgraph.graph.dtypes import INT32, floating, is_float, real_dtype
from axgraph.graph.markers import Skipped
from axgraph.graph.matching import axes_error, joint_axes, own_axis
from axgraph.graph.op import operand
from axgraph.graph.roles import check_flags
from axgraph.ops.activations import log_softmax, relu, safelog
from axgraph.ops.complex import squared_magnitude
from axgraph.ops.conversion import (
    Operand,
    as_op,
    common_dtype,
    constant_beside,
    converted,
    filled,
    numeric_array,
    operands_in,
    promoted,
    widened,
)
from axgraph.ops.elementwise import (
    absolute,
    apply,
    exp,
    less,
    log,
    log1p,
    lowest,
    masked_multiply,
    maximum,
    sigmoid,
    where,
)
from axgraph.ops.indexing import checked_indices
from axgraph.ops.logits import through_views
from axgraph.ops.reductions import mean, reduced, split_axes
from axgraph.ops.shape import permuted
from axgraph.ops.weighting import note_class_weights


def _prediction_and_target(what: str, y: Operand, t: Operand) -> tuple[Op, Op]:
    """Both in one float dtype. One must have all the axes of the other."""
    y, t = map(operand, operands_in(what, floating(common_dtype((y, t))), (y, t)))
    if not (y.axes.is_sub_set(t.axes) or t.axes.is_sub_set(y.axes)):
        problem = f"the prediction has {y.axes - t.axes} where the target has {t.axes - y.axes}"
        remedy = "Use the same axes for both, or ng.rename one."
        raise axes_error(what, problem, [y, t], remedy, error=UnmatchedAxesError)
    joint_axes(what, (y, t))
    if at := called_from(__name__):
        check_flags(what, [y, t], at)
    return y, t


def _kept(what: str, each: Op, out_axes: AxesLike = None, alternative: str = "") -> Axes:
    return split_axes(what, each, None, out_axes, alternative=alternative)[1]


def mean_squared_error(y: Operand, t: Operand) -> Op:
    """The mean of |y − t|² along the feature axes."""
    y, t = _prediction_and_target("mean_squared_error", y, t)
    each = squared_magnitude(widened(y) - widened(t))
    return converted(mean(each, out_axes=_kept("mean_squared_error", each)), real_dtype(y.dtype))


def huber(y: Operand, t: Operand, delta: float = 1.0) -> Op:
    """The mean along the feature axes of (y − t)² / 2, continued linearly beyond ±`delta`."""
    if not isinstance(delta, Op) and not delta > 0:
        raise ValueError(report(f"huber: delta must be positive, not {delta!r}"))
    y, t = _prediction_and_target("huber", y, t)
    error = widened(y) - widened(t)
    size = absolute(error)
    near, far = 0.5 * squared_magnitude(error), delta * (size - delta / 2)
    each = where(apply("less_equal", size, delta), near, far)
    return converted(mean(each, out_axes=_kept("huber", each)), real_dtype(y.dtype))


def accuracy(y: Operand, labels: Operand, axis: AxisLike | None = None, top: int = 1) -> Op:
    """1 for each sample whose label is among its `top` highest scores `y`, and otherwise 0.

    `axis` holds the classes; by default it is the one that `labels` lacks. Of tied scores the
    first ranks higher, and a NaN ranks above the label.
    """
    y, labels = operand(as_op(y)), as_op(labels)
    if not isinstance(top, Integral) or top < 1:
        raise ValueError(report(f"accuracy: top must be a whole number from 1 up, not {top!r}"))
    classes = (
        y.axes - labels.axes - CONTEXT.get().members
        if axis is None
        else Axes(own_axis("accuracy", y, axis))
    )
    if len(classes) != 1 or not labels.axes.is_sub_set(y.axes - classes):
        remedy = "Give class numbers as labels, on the scores' other axes, and name the axis."
        raise axes_error(
            "accuracy", "cannot tell which axis holds the classes", [y, labels], remedy
        )
    if at := called_from(__name__):
        check_flags("accuracy", [y, labels], at)
    label = checked_indices("accuracy", labels, classes[0])
    score = Gather(y, label, y.axes.index(classes[0]))
    earlier = apply("less", Arange(classes[0]), label)
    behind = where(earlier, apply("less", y, score), apply("less_equal", y, score))
    return less(reduced("add", 1 - converted(behind, INT32), y.axes - classes), top)


def _log_of_softmax(y: Op) -> Op | None:
    if isinstance(y, CustomGradient) and y.kind == "softmax":
        return log_softmax(widened(y.inputs[0]), y.over)
    return None


def _classes(y: Op) -> Axes:
    """The axes along which the probabilities `y` add up to 1, as far as can be told."""
    source = y
    while isinstance(source, Broadcast | Slice):
        source = source.args[0]
    if isinstance(source, CustomGradient) and source.kind == "softmax":
        return y.axes & source.over
    return y.axes.feature_axes()


def _capped_log(y: Op) -> Op:
    return safelog(widened(y))


def _capped_logit(y: Op) -> Op:
    return _capped_log(y) - _capped_log(1 - widened(y))


def _logit_of_sigmoid(y: Op) -> Op | None:
    return y.args[-1] if y.kind in ("sigmoid", "sigmoidAtomic") else None


def _total(what: str, each: Op, out_axes: AxesLike, usebits: bool) -> Op:
    total = reduced("add", each, _kept(what, each, out_axes, "keep it with out_axes="))
    return total / math.log(2) if usebits else total


def cross_entropy_multi(
    y: Operand,
    t: Operand,
    usebits: bool = False,
    out_axes: AxesLike = None,
    enable_softmax_opt: bool = True,
    enable_diff_opt: bool = True,
) -> Op:
    """−Σ t·log(y) along the feature axes, or along all but `out_axes`; in bits if `usebits`.

    If `y` is a `softmax`, or any view or join of some, the loss is computed exactly from the
    logits. Otherwise, or if one of the `enable_` switches is off, the logarithm is `safelog`.
    """
    what = "cross_entropy_multi"
    y, t = _prediction_and_target(what, y, t)
    classes = _classes(y)
    if classes and t.axes and not classes & t.axes:
        remedy = (
            "For class numbers, write ng.cross_entropy(logits, t, axis) or ng.one_hot(t, axis)."
        )
        raise axes_error(what, f"the target lacks the classes' axes {classes}", [y, t], remedy)
    target = widened(t)
    capped = _capped_log(y)
    found = through_views(y, _log_of_softmax, _capped_log)
    if found is None or not (enable_softmax_opt and enable_diff_opt):
        each = target * capped
    else:
        exact = CustomGradient(found.value, [found.value], lambda _, g: [g], "log_of_softmax")
        exact.long_way = capped
        exact.skipped = Skipped(
            *found[1:], y, lambda _, cotangent: [masked_multiply(cotangent, 1 / y)]
        )
        each = masked_multiply(target, exact)
    each = permuted(each, joint_axes(what, (y, t))[0])
    return converted(-_total(what, each, out_axes, usebits), y.dtype)


def _binary_terms(what: str, y: Op, t: Op, from_logits: bool) -> Op:
    target = widened(t)
    found = through_views(y, _logit_of_sigmoid, _capped_logit) if from_logits else None
    axes, p = joint_axes(what, (y, t))[0], widened(y)
    capped = permuted(-(target * safelog(p) + (1 - target) * safelog(1 - p)), axes)
    if found is None:
        return capped
    x = widened(found.value)
    wrong_side = masked_multiply(target, relu(-x)) + masked_multiply(1 - target, relu(x))

    def rule(_: Op, cotangent: Op) -> list[Op]:
        return [masked_multiply(cotangent, sigmoid(x) - target), masked_multiply(cotangent, -x)]

    value = permuted(wrong_side + log1p(exp(-absolute(x))), axes)
    terms = CustomGradient(value, [x, target], rule, what)
    terms.long_way = capped
    terms.skipped = Skipped(
        *found[1:],
        y,
        lambda _, cotangent: [masked_multiply(cotangent, (y - target) / (y * (1 - y)))],
    )
    return terms


def cross_entropy_binary_inner(
    y: Operand, t: Operand, enable_sig_opt: bool = True, enable_diff_opt: bool = True
) -> Op:
    """−t·log(y) − (1 − t)·log(1 − y) for each element.

    If `y` is a `sigmoid`, or any view or join of some, the loss is computed exactly from the
    logits. Otherwise, or if one of the `enable_` switches is off, the logarithms are `safelog`.
    """
    what = "cross_entropy_binary_inner"
    y, t = _prediction_and_target(what, y, t)
    return converted(_binary_terms(what, y, t, enable_sig_opt and enable_diff_opt), y.dtype)


def cross_entropy_binary(
    y: Operand,
    t: Operand,
    usebits: bool = False,
    out_axes: AxesLike = None,
    enable_sig_opt: bool = True,
    enable_diff_opt: bool = True,
) -> Op:
    """The sum of `cross_entropy_binary_inner`, with axes and units as in `cross_entropy_multi`."""
    what = "cross_entropy_binary"
    y, t = _prediction_and_target(what, y, t)
    terms = _binary_terms(what, y, t, enable_sig_opt and enable_diff_opt)
    return converted(_total(what, terms, out_axes, usebits), y.dtype)


def cross_entropy(
    logits: Operand,
    labels: Operand,
    axis: AxisLike,
    *,
    ignore_index: int | None = None,
    label_smoothing: float = 0,
    weights: Operand | None = None,
) -> Op:
    """For each label, −log of the probability that the softmax of `logits` along `axis` gives it.

    `labels` are class numbers, or probabilities if they have `axis`. Nothing else is reduced. A
    label equal to `ignore_index` gives 0; any other outside the axis raises `IndexError`.
    `label_smoothing` spreads that share of each label over all classes, and `weights`, on `axis`,
    scales each class's term. For PyTorch's mean of either, give `mean` each label's weight.
    """
    what, logits = "cross_entropy", operand(as_op(logits))
    axis, wide = own_axis(what, logits, axis), widened(logits)
    if not isinstance(label_smoothing, Real) or not 0 <= label_smoothing <= 1:
        raise ValueError(
            report(f"{what}: label_smoothing must be from 0 to 1, not {label_smoothing!r}")
        )
    labels = _beside_logits(what, labels, logits, axis)
    if weights is not None:
        given = _beside_logits(what, weights, Arange(axis), axis)
        weights = promoted(given, wide.dtype)
        own_axis(what, weights, axis)

    def weighted(each: Op) -> Op:
        each = each if weights is None else masked_multiply(weights, each)
        return reduced("add", each, each.axes - axis)

    surprises, is_ignored, factors = -log_softmax(wide, axis), None, None
    if axis in labels.axes:
        if ignore_index is not None:
            raise ValueError(report(f"{what}: ignore_index needs class numbers, not probabilities"))
        loss = weighted(masked_multiply(promoted(labels, wide.dtype), surprises))
    else:
        if ignore_index is not None:
            is_ignored = apply("equal", labels, ignore_index)
            labels = where(is_ignored, 0, labels)
        labels = checked_indices(what, labels, axis)
        loss = _surprise(wide, labels, axis)
        if weights is not None:
            factors = Gather(weights, labels, weights.axes.index(axis))
            loss = loss * factors
    if label_smoothing:
        spread = weighted(surprises) / Size(Axes(axis), wide.dtype)
        loss = (1 - label_smoothing) * loss + label_smoothing * spread
    loss = loss if is_ignored is None else where(is_ignored, 0, loss)
    loss = converted(permuted(loss, (logits.axes - axis) | loss.axes), floating(logits.dtype))
    if factors is not None:
        note_class_weights(loss, given, factors)
    return loss


def _beside_logits(what: str, x: Operand, logits: Op, axis: Axis) -> Op:
    if not isinstance(x, Op):
        others = [logits, filled(0, INT32, logits.axes - axis)]
        dtype = numeric_array(x).dtype
        return constant_beside(
            what, x, floating(logits.dtype) if is_float(dtype) else dtype, others
        )
    if extra := x.axes - logits.axes - CONTEXT.get().members:
        remedy = "Use the same axes for both, or ng.rename one."
        raise axes_error(
            what, f"the logits lack {extra}", [logits, x], remedy, error=UnmatchedAxesError
        )
    if at := called_from(__name__):
        check_flags(what, [logits, x], at)
    return operand(x)


def _surprise(logits: Op, labels: Op, axis: Axis) -> Op:
    """Neither it nor its gradient stores anything as large as the logits."""
    kept = logits.axes - axis
    peak = StopGradient(maximum(reduced("maximum", logits, kept), lowest(logits.dtype)))
    log_total = log(reduced("add", exp(logits - peak), kept))
    value = (peak - Gather(logits, labels, logits.axes.index(axis))) + log_total

    def rule(_: Op, cotangent: Op) -> list[Op]:
        is_label = converted(apply("equal", Arange(axis), labels), logits.dtype)
        return [masked_multiply(cotangent, exp(logits - peak - log_total) - is_label)]

    return CustomGradient(value, [logits], rule, "cross_entropy")


def binary_cross_entropy(logits: Operand, targets: Operand) -> Op:
    """−t·log(p) − (1 − t)·log(1 − p) for each element, where p is the sigmoid of the logit."""
    what = "binary_cross_entropy"
    logits, targets = _prediction_and_target(what, logits, targets)
    return converted(_binary_terms(what, sigmoid(logits), targets, True), logits.dtype)
