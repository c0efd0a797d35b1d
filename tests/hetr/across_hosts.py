"""Jobs on several hosts that talk by TCP. They need namespaces, so `make test-hosts` runs them."""

import re

import pytest
from launcher import HERE, launch
from test_hetr_jobs import JOINING

from axgraph.training import checkpoint_file


@pytest.mark.parametrize(
    ("hosts", "files"), [(2, ["results", "together", "functions", "replicas"]), (3, ["replicas"])]
)
def test_the_results_are_those_of_one_process(hosts, files):
    paths = [HERE / f"ranks_{name}.py" for name in files]
    command = "-m", "pytest", "-xq", "-p", "no:cacheprovider", *paths
    status, output = launch(hosts, *command, on_hosts=True)
    assert status == 0, output
    assert len(re.findall(r"\d+ passed", output)) == hosts, output


def test_a_host_whose_script_exits_before_it_joins_ends_the_job():
    script = JOINING.format("sys.exit()").replace('"hetr"', '"hetr", join_timeout=2')
    status, output = launch(2, "-c", script, seconds=30, on_hosts=True)
    assert status != 0
    assert re.search("Rank 1 has not joined.*join_timeout=2|without calling", output), output


def train(hosts, path, failure="none"):
    status, output = launch(
        hosts, HERE / "training_job.py", path, failure, seconds=40, on_hosts=True
    )
    return status, output, list(map(float, re.findall(r"norm ([\d.]+)", output)))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    status, output, (norm,) = train(1, tmp_path_factory.mktemp("alone") / "run")
    assert status == 0, output
    return norm


@pytest.mark.parametrize(
    ("failure", "hosts"),
    [("kill", 3), ("cut", 1), ("cut kill", 2), ("kill checkpoint", 1), ("cut checkpoint", 3)],
)
def test_a_lost_host_ends_the_job_which_resumes_on_any_number(tmp_path, unbroken, failure, hosts):
    status, output, norms = train(2, tmp_path / "run", failure)
    is_reported = status != 0 or "PRTE has lost communication" in output  # after which it returns 0
    assert is_reported and not norms, output
    assert "kill" in failure or "silence_timeout=3" in output, output
    steps = checkpoint_file.read(tmp_path / "run").extra["fit"]["history"]["steps"]
    assert steps == (6 if failure == "cut checkpoint" else 4)
    status, output, norms = train(hosts, tmp_path / "run")
    assert status == 0 and norms == pytest.approx([unbroken] * hosts, 1e-4), output


def test_a_busy_host_is_not_taken_for_lost(tmp_path, unbroken):
    status, output, norms = train(2, tmp_path / "run", "pause")
    assert status == 0 and norms == pytest.approx([unbroken] * 2, 1e-4), output
