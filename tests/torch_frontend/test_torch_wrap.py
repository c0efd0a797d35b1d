"""`wrap`, against the module itself in eager PyTorch."""

import copy
import pickle
import threading
import warnings

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn as tn

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.frontends.torch import wrap
from axgraph.optimizers import Adam, GradientDescentMomentum
from axgraph.training import ArrayIterator, fit, load_checkpoint, save_checkpoint


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def numpy():
    with ngt.allocate_transformer("numpy", rng_seed=0) as transformer:
        yield transformer


class Calling(tn.Module):
    """`function(self, ...)`, with these parts."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args):
        return self.function(self, *args)


class Net(tn.Module):
    """It has equal weights, tied ones, a scalar, a frozen weight and a batch norm."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = tn.Linear(4, 4), tn.BatchNorm1d(4)
        self.equal, self.tied = copy.deepcopy(self.first), tn.Linear(4, 4)
        self.tied.weight = self.first.weight
        self.scale = tn.Parameter(torch.tensor(0.7))
        self.equal.bias.requires_grad_(False)

    def forward(self, x):
        return self.tied(self.equal(self.norm(self.first(x).tanh())).tanh()) * self.scale


def rows(dtype=np.float32):
    return ng.placeholder({"N": None, "F": 4}, dtype)


def close(actual, expected, tolerance=1e-5):
    expected = expected.detach().double().numpy() if torch.is_tensor(expected) else expected
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(actual, float), expected, 10 * tolerance, tolerance)


def same_state(transformer, layer, module):
    state = module.state_dict()
    for name, op in (layer.variables | layer.buffers).items():
        close(transformer.get_value(op), state[name])


def mean_square(y):
    return ng.mean(ng.square(y), out_axes=())


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


# Weights and training


@pytest.mark.parametrize("kind", ["numpy", "cpu", "hetr"])
def test_training_follows_torch_optim_and_is_copied_back(kind):
    module, x = Net(), rows()
    eager, layer = copy.deepcopy(module), wrap(module)
    assert list(layer.variables) == [name for name, _ in module.named_parameters()]
    assert list(layer.buffers) == [name for name, _ in module.named_buffers()]
    loss, optimizer = mean_square(layer(x)), torch.optim.SGD(eager.parameters(), 0.1)
    with ngt.allocate_transformer(kind) as transformer:
        step = transformer.computation([loss, GradientDescentMomentum(0.1)(loss)], x)
        for count in (6, 2, 6):
            data = torch.randn(count, 4)
            descend(optimizer, expected := eager(data).square().mean())
            close(step(data.numpy())[0], expected)
        assert module.norm.num_batches_tracked == 0
        layer.copy_to_module(transformer)
    torch.testing.assert_close(module.state_dict(), eager.state_dict())


def test_fit_trains_and_evaluates_for_inference(numpy):
    module, x, data = Net(), rows(), torch.randn(12, 4)
    layer = wrap(tn.Sequential(module))
    size = ng.mean(ng.square(y := layer(x)), over=y.axes[1])
    batches = ArrayIterator({"x": data.numpy()}, 6, shuffle=False)
    options = {"metrics": {"size": size}, "eval_data": batches, "progress": False}
    history = fit(numpy, {"x": x}, size, Adam(0.01, epsilon=1e-12), batches, epochs=2, **options)
    optimizer = torch.optim.Adam(module.parameters(), 0.01, eps=1e-12)
    for batch in 2 * data.split(6):
        descend(optimizer, module(batch).square().mean())
    same_state(numpy, layer, layer.module)
    close(history.metrics["size"], module.eval()(data).square().mean())


def test_two_calls_in_one_computation_move_the_statistics_in_turn(numpy):
    module, x, data = Net(), rows(), torch.randn(5, 4)
    layer = wrap(module)
    first, second = layer(x), layer(2 * x)
    results = numpy.computation([second, first], x)(data.numpy())
    close(results[1], module(data))
    close(results[0], module(2 * data))
    same_state(numpy, layer, module)


def test_modes(numpy):
    module, x, data = tn.Sequential(tn.BatchNorm1d(4), tn.Dropout()), rows(), torch.randn(50, 4)
    module[0].eval()
    layer = wrap(module)
    results = numpy.computation([layer(x), layer(x), layer(x, training=False)], x)(data.numpy())
    assert module.training and not module[0].training
    close(results[2], expected := module.eval()(data).detach().numpy())
    close(results[0], 2 * expected * (results[0] != 0))
    assert 0.35 < (results[0] == 0).mean() < 0.65 and (results[0] != results[1]).any()
    same_state(numpy, layer, module)
    assert (numpy.computation(layer(x, training=True), x)(data.numpy()) == 0).any()


def test_a_frozen_module_in_a_sequential_stays(numpy):
    module, x = Net().eval(), rows()
    layer, head = wrap(module).freeze(), nn.Affine(nout=2)
    loss = mean_square(nn.Sequential([layer, head])(x))
    step = numpy.computation([loss, Adam(0.1)(loss)], x)
    losses = [float(step(np.eye(4))[0]) for _ in range(10)]
    assert losses[-1] < losses[0]
    same_state(numpy, layer, module)


def test_in_scan(numpy):
    cell, data = tn.GRUCell(4, 4), torch.randn(3, 2, 4)
    layer, x = wrap(cell), ng.placeholder({"T": None, "N": 2, "F": 4})
    start = ng.constant(0, x.axes[1:])

    def step(state, element):
        return (ng.cast_axes(layer(element, state), state.axes),) * 2

    _, states = ng.scan(step, start, x, over="T")
    h, expected = torch.zeros(2, 4), 0
    for element in data:
        h = cell(element, h)
        expected = expected + h.square().mean() / 3
    expected.backward()
    gradient = ng.deriv(mean_square(states), layer.variables["weight_hh"])
    close(numpy.computation(gradient, x)(data.numpy()), cell.weight_hh.grad)


def test_recompute_moves_the_statistics_once(numpy):
    module, x, data = Net(), rows(), torch.randn(5, 4)
    layer = wrap(module)
    gradient = ng.deriv(mean_square(ng.recompute(layer)(x)), layer.variables["first.weight"])
    module(data).square().mean().backward()
    close(numpy.computation(gradient, x)(data.numpy()), module.first.weight.grad)
    same_state(numpy, layer, module)


def test_a_checkpoint_opens_in_a_fresh_wrap(tmp_path):
    def built():
        layer, x, transformer = wrap(Net()), rows(), ngt.allocate_transformer("numpy")
        loss = mean_square(layer(x))
        return transformer, transformer.computation([loss, Adam(0.1)(loss)], x)

    (first, step), (second, resumed), data = built(), built(), torch.randn(5, 4).numpy()
    step(data)
    save_checkpoint(first, tmp_path / "net.safetensors")
    load_checkpoint(second, tmp_path / "net.safetensors")
    for _ in range(2):
        close(resumed(data)[0], step(data)[0])


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_the_trained_weights_as_its_own(numpy, copied):
    module, x, data = Net().eval(), rows(), torch.randn(5, 4)
    layer = wrap(module)
    numpy.computation(Adam(0.1)(mean_square(layer(x))), x)(data.numpy())
    other = copied(layer)
    assert not set(other.variables.values()) & set(layer.variables.values())
    layer.copy_to_module(numpy)
    close(numpy.computation(other(x), x)(data.numpy()), module(data))


@pytest.mark.parametrize(("name", "tolerance"), [("float64", 1e-13), ("bfloat16", 1e-2)])
def test_dtypes(numpy, name, tolerance):
    module, data = Net().to(getattr(torch, name)), torch.randn(5, 4).to(getattr(torch, name))
    layer = wrap(module)
    y = layer(x := rows(name))
    assert y.dtype == layer.variables["scale"].dtype == x.dtype
    close(numpy.computation(y, x)(data.double().numpy().astype(x.dtype)), module(data), tolerance)
    layer.copy_to_module(numpy)
    assert module.norm.num_batches_tracked == 1


# Axes, lengths and results


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda m, x: x, "NTF"),
        (lambda m, x: x.transpose(0, 2).relu(), "FTN"),
        (lambda m, x: m.dense(x.flatten(0, 1)).unflatten(0, x.shape[:2]), "NT?"),
        (lambda m, x: x.unflatten(2, (2, 2)).softmax(-1).flatten(2), "NTF"),
        (lambda m, x: m.attention(x, x, x)[0], "NT?"),
        (lambda m, x: m.conv(x.transpose(1, 2)), "N?T"),
        (lambda m, x: m.gru(x)[0], "NT?"),
        (lambda m, x: x @ x.mT, "NT?"),
    ],
    ids=["same", "transposed", "flattened", "split", "attention", "conv", "gru", "square"],
)
def test_names_come_through_at_any_length(numpy, function, names):
    attention, gru = tn.MultiheadAttention(4, 2, batch_first=True), tn.GRU(4, 3, batch_first=True)
    parts = {"dense": tn.Linear(4, 3), "conv": tn.Conv1d(4, 3, 3, padding=1)}
    module = Calling(function, attention=attention, gru=gru, **parts)
    y = wrap(module)(x := ng.placeholder({"N": None, "T": None, "F": 4}))
    assert "".join(axis.name if axis.is_named else "?" for axis in y.axes) == names
    for shape in (1, 1, 4), (3, 1, 4), (2, 5, 4):
        close(numpy.computation(y, x)((data := torch.randn(shape)).numpy()), module(data))


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: x + 1 if len(x) > 5 else x - 1,
        lambda m, x: x + 1 if x.shape[0] % 3 else x - 1,
        lambda m, x: x + 1 if x.shape[0] == 1 else x - 1,
        lambda m, x: x + 1 if x.shape[0] > 1 else x - 1,
        lambda m, x: x + 1 if x.shape[0] in (2, 40) else x - 1,
        lambda m, x: x + 1 if x.numel() > 4 else x - 1,
        lambda m, x: x.squeeze().sum(0),
        lambda m, x: x.squeeze(0).sum(0),
        lambda m, x: x[:3] * 2,
        lambda m, x: x[1:].squeeze(0).sum(0),
    ],
    ids=["large", "odd", "one", "many", "listed", "size", "squeeze", "dim", "slice", "rest"],
)
def test_code_that_depends_on_a_length_is_right_or_refused(numpy, function):
    module = Calling(function)
    run = numpy.computation(wrap(module)(x := rows()), x)
    for count in (0, 1, 2, 3, 7, 32, 33):
        data = torch.randn(count, 4)
        try:
            close(run(data.numpy()), module(data))
        except ng.AxisError as error:
            assert "traced for lengths" in str(error) and count != 32


def test_a_copied_graph_keeps_its_checks(numpy):
    module, x = Calling(lambda m, x: x.sum(0) + (1 if len(x) else 2)), rows()
    x, y = pickle.loads(pickle.dumps((x, wrap(module)(x))))
    with pytest.raises(ng.AxisError, match="N=0"):
        numpy.computation(y, x)(np.zeros((0, 4)))


def test_a_length_that_is_set_takes_its_own_branch(numpy):
    layer = wrap(Calling(lambda m, x: x + 1 if len(x) == 1 else x - 1))
    close(ng.evaluate(layer(ng.constant(0, {"N": 1}))), [1])
    close(ng.evaluate(layer(ng.constant(0, {"N": 2}))), [-1, -1])


@pytest.mark.parametrize("function", [lambda m, x: sum(list(x)), lambda m, x: (-x, len(x))])
def test_code_that_needs_a_length_asks_for_it(function):
    with pytest.raises(ng.AxisError, match="Set that length"):
        wrap(Calling(function))(rows())


def test_batch_norm_refuses_one_sample_as_pytorch_does(numpy):
    run = numpy.computation(wrap(tn.BatchNorm1d(4))(x := rows()), x)
    with pytest.raises(ng.AxisError, match="N=1"):
        run(np.ones((1, 4)))


def test_strides_that_shrink_an_open_length_a_lot(numpy):
    module = tn.Sequential(
        tn.Conv1d(4, 2, 3, 8, 1), tn.Conv1d(2, 2, 3, 4, 1), tn.BatchNorm1d(2)
    ).eval()
    run = numpy.computation(wrap(module)(x := ng.placeholder({"N": None, "C": 4, "W": None})), x)
    for shape in (1, 4, 20), (2, 4, 32), (3, 4, 300):
        close(run((data := torch.randn(shape)).numpy()), module(data))


def test_results_keep_their_structure(numpy):
    module = Calling(lambda m, d: {"sum": d["a"] + d["b"][0], "rest": (d["a"], None, [3])})
    result = wrap(module)({"a": (a := rows()), "b": [2 * a]})
    assert result["rest"][1:] == (None, [3])
    total, same = numpy.computation([result["sum"], result["rest"][0]], a)(np.eye(4))
    close(total, 3 * np.eye(4))
    close(same, np.eye(4))


def test_a_parameter_may_be_the_result(numpy):
    module = Calling(lambda m: m.weight, weight=tn.Parameter(torch.randn(3)))
    close(numpy.computation(wrap(module)())(), module.weight)


def test_bert(numpy):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 20}
    module = hf.BertModel(hf.BertConfig(num_hidden_layers=1, **sizes)).eval()
    ids, mask = (ng.placeholder({"N": None, "T": None}, np.int64) for _ in range(2))
    result = wrap(module)(ids, attention_mask=mask)
    assert result.last_hidden_state.axes.names[:2] == ("N", "T")
    assert result["pooler_output"] is result.pooler_output
    run = numpy.computation(result.last_hidden_state, ids, mask)
    for shape in (1, 1), (3, 6):
        tokens, kept = torch.randint(20, shape), (torch.arange(shape[1]) < 4).long().expand(shape)
        close(run(tokens.numpy(), kept.numpy()), module(tokens, kept).last_hidden_state)


def test_resnet(numpy):
    module = hf.ResNetModel(hf.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1]))
    layer, data = wrap(module), torch.randn(2, 3, 16, 16)
    y = layer(x := ng.placeholder({"N": None, "C": 3, "H": 16, "W": 16})).last_hidden_state
    assert [y.axes.names[k] for k in (0, 2, 3)] == ["N", "H", "W"]
    close(numpy.computation(y, x)(data.numpy()), module(data).last_hidden_state, 1e-4)
    same_state(numpy, layer, module)


# LoRA and summary


def tuned_and_merged(transformer, layer, call, x, data):
    """The adapted layer and its result, once it has been trained and merged into the module."""
    call(layer)
    adapted = nn.LoRA(2)(layer)
    loss = mean_square((y := call(adapted)) - 1)
    step = transformer.computation([loss, Adam(0.05)(loss)], x)
    losses = [float(step(data.numpy())[0]) for _ in range(5)]
    assert losses[-1] < losses[0]
    same_state(transformer, layer, layer.module)
    tuned = transformer.computation(y, x)(data.numpy()).copy()
    transformer.computation(adapted.merge())()
    layer.copy_to_module(transformer)
    return {name for name, op in layer.variables.items() if op in adapted.A}, tuned


def test_lora_leaves_a_tied_head_alone(numpy):
    config = hf.GPT2Config(n_embd=8, n_layer=1, n_head=2, vocab_size=20, use_cache=False)
    module, data = hf.GPT2LMHeadModel(config).eval(), torch.randint(20, (2, 5))
    x = ng.placeholder({"N": 2, "T": 5}, np.int64)
    names, tuned = tuned_and_merged(numpy, wrap(module), lambda f: f(x).logits, x, data)
    parts = "attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"
    assert names == {f"transformer.h.0.{part}.weight" for part in parts}
    close(tuned, module(data).logits)


def test_lora_follows_slices_and_transposes(numpy):
    def forward(m, x):
        return m.dense(m.attention(x, x.tanh(), x.sin())[0]).tanh() @ m.dense.weight

    module = Calling(forward, attention=tn.MultiheadAttention(4, 2), dense=tn.Linear(4, 3))
    x, data = rows(), torch.randn(5, 4)
    names, tuned = tuned_and_merged(numpy, wrap(module), lambda f: ng.recompute(f)(x), x, data)
    assert names == {"attention.in_proj_weight", "attention.out_proj.weight", "dense.weight"}
    close(tuned, module(data))


def test_lora_forms_no_full_matrix_and_refuses_to_merge_a_weight_used_outside(numpy):
    layer, x = wrap(tn.Linear(4, 3)), rows()
    layer(x)
    adapted = nn.LoRA(2)(layer)
    y = adapted(x)
    products = [op for op in ng.graph.ordered([y]) if isinstance(op, ng.graph.Contract)]
    assert len(products) == 3 and all(None in op.axes.lengths for op in products)
    kept = numpy.computation(mean_square(y) + mean_square(layer.variables["weight"]), x)
    with pytest.raises(ValueError, match="also used without the adapter"):
        adapted.merge()
    assert kept(np.eye(4)) > 0


def test_summary_shows_the_submodules():
    lines = nn.summary(wrap(tn.Sequential(Net()), name="summarised")).splitlines()
    assert [line.split() for line in lines[2:7]] == [
        ["summarised", "53"],
        ["0", "53"],
        ["scale", "()", "1"],
        ["first", "20"],
        ["weight", "(4,", "4)", "16"],
    ]


# Errors


def test_all_missing_operators_are_named():
    module = Calling(lambda m, x: torch.special.bessel_j0(x) + torch.special.airy_ai(x))
    with pytest.raises(NotImplementedError, match=r"(?s)(?=.*bessel_j0)(?=.*airy_ai)"):
        wrap(module)(rows())


def test_tensors_must_be_on_the_cpu():
    with pytest.raises(NotImplementedError, match="meta"):
        wrap(Calling(lambda m, x: torch.ones(2, device="meta") * 2))(rows())
    with pytest.raises(ValueError, match="no values"):
        wrap(tn.Linear(4, 3, device="meta"))


def test_a_branch_on_values_is_refused():
    with pytest.raises(NotImplementedError, match="one graph"):
        wrap(Calling(lambda m, x: x if x.sum() > 0 else -x))(rows())


@pytest.mark.parametrize(
    ("axes", "dtype", "cause"),
    [({"N": None, "F": 5}, "float32", "5"), ({"N": None, "F": 4}, "float64", "(?i)float64|double")],
)
def test_a_wrong_input_is_reported_at_the_users_line(axes, dtype, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        wrap(tn.Linear(4, 3))(ng.placeholder(axes, dtype))
    assert "test_torch_wrap.py" in str(caught.value) and len(str(caught.value)) < 1000


def test_an_assignment_to_a_buffer_is_kept(numpy):
    def function(self, x):
        self.mean = 0.9 * self.mean + x.mean(0)
        self.even, self.odd = self.odd, self.even
        self.fixed = self.fixed.to(x.dtype)
        return x - self.mean * self.even + self.fixed

    module = Calling(function, fixed=torch.randn(4))
    for name in ("mean", "even", "odd"):
        module.register_buffer(name, torch.randn(4))
    layer, x = wrap(module), rows()
    run = numpy.computation(layer(x), x)
    for batch in torch.randn(3, 5, 4):
        close(run(batch.numpy()), module(batch))
    same_state(numpy, layer, module)


@pytest.mark.parametrize(("is_buffer", "remedy"), [(False, "register_buffer"), (True, "shape")])
def test_state_that_cannot_be_kept_is_refused(is_buffer, remedy):
    def function(self, x):
        self.seen = torch.cat([self.seen, x])
        return self.seen.sum(0)

    seen = torch.zeros(1, 4)
    layer = wrap(Calling(function, seen=tn.Buffer(seen) if is_buffer else seen))
    with pytest.raises(NotImplementedError, match=f"(?s)replaces 'seen'.*{remedy}"):
        layer(rows())


def test_a_closure_sees_the_mode_and_leaves_the_module_as_it_was(numpy):
    norm, data = tn.BatchNorm1d(4), torch.randn(5, 4)
    module = Calling(lambda _, x: norm(x), norm=norm)
    layer, x = wrap(module), rows()
    layer(x)
    y = layer(x, training=False)
    assert norm.training and norm.num_batches_tracked == 0
    close(numpy.computation(y, x)(data.numpy()), module.eval()(data))


def test_a_module_that_holds_what_cannot_be_copied(numpy):
    def function(self, x):
        self.features["last"] = self.dense(x)
        return self.features

    module = Calling(function, dense=tn.Linear(4, 3), features={}, lock=threading.Lock())
    x, data = rows(), torch.randn(5, 4)
    last = module(data)["last"]
    close(numpy.computation(wrap(module)(x)["last"], x)(data.numpy()), last)
    assert module.features["last"] is last


def test_a_module_that_warns(numpy):
    def function(_, x):
        warnings.warn("this layer is deprecated", stacklevel=1)
        return x * 2

    x = rows()
    close(numpy.computation(wrap(Calling(function))(x), x)(np.ones((2, 4))), np.full((2, 4), 2))


def test_it_blames_the_axis_whose_length_is_needed():
    layer = wrap(tn.Sequential(tn.Upsample(scale_factor=1.5), tn.AdaptiveMaxPool1d(2)))
    with pytest.raises(ng.AxisError, match="length of axis 'T'"):
        layer(ng.placeholder({"N": None, "C": 2, "T": None}))


class _Head(torch.nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.linear, self.loss = torch.nn.Linear(8, 9000), loss

    def forward(self, x, labels):
        return self.loss(self.linear(x), labels)


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, t: torch.nn.functional.cross_entropy(z.transpose(1, 2), t),
        lambda z, t: torch.nn.functional.nll_loss(z.log_softmax(-1).flatten(0, 1), t.flatten()),
    ],
    ids=["transposed", "nll_loss"],
)
def test_the_logits_of_a_large_vocabulary_are_not_stored(loss):
    module, values = _Head(loss), torch.randn(4, 256, 8, requires_grad=True)
    x = ng.placeholder({"N": 4, "REC": 256, "F": 8})
    labels, wanted = ng.placeholder(x.axes[:2], np.int64), torch.randint(9000, (4, 256))
    gradient = ng.deriv(wrap(module)(x, labels), x)
    step = ng.transformers.allocate_transformer("cpu").computation(gradient, x, labels)
    assert step.scratch_bytes() < 4 * (4 * 256 * 9000) / 2
    module(values, wanted).backward()
    np.testing.assert_allclose(
        step(values.detach().numpy(), wanted.numpy()), values.grad, atol=1e-8
    )


def test_a_hook_on_a_gradient_is_refused():
    module = torch.nn.Linear(2, 2)
    module.bias.register_hook(torch.zeros_like)
    with pytest.raises(NotImplementedError, match="'bias' has a hook"):
        wrap(module)
