"""The module paths and helpers that nGraph's scripts import."""

import importlib
import io
import logging
import os

import pytest

import axgraph as ng
from axgraph.frontends import neon
from axgraph.frontends.neon.logging import PBStreamHandler, ProgressBar
from axgraph.util.persist import get_data_cache_or_nothing, valid_path_append

PATHS = {
    "frontends.neon.data": "MNIST CIFAR10 PTB ArrayIterator SequentialArrayIterator",
    "frontends.neon.model": "Sequential",
    "frontends.neon.layer": "Layer Affine ConvBase LookupTable",
    "frontends.neon.optimizer": "Adam GradientDescentMomentum",
    "frontends.common.utils": "conv_output_dim deconv_output_dim",
    "op_graph.op_graph": "Op AssignOp ContiguousOp dot",
    "op_graph.axes": "Axis Axes make_axis IncompatibleAxesError",
    "util.names": "name_scope",
}


@pytest.mark.parametrize("path", PATHS)
def test_a_path_gives_the_same_objects(path):
    module = importlib.import_module(f"axgraph.{path}")
    for name in {*PATHS[path].split(), *module.__all__}:
        assert getattr(module, name) is getattr(neon if path.startswith("front") else ng, name)


def test_contiguous_op_is_its_operand():
    x = ng.placeholder({"F": 2})
    assert ng.ContiguousOp(x) is x


def test_a_bar_is_called_with_what_it_counts_and_records_print_above_it():
    stream, logger = io.StringIO(), logging.Logger("bar")
    logger.addHandler(PBStreamHandler(stream, logging.WARNING))
    for item in ProgressBar(unit="batch", file=stream)("abc"):
        logger.warning("saw %s", item)
        logger.info("quiet")
    shown = [line.rpartition("\r")[2] for line in stream.getvalue().split("\n")]
    assert shown[:3] == ["saw a", "saw b", "saw c"] and "3/3" in shown[3]


def test_folders_for_data(tmp_path, monkeypatch):
    monkeypatch.delenv("NGRAPH_DATA_CACHE_DIR", raising=False)
    assert get_data_cache_or_nothing("x") == ""
    for name in ("NGRAPH_DATA_CACHE_DIR", "HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    folder = str(tmp_path / "x")
    assert get_data_cache_or_nothing("x") == valid_path_append(os.path.join("~", "x")) == folder
    assert os.path.isdir(folder)
    assert valid_path_append(folder, "a") == os.path.join(folder, "a")
    assert valid_path_append(folder, "a", "b") == [os.path.join(folder, x) for x in "ab"]
