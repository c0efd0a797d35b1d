"""What the facades add to the main code's functions, and the paths that names were released at."""

import pickle

import pytest

import axgraph as ng
from axgraph import training
from axgraph.frontends import neon
from axgraph.ops import reductions

REDUCTIONS = "L1_norm L2_norm argmax argmin max mean min prod squared_L2 sum variance".split()  # noqa: SIM905


@pytest.mark.parametrize("name", [*REDUCTIONS, "tensor_size"])
def test_each_reduction_ignores_out_axis_and_can_be_pickled(name):
    x, function = ng.placeholder({"A": 2, "N": 3}), getattr(ng, name)
    with pytest.warns(UserWarning, match=f"{name}: out_axis is ignored"):
        assert function(x, out_axis=()).axes == getattr(reductions, name)(x).axes
    assert pickle.loads(pickle.dumps(function)) is function


def test_the_method_mean_ignores_out_axis():
    with pytest.warns(UserWarning, match="out_axis is ignored"):
        assert ng.placeholder({"A": 2, "N": 3}).mean(out_axis=()).axes.names == ("N",)


def test_the_names_for_training_are_at_all_their_paths():
    assert training.Saver is neon.Saver and "Saver" in dir(training)
    assert neon.FlexNgraphArgparser is training.NgraphArgparser
    assert neon.flex_gpu_transformer_name == "flexgpu"
