"""The pytest plug-in, in a project of a user's."""

import subprocess
import sys

import pytest

CONFTEST = """
pytest_plugins = ["axgraph.testing.pytest_plugin"]

def pytest_addoption():
    import axgraph.transformers as ngt
    from axgraph.transformers.reference import NumPyTransformer
    ngt.register_transformer("mine", NumPyTransformer)
"""

TESTS = """
import axgraph.transformers as ngt

def test_chosen(transformer_factory):
    assert ngt.get_transformer_factory() is transformer_factory

def test_restored():
    assert ngt.get_transformer_factory().name == "cpu"
"""


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ["transformers: numpy, cpu", "3 passed"]),
        (["-o", "transformer=numpy"], ["test_chosen[numpy]", "2 passed"]),
        (["--transformer", "numpy,mine", "-n", "1"], ["test_chosen[mine]", "3 passed"]),
        (["--transformer", "tpu"], ["unknown transformer 'tpu'"]),
    ],
)
@pytest.mark.slow
def test_choosing_transformers(tmp_path, options, expected):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_model.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:hypothesispytest", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    for text in expected:
        assert text in done.stdout + done.stderr
