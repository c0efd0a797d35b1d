"""Assigning to a setting takes effect, or raises."""

import copy
import pickle

import pytest

import axgraph as ng
from axgraph.optimizers import EMA, Adam, AdamW, GradientDescentMomentum, Optimizer, RMSProp
from axgraph.transformers import allocate_transformer


def path(optimizer):
    w = ng.variable((), initial_value=1)
    step = allocate_transformer("numpy").computation([optimizer(3 * w * w), w])
    return [float(step()[1]) for _ in range(4)]


CHANGES = [
    (GradientDescentMomentum, "learning_rate", 0.02),
    (GradientDescentMomentum, "learning_rate", {"name": "exp", "base_lr": 0.1, "gamma": 0.5}),
    (GradientDescentMomentum, "learning_rate", lambda i: 0.1 / (1.0 + i)),
    (GradientDescentMomentum, "momentum_coef", 0.5),
    (GradientDescentMomentum, "gradient_clip_norm", 1),
    (GradientDescentMomentum, "clip_norm", 1),
    (GradientDescentMomentum, "accumulate", 2),
    (RMSProp, "decay_rate", 0.5),
    (Adam, "beta_1", 0.1),
    (AdamW, "wdecay", 0.5),
]


@pytest.mark.parametrize(("rule", "name", "value"), CHANGES)
def test_a_setting_counts_until_the_first_update_is_built(rule, name, value):
    optimizer = rule(learning_rate=0.1)
    setattr(optimizer, name, value)
    assert getattr(optimizer, name) == value
    expected = path(rule(**{"learning_rate": 0.1, name: value}))
    assert path(optimizer) == expected != path(rule(learning_rate=0.1))
    setattr(optimizer, name, value)  # which changes nothing

    used = rule(learning_rate=0.1)
    before = path(used)
    for late in used, copy.deepcopy(used), pickle.loads(pickle.dumps(used)):
        with pytest.raises(AttributeError, match=f"(?s){name} cannot change.*set_value"):
            setattr(late, name, value)
    assert path(used) == before


def test_a_rate_whose_op_was_handed_out_is_fixed():
    optimizer = Adam(0.1)
    optimizer.learning_rate = 0.25
    assert ng.evaluate(optimizer.lrate) == 0.25
    for name in "learning_rate", "lrate":
        with pytest.raises(AttributeError, match="cannot change"):
            setattr(optimizer, name, 0.5)


def test_bad_values_and_unknown_names_are_refused():
    optimizer = Adam()
    for name, value in ("beta_1", 1), ("learning_rate", "fast"), ("accumulate", 0):
        with pytest.raises(ValueError, match=f"{name} must be"):
            setattr(optimizer, name, value)
    for name in "lr", "wdecay", "groups":
        with pytest.raises(AttributeError, match=f"no setting '{name}'"):
            setattr(optimizer, name, 0.1)
    assert path(optimizer) == path(Adam())


class Scaled(Optimizer):
    def __init__(self, learning_rate, gain):
        self.learning_rate, self.gain, self.built = learning_rate, gain, 0
        super().__init__(learning_rate)

    def update(self, step):
        self.built += 1
        return step.weight - self.gain * step.rate * step.gradient


def test_a_rule_of_ones_own_has_settings_too():
    optimizer = Scaled(0.1, gain=3)
    optimizer.gain = 0.5
    assert path(optimizer) == path(optimizer) == pytest.approx(path(GradientDescentMomentum(0.05)))
    optimizer.note = "anything else may be kept"
    for name in "gain", "wdecay", "learning_rate", "lr":
        with pytest.raises(AttributeError, match=name):
            setattr(optimizer, name, 2)


def test_the_decay_of_an_average():
    w = ng.variable((), initial_value=0)
    ema = EMA([w])
    ema.decay = 0.5
    update = ng.sequential([ng.assign(w, w + 2), ema.update(), ema.averages[w]])
    step = allocate_transformer("numpy").computation(update)
    assert [step(), step()] == [2, 3]
    with pytest.raises(AttributeError, match="decay cannot change"):
        ema.decay = 0.9
