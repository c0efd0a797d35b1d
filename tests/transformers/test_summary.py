"""`explain()` begins with where the time goes, and with what fell off a fast path."""

import inspect

import numpy as np
import pytest

import axgraph as ng
from axgraph import nn
from axgraph.transformers import allocate_transformer


def summary(results, *parameters, **options):
    transformer = allocate_transformer("cpu", threads=2, **options)
    return transformer.computation(results, *parameters).explain().split("\n\n")[0]


def test_the_largest_kernel_comes_first_with_its_line(transformer_factory):
    x, w = ng.placeholder({"N": 2048, "f": 512}), ng.variable({"f": 512, "g": 512})
    small = ng.sum(ng.exp(w), out_axes=())
    large, line = ng.dot(x, w), inspect.currentframe().f_lineno
    lines = transformer_factory().computation([small, large], x).explain().splitlines()
    first = lines[lines.index("most of the estimated time:") + 1]
    assert lines.index(first) < 5 and f"test_summary.py:{line}" in first and "N=2048" in first


def test_a_plain_network_is_on_the_fast_path():
    x = ng.placeholder({"N": 256, "f": 256})
    assert "nothing much is off" in summary(nn.Affine(nout=256, activation=ng.relu)(x), x)


def convolved(x, **options):
    return nn.Convolution((3, 3, 64), **options)(x)


IMAGES = {"N": 8, "C": 64, "H": 32, "W": 32}
SLOW = {
    "no stride": (IMAGES, None, lambda x: convolved(x, strides=2)),
    "Python": ({"k": 9}, None, ng.custom_op("()->()", compile=False)(lambda x, out: None)),
    "product of integers": (
        {"a": 99, "k": 99},
        np.int32,
        lambda x: ng.dot(x, ng.rename(x, {"a": "b"})),
    ),
    "16-bit": ({"k": 9999}, np.float16, ng.exp),
    "sliced with a step": ({"k": 9999}, None, lambda x: x[::3] + 1),
    "cannot be divided": ({"T": 2**22}, None, lambda x: ng.cumsum(x, "T")),
}


@pytest.mark.parametrize("reason", SLOW)
def test_what_is_off_the_fast_path_has_a_reason_and_a_line(reason):
    axes, dtype, build = SLOW[reason]
    x = ng.placeholder(axes, dtype)
    slow = summary(build(x), x).partition("off the fast path:")[2].splitlines()
    assert any(reason in line and "test_summary.py" in line for line in slow)


def test_winograds_method_is_missed_only_if_it_is_not_used():
    x = ng.placeholder(IMAGES)
    assert "Winograd" not in summary(convolved(x), x)
    assert "switched off" in summary(convolved(x), x, winograd=False)


def test_remarks_have_a_kind_a_line_a_reason_and_a_cost():
    q = ng.placeholder({"T": None, "K": 8})
    scores = ng.dot(q, ng.rename(q, {"T": "S"}))
    call = allocate_transformer("cpu").computation(ng.softmax(scores, "S"), q)
    assert "tiling" not in [remark.kind for remark in call.remarks(np.zeros((9, 8)))]
    found = call.remarks(np.zeros((100_000, 8)))
    assert [x.cost for x in found] == sorted((x.cost for x in found), reverse=True)
    kind, location, reason, cost = found[0]
    assert (kind, location) == ("tiling", scores.location) and "a result" in reason
    assert 0.9 < cost <= 1 and reason in call.explain().splitlines()[3]


def test_each_stage_has_a_text(transformer_factory):
    def texts(factor):
        x, w = ng.placeholder({"N": 3, "a\nb": 4}), ng.variable({"a\nb": 4})
        call = transformer_factory().computation(ng.sum(x * w * factor + 0, "a\nb"), x)
        with pytest.raises(ValueError, match='"program", "optimized" or "plan"'):
            call.text("code")
        return [call.text(stage) for stage in ("program", "optimized", "plan")]

    first = texts(2)
    assert first == texts(2) and first[0] != first[1] and r"a\nb=4" in first[0]
    assert all(ours != theirs for ours, theirs in zip(first, texts(3), strict=True))
