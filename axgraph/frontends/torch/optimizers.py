"""PyTorch's optimizers, by the formulas of its manual, with the state that they keep.

What may change from step to step, such as the rate, is worked out in Python and fed.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

import axgraph as ng
from axgraph import Op

Group: TypeAlias = Mapping[str, Any]
Ops: TypeAlias = dict[str, Op]


class Rule(ABC):
    """One kind of optimizer.

    Attributes:
        switches: The settings whose truth changes the formula, and so calls for another plan.
    """

    switches: tuple[str, ...]

    @abstractmethod
    def state(self, group: Group) -> list[str]:
        """The names of the tensors that it keeps for a parameter."""

    def start(self, name: str, parameter: Tensor, group: Group, defaults: Group) -> Tensor:
        if name == "step":
            is_wide = torch.get_default_dtype() == torch.float64 and not group.get("fused")
            return torch.zeros((), dtype=torch.float64 if is_wide else torch.float32, device="cpu")
        return torch.zeros_like(parameter)

    def age(self, state: Mapping[str, Any]) -> float:
        """How many steps a parameter has taken, as far as the formula cares."""
        return state["step"].item() if "step" in state else 0

    @abstractmethod
    def numbers(self, group: Group, age: float) -> dict[str, float]: ...

    @abstractmethod
    def update(self, group: Group, n: Ops, w: Op, g: Op, state: Ops) -> Op:
        """The new weights, from the `numbers` and the gradient. It also renews `state`."""


def _penalised(group: Group, n: Ops, w: Op, g: Op) -> Op:
    return g + n["weight_decay"] * w if group["weight_decay"] else g


def _settings(group: Group, *names: str) -> dict[str, float]:
    return {name: float(group[name]) for name in names}


class _SGD(Rule):
    switches = ("weight_decay", "momentum", "nesterov")

    def state(self, group: Group) -> list[str]:
        return ["momentum_buffer"] if group["momentum"] else []

    def age(self, state: Mapping[str, Any]) -> float:
        return state.get("momentum_buffer") is not None

    def numbers(self, group: Group, age: float) -> dict[str, float]:
        share = 1 - group["dampening"] if age else 1
        return {**_settings(group, "lr", "weight_decay", "momentum"), "share": share}

    def update(self, group: Group, n: Ops, w: Op, g: Op, state: Ops) -> Op:
        g = _penalised(group, n, w, g)
        if group["momentum"]:
            velocity = n["momentum"] * state["momentum_buffer"] + n["share"] * g
            state["momentum_buffer"] = velocity
            g = g + n["momentum"] * velocity if group["nesterov"] else velocity
        return w - n["lr"] * g


class _Adam(Rule):
    switches = ("weight_decay", "decoupled_weight_decay", "amsgrad")

    def state(self, group: Group) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(group["amsgrad"])]

    def numbers(self, group: Group, age: float) -> dict[str, float]:
        rate, (first, second) = float(group["lr"]), map(float, group["betas"])
        return {
            **_settings(group, "weight_decay", "eps"),
            "shrink": 1 - rate * group["weight_decay"],
            "share": 1 - first,
            "kept_square": second,
            "square_share": 1 - second,
            "step_size": rate / (1 - first ** (age + 1)),
            "correction": 1 / math.sqrt(1 - second ** (age + 1)),
        }

    def update(self, group: Group, n: Ops, w: Op, g: Op, state: Ops) -> Op:
        if not group["decoupled_weight_decay"]:
            g = _penalised(group, n, w, g)
        elif group["weight_decay"]:
            w = w * n["shrink"]
        mean = state["exp_avg"] = state["exp_avg"] + n["share"] * (g - state["exp_avg"])
        square = n["kept_square"] * state["exp_avg_sq"] + n["square_share"] * g * g
        state["exp_avg_sq"] = square
        if group["amsgrad"]:
            square = state["max_exp_avg_sq"] = ng.maximum(state["max_exp_avg_sq"], square)
        return w - n["step_size"] * mean / (ng.sqrt(square) * n["correction"] + n["eps"])


class _RMSprop(Rule):
    switches = ("weight_decay", "momentum", "centered")

    def state(self, group: Group) -> list[str]:
        optional = {"momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return ["step", "square_avg", *(name for name, is_kept in optional.items() if is_kept)]

    def age(self, state: Mapping[str, Any]) -> float:
        return 0

    def numbers(self, group: Group, age: float) -> dict[str, float]:
        settings = _settings(group, "lr", "weight_decay", "eps", "alpha", "momentum")
        return {**settings, "share": 1 - group["alpha"]}

    def update(self, group: Group, n: Ops, w: Op, g: Op, state: Ops) -> Op:
        g = _penalised(group, n, w, g)
        square = state["square_avg"] = n["alpha"] * state["square_avg"] + n["share"] * g * g
        if group["centered"]:
            mean = state["grad_avg"] = state["grad_avg"] + n["share"] * (g - state["grad_avg"])
            square = square - mean * mean
        change = g / (ng.sqrt(square) + n["eps"])
        if group["momentum"]:
            change = state["momentum_buffer"] = n["momentum"] * state["momentum_buffer"] + change
        return w - n["lr"] * change


class _Adagrad(Rule):
    switches = ("weight_decay",)

    def state(self, group: Group) -> list[str]:
        return ["step", "sum"]

    def start(self, name: str, parameter: Tensor, group: Group, defaults: Group) -> Tensor:
        """As in PyTorch, a group's own `initial_accumulator_value` does not count."""
        first = super().start(name, parameter, group, defaults)
        return first.fill_(defaults["initial_accumulator_value"]) if name == "sum" else first

    def numbers(self, group: Group, age: float) -> dict[str, float]:
        rate = float(group["lr"]) / (1 + age * group["lr_decay"])
        return {**_settings(group, "weight_decay", "eps"), "lr": rate}

    def update(self, group: Group, n: Ops, w: Op, g: Op, state: Ops) -> Op:
        g = _penalised(group, n, w, g)
        total = state["sum"] = state["sum"] + g * g
        return w - n["lr"] * g / (ng.sqrt(total) + n["eps"])


RULES: dict[type, Rule] = {
    torch.optim.SGD: _SGD(),
    torch.optim.Adam: _Adam(),
    torch.optim.AdamW: _Adam(),
    torch.optim.RMSprop: _RMSprop(),
    torch.optim.Adagrad: _Adagrad(),
}
"""By exact class: a subclass may have a formula of its own."""
