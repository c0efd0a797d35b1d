"""The docs' python blocks run, their links lead somewhere, and the reference is complete."""

import re
import runpy
import sys
import types
from pathlib import Path

import pytest

import axgraph.transformers as ngt
from axgraph.nn import ax

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
ALL_PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in ALL_PAGES if BLOCK.search(page.read_text(encoding="utf-8"))]


@pytest.fixture
def fresh_process_settings():
    """A page may choose a transformer and set the shared axes' lengths, as a script would."""
    factory = ngt.get_transformer_factory()
    lengths = {axis: axis.length for axis in (ax.N, ax.REC, ax.Y)}
    for axis in lengths:
        axis.length = None
    yield
    ngt.set_transformer_factory(factory)
    for axis, length in lengths.items():
        axis.length = length


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, tmp_path, monkeypatch, fresh_process_settings):
    """The blocks run top to bottom, in one namespace, and meet no warning such as `AxisWarning`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.setattr("sys.argv", [page.name])
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    text, namespace = page.read_text(encoding="utf-8"), vars(main)
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))  # tracebacks give the page's lines
        exec(compile(lines_above + block[1], str(page), "exec"), namespace)


def test_the_architecture_shows_what_the_compiler_prints():
    text, namespace = (ROOT / "docs/architecture.md").read_text(encoding="utf-8"), {}
    exec(BLOCK.search(text)[1], namespace)
    for stage in ("program", "optimized", "plan"):
        assert f"```text\n{namespace['step'].text(stage)}\n```" in text


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_has_a_docstring_and_is_in_the_reference():
    entries = list(runpy.run_path(str(ROOT / "docs/make_reference.py"))["all_entries"]())
    assert len(entries) > 200
    assert [entry.name for entry in entries if not entry.text] == []
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"^#+ `([\w.]+)", reference, re.MULTILINE))
    missing = [entry.name for entry in entries if entry.name not in listed]
    assert missing == [], "run `make reference`"
