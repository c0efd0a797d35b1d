"""Every optimizer and clip, against a NumPy reference and against `torch.optim`."""

from collections import defaultdict
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from settled import settled_executor

import axgraph as ng
from axgraph import optimizers
from axgraph.testing import assert_allclose

STEPS, BATCH = 40, 6


class Regression:
    """Least squares with a matrix and a bias, on fresh data at each step."""

    def __init__(self, rng):
        N, F, Y = ng.make_axes({"N": BATCH, "F": 5, "Y": 3})
        self.start = [rng.normal(0, 0.5, (5, 3)), rng.normal(0, 0.5, 3)]
        W, b = self.variables = [
            ng.variable(axes, initial_value=value)
            for axes, value in zip(([F, Y], [Y]), self.start, strict=True)
        ]
        x, target = self.inputs = ng.placeholder([N, F]), ng.placeholder([N, Y])
        self.cost = 0.5 * ng.squared_L2(ng.dot(x, W) + b - target)
        self.batches = [(x, x[:, :3] + 0.5) for x in rng.uniform(-1.5, 1.5, (STEPS, BATCH, 5))]

    def path(self, optimizer):
        """The variables after each step."""
        with settled_executor([optimizer(self.cost), *self.variables], *self.inputs) as step:
            return [step(*batch)[1:] for batch in self.batches]

    @staticmethod
    def gradients(weights, batch):
        (W, b), (x, target) = weights, batch
        error = (x @ W + b - target) / BATCH
        return [x.T @ error, error.sum(0)]


# Each reference gives the new weight.


def plain(w, g, state, t, rate):
    return w - rate * g


def momentum(w, g, state, t, rate, momentum_coef, wdecay, nesterov):
    u = -rate * g - rate * wdecay * w
    state["v"] = momentum_coef * state["v"] + u
    return w + (momentum_coef * state["v"] + u if nesterov else state["v"])


def rmsprop(w, g, state, t, rate, decay_rate, epsilon, wdecay, momentum_coef):
    state["r"] = decay_rate * state.get("r", 1) + (1 - decay_rate) * g**2
    u = rate * g / np.sqrt(state["r"] + epsilon) + rate * wdecay * w
    state["v"] = momentum_coef * state["v"] + u
    return w - state["v"]


def adam(w, g, state, t, rate, beta_1, beta_2, epsilon, wdecay=0):
    state["m"] = beta_1 * state["m"] + (1 - beta_1) * g
    state["v"] = beta_2 * state["v"] + (1 - beta_2) * g**2
    correction = np.sqrt(1 - beta_2**t) / (1 - beta_1**t)
    return w - rate * wdecay * w - rate * correction * state["m"] / (np.sqrt(state["v"]) + epsilon)


def adadelta(w, g, state, t, rate, decay, epsilon):
    state["r"] = decay * state["r"] + (1 - decay) * g**2
    u = g * np.sqrt(state["a"] + epsilon) / np.sqrt(state["r"] + epsilon)
    state["a"] = decay * state["a"] + (1 - decay) * u**2
    return w - rate * u


def adagrad(w, g, state, t, rate, epsilon):
    state["r"] = state["r"] + g**2
    return w - rate * g / np.sqrt(state["r"] + epsilon)


RULES = {
    "LearningRateOptimizer": (plain, []),
    "GradientDescentMomentum": (momentum, ["momentum_coef", "wdecay", "nesterov"]),
    "RMSProp": (rmsprop, ["decay_rate", "epsilon", "wdecay", "momentum_coef"]),
    "Adam": (adam, ["beta_1", "beta_2", "epsilon"]),
    "AdamW": (adam, ["beta_1", "beta_2", "epsilon", "wdecay"]),
    "Adadelta": (adadelta, ["decay", "epsilon"]),
    "Adagrad": (adagrad, ["epsilon"]),
}
CLIPS = ["gradient_clip_norm", "gradient_clip_value", "weight_clip_value"]


def random_setting(rng, name, seed):
    if name == "nesterov":
        return seed % 2 == 0
    if name == "epsilon":
        return 10 ** rng.uniform(-4, -2)
    value = rng.uniform(0, 0.3) if name == "wdecay" else rng.uniform(0.5, 0.95)
    may_be_zero = seed > 1 and name in ("wdecay", "momentum_coef", "beta_1")
    return 0 if may_be_zero and rng.random() < 0.3 else value


def joint_norm(gradients):
    return np.sqrt(sum((g**2).sum() for g in gradients))


def reference_path(problem, rule, lr, settings, clips):
    norm_limit, value_limit, weight_limit = (clips.get(name, np.inf) for name in CLIPS)
    weights, states = list(problem.start), [defaultdict(float), defaultdict(float)]
    for t, batch in enumerate(problem.batches, start=1):
        gradients = problem.gradients(weights, batch)
        scale = min(1, min(norm_limit, clips.get("clip_norm", np.inf)) / joint_norm(gradients))
        gradients = [scale * g for g in gradients]
        for k, g in enumerate(gradients):
            g = g.clip(-value_limit, value_limit)
            new = rule(weights[k], g, states[k], t, lr, **settings)
            weights[k] = new.clip(-weight_limit, weight_limit)
        yield list(weights)


def assert_same_path(found, expected, note):
    for k, name in enumerate("Wb"):
        ours, theirs = (np.array([weights[k] for weights in path]) for path in (found, expected))
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=f"{name} with {note}")


@pytest.mark.parametrize("name", RULES)
def test_optimizers_follow_their_formulas(transformer_factory, name):
    """The seed's bits choose the clips. Where each case is compiled, only all and none run."""
    rule, names = RULES[name]
    for seed in range(16) if transformer_factory.name == "numpy" else (0, 15):
        rng = np.random.default_rng([seed, len(name)])
        problem, lr = Regression(rng), rng.uniform(0.01, 0.05)
        settings = {key: random_setting(rng, key, seed) for key in names}
        clips = {key: rng.uniform(0.4, 0.9) for k, key in enumerate(CLIPS) if seed >> k & 1}
        clips |= {"clip_norm": rng.uniform(0.9, 1.2)} if seed >> 3 else {}
        optimizer = getattr(optimizers, name)(learning_rate=lr, **settings, **clips)
        expected = list(reference_path(problem, rule, lr, settings, clips))
        assert_same_path(problem.path(optimizer), expected, settings | clips)


def torch_rmsprop(weights):
    theirs = torch.optim.RMSprop(weights, 0.01, 0.9, eps=0, weight_decay=0, momentum=0.5)
    for w in weights:  # its mean square would start at 0
        start = {"square_avg": torch.ones_like(w), "momentum_buffer": torch.zeros_like(w)}
        theirs.state[w] = {"step": torch.tensor(0.0), **start}
    return theirs


TWINS = {
    "sgd": (
        partial(optimizers.GradientDescentMomentum, 0.05, 0.8, 0.1),
        lambda w: torch.optim.SGD(w, 0.05, 0.8, weight_decay=0.1),
    ),
    "nesterov": (
        partial(optimizers.GradientDescentMomentum, 0.05, 0.8, nesterov=True),
        lambda w: torch.optim.SGD(w, 0.05, 0.8, nesterov=True),
    ),
    "rmsprop": (partial(optimizers.RMSProp, 0.9, 0.01, 0, momentum_coef=0.5), torch_rmsprop),
    "adam": (partial(optimizers.Adam, 0.02), lambda w: torch.optim.Adam(w, 0.02)),
    "adamw": (partial(optimizers.AdamW, 0.02), lambda w: torch.optim.AdamW(w, 0.02)),
    "adadelta": (optimizers.Adadelta, lambda w: torch.optim.Adadelta(w, rho=0.95)),
    "adagrad": (partial(optimizers.Adagrad, 0.1, 1e-12), lambda w: torch.optim.Adagrad(w, 0.1)),
}


@pytest.mark.parametrize(
    ("name", "clip"), [*product(TWINS, [None, "clip_norm"]), ("adam", "gradient_clip_norm")]
)
def test_optimizers_agree_with_pytorch(transformer_factory, name, clip):
    problem = Regression(np.random.default_rng(0))
    W, b = weights = [torch.tensor(value, requires_grad=True) for value in problem.start]
    ours = TWINS[name][0](**{clip: 0.7} if clip else {})
    theirs, expected = TWINS[name][1](weights), []
    for batch in problem.batches:
        x, target = map(torch.tensor, batch)
        theirs.zero_grad()
        (0.5 * (x @ W + b - target).square().sum(1)).mean().backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(weights, 0.7)
        theirs.step()
        expected.append([w.detach().numpy().copy() for w in weights])
    assert_same_path(problem.path(ours), expected, name)
