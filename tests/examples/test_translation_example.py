"""Beam search with a tiny random T5 finds the tokens that `transformers` does."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from scripts import EXAMPLES, run_example

from axgraph.transformers import allocate_transformer


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    torch.manual_seed(3)
    sizes = {"vocab_size": 12, "d_model": 16, "d_kv": 4, "num_heads": 4, "d_ff": 24}
    buckets = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 10}
    config = transformers.T5Config(num_layers=2, decoder_start_token_id=0, **sizes, **buckets)
    model = transformers.T5ForConditionalGeneration(config).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(tmp_path)
    return model


def test_the_tokens_are_those_of_transformers(tmp_path, theirs):
    from translate import Translator

    ours, lengths = Translator(allocate_transformer("numpy"), tmp_path, 4, 14), set()
    for length in range(2, 14):
        prompt = np.random.default_rng(length).integers(2, 12, length)
        expected = theirs.generate(torch.tensor(prompt)[None], num_beams=4, max_new_tokens=14)
        assert ours(prompt) == expected[0, 1:].tolist()
        lengths.add(expected.shape[1] - 1)
    assert 14 in lengths and min(lengths) < 14  # some texts end, and some are cut off


def test_a_text_that_is_cut_off_says_so(tmp_path, theirs):
    words = tokenizers.models.WordLevel({f"w{k}": k for k in range(12)}, "w3")
    tokenizers.Tokenizer(words).save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(SystemExit, match="cut off at 1 tokens"):
        run_example("translate", "--model", tmp_path, "-t", 1, "-b", "numpy")
