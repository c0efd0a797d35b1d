"""The releases' checkpoints open whole, and scales outlast changes to the library's graphs."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from released_runs import AFTER, BEFORE, start
from safetensors.numpy import load_file

import axgraph as ng
from axgraph import nn, optimizers
from axgraph.training import load_checkpoint, save_checkpoint
from axgraph.transformers import allocate_transformer

FILES = sorted(Path(__file__).with_name("stored").glob("*.safetensors"))
CHANGED_RULES = ("rmsprop", "muon", "narrow")  # the clip, the table's rule, and the rounding


def contents(path):
    return Counter(array.tobytes() for array in load_file(path).values())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_released_run_resumes(path, tmp_path):
    transformer, losses = start(path.stem.partition("-")[2])
    expected = load_checkpoint(transformer, path)
    save_checkpoint(transformer, tmp_path / "again")
    assert not contents(path) - contents(tmp_path / "again")
    found = losses(AFTER)
    if any(word in path.stem for word in CHANGED_RULES):
        assert found[0] == pytest.approx(expected[0], rel=1e-6)
        np.testing.assert_allclose(found, expected, rtol=0.05)
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-6)  # flex's steps are far wider


def test_scales_outlast_a_change_to_a_layers_graph(tmp_path, monkeypatch):
    transformer, losses = start("flex-dense-momentum")
    losses(BEFORE)
    save_checkpoint(transformer, tmp_path / "run")
    expected = losses(AFTER)

    for changed in lambda x: ng.tanh(ng.sequential([x])), lambda x: ng.sequential([ng.tanh(x)]):
        monkeypatch.setattr(nn.Tanh, "__call__", staticmethod(changed))
        transformer, losses = start("flex-dense-momentum")
        load_checkpoint(transformer, tmp_path / "run")
        assert losses(AFTER) == expected


def test_scales_wait_for_a_computation_that_is_added_later(tmp_path):
    def functions(transformer):
        x = ng.placeholder((), name="x")
        yield transformer.computation(ng.negative(x), x)
        y = ng.placeholder((), name="y")
        yield transformer.computation(ng.square(y), y)

    first, second, third = (allocate_transformer("flex") for _ in range(3))
    for function in list(functions(first)):
        function(1)
    save_checkpoint(first, tmp_path / "both")
    next(functions(second))
    load_checkpoint(second, tmp_path / "both")
    save_checkpoint(second, tmp_path / "passed on")
    later = functions(third)
    next(later)
    load_checkpoint(third, tmp_path / "passed on")
    assert next(later)(5) == function(5) < 2  # it saturates, as it was last given 1


def test_a_clips_factor_is_not_rounded():
    """After small factors, a predicted scale would have no room for a 1."""
    w = ng.variable(())
    with ng.metadata(flex=False):
        x = ng.placeholder(())
        gradient = ng.exp(x)
    update = optimizers.GradientDescentMomentum(1, clip_norm=1).apply({w: gradient})
    step = allocate_transformer("flex").computation([update, w], x)
    assert [float(step(level)[1]) for level in (8, 0)] == pytest.approx([-1, -2], abs=1e-3)
