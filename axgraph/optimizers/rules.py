"""The update rules.

In their formulas `w` is a variable, and `g` its gradient after the clips.
`LearningRateOptimizer` describes the arguments that they share.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import axgraph as ng
from axgraph.graph.dtypes import is_complex
from axgraph.graph.roles import is_shadow_axis
from axgraph.optimizers.base import LearningRateOptimizer, Rate
from axgraph.optimizers.scalars import Scalar, fraction, not_negative, product, setting
from axgraph.optimizers.settings import Check, flag
from axgraph.optimizers.state import Step


def _below_one(name: str, value: float) -> float:
    return setting(name, value, least=0, most=1, exclude="most")


def _adding(base: type[LearningRateOptimizer], **checks: Check) -> dict[str, Check]:
    """The checks of `base`'s settings, and of these."""
    return {**base._checks, **checks}


def _mean_square(step: Step, decay: float, start: float = 0.0) -> ng.Op:
    """Advance a moving average of the squared gradient."""
    fresh = step.gradient.squared_times(1 - decay)
    return step.advance("mean_square", lambda old: decay * old + fresh, start)


class GradientDescentMomentum(LearningRateOptimizer):
    """Gradient descent, with optional momentum μ and weight decay.

    With `u = −rate·(g + wdecay·w)` and `v = μ·v + u`, it adds `v` to `w`, or with `nesterov`
    `μ·v + u`.
    """

    _decays = True
    _checks = _adding(
        LearningRateOptimizer, momentum_coef=not_negative, wdecay=not_negative, nesterov=flag
    )

    def __init__(
        self,
        learning_rate: Rate,
        momentum_coef: float = 0.0,
        wdecay: float = 0.0,
        gradient_clip_norm: float | None = None,
        gradient_clip_value: float | None = None,
        weight_clip_value: float | None = None,
        nesterov: bool = False,
        *,
        iteration: float | ng.Op | None = None,
        **options: Any,
    ) -> None:
        clips = gradient_clip_norm, gradient_clip_value, weight_clip_value
        super().__init__(learning_rate, iteration, *clips, **options)
        self.momentum_coef = momentum_coef
        self.wdecay = wdecay
        self.nesterov = nesterov

    def _descend(self, step: Step) -> ng.Op:
        change = step.along(step.gradient, -1)
        if self.wdecay:
            change = change - product(self.wdecay, step.rate, step.weight)
        if not self.momentum_coef:
            return step.weight + change
        velocity = step.advance("velocity", lambda old: self.momentum_coef * old + change)
        return step.weight + (self.momentum_coef * velocity + change if self.nesterov else velocity)


class RMSProp(LearningRateOptimizer):
    """Divides by the root of `r`, a moving average of `g²` that starts at 1.

    It subtracts `v = μ·v + rate·(g/√(r + ε) + wdecay·w)` from `w`.
    """

    _decays = True
    _squares_gradients = True
    _checks = _adding(
        LearningRateOptimizer,
        decay_rate=fraction,
        epsilon=not_negative,
        wdecay=not_negative,
        momentum_coef=not_negative,
    )

    def __init__(
        self,
        decay_rate: float = 0.95,
        learning_rate: Rate = 2e-3,
        epsilon: float = 1e-6,
        gradient_clip_norm: float | None = None,
        gradient_clip_value: float | None = None,
        weight_clip_value: float | None = None,
        wdecay: float = 0.0,
        momentum_coef: float = 0.0,
        *,
        iteration: float | ng.Op | None = None,
        **options: Any,
    ) -> None:
        clips = gradient_clip_norm, gradient_clip_value, weight_clip_value
        super().__init__(learning_rate, iteration, *clips, **options)
        self.decay_rate = decay_rate
        self.epsilon = epsilon
        self.wdecay = wdecay
        self.momentum_coef = momentum_coef

    def _descend(self, step: Step) -> ng.Op:
        root = ng.sqrt(_mean_square(step, self.decay_rate, start=1.0) + self.epsilon)
        change = _with_decay(step.along(step.gradient) / root, self.wdecay, step)
        if not self.momentum_coef:
            return step.weight - change
        return step.weight - step.advance("velocity", lambda old: self.momentum_coef * old + change)


class Adam(LearningRateOptimizer):
    """Keeps moving averages `m` of `g` and `v` of `g²`.

    Update number t subtracts `rate·√(1 − β₂ᵗ)/(1 − β₁ᵗ)·m/(√v + ε)` from `w`.
    """

    _squares_gradients = True
    _checks = _adding(
        LearningRateOptimizer, beta_1=_below_one, beta_2=_below_one, epsilon=not_negative
    )

    def __init__(
        self,
        learning_rate: Rate = 1e-3,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        gradient_clip_norm: float | None = None,
        gradient_clip_value: float | None = None,
        weight_clip_value: float | None = None,
        *,
        iteration: float | ng.Op | None = None,
        **options: Any,
    ) -> None:
        clips = gradient_clip_norm, gradient_clip_value, weight_clip_value
        super().__init__(learning_rate, iteration, *clips, **options)
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon

    def _descend(self, step: Step) -> ng.Op:
        return step.weight - self._change(step)

    def _change(self, step: Step) -> ng.Op:
        fresh = step.gradient.times(1 - self.beta_1)
        mean = step.advance("mean", lambda old: self.beta_1 * old + fresh)
        root = ng.sqrt(_mean_square(step, self.beta_2))
        t = step.count()
        filled_1, filled_2 = _filled(self.beta_1, t), _filled(self.beta_2, t)
        correction = (ng.sqrt(filled_2) if isinstance(filled_2, ng.Op) else 1.0) / filled_1
        return step.along(mean, correction) / (root + self.epsilon)


def _filled(beta: float, t: ng.Op) -> Scalar:
    """`1 − betaᵗ`, without the cancellation of that form."""
    return -ng.expm1(t * math.log(beta)) if beta else 1.0


class AdamW(Adam):
    """`Adam`, after subtracting `rate·wdecay·w` from `w`."""

    _decays = True
    _checks = _adding(Adam, wdecay=not_negative)

    def __init__(
        self,
        learning_rate: Rate = 1e-3,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        gradient_clip_norm: float | None = None,
        gradient_clip_value: float | None = None,
        weight_clip_value: float | None = None,
        wdecay: float = 0.01,
        **options: Any,
    ) -> None:
        clips = gradient_clip_norm, gradient_clip_value, weight_clip_value
        super().__init__(learning_rate, beta_1, beta_2, epsilon, *clips, **options)
        self.wdecay = wdecay

    def _change(self, step: Step) -> ng.Op:
        return _with_decay(super()._change(step), self.wdecay, step)


class Adadelta(LearningRateOptimizer):
    """Keeps moving averages `r` of `g²` and `a` of `u²`, where `u = g·√(a + ε)/√(r + ε)`.

    It subtracts `rate·u` from `w`. `u` uses the new `r` and the old `a`.
    """

    _squares_gradients = True
    _checks = _adding(LearningRateOptimizer, decay=fraction, epsilon=not_negative)

    def __init__(
        self,
        decay: float = 0.95,
        epsilon: float = 1e-6,
        learning_rate: Rate = 1.0,
        gradient_clip_norm: float | None = None,
        gradient_clip_value: float | None = None,
        weight_clip_value: float | None = None,
        *,
        iteration: float | ng.Op | None = None,
        **options: Any,
    ) -> None:
        clips = gradient_clip_norm, gradient_clip_value, weight_clip_value
        super().__init__(learning_rate, iteration, *clips, **options)
        self.decay = decay
        self.epsilon = epsilon

    def _descend(self, step: Step) -> ng.Op:
        decay, epsilon = self.decay, self.epsilon
        scaled = step.gradient.times() / ng.sqrt(_mean_square(step, decay) + epsilon)
        change = scaled * ng.sqrt(step.previous("change_square") + epsilon)
        step.advance("change_square", lambda old: decay * old + (1 - decay) * ng.square(change))
        return step.weight - step.along(change)


class Adagrad(LearningRateOptimizer):
    """Keeps the sum `r` of all `g²` so far, and subtracts `rate·g/√(r + ε)` from `w`."""

    _squares_gradients = True
    _checks = _adding(LearningRateOptimizer, epsilon=not_negative)

    def __init__(
        self,
        learning_rate: Rate = 1e-3,
        epsilon: float = 1e-8,
        gradient_clip_norm: float | None = None,
        gradient_clip_value: float | None = None,
        weight_clip_value: float | None = None,
        *,
        iteration: float | ng.Op | None = None,
        **options: Any,
    ) -> None:
        clips = gradient_clip_norm, gradient_clip_value, weight_clip_value
        super().__init__(learning_rate, iteration, *clips, **options)
        self.epsilon = epsilon

    def _descend(self, step: Step) -> ng.Op:
        total = step.advance("sum_square", lambda old: old + step.gradient.squared_times())
        root = ng.sqrt(total + self.epsilon)
        return step.weight - step.along(step.gradient) / root


class Lion(LearningRateOptimizer):
    """Steps by the sign of a mixture of the gradient and its moving average `m`.

    It subtracts `rate·(sign(β₁·m + (1 − β₁)·g) + wdecay·w)`, and then `m = β₂·m + (1 − β₂)·g`.
    """

    _decays = _squares_gradients = True
    _checks = _adding(LearningRateOptimizer, beta_1=fraction, beta_2=fraction, wdecay=not_negative)

    def __init__(
        self,
        learning_rate: Rate = 1e-4,
        beta_1: float = 0.9,
        beta_2: float = 0.99,
        wdecay: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta_1, self.beta_2 = beta_1, beta_2
        self.wdecay = wdecay

    def _descend(self, step: Step) -> ng.Op:
        def toward(beta: float, mean: ng.Op) -> ng.Op:
            return beta * mean + step.gradient.times(1 - beta)

        change = step.along(ng.sign(toward(self.beta_1, step.previous("mean"))))
        step.advance("mean", lambda old: toward(self.beta_2, old))
        return step.weight - _with_decay(change, self.wdecay, step)


def _with_decay(change: ng.Op, wdecay: float, step: Step) -> ng.Op:
    return change + product(wdecay, step.rate, step.weight) if wdecay else change


class Muon(AdamW):
    """Steps along a matrix's momentum after making that nearly orthogonal, as `torch.optim.Muon`.

    A matrix is a real variable with two axes, the rows first; or a layer's weight whose
    output axes come first. Everything else gets `AdamW`, with `options` such as `beta_1`. So does
    a table that `sparse=True` updates by rows. The five Newton-Schulz steps are in float32, where
    PyTorch's are in bfloat16.
    """

    _COEFFICIENTS, _STEPS, _LEAST_NORM = (3.4445, -4.775, 2.0315), 5, 1e-7
    _checks = _adding(AdamW, momentum_coef=fraction, nesterov=flag)

    def __init__(
        self,
        learning_rate: Rate = 1e-3,
        wdecay: float = 0.1,
        momentum_coef: float = 0.95,
        nesterov: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, wdecay=wdecay, **options)
        self.momentum_coef, self.nesterov = momentum_coef, nesterov

    def _change(self, step: Step) -> ng.Op:
        axes = step.variable.axes
        if (member := getattr(step.variable, "member", None)) is not None:
            axes = member.axes
        rows = ng.Axes(list(itertools.takewhile(is_shadow_axis, axes))) or axes[:1]
        is_matrix = len(axes) == 2 or (len(rows) < len(axes) and is_shadow_axis(rows[0]))
        if not is_matrix or not axes.size or is_complex(step.variable.dtype):
            return super()._change(step)
        if step.is_sparse:
            change = super()._change(step)
            _take_over_momentum(step)
            return change

        def toward(mean: ng.Op) -> ng.Op:
            return self.momentum_coef * mean + step.gradient.times(1 - self.momentum_coef)

        mean, columns = step.advance("velocity", toward), axes - rows or axes[1:]
        rows = axes - columns
        ratio = math.prod(rows.lengths) / math.prod(columns.lengths)
        sides = (columns, rows) if ratio > 1 else (rows, columns)
        direction = self._orthogonal(toward(mean) if self.nesterov else mean, *sides)
        return _with_decay(step.along(direction, math.sqrt(max(ratio, 1))), self.wdecay, step)

    def _orthogonal(self, x: ng.Op, short: ng.Axes, long: ng.Axes) -> ng.Op:
        order, (a, b, c) = x.axes, self._COEFFICIENTS
        norm = ng.sqrt(ng.sum(ng.square(x), over=short + long))
        x, others = x / ng.maximum(norm, self._LEAST_NORM), {axis: axis.alias() for axis in short}
        inner, second = {axis: axis.alias() for axis in short}, list(others.values())
        for _ in range(self._STEPS):
            twin = ng.rename(x, others)
            gram = ng.dot(x, twin, over=long)
            left = ng.rename(gram, dict(zip(second, inner.values(), strict=True)))
            square = ng.dot(left, ng.rename(gram, inner), over=list(inner.values()))
            x = ng.axes_with_order(a * x + ng.dot(b * gram + c * square, twin, over=second), order)
        return x


def _take_over_momentum(step: Step) -> None:
    """An older checkpoint may hold the matrix rule's state for a table: an average of `g` too."""
    mean, square = (step.state.of_variable(step.variable, x, 0) for x in ("mean", "mean_square"))
    mean.metadata["formerly"] = "velocity"
    square.metadata["if_missing"] = 0
    step.state.counter(step.variable).metadata["if_missing"] = 0
