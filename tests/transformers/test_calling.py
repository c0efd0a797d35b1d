"""The calling convention: results, parameters, feeds and lengths."""

import numpy as np
import pytest

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.transformers import plans

A, B = ng.make_axis(2, "A"), ng.make_axis(3, "B")
GRID = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def t(transformer_factory):
    with ngt.make_transformer() as transformer:
        yield transformer


@pytest.mark.fixed_point
def test_results_keep_their_structure(t):
    x, v = ng.placeholder([]), ng.variable([])
    y, effect = x + 1, ng.assign(v, x)
    lone = t.computation(y, x)(1)
    assert isinstance(lone, np.ndarray) and lone.shape == () and lone == 2
    assert t.computation(effect, x)(1) is None
    assert t.computation(None, x)(1) is None
    assert t.computation([], x)(1) == ()
    assert t.computation([y], x)(1) == (2,)
    assert t.computation([effect], x)(1) == (None,)
    assert t.computation((effect, y, None, x), x)(1) == (None, 2, None, 1)
    assert t.computation({"e": effect, "y": y}, x)(1) == {"e": None, "y": 2}
    assert t.computation({y, x}, x)(1) == {y: 2, x: 1}
    assert t.add_computation(ng.computation(y, "all"))(4) == 5


def test_results_and_state_share_no_memory(t):
    x, v = ng.placeholder([A, B]), ng.variable([A, B])
    call = t.computation([x, x, v, ng.assign(v, x)], x)
    fed = GRID.copy()
    first = call(fed)[:3]
    for k, array in enumerate([fed, *first, t.get_value(v)]):
        array[...] = k
    np.testing.assert_array_equal(t.get_value(v), GRID)
    call(GRID + 1)
    assert [array[0, 0] for array in (fed, *first)] == [0, 1, 2, 3]


def misaligned(array):
    out = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    out[...] = array
    return out


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        misaligned,
        lambda a: a.astype(">f4"),
        lambda a: a.astype(np.int8),
        lambda a: a.astype(object),
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    ],
)
@pytest.mark.fixed_point
def test_any_form_of_array_may_follow_a_plain_one(t, convert):
    x = ng.placeholder([A, B])
    call = t.computation(x * 2, x)
    call(np.ones_like(GRID))
    fed = convert(GRID)
    np.testing.assert_array_equal(call(fed), 2 * GRID)
    np.testing.assert_array_equal(fed, GRID)


def test_a_number_fills_the_placeholder(t):
    x = ng.placeholder([A, B])
    np.testing.assert_array_equal(t.computation(x, x)(7), np.full((2, 3), 7))


def test_data_arrays_are_matched_by_name(t):
    xarray = pytest.importorskip("xarray")
    x = ng.placeholder([A, B])
    call = t.computation(x, x)
    np.testing.assert_array_equal(call(xarray.DataArray(GRID.T, dims=["B", "A"])), GRID)
    with pytest.raises(ValueError, match=r"\('A', 'C'\).*\('A', 'B'\)"):
        call(xarray.DataArray(GRID, dims=["A", "C"]))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (GRID.T.copy(), r"(?s)\(3, 2\).*A=2, B=3.*transposed"),
        (GRID[0], r"\(3,\).*A=2, B=3"),
        (GRID[:1], r"\(1, 3\).*A=2, B=3"),
        (None, "real numbers"),
        ("1", "real numbers"),
        (GRID * 1j, "real numbers"),
        ([[1, 2, 3], [4]], "not an array"),
    ],
)
def test_bad_values_are_refused_and_change_nothing(t, value, message):
    x, v = ng.placeholder([A, B]), ng.variable([A, B])
    call = t.computation(ng.assign(v, x), x)
    call(GRID)
    for attempt in (call, lambda value: t.set_value(v, value)):
        with pytest.raises(ValueError, match=message):
            attempt(value)
    np.testing.assert_array_equal(t.get_value(v), GRID)


@pytest.mark.parametrize("value", [0.5, 256, -1, np.nan, np.inf, 2**70, [1, 300], [2.0, 1.5]])
def test_integer_placeholders_take_only_what_they_can_hold(t, value):
    x = ng.placeholder([A], dtype=np.uint8)
    call = t.computation(x, x)
    assert call([255.0, 0.0]).tolist() == [255, 0]
    with pytest.raises(ValueError, match="uint8 cannot hold"):
        call(value)


def test_values_must_match_the_parameters(t):
    x, y, unused = (ng.placeholder([], name=name) for name in ("left", "right", "spare"))
    call = t.computation(x - y, x, y, unused)
    assert call(3, 1, 0) == call(feed_dict={unused: 0, y: 1, x: 3}) == 2
    one = np.ones((), np.float32)
    for args in [(one, one), (one,) * 4]:
        with pytest.raises(ValueError, match=f"takes 3 values, but got {len(args)}"):
            call(*args)
    with pytest.raises(ValueError, match="not both"):
        call(1, feed_dict={y: 1, unused: 1})
    with pytest.raises(ValueError, match=r"(?s)missing.*right.*not a parameter: 'y'"):
        call(feed_dict={x: 1, "y": 1, unused: 1})
    with pytest.raises(ValueError, match=r"(?s)not among the parameters.*right"):
        t.computation(x - y, x)
    with pytest.raises(ValueError, match="listed 2 times"):
        t.computation(x, x, x)
    with pytest.raises(ValueError, match="cannot be fed"):
        t.computation(x, x, ng.temporary([]))


def test_feeding_an_op_cuts_the_graph_there(t):
    x, v = ng.placeholder([ng.make_axis(name="N"), A]), ng.variable([])
    middle = ng.sequential([ng.assign(v, 1), ng.sum(x, out_axes=[A])])
    assert t.computation(middle * 2, middle)([1, 2]).tolist() == [2, 4]
    assert t.get_value(v) == 0


@pytest.mark.fixed_point
def test_feeding_a_variable_overwrites_it(t):
    v = ng.variable([], initial_value=1)
    assert t.computation(v * 2, v)(5) == 10
    assert t.get_value(v) == 5


@pytest.mark.fixed_point
def test_which_placeholders_are_state(t):
    plain, primed = ng.placeholder([]), ng.placeholder([], initial_value=3)
    feed = t.computation(plain + primed, plain, primed)
    assert t.get_value(primed) == 3
    feed(1, 4)
    assert t.get_value(primed) == 4
    with pytest.raises(ValueError, match="not stored state"):
        t.get_value(plain)
    increment = t.computation(ng.assign(plain, plain + 1))
    feed(np.array(7, np.float32), np.array(0, np.float32))
    increment()
    assert t.get_value(plain) == 8


@pytest.mark.fixed_point
def test_state_is_shared_by_computations_but_not_transformers(t):
    v = ng.variable([A], initial_value=[1, 2])
    double = t.computation(ng.assign(v, v * 2))
    double()
    t.initialize()
    assert t.computation(v + 0)().tolist() == [2, 4]
    t.set_value(v, [5, 6])
    double()
    assert t.get_tensor_view_value(v).tolist() == [10, 12]
    assert ngt.make_transformer().get_value(v).tolist() == [1, 2]


def test_lengths_come_from_the_feed(t, monkeypatch):
    monkeypatch.setattr(plans, "MOST_EXECUTABLES", 2)
    N = ng.make_axis(name="N")
    x, y = ng.placeholder([N]), ng.placeholder([N])
    call = t.computation([ng.sum(x + y, out_axes=()), ng.batch_size(x)], x, y)
    for n in (3, 3, 1, 0, 3):
        ones = np.ones(n, np.float32)
        assert call(ones, ones) == call(1, ones) == (2 * n, n)
    assert len(call._plans.kept) == 2 and N.length is None
    with pytest.raises(ValueError, match="'N' has two lengths, 2 and 3"):
        call(np.ones(2), np.ones(3))
    with pytest.raises(ValueError, match="'N' has no length"):
        call(1, 1)


def test_lengths_are_read_when_a_computation_is_added(t):
    N = ng.make_axis(2, name="N")
    x = ng.placeholder([N])
    short = t.computation(x, x)
    N.length = 3
    assert (short(0).shape, t.computation(x, x)(0).shape) == ((2,), (3,))


def test_stored_state_keeps_one_known_shape(t):
    F = ng.make_axis(name="F")
    v = ng.variable([F], initial_value=1)
    with pytest.raises(ValueError, match="'F' has no length"):
        t.computation(v)
    F.length = 2
    assert t.computation(v)().tolist() == [1, 1]
    F.length = 3
    with pytest.raises(ValueError, match=r"shape \(2,\), not \(3,\)"):
        t.computation(v)
    assert ngt.make_transformer().computation(v)().tolist() == [1, 1, 1]
