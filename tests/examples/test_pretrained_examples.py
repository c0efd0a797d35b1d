"""The examples on pretrained models, with tiny random checkpoints of the same layouts."""

import itertools
import json

import numpy as np
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from PIL import Image
from scripts import EXAMPLES, run_example

import axgraph as ng
from axgraph.training import load_weights
from axgraph.transformers import allocate_transformer

WORDS = [f"w{k}" for k in range(40)]


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def tiny_llama(folder, tied=True):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    config = transformers.LlamaConfig(
        vocab_size=40,
        num_hidden_layers=2,
        initializer_range=0.3,
        tie_word_embeddings=tied,
        eos_token_id=None,
        **sizes,
    )
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder, max_shard_size="5KB")
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: k for k, w in enumerate(WORDS)}, "w0")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": "w9 {{ messages[0].content }}"})
    )
    return loaded(folder)


def loaded(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.mark.parametrize("tied", [True, False])
def test_generating_agrees_with_transformers(tmp_path, tied):
    from generate import Generator

    theirs, prompt = tiny_llama(tmp_path, tied), [9, 5, 7, 3]
    expected = theirs.generate(torch.tensor([prompt]), max_new_tokens=8, do_sample=False)[0, 4:]
    ours = Generator(allocate_transformer("cpu"), tmp_path, 12)
    assert list(itertools.islice(ours(prompt), 8)) == expected.tolist()
    logits = theirs(torch.tensor([prompt])).logits[0, -1].detach()
    np.testing.assert_allclose(ours.step(prompt, 0)[1], logits, 1e-4, 1e-4)
    if tied:
        (text,) = run_example("generate", "w5 w7 w3", "--model", tmp_path, "--top_k", 1, "-t", 8)
        assert text.split() == [WORDS[k] for k in expected]
        (text,) = run_example("generate", "w5 w7 w3", "--model", tmp_path, "--top_k", 2, "-t", 1)
        assert WORDS.index(text) in logits.topk(2).indices


def with_settings(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"rope_parameters": {"rope_type": "default"}, "rope_theta": 3.0},
        {"rope_parameters": {"rope_theta": 5.0}, "rope_theta": 3.0},
        {"rope_parameters": {"rope_theta": 5.0}, "rope_scaling": {"type": "default"}},
        {"rope_parameters": None, "rope_scaling": None, "rope_theta": 3.0},
    ],
)
def test_rotary_settings_rank_as_in_transformers(tmp_path, settings):
    from generate import Generator

    tiny_llama(tmp_path)
    with_settings(tmp_path / "config.json", **settings)
    prompt, ours = [9, 5, 7, 3], Generator(allocate_transformer("numpy"), tmp_path, 4)
    logits = loaded(tmp_path)(torch.tensor([prompt])).logits[0, -1].detach()
    np.testing.assert_allclose(ours.step(prompt, 0)[1], logits, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quantization_config": {"quant_method": "fp8"}}, "quantization_config"),
        ({"rope_scaling": {"rope_type": "linear", "factor": 4.0}}, "rope_type"),
        ({"rope_parameters": {"rope_theta": 5.0, "stretch": 2}}, "stretch"),
        ({"is_causal": False}, "is_causal"),
        ({"tie_word_embeddings": True}, "lm_head.weight: it is tied"),
    ],
)
def test_a_model_that_would_give_other_logits_is_refused(tmp_path, settings, message):
    from generate import Generator

    tiny_llama(tmp_path, tied=False)
    with_settings(tmp_path / "config.json", **settings)
    with pytest.raises((SystemExit, ValueError), match=message):
        Generator(allocate_transformer("numpy"), tmp_path, 4)


TEMPLATE = """{{ bos_token }}{{ pad_token }}{% if tools is not none %}tools{% endif %}
{% for message in messages %}
  {% generation %}{{ message.content | tojson }}{% endgeneration %}{{ eos_token }}{% break %}
{% endfor %}{{ strftime_now("%%") }}{{ model_max_length }}"""


@pytest.mark.parametrize("place", ["settings", "list", "files"])
def test_the_prompt_is_that_of_transformers(tmp_path, place):
    from chat import as_chat

    tiny_llama(tmp_path)
    tokens = {"bos_token": {"content": "w1", "lstrip": False}, "eos_token": "w2", "pad_token": None}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 99}
    if place == "files":
        (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
        (tmp_path / "special_tokens_map.json").write_text(json.dumps(tokens))
    else:
        tokens["bos_token"]["__type"] = "AddedToken"
        listed = [{"name": "tool_use", "template": ""}, {"name": "default", "template": TEMPLATE}]
        settings |= tokens | {"chat_template": listed if place == "list" else TEMPLATE}
    with_settings(tmp_path / "tokenizer_config.json", **settings)
    theirs, text = transformers.AutoTokenizer.from_pretrained(tmp_path), "é <b> {{ 1 }}"
    messages = [{"role": "user", "content": text}]
    expected = theirs.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    assert as_chat(tmp_path, text) == expected and expected.startswith("w1")


def test_a_download_has_the_template(tmp_path, monkeypatch):
    import hub
    import huggingface_hub

    def download(name, file):
        if file == "special_tokens_map.json":
            raise huggingface_hub.errors.EntryNotFoundError(file)
        (tmp_path / file).touch()
        return tmp_path / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    folder = hub.folder_of("some/model", *hub.TEXT_FILES, optional=hub.MORE_TEXT_FILES)
    assert (folder / "chat_template.jinja").is_file()


def test_a_fine_tuned_model_loads_in_transformers(tmp_path):
    before, text = tiny_llama(tmp_path / "base"), tmp_path / "text.txt"
    text.write_text("\ufeff" + "w1 w2 w3 w4\r\n" * 20, "utf-8")
    options = "--context", 8, "--rank", 2, "--accumulate", 2, "--rate", 0.03, "-t", 80, "-r", 0
    run_example(
        "fine_tune", text, "--model", tmp_path / "base", "--out", tmp_path / "tuned", *options
    )
    tokens = torch.tensor([[1, 2, 3, 4] * 2])
    old, new = (model(tokens, labels=tokens).loss for model in (before, loaded(tmp_path / "tuned")))
    assert new < old / 2


def tiny_resnet(folder):
    """`transformers` has the same network under other names."""
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4, 8, 16, 32], depths=[2] * 4, layer_type="basic"
    )
    model, weights = transformers.ResNetModel(config), {}
    model(torch.randn(8, 3, 32, 32))  # which moves the running statistics
    names = {
        "embedder.embedder": "layer.0",
        "shortcut.convolution": "downsample.0",
        "shortcut.normalization": "downsample.1",
    }
    names |= {f"encoder.stages.{k}.layers": f"layer{k + 1}" for k in range(4)}
    for k in range(2):
        names |= {
            f"layer.{k}.convolution": f"conv{k + 1}",
            f"layer.{k}.normalization": f"bn{k + 1}",
        }
    for key, value in model.state_dict().items():
        for old, new in names.items():
            key = key.replace(old, new)
        weights[key] = value
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    scaling = {"mean": [0.5] * 3, "std": [0.25] * 3}
    (folder / "config.json").write_text(
        json.dumps({"architecture": "resnet18", "num_features": 32, "pretrained_cfg": scaling})
    )
    return model.eval()


def test_the_resnet_agrees_with_pytorchs(tmp_path):
    from transfer import ResNet

    theirs, ours, images = tiny_resnet(tmp_path), ResNet(4), torch.randn(2, 3, 40, 33)
    x, transformer = (
        ng.placeholder(dict(zip("NCHW", images.shape, strict=True))),
        allocate_transformer("numpy"),
    )
    run = transformer.computation(ng.axes_with_order(ours(x, training=False), ["N", "C"]), x)
    load_weights(transformer, tmp_path, ours.mapping())
    np.testing.assert_allclose(
        run(images), theirs(images).pooler_output.detach()[..., 0, 0], 1e-3, 1e-4
    )


def test_transfer_to_a_folder_of_images(tmp_path):
    tiny_resnet(tmp_path)
    rng = np.random.default_rng(0)
    for name, low in ("dark", 0), ("light", 128):
        (folder := tmp_path / "images" / name).mkdir(parents=True)
        (folder / "notes.txt").write_text("no image")
        for k in range(10):
            pixels = rng.integers(low, low + 128, (20, 30, 3), np.uint8)
            Image.fromarray(pixels).convert("L" if k % 2 else "RGBA").save(folder / f"{k}.PNG")
    options = (
        "--model",
        tmp_path,
        "--side",
        32,
        "-z",
        4,
        "-e",
        8,
        "-r",
        0,
        "-b",
        "numpy",
        "--no_progress_bar",
    )
    assert run_example("transfer", tmp_path / "images", *options)[-1].endswith("1.000")
