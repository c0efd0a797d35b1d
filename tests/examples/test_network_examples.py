"""The convolutional, character, CTC and optimizer examples, each on very little data."""

import importlib

import numpy as np
import pytest
from scripts import EXAMPLES, process_settings_kept, without_warnings, write_idx_files

from axgraph.training import read_log

TEXT = "Grüße from the quick brown fox,\nwhich jumps over the lazy dog.\n" * 30


@pytest.fixture
def example(monkeypatch):
    """Imports an example by name. Running one chooses a transformer, which is undone here."""
    monkeypatch.syspath_prepend(EXAMPLES)
    with process_settings_kept(), without_warnings():
        yield importlib.import_module


def run(module, *arguments):
    return module.main(["-b", "numpy", "-r", "0", "--no_progress_bar", *map(str, arguments)])


def test_the_convnet_learns_where_a_stripe_is(example, tmp_path, capsys):
    write_idx_files(tmp_path, side=10)
    assert run(example("fashion_convnet"), "-w", tmp_path, "-z", 10, "-v") == 1
    printed = capsys.readouterr().out
    assert "Parameters" in printed and printed.endswith("test accuracy 1.000\n")


@pytest.mark.parametrize("model", ["lstm", "gru", "transformer"])
@pytest.mark.slow
def test_the_character_models_learn(example, tmp_path, capsys, model):
    path = tmp_path / "text.txt"
    path.write_text(TEXT, encoding="utf-8")
    arguments = "--model", model, "-t", 15, "-z", 2, "--sample", 5
    bits, _ = run(example("char_model"), path, *arguments)
    assert bits < 0.8 * np.log2(len(set(TEXT)))
    sample, result = capsys.readouterr().out.rsplit("\n\n", 1)
    assert len(sample) == 5 and set(sample) < set(TEXT) and "bigram baseline" in result


def test_sentences_of_their_own_lengths_share_plans(example, tmp_path, capsys):
    words, path = TEXT.split()[1:11], tmp_path / "text.txt"
    drawn = (np.random.default_rng(k).choice(words, 6 + k % 7) for k in range(100))
    path.write_text(". ".join(map(" ".join, drawn)), encoding="utf-8")
    accuracy, shapes, plans = run(example("restore_spaces"), path, "-b", "cpu", "-z", 1, "-e", 2)
    assert accuracy > 0.95 and shapes > 20 and plans == 1
    assert "took 1 plans" in capsys.readouterr().out
    assert len(example("restore_spaces").sentences_of(None)) > 1000


def test_a_byte_order_mark_and_crlf_make_no_difference(example, tmp_path):
    path = tmp_path / "text.txt"
    path.write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert example("char_model").read_text(path) == TEXT


@pytest.mark.parametrize("content", [None, b"short", TEXT.encode("utf-16")])
def test_an_unusable_text_is_named(example, tmp_path, content):
    path = tmp_path / "text.txt"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit, match=r"text\.txt"):
        run(example("char_model"), path)


def test_the_bigram_baseline_is_smoothed(example):
    train = {"text": np.array([0, 0, 0, 1]), "next": np.array([1, 1, 0, 0])}
    test = {"text": np.array([0, 1, 2]), "next": np.array([1, 2, 2])}
    expected = -np.log2([2.1 / 3.3, 0.1 / 1.3, 0.1 / 0.3]).mean()
    assert example("char_model").bigram_bits(train, test, 3) == pytest.approx(expected)


def test_the_reader_of_digit_strings_learns(example, tmp_path, capsys):
    log = tmp_path / "log.jsonl"
    arguments = "-e", 1, "-z", 4, "--strings", 24, "-o", log, "--iter_interval", 1
    error_rate = run(example("digit_strings_ctc"), *arguments)
    losses = [record["train/loss"] for record in read_log(log)]
    assert len(losses) == 6 and losses[-1] < losses[0] / 2
    assert capsys.readouterr().out.endswith(f"test character error rate {error_rate:.3f}\n")


def test_decoding_and_edit_distance(example):
    module = example("digit_strings_ctc")
    assert module.decode([10, 3, 3, 10, 3, 0, 0]) == [3, 3, 0]
    pairs = ("kitten", "sitting"), ("", "12"), ("12", ""), ("123", "123")
    assert [module.edit_distance(*pair) for pair in pairs] == [3, 2, 2, 0]


def test_the_optimizers_stay_with_their_references(example, tmp_path):
    differences = run(example("compare_optimizers"), "-t", 20, "--plot", tmp_path / "losses.png")
    assert len(differences) == 6 and all(0 < value < 1e-5 for value in differences.values())
    assert (tmp_path / "losses.png").read_bytes().startswith(b"\x89PNG")
