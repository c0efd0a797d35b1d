import re

import torch
import transformers
from scripts import run_example


def test_the_step_in_c_trains_as_pytorch_does(tmp_path):
    losses, difference = run_example("torch_to_c", "-b", "cpu", "-r", 0, "--out", tmp_path)[-2:]
    *_, first, _, last = losses.split()
    assert float(last) < float(first) / 4
    assert float(difference.split()[-1]) < 1e-4


def test_an_encoder_learns_its_pairs(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{k}" for k in range(16))]
    tokenizer = transformers.BertTokenizer(vocab={word: k for k, word in enumerate(words)})
    tokenizer.save_pretrained(tmp_path / "base")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path / "base")
    (tmp_path / "pairs.csv").write_text("".join(f"w{k},w{k + 8} w{k + 8}\n" for k in range(8)))

    options = "--model", tmp_path / "base", "--out", tmp_path / "tuned", "--rate", "0.01"
    shown = run_example("torch_fine_tune", tmp_path / "pairs.csv", *options)
    losses = [float(x) for x in re.findall(r"loss ([\d.]+)", "\n".join(shown))]
    assert losses[0] > 1.5 and losses[-1] < 0.3

    model = transformers.AutoModel.from_pretrained(tmp_path / "tuned")
    texts = [f"w{k}" for k in range(8)], [f"w{k} w{k}" for k in range(8, 16)]
    states = (model(**tokenizer(x, return_tensors="pt")).last_hidden_state.sum(1) for x in texts)
    first, second = map(torch.nn.functional.normalize, states)
    assert (first @ second.T).argmax(1).tolist() == list(range(8))
