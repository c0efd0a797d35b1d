"""Starts real jobs. Those of `ranks_*.py` are pytest itself, running on every rank at once."""

import re

import pytest
from launcher import HERE, launch

import axgraph as ng
from axgraph.training import load_checkpoint
from axgraph.transformers import allocate_transformer


@pytest.mark.parametrize(
    ("ranks", "files"),
    [
        (1, ["results"]),
        (2, ["results", "traffic", "together", "functions", "replicas"]),
        (3, ["results", "replicas"]),
    ],
    ids=["1", "2", "3"],
)
@pytest.mark.slow
def test_on_ranks(ranks, files):
    paths = [HERE / f"ranks_{name}.py" for name in files]
    status, output = launch(ranks, "-m", "pytest", "-xq", "-p", "no:cacheprovider", *paths)
    assert status == 0, output
    assert len(re.findall(r"\d+ passed", output)) == ranks, output


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", r"(?s)Rank 1 of 2 failed.*RuntimeError: the data ran out"),
        ("kill", r"(?i)killed|signal 9"),
        ("exit", "rank 1 has ended its program"),
    ],
    ids=["raise", "kill", "exit"],
)
def test_one_failing_rank_ends_the_job_and_leaves_a_whole_checkpoint(how, message, tmp_path):
    path = tmp_path / "count.safetensors"
    status, output = launch(2, HERE / "failing_job.py", how, "-b", "hetr", "-s", path, seconds=120)
    assert status != 0
    assert re.search(message, output), output
    count, transformer = (
        ng.variable(ng.make_axes({"H": 5}), name="count"),
        allocate_transformer("numpy"),
    )
    transformer.computation(count)
    load_checkpoint(transformer, path)
    assert (transformer.get_value(count) == 3).all()


def test_a_rank_that_fails_before_it_joins_ends_the_job():
    status, output = launch(2, HERE / "failing_job.py", "early", "-b", "hetr", seconds=120)
    assert status != 0
    assert "FileNotFoundError: this host has no data" in output


JOINING = """
import os, sys, time
if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "1":
    {}
import axgraph as ng
print("joined", ng.transformers.allocate_transformer("hetr").rank_count)
"""


def test_a_rank_that_exits_before_it_imports_axgraph_ends_the_job():
    status, output = launch(2, "-c", JOINING.format("sys.exit()"), seconds=120)
    assert status != 0
    assert "A rank has exited without joining" in output


def test_a_late_rank_is_waited_for():
    status, output = launch(2, "-c", JOINING.format("time.sleep(3)"), seconds=120)
    assert status == 0 and output.count("joined") == 2, output


def test_a_rank_that_is_too_late_is_named():
    script = JOINING.format("time.sleep(100)").replace('"hetr"', '"hetr", join_timeout=1')
    status, output = launch(2, "-c", script, seconds=60)
    assert status != 0
    assert "Rank 1 has not joined the job within join_timeout=1 seconds" in output
