"""`torch.compile(backend="axgraph")` under the habits of PyTorch's users."""

import copy
import logging
import subprocess
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from beside_eager import Counting, assert_same, check, compiled, leaf, outcome
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from axgraph.frontends.torch import native


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 3))


def beside(model, use, **tolerances):
    """`use` the model compiled, and a copy of it as it is."""
    found = []
    for own, wrap in ((copy.deepcopy(model), compiled), (copy.deepcopy(model), lambda x: x)):
        found.append([use(wrap(own)), own.state_dict(), [p.grad for p in own.parameters()]])
    assert_same(*found, **tolerances)


def test_it_is_found_without_an_import_and_the_core_does_without_torch():
    program = """
import sys, axgraph, axgraph.nn, axgraph.training, axgraph.transformers
assert "torch" not in sys.modules
import torch
real, torch.__version__ = torch.__version__, "1.9.0"
try:
    import axgraph.frontends.torch
except ImportError as error:
    print(error)
torch.__version__ = real
print(torch.compile(lambda x: x * 2, backend="axgraph")(torch.ones(2)))
"""
    shown = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "supports PyTorch 2.13, and this is 1.9.0" in shown.stdout, shown.stderr
    assert "tensor([2., 2.])" in shown.stdout


def test_several_calls_before_a_backward_and_a_retained_graph(model):
    def use(model):
        first, second = model(leaf(5, 6)), model(leaf(5, 6) * 2 + 1)
        (first * second).sum().backward(retain_graph=True)
        first.square().sum().backward()
        with pytest.raises(RuntimeError, match="second time"):
            first.sum().backward()
        return first, second

    beside(model, use, atol=1e-4)


def test_large_residuals_are_not_handed_out_twice():
    def function(x, w):
        return (x @ w).tanh().sin().sum()

    ours, w = compiled(function), leaf(64, 1024)
    for _ in range(2):
        xs = [leaf(600, 64).detach() * k / 10 for k in (1, 2, 3)]
        found = [torch.autograd.grad(sum(f(x, w) for x in xs), w) for f in (ours, function)]
        assert_same(*found, atol=2e-3)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_without_gradients(model, context):
    def use(model):
        with context():
            return model(leaf(5, 6)), model.eval()(leaf(5, 6))

    beside(model, use)


def test_autocast(model):
    def use(model):
        with torch.autocast("cpu", torch.bfloat16):
            y = model(leaf(16, 6))
        y.float().square().mean().backward()
        return y

    beside(model, use, rtol=0.05, atol=0.02)

    def inside(a, b):
        with torch.autocast("cpu", torch.bfloat16):
            y = torch.einsum("ij,jk->ik", a, b), torch.tensordot(a, b, 1)
            return *y, F.mse_loss(y[0], a @ b + 1), a.softmax(0)

    check(inside, leaf(3, 4), leaf(4, 5), rtol=0.05, atol=0.05)


def test_an_unused_result_leaves_its_parameters_without_a_gradient():
    a, b, x = leaf(3), leaf(3), leaf(3)
    compiled(lambda: ((a * x).exp(), (b * x).log()))()[0].sum().backward()
    assert b.grad is None
    assert_same(x.grad, (a * (a * x).exp()).detach())


def test_a_gradient_penalty():
    torch.manual_seed(0)

    def use(model):
        x = leaf(5, 4)
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        (slope.square().sum() + curvature.square().sum()).backward()
        return slope, curvature, x.grad

    beside(nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1, bias=False)), use)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.factor * gradient, None


class JointlyClipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, z := y.exp())
        ctx.mark_non_differentiable(sign := x.sign())
        return x.round(), z * 2, sign

    @staticmethod
    def backward(ctx, first, second, _):
        x, z = ctx.saved_tensors
        norm = (first.square().sum() + second.square().sum()).sqrt()
        return first * x / norm, second * z / norm


@pytest.mark.parametrize("dynamic", [False, True])
def test_users_functions_keep_their_gradients(dynamic):
    check(lambda x: Reverse.apply(x.sin(), 0.5) * x, leaf(3, 4), dynamic=dynamic)
    check(lambda x, y: JointlyClipped.apply(x * 3, y), leaf(3, 4), leaf(5), dynamic=dynamic)


def test_hooks(model):
    def use(compiled_model):
        seen = []
        layers = list(compiled_model.modules())
        layers[-1].register_forward_hook(lambda _, x, y: seen.append(y) or y * 2)
        layers[-2].register_full_backward_hook(lambda _, gx, gy: (gx[0] * 3,))
        layers[-1].weight.register_hook(lambda g: g + 1)
        compiled_model(leaf(5, 6)).square().sum().backward()
        return seen

    beside(model, use, atol=1e-4)

    def on_a_tensor(x):
        h = x.sin()
        before = h.exp()
        h.register_hook(lambda g: g.clamp(-0.1, 0.1))
        return h * before

    assert_same(outcome(compiled(on_a_tensor), [leaf(5)]), outcome(on_a_tensor, [leaf(5)]))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints_inside_and_around(reentrant):
    def block(x, w):
        return (x @ w).tanh() @ w.t()

    def around(function):
        return lambda x, w: checkpoint(function, x * 2, w, use_reentrant=reentrant).sin()

    args = leaf(4, 5), leaf(5, 6)
    check(around(block), *args)
    assert_same(outcome(around(compiled(block)), args), outcome(around(block), args))


def test_cond():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * x, (x,))

    ours = check(function, leaf(3, 4))
    flipped = [(-leaf(3, 4)).detach().requires_grad_()]
    assert_same(outcome(ours, flipped), outcome(function, flipped))


def with_two_operators_that_we_lack(x):
    y = x.sin()
    with torch.no_grad():
        z = torch.special.bessel_y0(y.abs() + 1)
    return torch.fft.fft(y * z).abs() + y[0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_what_we_lack_runs_in_pytorch_and_is_logged_once(caplog, dynamic, monkeypatch):
    monkeypatch.setattr("axgraph.frontends.torch.backend._logged", set())
    with caplog.at_level(logging.WARNING, "axgraph.torch"):
        for _ in range(2):
            check(with_two_operators_that_we_lack, leaf(3, 4), fallback=True, dynamic=dynamic)
    assert caplog.text.count("bessel_y0") == 1


def test_without_fallback_it_is_refused_by_name():
    with pytest.raises(NotImplementedError, match=r"(?s)bessel_y0.*test_torch_backend.py.*fft"):
        compiled(with_two_operators_that_we_lack)(leaf(3, 4))
    with pytest.raises(NotImplementedError, match="on meta"):
        compiled(lambda x: x + 1)(torch.ones(2, device="meta"))
    with pytest.raises(Exception, match="the one option 'fallback'"):
        torch.compile(lambda x: x + 1, backend="axgraph", options={"fall_back": 1})(torch.ones(2))


def test_writes_on_both_sides_of_an_operator_that_we_lack():
    def function(x):
        y = x + 1
        pairs = torch.view_as_complex(y)
        row = y[0]
        y.mul_(2)
        pairs *= 1j
        row += 1
        return y * 1, row * 1

    check(function, torch.arange(6.0).view(3, 2), fallback=True)


def test_transforms_of_torch_func():
    def each(row, w):
        return (w @ row).softmax(0) * row.sum()

    check(lambda x, w: torch.vmap(each, (1, None))(x, w), leaf(3, 4), leaf(5, 3))
    check(lambda x: torch.vmap(lambda r: torch.fft.fft(r * 2).abs())(x), leaf(3, 4), fallback=True)
    check(lambda x: torch.func.vmap(torch.func.grad(torch.sin))(x), leaf(3), fallback=True)


@pytest.fixture
def plans(monkeypatch):
    made, compile = [], native._Borrower.compile
    monkeypatch.setattr(native._Borrower, "compile", lambda *a: made.append(1) or compile(*a))
    return made


class Reader(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.table, self.first = nn.Embedding(20, 8), nn.Conv1d(8, 8, 3, padding=1)
        self.layer = kind(8)

    def forward(self, words):
        x = F.max_pool1d(self.first(self.table(words).transpose(1, 2)), 2, 1).transpose(1, 2)
        y = self.layer(x)
        return (y[0] if isinstance(y, tuple) else y)[:, 1:].flatten(0, 1) / words.shape[1] ** 0.5


LAYERS = {
    "transformer": lambda n: nn.TransformerEncoderLayer(n, 2, 16, 0.0, batch_first=True),
    "lstm": lambda n: nn.LSTM(n, 6, 2, batch_first=True, bidirectional=True, proj_size=3),
    "gru": lambda n: nn.GRU(n, 5, batch_first=True, bias=False),
    "rnn": lambda n: nn.RNN(n, 5, nonlinearity="relu"),
}


@pytest.mark.parametrize("kind", LAYERS.values(), ids=LAYERS)
@pytest.mark.slow
def test_new_shapes_need_no_new_capture_or_plan(kind, plans):
    torch.manual_seed(0)
    torch.compiler.reset()
    model, backend = Reader(kind), Counting()
    ours = torch.compile(model, backend=backend, dynamic=True)
    for shape in [(5, 18), (6, 21), (7, 30), (6, 17)]:
        words = torch.randint(20, shape)
        found = [f(words) for f in (ours, model)]
        gradients = [torch.autograd.grad(y.square().sum(), [*model.parameters()]) for y in found]
        assert_same(*zip(found, gradients, strict=True), atol=1e-4)
    assert backend.graphs == len(plans) == 1


def test_numbers_that_change_are_fed():
    def function(x, temperature, start):
        return (x / temperature + start).softmax(-1)[:, start:], x.shape[0] * 2

    torch.compiler.reset()
    ours = torch.compile(function, backend=(backend := Counting()), dynamic=True)
    for k in range(2, 7):
        args = leaf(k + 10, 9), 0.9**k, k
        assert_same(outcome(ours, args), outcome(function, args))
    assert backend.graphs == 1


def test_shapes_and_numbers_that_depend_on_the_data():
    def function(x):
        places = (x > 0).nonzero()
        return places * 2, x * x.sum().item(), x[x > 0].sum(), torch.masked_select(x, x < 0)

    check(function, leaf(3, 4))
    check(torch.argwhere, torch.zeros(2, 0, 3))


def test_a_float_that_decides_a_shape():
    def function(x, factor):
        return F.interpolate(x, scale_factor=factor, mode="bilinear", recompute_scale_factor=True)

    ours = compiled(function, dynamic=True)
    for args in [(leaf(2, 3, 4, 4), 0.6), (leaf(2, 3, 4, 4), 1.7)]:
        assert_same(outcome(ours, args), outcome(function, args))


def test_dropout_has_its_rate_and_repeats_after_a_seed():
    dropout, x = compiled(lambda x: F.dropout(x, 0.3)), torch.ones(200, 100, requires_grad=True)
    torch.manual_seed(1)
    first, second = dropout(x), dropout(x)
    torch.manual_seed(1)
    assert torch.equal(dropout(x), first) and not torch.equal(first, second)
    assert abs((first == 0).float().mean() - 0.3) < 0.015 and abs(first.mean() - 1) < 0.02
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


def test_dropout_in_attention_is_the_same_backwards():
    attend = compiled(lambda q, v: F.scaled_dot_product_attention(q, q, v, dropout_p=0.5))
    v = leaf(1, 2, 1100, 8)
    y, _ = attend(leaf(1, 2, 1100, 8), v), attend(leaf(1, 2, 1100, 8), v)
    (gradient,) = torch.autograd.grad(y.sum(), v)
    assert_same((gradient * v).sum(), y.sum(), rtol=1e-3)  # it is linear in the values


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, k: F.embedding(k, x), IndexError),
        (lambda x, k: F.cross_entropy(x[:2], k), IndexError),
        (lambda x, k: x[k], IndexError),
        (lambda x, k: x.gather(0, k[None]), RuntimeError),
        (lambda x, k: x.index_add(0, k, x[:2]), RuntimeError),
    ],
)
def test_bad_indices_raise_what_pytorch_raises(function, error):
    ours, x = compiled(function), leaf(3, 3)
    ours(x, torch.tensor([0, 2]))
    for each in (function, ours):
        with pytest.raises(error):
            each(x, torch.tensor([0, 3]))


def test_the_thread_count_is_pytorchs_and_no_thread_is_started():
    def function(x):
        return (x @ x).tanh()

    ours, x, before = compiled(function), leaf(300, 300) / 20, torch.get_num_threads()
    running = threading.active_count()
    try:
        for count in (1, 3, 2):
            torch.set_num_threads(count)
            assert_same(ours(x), function(x))
    finally:
        torch.set_num_threads(before)
    assert threading.active_count() <= running


def test_calls_from_several_threads():
    def function(x):
        return (x @ x).tanh() @ x

    ours, found = compiled(function), {}
    xs = [leaf(200, 200).detach() / (20 + k) for k in range(3)]
    ours(xs[0])
    workers = [
        threading.Thread(target=lambda k=k: found.update({k: [ours(xs[k]) for _ in range(20)]}))
        for k in range(3)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    for k, x in enumerate(xs):
        assert_same(found[k], [function(x)] * 20)


def test_a_users_function_that_gives_none_leaves_no_gradient():
    class Shifted(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, shift):
            return x + shift

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 2, None

    x, shift = leaf(3), leaf(3)
    compiled(lambda: Shifted.apply(x, shift).sum())().backward()
    assert x.grad.tolist() == [2, 2, 2] and shift.grad is None


def test_a_hook_that_keeps_saved_tensors_in_another_dtype(model):
    def use(model):
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.double, torch.Tensor.float):
            y = model(leaf(5, 6))
        y.square().sum().backward()

    beside(model, use, atol=1e-4)


def test_forward_mode_keeps_its_tangents():
    torch.compiler.reset()
    ours, x = torch.compile(lambda x: x.sin(), backend="axgraph"), torch.arange(3.0)
    assert_same(ours(x), x.sin())
    with forward_ad.dual_level():
        y = ours(forward_ad.make_dual(x, torch.ones(3)))
        assert_same(forward_ad.unpack_dual(y).tangent, x.cos())


def test_a_gradient_penalty_after_buffers_have_moved_on():
    torch.manual_seed(0)

    def use(model):
        x = leaf(5, 4)
        first, second = model(x), model(x * 2 + 1)
        (slope,) = torch.autograd.grad(first.sin().sum(), x, create_graph=True)
        (slope.square().sum() + second.sum()).backward()
        return slope, x.grad

    last = nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2))
    beside(nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Tanh(), last), use, atol=1e-3)


def test_an_input_that_was_cloned_may_be_written_before_the_backward_pass():
    x, queue = leaf(2, 3), torch.ones(4, 3)
    y = compiled(lambda: x @ queue.t().clone().detach())()
    queue.zero_()
    y.sum().backward()
    assert x.grad.tolist() == [[4, 4, 4]] * 2


def test_a_global_max_pool_serves_any_size():
    def function(x):
        return F.adaptive_max_pool2d(x.relu(), 1, True), F.adaptive_max_pool1d(x[0], 1)

    torch.compiler.reset()
    ours = torch.compile(function, backend=(backend := Counting()), dynamic=True)
    for shape in [(2, 3, 5, 6), (3, 3, 4, 7)]:
        assert_same(outcome(ours, [leaf(*shape)]), outcome(function, [leaf(*shape)]))
    assert backend.graphs == 1


def test_an_operator_on_a_list_in_place_is_refused_by_name():
    with pytest.raises(NotImplementedError, match=r"aten\._foreach_mul_\.Scalar, at"):
        compiled(lambda x: torch._foreach_mul_([x], 2))(torch.ones(2))


class _Growth(torch.autograd.Function):
    """x · eˣ, which saves its input, its output, and a factor that is neither."""

    @staticmethod
    def forward(ctx, x):
        y = x * x.exp()
        ctx.save_for_backward(x, y, torch.ones_like(x))
        return y

    @staticmethod
    def backward(ctx, cotangent):
        x, y, one = ctx.saved_tensors
        return cotangent * (y + x.exp()) * one


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_second_derivative_through_a_users_function(is_checkpointed):
    def plain(x):
        return _Growth.apply(2 * x) * x

    def f(x):
        if is_checkpointed:
            return torch.utils.checkpoint.checkpoint(plain, x, use_reentrant=False)
        return plain(x)

    def curvature(function):
        x = torch.tensor([0.3, -0.5], requires_grad=True)
        (slope,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    compiled = torch.compile(f, backend="axgraph", fullgraph=True, options={"fallback": False})
    torch.testing.assert_close(curvature(compiled), curvature(plain))
