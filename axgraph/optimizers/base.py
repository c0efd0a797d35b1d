"""What all optimizers share: the rate, the gradients, the clips, state and the final writes."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import nullcontext
from functools import partial
from numbers import Integral
from typing import Any, Self, TypeAlias

import numpy as np

import axgraph as ng
from axgraph.autodiff.deriv import differentiable_sources
from axgraph.errors import report, warn
from axgraph.graph.context import CONTEXT
from axgraph.graph.dtypes import is_float, working
from axgraph.graph.names import NameScope
from axgraph.graph.roles import check_features
from axgraph.ops.conversion import constant_beside, promoted
from axgraph.ops.shape import broadcast_for
from axgraph.optimizers.clipping import half_factor, root_of_norm
from axgraph.optimizers.groups import Group, checked_groups, chosen, listed, settings_of
from axgraph.optimizers.lookups import Lookups, Rows
from axgraph.optimizers.policies import policy_rate
from axgraph.optimizers.scalars import (
    Gradient,
    Scalar,
    in_dtype,
    product,
    scalar_op,
    setting,
    unquantised,
)
from axgraph.optimizers.state import State, Step, Writes
from axgraph.pickling import Portable

Rate: TypeAlias = "float | ng.Op | Mapping[str, Any] | Callable[[ng.Op], Any]"


class LearningRateOptimizer(Portable):
    """The base of every optimizer. By itself it is plain gradient descent.

    Args:
        learning_rate: A number, a scalar op, a function from the iteration (an op) to the rate, or
            a policy: a dict with `name`, `base_lr` and that policy's keys.
        iteration: A number or scalar op for the policy to use, in place of the optimizer's own
            count of the updates that it has made.
        gradient_clip_norm: Shrink the step where the joint L2 norm of all gradients exceeds this.
            The averages of an adaptive rule still see the whole gradients.
        gradient_clip_value: Limit each element of a gradient to ± this.
        weight_clip_value: Limit each element of an updated variable to ± this.
        clip_norm: Scale the gradients down to this joint L2 norm, if theirs is larger, before the
            other clips and the rule see them.
        stochastic_round: Round each new 16-bit weight up or down at random, so that steps too small
            for its dtype still count on average. The state and the arithmetic are float32 anyway.
        accumulate: Update only at every so many calls, with the mean of their gradients.
        groups: Dicts that give some `variables` their own `learning_rate` or `wdecay`. Those are
            layers, ops, lists of either, or a function that says whether a variable belongs.
        sparse: Of a table that is only looked up, leave the rows that were not used as they are,
            with their momentum and averages.
        name: The name scope of its ops; by default the class's name.

    Attributes:
        lrate: The scalar op that gives the rate.
    """

    # An adaptive rule divides by the root of squares, most of which would round to 0 in flex.
    _squares_gradients = False
    _copies_functions = False
    _scope: NameScope
    _members: ng.Axes
    accumulate: int
    sparse: bool
    stochastic_round: bool
    clip_norm: float | None
    gradient_clip_norm: float | None
    gradient_clip_value: float | None
    weight_clip_value: float | None
    _decays = False  # whether it has the setting `wdecay`

    def __init__(
        self,
        learning_rate: Rate,
        iteration: float | ng.Op | None = None,
        gradient_clip_norm: float | None = None,
        gradient_clip_value: float | None = None,
        weight_clip_value: float | None = None,
        *,
        clip_norm: float | None = None,
        stochastic_round: bool = False,
        accumulate: int = 1,
        groups: Iterable[Mapping[str, Any]] = (),
        sparse: bool = False,
        name: str | None = None,
    ) -> None:
        if not isinstance(accumulate, Integral) or accumulate < 1:
            problem = f"accumulate must be a whole number from 1 up, not {accumulate!r}"
            raise ValueError(report(problem))
        self.accumulate, self.sparse = int(accumulate), bool(sparse)
        self.stochastic_round = bool(stochastic_round)
        self.clip_norm = _clip("clip_norm", clip_norm)
        self.gradient_clip_norm = _clip("gradient_clip_norm", gradient_clip_norm)
        self.gradient_clip_value = _clip("gradient_clip_value", gradient_clip_value)
        self.weight_clip_value = _clip("weight_clip_value", weight_clip_value)
        if self._squares_gradients and self.gradient_clip_norm is not None:
            warn(
                UserWarning,
                f"{type(self).__name__}: gradient_clip_norm shrinks only the step, so a huge "
                "gradient still enters the averages and distorts the steps after it",
                remedy=f"To clip the gradients, give clip_norm={gradient_clip_norm} in its place.",
            )
        self._states: dict[frozenset[ng.Op], State] = {}
        self._count: ng.Op | None = None  # a read of the updates so far, if a rate needs them
        self._members = CONTEXT.get().members
        with (
            ng.name_scope(type(self).__name__ if name is None else name) as self._scope,
            unquantised(),
        ):
            self.name = self._scope.name
            given = self._given_rate(learning_rate, iteration)
            self._rate: Scalar = _checked_rate(given)
            self.lrate = given if isinstance(given, ng.Op) else ng.constant(self._rate)

            def own_rate(rate: Any) -> Scalar:
                return _checked_rate(self._given_rate(rate, iteration))

            checks: dict[str, Any] = {"learning_rate": own_rate}
            if self._decays:
                checks["wdecay"] = partial(setting, "wdecay", least=0)
            self._groups: list[Group] = checked_groups(() if groups is None else groups, checks)

    def _given_rate(self, rate: Any, iteration: float | ng.Op | None) -> Any:
        if isinstance(rate, Mapping):
            return policy_rate(rate, lambda: self._iteration(iteration))
        return rate(self._iteration(iteration)) if callable(rate) else rate

    def _iteration(self, given: float | ng.Op | None) -> ng.Op:
        """The iteration as an int64 or float scalar, which can be subtracted from safely."""
        if given is None:
            if self._count is None:
                count = ng.persistent_tensor(
                    (), np.int64, name="iteration", metadata={"state_of": None}
                )
                self._count = ng.value_of(count)
            return self._count
        if isinstance(given, ng.Op):
            i = scalar_op("iteration", given)
            return i if is_float(i.dtype) else ng.cast(i, np.int64)
        if isinstance(given, Integral):
            return ng.constant(given, dtype=np.int64)
        return ng.constant(setting("iteration", given))

    def __call__(
        self, cost: ng.Op, variables: Iterable[ng.Op] | None = None, subgraph: Any = None
    ) -> ng.Op:
        """An op, of value 0, that makes one update whenever a computation reaches it.

        It descends the sum of `cost`, divided by the length of its batch axis if it has one.
        `variables`, or the variables of the layer `subgraph`, restrict what is updated. Calls that
        update the same variables share their state, such as momentum. A variable that has no
        differentiable path to `cost`, as behind `stop_gradient`, is left alone.
        """
        variables = chosen(cost, variables, subgraph)
        if not variables:
            warnings.warn("the cost depends on no variable to update", stacklevel=2)
        summed = [axis for axis in cost.axes - CONTEXT.get().members if axis.length != 1]
        check_features(type(self).__name__, summed, ["batch"])
        with ng.name_scope(self._scope):
            cost = ng.value_of(cost)
            sums = ng.deriv(ng.sum(cost, out_axes=()), variables) if variables else []
            per_sample: Scalar = 1.0
            if variables and cost.axes.batch_axes():
                widest = max((working(x.dtype) for x in sums), key=lambda dtype: dtype.itemsize)
                with unquantised():
                    per_sample = 1 / ng.maximum(ng.cast(ng.batch_size(cost), widest), 1)
            gradients = dict(zip(variables, sums, strict=True))
            update = self._update(gradients, per_sample, differentiable_sources(cost))
            # The cost comes first, so that it keeps its value from before the update.
            return ng.sequential([cost, update, 0])

    def apply(self, gradients: Mapping[ng.Op, Any]) -> ng.Op:
        """As a call, for gradients of your own: `{variable: gradient}`. Nothing divides them."""
        if not isinstance(gradients, Mapping):
            raise ValueError(report(f"apply: expected {{variable: gradient}}, not {gradients!r}"))
        with ng.name_scope(self._scope):
            given = {
                w: _gradient_of(w, gradients[w]) for w in listed(list(gradients)) if not w.is_frozen
            }
            return ng.sequential([self._update(given, 1.0, given), 0])

    def _update(
        self, sums: dict[ng.Op, ng.Op], per_sample: Scalar, reached: Container[ng.Op]
    ) -> ng.Op:
        """The gradients are `sums` times `per_sample`. Only the variables it `reached` change."""
        state, effects = self._states.setdefault(frozenset(sums), State()), Writes()
        writes, unmade = Writes(self._is_due(sums, state, effects)), Writes()
        used: dict[ng.Op, Any] = {}
        for variable, total in sums.items():
            sums[variable] = total = ng.cast(total, working(total.dtype))
            if self.sparse and (lookups := Lookups.behind(total)):
                rows = lookups.rows(total.dtype) if writes.is_due is None else None
                used[variable] = rows or lookups.used()
                sums[variable] = rows.totals if rows else total
        if writes.is_due is not None:
            for variable, total in sums.items():
                total = Gradient(total, in_dtype(per_sample, total.dtype)).times()
                sums[variable] = _gathered(
                    variable, "gradient_sum", total, state, writes.is_due, effects
                )
                if variable in used:
                    used[variable] = _gathered(
                        variable, "uses", used[variable], state, writes.is_due, effects
                    )
            per_sample = 1 / self.accumulate
        with unquantised():
            halves = self._half_factors(sums, per_sample)

        for variable, settings in settings_of(list(sums), self._groups).items():
            rule, total, part = self._with(settings, variable), sums[variable], used.get(variable)
            precision = unquantised() if self._squares_gradients else nullcontext()
            with precision, ng.metadata(**variable.metadata):
                factor, half_clip, half_shrink, rate = (
                    in_dtype(x, total.dtype) for x in (per_sample, *halves[variable], rule._rate)
                )
                gradient = Gradient(
                    part.repeated(total) if isinstance(part, Rows) else total, factor
                )
                gradient = gradient.times_twice(half_clip)
                if (limit := self.gradient_clip_value) is not None:
                    gradient = Gradient(ng.clip(gradient.times(), -limit, limit), 1.0)
                own = writes if variable in reached else unmade
                step = Step(variable, gradient, rate, half_shrink, state, own, part)
                weight = rule._descend(step)
                if (limit := self.weight_clip_value) is not None:
                    weight = ng.clip(weight, -limit, limit)
                step.write(
                    variable, ng.cast(weight, variable.dtype, stochastic=self.stochastic_round)
                )
        if self._count is not None:
            with unquantised():
                writes.add(self._count.tensor, self._count + 1)
        # Checkpoints hold state for every chosen variable, so an idle one's stays in the graph.
        return ng.doall([*writes.ops.values(), *effects.ops.values(), *unmade.ops])

    def _is_due(self, variables: Iterable[ng.Op], state: State, effects: Writes) -> ng.Op | None:
        if self.accumulate == 1 or not variables:
            return None
        stored = state.counter(next(iter(variables)), "calls")
        calls = stored + 1
        is_due = ng.greater_equal(calls, self.accumulate, dtype=bool)
        effects.add(stored, ng.where(is_due, 0, calls))
        return is_due

    def _with(self, settings: Mapping[str, Any], variable: ng.Op) -> Self:
        """This optimizer, as a variable's groups change it."""
        rule = copy.copy(self) if settings else self
        for key, value in settings.items():
            setattr(rule, "_rate" if key == "learning_rate" else key, value)
        if isinstance(rule._rate, ng.Op) and rule._rate.axes - variable.axes:
            problem = f"the learning rate has the axes {rule._rate.axes}, but {variable!r} has not"
            raise ValueError(report(problem, remedy="Give that variable a rate through groups=."))
        return rule

    def _half_factors(
        self, sums: Mapping[ng.Op, ng.Op], per_sample: Scalar
    ) -> dict[ng.Op, tuple[Scalar, Scalar]]:
        """The square roots of the factors from `clip_norm` and from `gradient_clip_norm`.

        Each member of an ensemble has a norm of its own, and what they share has another.
        """
        if self.clip_norm is None and self.gradient_clip_norm is None:
            return dict.fromkeys(sums, (1.0, 1.0))
        members = self._members | CONTEXT.get().members
        found: dict[ng.Op, tuple[Scalar, Scalar]] = {}
        for kept in dict.fromkeys(members & variable.axes for variable in sums):
            own = [variable for variable in sums if members & variable.axes == kept]
            root = root_of_norm([sums[variable] for variable in own], per_sample, kept)
            clip: Scalar = 1.0 if self.clip_norm is None else half_factor(root, self.clip_norm)
            shrink: Scalar = 1.0
            if self.gradient_clip_norm is not None:
                shrink = half_factor(product(clip, root), self.gradient_clip_norm)
            found |= dict.fromkeys(own, (clip, shrink))
        return found

    def _descend(self, step: Step) -> ng.Op:
        """The new weight, before it is clipped and rounded."""
        return step.weight - step.along(step.gradient)


def _clip(name: str, limit: float | None) -> float | None:
    if limit is None or limit == math.inf:
        return None
    return setting(name, limit, least=0, exclude="least")


def _checked_rate(rate: Any) -> Scalar:
    if isinstance(rate, ng.Op):
        return scalar_op("learning_rate", rate)
    return setting("learning_rate", rate)


def _gradient_of(variable: ng.Op, given: Any) -> ng.Op:
    dtype = working(variable.dtype)
    if not isinstance(given, ng.Op):
        given = constant_beside("apply", given, dtype, [variable])
    return broadcast_for("apply", ng.value_of(promoted(given, dtype)), variable.axes)


def _gathered(
    variable: ng.Op, role: str, more: ng.Op, state: State, is_due: ng.Op, effects: Writes
) -> ng.Op:
    """The sum of `more` over the calls since the last update, this one included."""
    stored = state.of_variable(variable, role, 0.0, variable.axes & more.axes)
    with unquantised():
        total = ng.axes_with_order(stored + more, stored.axes)
        effects.add(stored, ng.where(is_due, 0, total))
    return total
