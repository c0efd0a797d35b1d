"""The `onnx` package's cases for single operators: each gives its answer, or is refused by name."""

import re
import runpy
from pathlib import Path

import pytest
from node_cases import all_cases, check, loaded

import axgraph.transformers as ngt
from axgraph.frontends.onnx.reading.registry import IMPORTERS

DOCS = Path(__file__).parents[2] / "docs"
REFUSAL = r"operators are not supported: \w|\w node '.+': \w|(input|output) '.+': \w"


def outcomes(cases, path, transformer):
    """The names of the cases that pass, and a line for each that neither passes nor is refused."""
    passed, wrong = [], []
    for case in cases:
        try:
            model, feeds = loaded(case, path)
        except ValueError as error:
            is_named = re.search(REFUSAL, str(error)) and "support" in str(error)
            if not (is_named or re.search("at import|both branches", str(error))):
                wrong.append(f"{case.name}: {error}")
            continue
        try:
            with transformer() as on:
                check(case, model, feeds, on)
            passed.append(case.name)
        except AssertionError as error:
            wrong.append(f"{case.name}: {error}")
    return passed, wrong


@pytest.mark.slow
def test_all_on_numpy(tmp_path):
    factory = ngt.make_transformer_factory("numpy")
    passed, wrong = outcomes(all_cases().values(), tmp_path / "case.onnx", factory)
    assert not wrong, "\n".join(wrong)
    assert len(passed) >= 0.87 * len(all_cases()) >= 1000


def test_a_sample_on_cpu(tmp_path):
    """The first case of each of forty operators, spread over the table."""
    first = {case.model.graph.node[0].op_type: case for case in reversed(all_cases().values())}
    names = sorted(first.keys() & IMPORTERS.keys())
    sample = [first[name] for name in names[:: len(names) // 40]]
    factory = ngt.make_transformer_factory("cpu", threads=1)
    passed, wrong = outcomes(sample, tmp_path / "case.onnx", factory)
    assert not wrong, "\n".join(wrong)
    assert len(passed) >= 35


def test_the_table_in_the_docs_lists_every_importer():
    """`python docs/make_onnx_table.py` mends this."""
    rows = runpy.run_path(DOCS / "make_onnx_table.py")["importer_rows"]()
    assert "\n".join(rows) in (DOCS / "onnx.md").read_text(encoding="utf-8")
