import re
import sys

import pytest
from scripts import run_example, write_idx_files

from axgraph.training import read_log

QUIET = "--no_progress_bar"


def figure(lines, name):
    return float(re.fullmatch(rf"{name} (-?[\d.]+)", lines[-1])[1])


def test_digits():
    lines = run_example("digits_mlp", "-b", "cpu", "-r", 5, QUIET)
    assert figure(lines, "test accuracy") >= 0.95


def test_digits_resumes_and_logs(tmp_path, capsys):
    def run(name, epochs):
        files = "-s", tmp_path / name, "-o", tmp_path / f"{name}.jsonl"
        return run_example("digits_mlp", "-r", 5, "-e", epochs, *files)

    run("parts", 1)
    resumed, unbroken = run("parts", 3), run("whole", 3)
    assert resumed[0].startswith("resuming") and resumed[1:] == unbroken[1:]
    assert read_log(tmp_path / "parts.jsonl") == read_log(tmp_path / "whole.jsonl")
    assert "135/135" in capsys.readouterr().err


def test_mlp_on_idx_files(tmp_path, monkeypatch):
    write_idx_files(tmp_path, side=10)
    lines = run_example("fashion_mlp", "-w", tmp_path, "-r", 0, "-z", 20, QUIET)
    assert figure(lines, "test accuracy") >= 0.95
    monkeypatch.setitem(sys.modules, "pooch", None)  # so that nothing is downloaded
    with pytest.raises(SystemExit, match=r"nowhere.train-images-idx3-ubyte.gz is missing"):
        run_example("fashion_mlp", "-w", tmp_path / "nowhere")


def test_search():
    lines = run_example("search_digits", "-r", 1, "--searcher", "grid", "-e", 2, QUIET)
    assert lines[0].startswith("best: rate 0.3")
    assert figure(lines, "test accuracy") >= 0.9


def test_dqn_learns_and_resumes(tmp_path):
    options = "-r", 1, "-s", tmp_path / "agent", "-o", tmp_path / "log", QUIET
    assert figure(run_example("dqn_cartpole", "-t", 3000, *options), "mean return") > 100
    assert run_example("dqn_cartpole", "-t", 3100, *options)[0].startswith("100 updates")
    assert [record["step"] for record in read_log(tmp_path / "log")] == [1000, 2000, 3000, 3100]


def test_ddpg_learns():
    lines = run_example("ddpg_pendulum", "-r", 3, "-t", 10_000, QUIET)
    assert figure(lines, "mean return") > -600  # random torques get about −1200


@pytest.mark.slow
def test_the_tabular_classifier_comes_near_the_best_possible():
    lines = run_example("tabular", "-r", 0)
    assert figure(lines, "cross-validated AUC") > figure(lines[:-1], "best possible AUC") - 0.03
