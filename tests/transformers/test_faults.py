"""Calls that fail: bad indices, NaN under `check_nans`, and too little memory."""

import numpy as np
import pytest

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.ir import memory

pytestmark = pytest.mark.usefixtures("transformer_factory")

N, Y = ng.make_axis(2, "N"), ng.make_axis(3, "Y")


@pytest.mark.parametrize(
    ("dtype", "length", "bad"),
    [
        (np.int32, 3, 3),
        (np.int32, 3, -1),
        (np.int8, 200, -100),
        (np.uint64, 3, 2**63),
        (np.float32, 3, 7),
    ],
)
@pytest.mark.fixed_point
def test_a_bad_index_is_named_and_changes_nothing(dtype, length, bad):
    V = ng.make_axis(length, "vocabulary")
    indices, total = ng.placeholder([N], dtype=dtype), ng.variable([])
    rows = ng.take(ng.arange(V), indices, V)
    step = [ng.uniform([]), ng.assign(total, total + ng.sum(rows, out_axes=()))]
    t = ngt.make_transformer()
    call = t.computation(step, indices)
    good = np.array([2, 1], dtype)
    draws = [call(good)[0], call(good)[0]]
    t.rng_reset()
    call(good)
    where = f"test_faults.py:{rows.location.line}"
    with pytest.raises(IndexError, match=f"(?s)index {bad} .*'vocabulary'.*{where}"):
        call(np.array([0, bad], dtype))
    assert t.get_value(total) == 9
    assert call(good)[0] == draws[1]


def test_a_bad_index_in_one_step_of_a_scan():
    T = ng.make_axis(4, "T")
    labels, counts = ng.placeholder([T], dtype=np.int32), ng.variable([Y])
    last, _ = ng.scan(lambda s, k: (s + ng.one_hot(k, Y), s), ng.value_of(counts), labels, T)
    t = ngt.make_transformer()
    call = t.computation(ng.assign(counts, last), labels)
    call([0, 1, 1, 2])
    with pytest.raises(IndexError, match=r"index 5 .*'Y'"):
        call([0, 5, 6, 2])
    assert t.get_value(counts).tolist() == [1, 2, 1]


@pytest.mark.parametrize(("bad", "what"), [(-1, "a NaN"), (0, "an infinity")])
@pytest.mark.fixed_point
def test_check_nans_names_the_first_op_and_the_position(bad, what):
    x, v = ng.placeholder([N, Y]), ng.variable([N, Y])
    logarithm = ng.log(x)
    t = ngt.make_transformer(check_nans=True)
    call = t.computation(ng.assign(v, ng.exp(logarithm * 2)), x)
    call(2)
    where = f"test_faults.py:{logarithm.location.line}"
    with pytest.raises(FloatingPointError, match=f"(?s)<log .*{where}> made {what}.*N=1, Y=0"):
        call([[1, 1, 1], [bad, 1, bad]])
    ng.testing.assert_allclose(t.get_value(v), 4, rtol=1e-5)


def test_check_nans_blames_a_feed_and_looks_inside_scans():
    x = ng.placeholder([Y], name="readings")
    last, _ = ng.scan(lambda s, e: (ng.sqrt(s + e), s), ng.constant(0.0), x, Y)
    call = ngt.make_transformer(check_nans=True).computation(last, x)
    with pytest.raises(FloatingPointError, match=r"(?s)readings.* holds a NaN.*Y=2"):
        call([1, 1, np.nan])
    with pytest.raises(FloatingPointError, match=r"(?s)<sqrt .* made a NaN.*step Y=1 of the scan"):
        call([1, -5, 1])


def test_check_nans_lets_missing_values_be_until_they_get_out():
    x, y = (ng.placeholder([N, Y], name=name) for name in ("inputs", "targets"))
    w = ng.variable([Y], initial_value=1)
    loss = ng.sum(ng.square(ng.where(ng.isnan(x), 0, 2 * x) * w - y), out_axes=())
    t = ngt.make_transformer(check_nans=True)
    call = t.computation(ng.assign(w, w - ng.deriv(loss, w) / 8), x, y)
    holes = [[1, np.nan, 1], [0, 0, np.nan]]
    call(holes, 0)
    with pytest.raises(FloatingPointError, match=r"(?s)'targets.* holds a NaN.*N=0, Y=1"):
        call(holes, holes)
    assert t.get_value(w).tolist() == [0, 1, 0]
    with pytest.raises(FloatingPointError, match=r"<where .* holds a NaN, and is a result"):
        t.computation(ng.where(y, y, np.nan), y)(0)


def test_check_nans_names_each_loops_step():
    x = ng.placeholder([N])

    def count_down(total, start):
        def step(state):
            return state[0] - 1, state[1] + ng.cond(state[0] < 9, lambda: 1 / state[0], lambda: 0)

        return ng.while_loop(lambda state: state[0] > -1, step, (start, total))[1], None

    call = ngt.make_transformer(check_nans=True).computation(ng.scan(count_down, 0, x, N)[0], x)
    call([2.5, 0.5])
    steps = "in step 3 of the while_loop.*in step N=1 of the scan"
    with pytest.raises(FloatingPointError, match=f"(?s)made an infinity.*{steps}"):
        call([2.5, 3])


def test_check_nans_says_whose_gradient_it_is():
    x = ng.placeholder([Y])
    last, _ = ng.scan(lambda s, e: (s + ng.sqrt(e), None), 0, x, Y)
    for total in ng.sum(ng.sqrt(x), over=Y), last:
        call = ngt.make_transformer(check_nans=True).computation(ng.deriv(total, x), x)
        with pytest.raises(FloatingPointError, match=r"(?s)the gradient of sqrt.*infinity.*Y=2"):
            call([4, 1, 0])


def test_check_nans_allows_deliberate_infinities():
    x, labels = ng.placeholder([N, Y]), ng.placeholder([N], dtype=np.int32)
    mask = ng.constant([0, -np.inf, 0], [Y])
    loss = ng.cross_entropy_multi(ng.softmax(x + mask), ng.one_hot(labels, Y), out_axes=())
    nothing = ng.softmax(ng.where(x > 9, x, -np.inf))
    total = loss + ng.sum(ng.pool(x, {Y: 2}, padding=1), out_axes=())
    total += ng.sum(nothing * ng.safelog(x), out_axes=())
    results = [total, ng.deriv(total, x)]
    fed = [[0, 1, 2], [2, 0, 1]], [0, 2]
    checked = ngt.make_transformer(check_nans=True).computation(results, x, labels)(*fed)
    plain = ngt.make_transformer().computation(results, x, labels)(*fed)
    for a, b in zip(checked, plain, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5)


def test_what_cannot_fit_is_refused_by_name():
    x, y = (ng.placeholder([ng.make_axis(10**7, name)]) for name in "IJ")
    with pytest.raises(MemoryError, match=r"(?s)TiB.*I=10000000, J=10000000.*test_faults.py"):
        ngt.make_transformer().computation(ng.dot(x, y, over=()), x, y)(1, 1)
    huge = ng.variable(x.axes + y.axes, name="huge")
    with pytest.raises(MemoryError, match="huge"):
        ngt.make_transformer().get_value(huge)


def test_the_memory_message_lists_the_largest_first():
    memory.require(100, [("fits", 100)], limit=100)
    with pytest.raises(MemoryError, match=r"(?s)3.0 KiB.*2.0 KiB  large.*1.0 KiB  small"):
        memory.require(3072, [("small", 1024), ("large", 2048)], limit=100)
