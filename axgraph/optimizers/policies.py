"""Learning-rate policies: each gives the factor on `base_lr` at iteration `i`, a scalar op."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import axgraph as ng
from axgraph.errors import report
from axgraph.graph.dtypes import default_float
from axgraph.optimizers.scalars import product, setting


def _real(i: ng.Op) -> ng.Op:
    return ng.cast(i, default_float())


def _powers(gamma: Any, n: ng.Op) -> ng.Op:
    """`gamma**n`. Rounding a gamma close to 1 to float32 would be amplified n times."""
    gamma = setting("gamma", gamma, least=0)
    return ng.exp(_real(n) * math.log(gamma)) if gamma else ng.equal(n, 0)


def _exp(i: ng.Op, gamma: Any) -> ng.Op:
    return _powers(gamma, i)


def _step(i: ng.Op, gamma: Any, step: Any) -> ng.Op:
    step = setting("step", step, least=0, exclude="least")
    return _powers(gamma, i // (int(step) if step.is_integer() else step))


def _schedule(i: ng.Op, gamma: Any, schedule: Any) -> ng.Op | float:
    starts = [setting("an entry of schedule", entry) for entry in np.ravel(schedule)]
    gammas = [gamma] * len(starts) if np.ndim(gamma) == 0 else list(gamma)
    if len(gammas) != len(starts):
        problem = f"gamma has {len(gammas)} entries, but schedule has {len(starts)}"
        raise ValueError(report(problem, remedy="Give one gamma, or one for each entry."))
    factors = [
        ng.where(i >= (int(start) if start.is_integer() else start), setting("gamma", each), 1.0)
        for start, each in zip(starts, gammas, strict=True)
    ]
    return product(*factors)


def _inv(i: ng.Op, gamma: Any, power: Any) -> ng.Op:
    return (1 + setting("gamma", gamma) * _real(i)) ** -setting("power", power)


def _poly(i: ng.Op, max_iter: Any, power: Any) -> ng.Op:
    max_iter = setting("max_iter", max_iter, least=0, exclude="least")
    return (ng.maximum(max_iter - _real(i), 0) / max_iter) ** setting("power", power)


def _sigmoid(i: ng.Op, gamma: Any, step_size: Any) -> ng.Op:
    return ng.sigmoid(setting("gamma", gamma) * (_real(i) - setting("step_size", step_size)))


def _cosine(i: ng.Op, max_iter: Any, warmup: Any = 0) -> ng.Op:
    warmup = setting("warmup", warmup, least=0)
    max_iter = setting("max_iter", max_iter, least=warmup, exclude="least")
    i = _real(i)
    left = ng.maximum(max_iter - i, 0) / (max_iter - warmup)
    falling = ng.square(ng.sin(left * (math.pi / 2)))  # ½(1 + cos), but accurate near its end
    return ng.where(i < warmup, i / warmup, falling) if warmup else falling


_FACTORS: dict[str, Callable[..., Any]] = {
    "exp": _exp,
    "step": _step,
    "schedule": _schedule,
    "inv": _inv,
    "poly": _poly,
    "sigmoid": _sigmoid,
    "cosine": _cosine,
}


def policy_rate(policy: Mapping[str, Any], iteration: Callable[[], ng.Op]) -> Any:
    """The rate that `policy` describes. `iteration` is called only if the rate depends on it."""
    name = policy.get("name")
    if name == "provided":
        return _checked(policy, ["lr_placeholder"])["lr_placeholder"]
    if name == "fixed":
        return _checked(policy, ["base_lr"])["base_lr"]
    if name not in _FACTORS:
        remedy = f"Set 'name' to one of {', '.join(sorted(['fixed', 'provided', *_FACTORS]))}."
        error = ValueError if name is None else NotImplementedError
        raise error(report(f"there is no learning-rate policy {name!r}", remedy=remedy))

    _, *parameters = inspect.signature(_FACTORS[name]).parameters.values()
    _checked(policy, ["base_lr", *(p.name for p in parameters if p.default is p.empty)])
    given = {p.name: policy[p.name] for p in parameters if p.name in policy}
    return setting("base_lr", policy["base_lr"]) * _FACTORS[name](iteration(), **given)


def _checked(policy: Mapping[str, Any], required: list[str]) -> Mapping[str, Any]:
    if missing := [key for key in required if key not in policy]:
        problem = f"the learning-rate policy {policy['name']!r} lacks {', '.join(missing)}"
        raise ValueError(report(problem, remedy=f"It needs the keys {', '.join(required)}."))
    return policy
