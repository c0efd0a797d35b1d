"""Accumulation, groups, sparse rows, freezing, newer rules and averages, against PyTorch."""

import numpy as np
import pytest
import torch

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import EMA, Adam, AdamW, GradientDescentMomentum, Lion, Muon, Optimizer
from axgraph.training import fit, load_checkpoint, save_checkpoint
from axgraph.transformers import allocate_transformer

rng = np.random.default_rng(0)
BATCHES = rng.normal(size=(12, 5, 6))


class Problem:
    """A matrix and a bias, in both libraries."""

    def __init__(self, rows=4):
        starts = np.random.default_rng(1).normal(size=(rows, 7))
        self.x = ng.placeholder({"N": 5, "F": 6}, np.float64)
        self.w = ng.variable({"G": rows, "F": 6}, np.float64, starts[:, :6], name="w")
        self.b = ng.variable({"G": rows}, np.float64, starts[:, 6], name="b")
        self.loss = ng.sum(ng.sin(ng.dot(self.w, self.x) + self.b))
        self.theirs = [torch.tensor(x, requires_grad=True) for x in (starts[:, :6], starts[:, 6])]

    def backward(self, batch, scale=1):
        w, b = self.theirs
        ((torch.tensor(batch) @ w.T + b).sin().sum(1).mean() * scale).backward()

    def check(self, update, their_step, tolerance=1e-7):
        transformer = allocate_transformer("cpu")
        step = transformer.computation(update, self.x)
        for number, batch in enumerate(BATCHES, 1):
            step(batch)
            their_step(number, batch)
            for ours, theirs in zip((self.w, self.b), self.theirs, strict=True):
                np.testing.assert_allclose(
                    transformer.get_value(ours), theirs.detach(), 0, tolerance
                )

    def stepping(self, *optimizers):
        def step(_, batch):
            self.backward(batch)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()

        return step


def test_accumulation_with_a_clip_a_schedule_and_groups():
    p = Problem()
    groups = [
        {"variables": lambda op: len(op.axes) == 1, "wdecay": 0},
        {"variables": [p.b], "learning_rate": 0.3},
    ]
    rate = {"name": "exp", "base_lr": 0.1, "gamma": 0.5}
    ours = AdamW(rate, epsilon=0, wdecay=0.2, clip_norm=0.7, accumulate=3, groups=groups)
    own = [{"params": p.theirs[:1]}, {"params": p.theirs[1:], "lr": 0.3, "weight_decay": 0}]
    theirs = torch.optim.AdamW(own, 0.1, eps=0, weight_decay=0.2)

    def step(number, batch):
        p.backward(batch, 1 / 3)
        if number % 3 == 0:
            norm = sum((x.grad**2).sum() for x in p.theirs).sqrt()
            for x in p.theirs:
                x.grad *= min(1, 0.7 / norm)
            theirs.step()
            theirs.zero_grad()
            theirs.param_groups[0]["lr"] *= 0.5

    p.check(ours(p.loss), step)


def test_apply_takes_gradients_as_they_are():
    p = Problem()
    gradients = ng.deriv(ng.mean(p.loss, out_axes=()), [p.w, p.b])
    update = GradientDescentMomentum(0.1, 0.9).apply(dict(zip([p.w, p.b], gradients, strict=True)))
    p.check(update, p.stepping(torch.optim.SGD(p.theirs, 0.1, 0.9)))


@pytest.mark.parametrize("rows", [4, 9])
def test_muon(rows, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)  # in which it iterates
    p = Problem(rows)
    theirs = (
        torch.optim.Muon(p.theirs[:1], 0.02),
        torch.optim.AdamW(p.theirs[1:], 0.02, eps=0, weight_decay=0.1),
    )
    p.check(Muon(0.02, epsilon=0)(p.loss), p.stepping(*theirs))


def test_lion():
    p, means = Problem(), [0, 0]

    def step(_, batch):
        p.backward(batch)
        for k, x in enumerate(p.theirs):
            x.data -= 0.05 * ((0.9 * means[k] + 0.1 * x.grad).sign() + 0.3 * x.data)
            means[k], x.grad = 0.99 * means[k] + 0.01 * x.grad, None

    p.check(Lion(0.05, wdecay=0.3)(p.loss), step)


class Anchored(Optimizer):
    def update(self, step):
        anchor, total = (
            step.state("anchor", initial=step.weight),
            step.state("total", 1) + step.gradient,
        )
        step.set_state("anchor", anchor)
        step.set_state("total", total)
        return anchor - step.rate * total / step.count


def test_a_rule_of_ones_own():
    p, totals = Problem(), [1, 1]
    anchors = [x.detach().clone() for x in p.theirs]

    def step(number, batch):
        p.backward(batch)
        for k, x in enumerate(p.theirs):
            totals[k] = totals[k] + x.grad.clamp(-0.2, 0.2)
            x.data, x.grad = anchors[k] - 0.1 * totals[k] / number, None

    p.check(Anchored(0.1, gradient_clip_value=0.2)(p.loss), step)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_sparse_rules_leave_other_rows_alone(accumulate):
    i, j = ng.placeholder({"N": 3, "T": 2}, np.int32), ng.placeholder({"N": 3}, np.int32)
    table = nn.LookupTable(1000, 4, dtype=np.float64)
    loss = ng.sum(ng.sin(table(i) + 2 * table(j)))
    transformer = allocate_transformer("cpu")
    step = transformer.computation(Adam(0.1, sparse=True, accumulate=accumulate)(loss), i, j)
    weight = torch.tensor(transformer.get_value(table.W), requires_grad=True)
    theirs = torch.optim.SparseAdam([weight], 0.1)
    for number in range(1, 9):
        a, b = rng.integers(0, 12, (3, 2)), rng.integers(0, 12, 3)
        step(a, b)
        x, y = (torch.nn.functional.embedding(torch.tensor(k), weight, sparse=True) for k in (a, b))
        ((x + 2 * y[:, None]).sin().sum() / 3 / accumulate).backward()
        if number % accumulate == 0:
            theirs.step()
            theirs.zero_grad()
    np.testing.assert_allclose(transformer.get_value(table.W), weight.detach(), 0, 1e-9)
    kernels = [line for line in step.explain().splitlines() if " [1000" in line or " [4000" in line]
    assert bool(kernels) == (accumulate > 1)


def test_a_table_that_is_also_used_whole_is_updated_whole():
    table, i = ng.variable({"V": 3}, initial_value=1), ng.placeholder((), np.int32)
    loss = ng.take(table, i, "V") + 0 * ng.sum(table)
    transformer = allocate_transformer("numpy")
    transformer.computation(GradientDescentMomentum(0.5, wdecay=1, sparse=True)(loss), i)(0)
    assert transformer.get_value(table).tolist() == [0, 0.5, 0.5]


def test_frozen_layers_get_no_update_and_no_state():
    x = ng.placeholder({"N": 2, "F": 3})
    first, second, third = (nn.Affine(nout=3) for _ in range(3))
    model = nn.Sequential([first, lambda x: second(x), third]).freeze()
    third.unfreeze()
    loss = ng.sum(model(x))

    def written():
        ops = ng.Op.ordered_ops([Adam()(loss)])
        owners = {op.metadata["state_of"] for op in ops if op.metadata.get("role") == "mean"}
        assert owners == {
            op.storage for op in ops if op.kind == "assign" and op.storage.is_trainable
        }
        return owners

    assert written() == set(third.variables.values())
    model.unfreeze()
    first.freeze()
    assert written() == {*second.variables.values(), *third.variables.values()}


def test_moving_averages():
    w = ng.variable({"F": 2}, initial_value=5)
    ema, transformer = EMA([w], 0.75), allocate_transformer("cpu")
    step = transformer.computation(ng.sequential([ng.assign(w, w + 4), ema.update()]))
    averaged = transformer.computation(ng.substitute(ng.sum(w), ema.averages))
    assert [(step(), averaged())[1] for _ in range(3)] == [18, 20, 23.5]


@pytest.mark.parametrize("optimizer", [Lion, Muon, Anchored])
def test_every_new_piece_of_state_resumes_bit_for_bit(optimizer, tmp_path):
    def run(batches, load=False):
        p, transformer = Problem(), allocate_transformer("cpu")
        ema = EMA([p.w, p.b], 0.9)
        update = optimizer({"name": "exp", "base_lr": 0.1, "gamma": 0.9}, accumulate=3)(p.loss)
        step = transformer.computation(ng.sequential([update, ema.update()]), p.x)
        if load:
            load_checkpoint(transformer, tmp_path / "run")
        for batch in batches:
            step(batch)
        save_checkpoint(transformer, tmp_path / "run")
        return [transformer.get_value(op).tobytes() for op in (p.w, *ema.averages.values())]

    whole = run(BATCHES)
    run(BATCHES[:5])
    assert run(BATCHES[5:], load=True) == whole


def test_fit_takes_tuples_and_several_updates():
    x, y = ng.placeholder({"N": None}), ng.placeholder({"N": None})
    a, b = (ng.variable((), initial_value=1) for _ in range(2))
    loss, transformer = a * b * x - y, allocate_transformer("numpy")
    updates = [GradientDescentMomentum(0.25)(loss, [w]) for w in (a, b)]
    data = [([2.0], [7.0])]
    history = fit(
        transformer,
        {"z": x, "a": y},
        loss,
        updates,
        data,
        steps=1,
        metrics={"y": y},
        eval_data=data,
        progress=False,
    )
    assert transformer.get_value(a) == transformer.get_value(b) == 0.5 and history.metrics == {
        "y": 7
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accumulate": 0}, "accumulate must be"),
        ({"groups": [{"learning_rate": 1}]}, 'with "variables"'),
        ({"groups": [{"variables": [], "wdecay": 1}]}, "no setting 'wdecay'"),
        (
            {"groups": [{"variables": lambda _: True, "learning_rate": k} for k in (1, 2)]},
            "two groups",
        ),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Adam(**options)(Problem().loss)
