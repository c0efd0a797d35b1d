"""Models that others wrote train as they do in eager PyTorch.

A few run by default. With AXGRAPH_ALL_ARCHITECTURES=1 all do, and the benchmarks' zoo too.
"""

import copy
import os
import sys
from pathlib import Path
from unittest import mock

import peft
import pytest
import torch
import transformers as hf
import transformers.trainer
from architectures import ARCHITECTURES, build, continued, without_dropout, words
from beside_eager import Counting, assert_same

from axgraph.frontends.torch import compile_step

with mock.patch.object(sys, "path", [str(Path(__file__).parents[2] / "benchmarks"), *sys.path]):
    from zoo.models import MODELS as ZOO

ALL = os.environ.get("AXGRAPH_ALL_ARCHITECTURES") == "1"
NAMES = list(ARCHITECTURES) if ALL else ["mixtral", "resnet"]


def loop(model, optimizer):
    def step(**batch):
        optimizer.zero_grad()
        loss = model(**batch)["loss"]
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def whole_step(model, optimizer):
    return compile_step(lambda **batch: model(**batch)["loss"], optimizer, fallback=False)


def back_end(model, optimizer):
    return loop(torch.compile(model, backend="axgraph", options={"fallback": False}), optimizer)


def assert_trains_alike(model, batch, make_step):
    """With momentum, the optimizer's state is a sum of the gradients, and shows any fault there."""
    torch.compiler.reset()
    batches, found = [batch() for _ in range(3)], []
    for own, make in ((copy.deepcopy(model), make_step), (model, loop)):
        optimizer = torch.optim.SGD(own.parameters(), 1e-3, momentum=0.9)
        step = make(own, optimizer)
        losses = [step(**each) for each in batches]
        moments = [optimizer.state[p].get("momentum_buffer") for p in own.parameters()]
        found.append([losses, own.state_dict(), moments])
    largest = max(x.abs().max().item() for x in found[1][2] if x is not None)
    assert_same(found[0][:2], found[1][:2])
    assert_same(found[0][2], found[1][2], 1e-3, 1e-4 * largest)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_architectures(name):
    is_even = NAMES.index(name) % 2 == 0
    assert_trains_alike(*build(name), whole_step if is_even else back_end)


@pytest.mark.parametrize("name", ZOO if ALL else ["torch_tabular", "torch_tagger"])
@pytest.mark.slow
def test_the_zoo(name, request):
    if name in ("torch_resnet", "torch_mobilenet"):  # rounding tips their ReLUs
        torch.set_default_dtype(torch.float64)
        request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.manual_seed(0)
    model, batch = ZOO[name]()
    assert_trains_alike(without_dropout(model).train(), batch, whole_step)


@pytest.mark.slow
def test_lora_with_gradient_checkpoints():
    model, batch = build("llama")
    model.activation_checkpointing_enable()
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    assert_trains_alike(peft.get_peft_model(model, config), batch, whole_step)


@pytest.mark.slow
def test_the_trainer(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))  # the trainer leaves its settings there
    # A folder of tests has the name of that package.
    monkeypatch.setattr(transformers.trainer, "is_datasets_available", lambda: False)
    torch.compiler.reset()
    model, found = build("bert")[0], []
    samples = [{"input_ids": words(9), "labels": k % 3} for k in range(22)]
    for own, backend in ((copy.deepcopy(model), None), (model, "axgraph")):
        settings = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
        settings |= {"optim": "sgd", "learning_rate": 0.1, "num_train_epochs": 1, "use_cpu": True}
        arguments = hf.TrainingArguments(
            tmp_path, torch_compile_backend=backend, save_strategy="no", **settings
        )
        trainer = hf.Trainer(own, arguments, train_dataset=samples, eval_dataset=samples[:4])
        losses = trainer.train().training_loss, trainer.evaluate()["eval_loss"]
        found.append([torch.tensor(losses), own.state_dict()])
    assert "OptimizedModule" in repr(trainer.model_wrapped)
    assert_same(*found)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.slow
def test_generate(cache):
    torch.compiler.reset()
    model, prompt = build("llama")[0].eval(), continued()["input_ids"][:2, :6]
    options = {"max_new_tokens": 14, "min_new_tokens": 14, "use_cache": True, "do_sample": False}
    options |= {"cache_implementation": cache, "disable_compile": True}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(prompt, **options)
    model.forward = torch.compile(model.forward, backend=(backend := Counting()))
    found = model.generate(prompt, **options)
    assert_same(*([x.sequences, x.logits] for x in (found, expected)))
    assert 2 <= backend.graphs <= 3
