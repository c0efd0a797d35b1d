"""`compile_step` against the loop that it stands for."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from beside_eager import assert_same
from torch import nn, optim

from axgraph.frontends.torch import compile_step, fusion, native


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(9, 6), nn.BatchNorm1d(6)
        self.inner, self.head = nn.Linear(6, 6, bias=False), nn.Linear(6, 9)
        self.scale, self.unused = nn.Parameter(torch.tensor(1.5)), nn.Linear(2, 2)
        self.head.weight = self.table.weight

    def forward(self, words, labels):
        logits = self.head(self.norm(self.inner(self.table(words))).tanh()) * self.scale
        return F.cross_entropy(logits, labels), logits


def batch(k, size=12):
    return torch.randint(9, (2, size), generator=torch.Generator().manual_seed(k)).unbind()


def eager_step(function, optimizer, clip_norm=None):
    def step(*args):
        optimizer.zero_grad()
        loss, *rest = function(*args)
        loss.backward()
        if clip_norm is not None:
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            nn.utils.clip_grad_norm_(parameters, clip_norm)
        optimizer.step()
        return loss.detach(), *(x.detach() for x in rest)

    return step


@pytest.fixture
def fused(monkeypatch):
    """For each step that reached the optimizer's piece, whether it was taken there."""
    taken, step = [], fusion.Fusion.step

    def noting(*args):
        outputs = step(*args)
        taken.append(outputs is not None)
        return outputs

    monkeypatch.setattr(fusion.Fusion, "step", noting)
    return taken


@pytest.fixture
def plans(monkeypatch):
    made, compile = [], native._Borrower.compile
    monkeypatch.setattr(native._Borrower, "compile", lambda *a: made.append(1) or compile(*a))
    return made


def three_steps(model, optimizer, step):
    return [step(*batch(k)) for k in range(3)]


def compare(make_optimizer, use=three_steps, make_model=Net, tolerance=2e-4, **options):
    found = []
    for make_step in (partial(compile_step, fallback=False), eager_step):
        torch.manual_seed(0)
        model = make_model()
        optimizer = make_optimizer(model)
        results = use(model, optimizer, make_step(model, optimizer, **options))
        state = optimizer.state_dict()["state"]
        found.append([results, model.state_dict(), {k: state[k] for k in sorted(state)}])
    assert [list(x) for x in found[0][2].values()] == [list(x) for x in found[1][2].values()]
    assert_same(*found, rtol=tolerance, atol=tolerance / 10)


def on_all(kind, **settings):
    return lambda model: kind(model.parameters(), **{"lr": 0.02, **settings})


OPTIMIZERS = [
    (optim.SGD, {}),
    (optim.SGD, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.8, "nesterov": True, "maximize": True}),
    (optim.Adam, {"weight_decay": 0.1, "betas": (0.7, 0.9), "amsgrad": True}),
    (optim.AdamW, {"fused": True, "lr": torch.tensor(0.01)}),
    (optim.RMSprop, {"eps": 1e-4}),
    (optim.RMSprop, {"centered": True, "momentum": 0.5, "weight_decay": 0.1, "eps": 1e-4}),
    (optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.2, "weight_decay": 0.1}),
]


@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)
def test_fused_optimizers(kind, settings, fused):
    compare(on_all(kind, **settings))
    assert fused == [True] * 3


@pytest.mark.parametrize("kind", [optim.SGD, optim.NAdam])
@pytest.mark.parametrize("limit", [0.1, 1000])
def test_clipping(kind, limit):
    compare(on_all(kind), clip_norm=limit)


def test_a_subclass_runs_its_own_step(fused):
    class Doubling(optim.SGD):
        def step(self):
            super().step()
            super().step()

    compare(on_all(Doubling))
    assert fused == [False] * 3


def test_groups_and_a_scheduler_compile_nothing_more(fused, plans, recwarn):
    def in_groups(model):
        groups = [{"params": [model.scale], "lr": 0.1, "weight_decay": 0}]
        return optim.AdamW([*groups, {"params": [*model.table.parameters(), model.inner.weight]}])

    def use(model, optimizer, step):
        scheduler = optim.lr_scheduler.OneCycleLR(optimizer, [0.1, 0.02], total_steps=8)
        return [(step(*batch(k)), scheduler.step()) for k in range(6)]

    compare(in_groups, use)
    assert fused == [True] * 6 and len(plans) == 1
    assert not [x for x in recwarn if "lr_scheduler" in str(x.message)]


def test_changes_between_calls_act_on_the_next(fused):
    def use(model, optimizer, step):
        model.inner.requires_grad_(False)
        results = three_steps(model, optimizer, step)
        saved = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
        model.inner.requires_grad_(True)  # it is now younger than the others
        results += three_steps(model, optimizer, step)
        model.eval()
        results += three_steps(model, optimizer, step)
        model.train().load_state_dict(saved[0])
        optimizer.load_state_dict(saved[1])
        model.head.bias.data = torch.ones(9)
        return results + three_steps(model, optimizer, step)

    compare(on_all(optim.Adam), use, tolerance=1e-3)
    assert fused == [True] * 12


def test_batches_of_many_sizes(fused, plans):
    def use(model, optimizer, step):
        return [step(*batch(k, size)) for k, size in enumerate([20, 21, 25, 18, 31])]

    compare(on_all(optim.SGD, momentum=0.5), use)
    assert fused == [True] * 5 and len(plans) == 2  # Dynamo takes the first size to be fixed


@pytest.mark.parametrize("gap", [1, 2])
def test_parameters_are_updated_where_they_lie(gap, fused):
    def strided():
        model = Net()
        model.memory = torch.zeros(6, 6 * gap)
        model.inner.weight.data = model.memory[:, ::gap].t().copy_(model.inner.weight.detach())
        return model

    def use(model, *rest):
        return three_steps(model, *rest), model.memory

    compare(on_all(optim.Adam), use, strided)
    assert all(fused)


def test_parameters_that_share_memory():
    def shared():
        model = Net()
        model.norm.bias.data = model.head.bias.data[:6]
        return model

    compare(on_all(optim.SGD), make_model=shared)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.bfloat16, 0.3)])
def test_other_dtypes(dtype, tolerance, fused):
    compare(
        on_all(optim.SGD, momentum=0.9), make_model=lambda: Net().to(dtype), tolerance=tolerance
    )
    assert all(fused)


def test_hooks_still_run():
    def use(model, optimizer, step):
        seen = []
        handle = model.scale.register_hook(lambda g: g * 0)
        results = three_steps(model, optimizer, step)
        handle.remove()
        optimizer.register_step_post_hook(lambda *_: seen.append(1))
        return results, three_steps(model, optimizer, step), seen

    compare(on_all(optim.SGD), use)


def test_a_function_that_dynamo_cuts_in_two():
    class Branching(Net):
        def forward(self, words, labels):
            loss, logits = super().forward(words, labels)
            return (loss * self.scale if loss > 1 else loss), logits

    compare(on_all(optim.Adam), make_model=Branching, clip_norm=0.5)


def test_a_function_that_is_only_cut_by_its_first_call(fused):
    class SettingUp(Net):
        is_ready = False

        def forward(self, words, labels):
            loss, logits = super().forward(words, labels)
            if not self.is_ready:
                torch.compiler.disable(setattr)(self, "is_ready", True)
            return loss * 2, logits

    compare(on_all(optim.Adam), make_model=SettingUp)
    assert fused == [True, True]  # the first step had no piece to offer


def test_a_bad_label_changes_nothing():
    model = Net()
    optimizer, before = optim.Adam(model.parameters()), copy.deepcopy(model.state_dict())
    words, labels = batch(0)
    with pytest.raises(IndexError, match="test_torch_step"):
        compile_step(model, optimizer)(words, labels + 9)
    assert_same(model.state_dict(), before, 0, 0)
    assert not optimizer.state


def test_the_forms_of_a_result():
    w = nn.Parameter(torch.ones(3))
    optimizer = optim.SGD([w], 0.25)
    assert compile_step(lambda: w.sum(), optimizer)() == 3
    result = compile_step(lambda *, x: {"y": w * x, "loss": (w * x).sum()}, optimizer)(x=2)
    assert result["loss"] == 4.5 and not result["y"].requires_grad
    assert w.tolist() == [0.25] * 3
    with pytest.raises(ValueError, match="must give the loss"):
        compile_step(lambda: {"cost": w.sum()}, optimizer)()
    with pytest.raises(RuntimeError, match="scalar"):
        compile_step(lambda: w * 2, optimizer)()
    with pytest.raises(NotImplementedError, match="fft"):
        compile_step(lambda: torch.fft.fft(w).abs().sum(), optimizer, fallback=False)()
    with pytest.raises(ValueError, match="clip_norm"):
        compile_step(lambda: w.sum(), optimizer, clip_norm=0)


def test_an_optimizer_that_needs_a_closure():
    w = nn.Parameter(torch.zeros(3))
    compile_step(lambda: (w - 2).square().sum(), optim.LBFGS([w]))()
    assert_same(w.detach(), torch.full((3,), 2.0))


def test_a_parameter_that_is_returned_is_detached(fused):
    w = nn.Parameter(torch.ones(3))
    results = compile_step(lambda: (w.sum(), w, w[1:]), optim.SGD([w], 0.25))()
    assert fused == [True] and not any(x.requires_grad for x in results)


def test_a_gradient_penalty_within_the_step():
    class Critic(nn.Sequential):
        def forward(self, x):
            x = x.clone().requires_grad_()
            score = super().forward(x).sum()
            (slope,) = torch.autograd.grad(score, x, create_graph=True)
            return (score + (slope.norm(dim=1) - 1).square().mean(),)

    def use(model, optimizer, step):
        return [step(x) for x in torch.randn(2, 5, 3)]

    compare(on_all(optim.SGD), use, lambda: Critic(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)))


def test_a_group_that_joins_adagrad_late(fused):
    def make(model):
        optimizer = optim.Adagrad([model.scale], 0.1, initial_accumulator_value=0.5)
        optimizer.add_param_group({"params": [model.inner.weight], "initial_accumulator_value": 2})
        return optimizer

    compare(make)
    assert all(fused)
