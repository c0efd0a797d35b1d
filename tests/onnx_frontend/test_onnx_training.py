"""Imported models train as the PyTorch models that they were exported from do."""

import copy
import warnings

import numpy as np
import pytest
from onnx_helpers import floats, written

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.frontends import onnx
from axgraph.nn.inference import for_inference
from axgraph.optimizers import Adam, GradientDescentMomentum
from axgraph.training import load_checkpoint, save_checkpoint

torch = pytest.importorskip("torch")


class Net(torch.nn.Module):
    """It has equal weights, tied ones, a scalar, and a batch norm that is called twice."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4, momentum=0.25)
        self.equal, self.tied = copy.deepcopy(self.first), torch.nn.Linear(4, 4)
        self.tied.weight = self.first.weight
        self.scale = torch.nn.Parameter(torch.tensor(0.7))

    def forward(self, x):
        x = self.equal(self.norm(self.first(x).tanh()))
        return self.tied(self.norm(x.tanh())) * self.scale + 0.5


def exported(module, folder, opset=17):
    mode = torch.onnx.TrainingMode.PRESERVE
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            copy.deepcopy(module),
            (torch.ones(3, 4),),
            folder / "net.onnx",
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {0: "N"}},
            training=mode,
            do_constant_folding=False,
            opset_version=opset,
            dynamo=False,
        )
    model = onnx.load(folder / "net.onnx")
    return model, model.inputs["x"], model.outputs["y"]


def close(actual, expected):
    expected = expected.detach().numpy() if torch.is_tensor(expected) else expected
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.fixture
def numpy():
    with ngt.allocate_transformer("numpy", rng_seed=0) as transformer:
        yield transformer


@pytest.mark.parametrize(("training", "opset"), [(True, 17), (True, 13), (False, 17)])
def test_training_follows_pytorch(tmp_path, numpy, training, opset):
    module = Net().train(training)
    model, x, y = exported(module, tmp_path, opset)
    assert len(model.variables) == len(list(module.parameters()))
    module.norm.running_mean.copy_(
        torch.tensor(numpy.get_value(model.buffers["norm.running_mean"]))
    )
    start = numpy.get_value(model.buffers["norm.running_var"]).copy()
    module.norm.running_var.copy_(torch.tensor(start))
    loss = ng.mean(ng.square(y), out_axes=())
    step = numpy.computation([loss, GradientDescentMomentum(0.1)(loss)], x)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for seed in range(3):
        expected = module(torch.tensor(floats(6, 4, seed=seed))).square().mean()
        optimizer.zero_grad()
        expected.backward()
        optimizer.step()
        close(step(floats(6, 4, seed=seed))[0], expected)
    state = module.state_dict()
    if training:  # ONNX follows the biased variance, and PyTorch the unbiased one
        left = start * 0.75**6
        state["norm.running_var"] = (state["norm.running_var"].numpy() - left) * 5 / 6 + left
    for name, op in (model.variables | model.buffers).items():
        close(numpy.get_value(op), state[name])


def test_inference_uses_the_statistics_and_leaves_them(tmp_path, numpy):
    module = torch.nn.Sequential(Net(), torch.nn.Dropout(0.5))
    model, x, y = exported(module, tmp_path)
    numpy.computation(y, x)(floats(6, 4))
    state = {name: torch.tensor(numpy.get_value(op)) for name, op in model.buffers.items()}
    module.eval().load_state_dict(state, strict=False)
    other = ng.placeholder({"rows": None, "F": 4})
    called = model(other, training=False)
    assert called.axes[0] == other.axes[0]
    for result, fed in (called, other), (for_inference("metrics", [y], [x])[0], x):
        close(numpy.computation(result, fed)(floats(5, 4)), module(torch.tensor(floats(5, 4))))
    for name, op in model.buffers.items():
        close(numpy.get_value(op), state[name])


def test_dropout_draws_anew_and_passes_gradients(tmp_path, numpy):
    text = "g (float[N] x) => (float[N] y, bool[N] kept) { y, kept = Dropout(x, ratio, on) }"
    model = onnx.load(written(tmp_path, text, ratio=np.float32(0.25), on=np.bool_(True)))
    x, (y, kept) = model.inputs["x"], model.outputs.values()
    run = numpy.computation([y, kept, ng.deriv(ng.sum(y, out_axes=()), x), model(x)["kept"]], x)
    values, mask, gradient, other = map(np.array, run(floats(4000)))
    assert abs(mask.mean() - 0.75) < 0.03
    close(values, floats(4000) * mask / 0.75)
    close(gradient, mask / 0.75)
    assert (mask != other).any() and (mask != run(floats(4000))[1]).any()


def test_batch_norm_gives_and_keeps_its_statistics(tmp_path, numpy):
    text = """g (float[N, 2] x) => (float[N, 2] y, float[2] mean, float[2] variance) {
        y, mean, variance = BatchNormalization<training_mode=1, momentum=0.5>(x, s, b, m, v) }"""
    one = np.ones(2, np.float32)
    model = onnx.load(written(tmp_path, text, s=one, b=one, m=one, v=2 * one))
    assert (list(model.variables), list(model.buffers)) == (["s", "b"], ["m", "v"])
    _, *given = numpy.computation(list(model.outputs.values()), model.inputs["x"])(
        x := floats(5, 2)
    )
    expected = [(1 + x.mean(0)) / 2, (2 + x.var(0)) / 2]
    close(given, expected)
    close([numpy.get_value(op) for op in model.buffers.values()], expected)


def test_lora_trains_its_factors_alone_and_merges(tmp_path, numpy):
    model, x, y = exported(Net().eval(), tmp_path)
    adapted = nn.LoRA(2)(model)
    assert adapted.inputs == model.inputs and len(adapted.A) == 2
    assert model.variables.items() < adapted.variables.items()
    loss = ng.mean(ng.square(adapted.outputs["y"]), out_axes=())
    step = numpy.computation([loss, GradientDescentMomentum(0.5)(loss)], x)
    plain, tuned = (numpy.computation(op, x) for op in (y, adapted.outputs["y"]))
    before = plain(data := floats(6, 4)).copy()
    losses = [float(step(data)[0]) for _ in range(20)]
    assert losses[-1] < 0.9 * losses[0]
    close(plain(data), before)
    after = tuned(data).copy()
    numpy.computation(adapted.merge())()
    close(plain(data), after)
    close(tuned(data), after)


def test_summary_groups_the_weights(tmp_path):
    rows = [line.split() for line in nn.summary(exported(Net(), tmp_path)[0]).splitlines()]
    assert ["norm", "8"] in rows and ["scale", "()", "1"] in rows and rows[-1] == ["Total", "53"]


def test_a_call_checks_its_inputs(tmp_path):
    model, x, _ = exported(Net(), tmp_path)
    with pytest.raises(ValueError, match="one op for each"):
        model(x, x=x)
    with pytest.raises(ValueError, match="must be float32"):
        model(ng.cast(x, np.float64))
    with pytest.raises(ng.AxisError, match="5"):
        model(ng.placeholder({"N": 2, "F": 5}))


def test_a_checkpoint_from_when_equal_weights_were_tied_and_scalars_constant(tmp_path, monkeypatch):
    def trainer():
        model, transformer = onnx.load(tmp_path / "net.onnx"), ngt.allocate_transformer("numpy")
        y = model.outputs["y"]
        update = Adam(0.1)(ng.mean(ng.square(y - 1), out_axes=()))
        return model, transformer, transformer.computation([y, update], model.inputs["x"])

    exported(Net().eval(), tmp_path)
    x = np.random.default_rng(0).standard_normal((5, 4))
    with monkeypatch.context() as patch:
        patch.setattr(onnx.reading.weights, "_is_traced_by_pytorch", lambda _: False)
        older, transformer, step = trainer()
    step(x)
    save_checkpoint(transformer, tmp_path / "older")
    model, transformer, resumed = trainer()
    load_checkpoint(transformer, tmp_path / "older")
    assert {"scale", "equal.weight"} <= model.variables.keys() - older.variables.keys()
    np.testing.assert_allclose(resumed(x)[0], step(x)[0], rtol=1e-6)
