"""A notebook's cells run again and again on one transformer, and its files hold what is in use."""

import textwrap

import numpy as np
import pytest
from safetensors.numpy import load_file

import axgraph as ng
from axgraph import nn, training
from axgraph.optimizers import Adam

MODEL = """
body = nn.Affine(nout=%d, batch_norm=%s, name="body")
model = nn.Sequential([body, nn.Dropout(rate=0.1), nn.Affine(axes={"F": 3}, name="head")])
loss = ng.squared_L2(model(x) - x)
predict = transformer.computation(model(x, training=False), x)
"""
SMALL, LARGE = MODEL % (2, True), MODEL % (5, False)
TRAIN = """
training.fit(transformer, {"x": x}, loss, Adam(0.1), [{"x": data}], steps=%d, progress=False)
"""


class Notebook:
    def __init__(self, *cells, backend="numpy"):
        self.transformer = ng.transformers.allocate_transformer(backend)
        self.names = {"ng": ng, "nn": nn, "training": training, "Adam": Adam}
        self.names |= {"x": ng.placeholder({"N": 2, "F": 3}), "data": np.eye(2, 3)}
        self.names["transformer"] = self.transformer
        self.run(*cells)

    def run(self, *cells):
        for cell in cells:
            exec(cell, self.names)

    def predicted(self):
        return self.names["predict"](self.names["data"]).tolist()

    def saved(self, path):
        training.save_checkpoint(self.transformer, path)
        return sorted(load_file(path))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(
    "earlier",
    [[LARGE], [LARGE, TRAIN % 1], [SMALL, TRAIN % 1, SMALL], [SMALL, TRAIN % 1, TRAIN % 2]],
)
def test_a_file_has_just_the_latest_model_and_optimizer(tmp_path, earlier, backend):
    path, fresh = tmp_path / "run", Notebook(LARGE, TRAIN % 1)
    notebook = Notebook(*earlier, LARGE, TRAIN % 2, TRAIN % 3, backend=backend)
    assert fresh.saved(path) == notebook.saved(path)
    expected = notebook.predicted()
    for _ in range(2):
        notebook.run(LARGE)
        for each in fresh, notebook:
            training.load_checkpoint(each.transformer, path)
            np.testing.assert_allclose(each.predicted(), expected, 1e-5, 1e-6)


@pytest.mark.parametrize("held", ["model", "loss", "predict", "body.linear.W"])
def test_a_model_that_is_held_in_any_way_stays_whole(tmp_path, held):
    notebook = Notebook(SMALL, TRAIN % 1)
    before = notebook.saved(tmp_path / "before")
    notebook.run(f"kept = {held}", SMALL)
    assert set(notebook.saved(tmp_path / "after")) > set(before)
    first, second = (load_file(tmp_path / name) for name in ("before", "after"))
    for key in (key for key in first if key.startswith("Sequential")):
        np.testing.assert_array_equal(first[key], second[key])


def test_a_model_from_other_lines_stays_though_nothing_holds_it(tmp_path):
    cell = "transformer.computation(nn.Affine(nout=%d)(x), x)"
    assert sum("Linear" in key for key in Notebook(cell % 1, cell % 2).saved(tmp_path / "run")) == 2


def test_an_older_model_that_is_still_held_is_not_in_the_way(tmp_path):
    notebook = Notebook(SMALL, TRAIN % 1, "shown = loss", LARGE, TRAIN % 2)
    notebook.saved(tmp_path / "run")
    expected = notebook.predicted()
    for cells in (
        [LARGE],
        [LARGE, TRAIN % 1],
        [LARGE, TRAIN % 1, "a = loss", LARGE, "b = loss", LARGE],
    ):
        other = Notebook(*cells)
        training.load_checkpoint(other.transformer, tmp_path / "run")
        assert other.predicted() == expected
    notebook.run("del shown", TRAIN % 1)
    notebook.saved(tmp_path / "later")  # which makes it forget the older model
    training.load_checkpoint(notebook.transformer, tmp_path / "run")
    assert notebook.predicted() == expected


def test_models_that_a_loop_made_are_not_taken_for_outdated(tmp_path):
    loop = f"kept = []\nfor _ in range(2):{textwrap.indent(SMALL, ' ')} kept.append(model)"
    Notebook(loop).saved(tmp_path / "run")
    with pytest.raises(ValueError, match=r"(?s)ambiguous.*made a model twice"):
        training.load_checkpoint(Notebook(SMALL).transformer, tmp_path / "run")
