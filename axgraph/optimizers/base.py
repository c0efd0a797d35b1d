"""What all optimizers share: the rate, the gradients, the clips, state and the final writes."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import nullcontext
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

import axgraph as ng
from axgraph.autodiff.deriv import differentiable_sources
from axgraph.errors import report
from axgraph.graph.context import CONTEXT
from axgraph.graph.dtypes import is_complex, is_float, real_dtype, working
from axgraph.graph.floats import prefers_floats
from axgraph.graph.names import NameScope
from axgraph.graph.roles import check_features
from axgraph.ops.complex import as_real
from axgraph.ops.conversion import constant_beside, promoted
from axgraph.ops.shape import broadcast_for
from axgraph.optimizers.accumulation import Accumulation, samples_in
from axgraph.optimizers.clipping import half_factor, root_of_norm
from axgraph.optimizers.groups import Group, checked_groups, chosen, listed, settings_of
from axgraph.optimizers.lookups import Lookups, Rows
from axgraph.optimizers.policies import policy_rate
from axgraph.optimizers.scalars import (
    Gradient,
    Scalar,
    in_dtype,
    not_negative,
    scalar_op,
    setting,
)
from axgraph.optimizers.settings import Check, Settings, as_given, flag
from axgraph.optimizers.state import State, Step, Writes
from axgraph.support.habits import lacking

Rate: TypeAlias = "float | ng.Op | Mapping[str, Any] | Callable[[ng.Op], Any]"


def _clip(name: str, limit: float | None) -> float | None:
    if limit is None or limit == math.inf:
        return None
    return setting(name, limit, least=0, exclude="least")


def _period(name: str, calls: Any) -> int:
    if not isinstance(calls, Integral) or calls < 1:
        raise ValueError(report(f"{name} must be a whole number from 1 up, not {calls!r}"))
    return int(calls)


_TO_STEP = "optimizer(loss) is the update. Each call of a computation that has it takes a step."


@lacking("an optimizer", {"step zero_grad": _TO_STEP})
class LearningRateOptimizer(Settings):
    """The base of every optimizer. By itself it is plain gradient descent.

    A complex variable is trained as two real ones, as in PyTorch.

    Its settings are attributes. Assigning to one takes effect until it has built an update, and
    raises `AttributeError` from then on.

    Args:
        learning_rate: A number, a scalar op, a function from the iteration (an op) to the rate, or
            a policy: a dict with `name`, `base_lr` and that policy's keys.
        iteration: A number or scalar op for the policy to use, in place of the optimizer's own
            count of the updates that it has made.
        gradient_clip_norm: nGraph's spelling of `clip_norm`.
        gradient_clip_value: Limit each element of a gradient to ± this.
        weight_clip_value: Limit each element of an updated variable to ± this.
        clip_norm: Scale the gradients down to this joint L2 norm, if theirs is larger, before the
            other clips and the rule see them.
        stochastic_round: Round each new 16-bit weight up or down at random, and keep no float32
            copy of it. Steps that are too small for its dtype then count only on average.
        accumulate: Update only at every so many calls, with the mean gradient of all their samples.
        groups: Dicts that give some `variables` their own `learning_rate` or `wdecay`. Those are
            layers, ops, lists of either, or a function that says whether a variable belongs.
        sparse: Of a table that is only looked up, leave the rows that were not used as they are,
            with their momentum and averages.
        name: The name scope of its ops; by default the class's name.
    """

    # An adaptive rule divides by the root of squares, most of which would be quantised to 0.
    _squares_gradients = False
    _checks: ClassVar[Mapping[str, Check]] = {
        "learning_rate": as_given,
        "lrate": as_given,
        "clip_norm": _clip,
        "gradient_clip_norm": _clip,
        "gradient_clip_value": _clip,
        "weight_clip_value": _clip,
        "stochastic_round": flag,
        "accumulate": _period,
        "sparse": flag,
    }
    _remedy = (
        "Set it before the optimizer is called. For a rate that changes, give learning_rate= a\n"
        "schedule, or a scalar persistent tensor and change that with transformer.set_value."
    )
    _decays = False  # whether it has the setting `wdecay`
    _scope: NameScope
    _members: ng.Axes
    _rate: Scalar
    _lrate: ng.Op
    _rate_is_read = False
    accumulate: int
    sparse: bool
    stochastic_round: bool
    clip_norm: float | None
    gradient_clip_value: float | None
    weight_clip_value: float | None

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
        self.accumulate, self.sparse, self.stochastic_round = accumulate, sparse, stochastic_round
        norms = _clip("clip_norm", clip_norm), _clip("gradient_clip_norm", gradient_clip_norm)
        self.clip_norm = min((norm for norm in norms if norm is not None), default=None)
        self.gradient_clip_value, self.weight_clip_value = gradient_clip_value, weight_clip_value
        self._states: dict[frozenset[ng.Op], State] = {}
        self._count: ng.Op | None = None  # a read of the updates so far, if a rate needs them
        self._members, self._given_iteration = CONTEXT.get().members, iteration
        with (
            ng.name_scope(type(self).__name__ if name is None else name) as self._scope,
            prefers_floats(),
        ):
            vars(self)["name"] = self._scope.name
            self._set_rate(learning_rate)
            checks: dict[str, Any] = {"learning_rate": lambda x: _checked_rate(self._given_rate(x))}
            if self._decays:
                checks["wdecay"] = partial(not_negative, "wdecay")
            self._groups: list[Group] = checked_groups(() if groups is None else groups, checks)

    @property
    def learning_rate(self) -> Rate:
        """As it was given."""
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Rate) -> None:
        if not hasattr(self, "_scope"):  # a subclass notes it before it calls `__init__`
            self._learning_rate = rate
        elif not self._is_fixed and rate is not self._learning_rate:
            if self._rate_is_read:
                raise self._too_late("learning_rate")
            with ng.name_scope(self._scope), prefers_floats():
                self._set_rate(rate)

    @property
    def lrate(self) -> ng.Op:
        """The scalar op that gives the rate."""
        self._rate_is_read = True
        return self._lrate

    @lrate.setter
    def lrate(self, rate: Rate) -> None:
        self.learning_rate = rate

    @property
    def gradient_clip_norm(self) -> float | None:
        """nGraph's spelling of `clip_norm`."""
        return self.clip_norm

    @gradient_clip_norm.setter
    def gradient_clip_norm(self, limit: float | None) -> None:
        self.clip_norm = limit

    def _set_rate(self, rate: Rate) -> None:
        given = self._given_rate(rate)
        self._rate, self._learning_rate = _checked_rate(given), rate
        self._lrate = (
            given if isinstance(given, ng.Op) else ng.constant(setting("learning_rate", given))
        )

    def _given_rate(self, rate: Any) -> Any:
        if isinstance(rate, Mapping):
            return policy_rate(rate, self._iteration)
        return rate(self._iteration()) if callable(rate) else rate

    def _iteration(self) -> ng.Op:
        """The iteration as an int64 or float scalar, which can be subtracted from safely."""
        given = self._given_iteration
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
            problem = f"{type(self).__name__}: the cost depends on no variable to update"
            raise ValueError(report(problem, remedy="Unfreeze or choose variables that it uses."))
        summed = [axis for axis in cost.axes - CONTEXT.get().members if axis.length != 1]
        check_features(type(self).__name__, summed, ["batch"])
        with ng.name_scope(self._scope):
            cost = ng.value_of(cost)
            sums = ng.deriv(ng.sum(cost, out_axes=()), variables)
            per_sample: Scalar = 1.0
            if cost.axes.batch_axes():
                widest = max((real_dtype(working(x.dtype)) for x in sums), key=lambda d: d.itemsize)
                with prefers_floats():
                    per_sample = 1 / ng.maximum(ng.cast(ng.batch_size(cost), widest), 1)
            gradients = dict(zip(variables, sums, strict=True))
            with prefers_floats():
                samples = samples_in(cost) if self.accumulate > 1 else 1.0
            with self._building():
                update = self._update(gradients, differentiable_sources(cost), per_sample, samples)
            # The cost comes first, so that it keeps its value from before the update.
            return ng.sequential([cost, update, 0])

    def apply(self, gradients: Mapping[ng.Op, Any]) -> ng.Op:
        """As a call, for gradients of your own: `{variable: gradient}`. Nothing divides them."""
        if not isinstance(gradients, Mapping):
            raise ValueError(report(f"apply: expected {{variable: gradient}}, not {gradients!r}"))
        with ng.name_scope(self._scope), self._building():
            given = {
                w: _gradient_of(w, gradients[w]) for w in listed(list(gradients)) if not w.is_frozen
            }
            return ng.sequential([self._update(given, given), 0])

    def _update(
        self,
        sums: dict[ng.Op, ng.Op],
        reached: Container[ng.Op],
        per_sample: Scalar = 1.0,
        samples: Scalar = 1.0,
    ) -> ng.Op:
        """The gradients are `sums` times `per_sample`: means over so many `samples`.

        Only the variables that the cost has `reached` change.
        """
        state, effects = self._states.setdefault(frozenset(sums), State(sums)), Writes()
        sums = {w: ng.cast(total, working(total.dtype)) for w, total in sums.items()}
        tables = {w: x for w in sums if self.sparse and (x := Lookups.behind(sums[w]))}
        sums = {w: as_real(total) for w, total in sums.items()}
        used: dict[ng.Op, Any]
        if self.accumulate > 1 and sums:
            calls = Accumulation(self.accumulate, list(sums), samples, state, effects)
            sums = {w: calls.gradient_sum(w, total, per_sample) for w, total in sums.items()}
            used = {w: calls.uses(w, lookups.used()) for w, lookups in tables.items()}
            writes, per_sample = Writes(calls.is_due), 1 / self.accumulate
        else:
            used = {
                w: (not is_complex(w.dtype) and x.rows(sums[w].dtype)) or x.used()
                for w, x in tables.items()
            }
            writes = Writes()
        totals = sums | {w: part.totals for w, part in used.items() if isinstance(part, Rows)}
        with prefers_floats():
            halves = self._half_factors(totals, per_sample)

        unmade = Writes()
        for w, settings in settings_of(list(sums), self._groups).items():
            own = writes if w in reached else unmade
            build = partial(
                self._with(settings, w)._add_update, w, per_sample, halves[w], state, own
            )
            if build(totals[w], used.get(w)).needs_whole_table():
                build(sums[w], tables[w].used())  # its writes take the place of the first's
        if self._count is not None:
            with prefers_floats():
                writes.add(self._count.tensor, self._count + 1)
        # Checkpoints hold state for every chosen variable, so an idle one's stays in the graph.
        return ng.doall([*writes.ops.values(), *effects.ops.values(), *unmade.ops])

    def _add_update(
        self,
        variable: ng.Op,
        per_sample: Scalar,
        half_clip: Scalar,
        state: State,
        writes: Writes,
        total: ng.Op,
        used: Rows | ng.Op | None,
    ) -> Step:
        """Add one variable's update to `writes`."""
        precision = prefers_floats() if self._squares_gradients else nullcontext()
        with precision, ng.metadata(**{**variable.metadata, "updating": variable.given_name}):
            with ng.metadata(update_factor=True):
                factor, half_clip, rate = (
                    in_dtype(x, total.dtype) for x in (per_sample, half_clip, self._rate)
                )
            total = used.repeated(total) if isinstance(used, Rows) else total
            gradient = Gradient(total, factor).times_twice(half_clip)
            if (limit := self.gradient_clip_value) is not None:
                gradient = Gradient(ng.clip(gradient.times(), -limit, limit), 1.0)
            step = Step(variable, gradient, rate, state, writes, used, self.stochastic_round)
            weight = self._descend(step)
            if (limit := self.weight_clip_value) is not None:
                weight = ng.clip(weight, -limit, limit)
            step.finish(weight)
        return step

    def _with(self, settings: Mapping[str, Any], variable: ng.Op) -> Self:
        """This optimizer, as a variable's groups change it."""
        rule = copy.copy(self) if settings else self
        for key, value in settings.items():
            setattr(rule, "_rate" if key == "learning_rate" else key, value)
        if isinstance(rule._rate, ng.Op) and rule._rate.axes - variable.axes:
            problem = f"the learning rate has the axes {rule._rate.axes}, but {variable!r} has not"
            raise ValueError(report(problem, remedy="Give that variable a rate through groups=."))
        return rule

    def _half_factors(self, sums: Mapping[ng.Op, ng.Op], per_sample: Scalar) -> dict[ng.Op, Scalar]:
        """The square root of the factor from `clip_norm`, for each variable.

        Each member of an ensemble has a norm of its own, and what they share has another.
        """
        if self.clip_norm is None:
            return dict.fromkeys(sums, 1.0)
        members = self._members | CONTEXT.get().members
        found: dict[ng.Op, Scalar] = {}
        for kept in dict.fromkeys(members & variable.axes for variable in sums):
            own = [variable for variable in sums if members & variable.axes == kept]
            root = root_of_norm([sums[variable] for variable in own], per_sample, kept)
            found |= dict.fromkeys(own, half_factor(root, self.clip_norm))
        return found

    def _descend(self, step: Step) -> ng.Op:
        """The new weight, before it is clipped and rounded."""
        return step.weight - step.along(step.gradient)


def _checked_rate(rate: Any) -> Scalar:
    if isinstance(rate, ng.Op):
        return scalar_op("learning_rate", rate)
    return setting("learning_rate", rate)


def _gradient_of(variable: ng.Op, given: Any) -> ng.Op:
    dtype = working(variable.dtype)
    if not isinstance(given, ng.Op):
        given = constant_beside("apply", given, dtype, [variable])
    return broadcast_for("apply", ng.value_of(promoted(given, dtype)), variable.axes)
