import numpy as np
import pytest

import axgraph as ng
from axgraph.nn import ax
from axgraph.training import ArrayIterator, SequentialArrayIterator


def rows(iterator, key=0):
    return [batch[key].tolist() for batch in iterator]


def test_batches_are_full_and_wrap_around():
    data = ArrayIterator([np.arange(5), -np.arange(5)], 2)
    assert (data.ndata, data.nbatches, len(data)) == (5, 3, 3)
    batches = list(data)
    assert rows(batches) == [[0, 1], [2, 3], [4, 0]] and rows(batches, 1)[2] == [-4, 0]
    assert [batch["iteration"] for batch in batches] == [1, 2, 3]
    assert not list(data)
    data.reset()
    assert rows(data) == rows(batches)
    assert rows(ArrayIterator(np.arange(3), 2, total_iterations=4))[2:] == [[1, 2], [0, 1]]


def test_each_pass_is_shuffled_anew_and_the_arrays_stay():
    x = np.arange(30)
    data = ArrayIterator({"x": x, "y": 2 * x}, 4, total_iterations=15, shuffle=True)
    batches = list(data)
    data.reset()
    passes = np.reshape(rows(batches, "x") + rows(data, "x"), (4, 30))
    assert (np.sort(passes) == np.arange(30)).all() and len(np.unique(passes, axis=0)) == 4
    assert all((batch["y"] == 2 * batch["x"]).all() for batch in batches)
    assert (x == np.arange(30)).all()


def test_a_position_is_restored():
    first, second = (ArrayIterator(np.arange(9), 2, 20, shuffle=True) for _ in range(2))
    next(first), first.reset(), next(first)
    second.load_state_dict(first.state_dict())
    assert rows(second) == rows(first)
    with pytest.raises(ValueError, match="batch_size was 2, and is now 3"):
        ArrayIterator(np.arange(9), 3, shuffle=True).load_state_dict(first.state_dict())


def test_placeholders_use_the_shared_axes():
    arrays = {
        "x": {"data": np.zeros((6, 4, 3)), "axes": ("batch", "REC", "F")},
        "y": {"data": np.zeros(6), "axes": ("batch",), "dtype": np.int32},
    }
    data = ArrayIterator(arrays, 2)
    inputs = data.make_placeholders(include_iteration=True)
    x = inputs["x"]
    assert x.axes.names == ("N", "REC", "F") and x.axes.lengths == (2, 4, 3)
    assert (ax.N.length, ax.REC.length) == (2, 4)
    assert (x.dtype, inputs["y"].dtype, inputs["iteration"].axes) == ("f4", "i4", ng.make_axes())
    assert list(data.make_placeholders()) == ["x", "y"]


@pytest.mark.parametrize(
    ("arrays", "size", "message"),
    [
        (np.zeros(0), 4, "no samples"),
        (np.zeros(3), 0, "batch_size"),
        ([np.zeros(3), np.zeros(4)], 2, "one length"),
        ({"x": {"data": np.zeros((3, 2)), "axes": ["N"]}}, 2, "shape"),
        ({"x": {"axes": ["N"]}}, 2, "no 'data'"),
        ({"iteration": np.zeros(3)}, 2, "iteration"),
    ],
)
def test_bad_arrays_are_refused(arrays, size, message):
    with pytest.raises(ValueError, match=message):
        ArrayIterator(arrays, size)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("stride", [None, 2, 5])
def test_windows_start_where_the_formula_says(shuffle, stride):
    data = SequentialArrayIterator({"x": np.arange(43)}, 3, 2, 12, stride=stride, shuffle=shuffle)
    stride = stride or 3
    count = 43 // (2 * stride)
    assert (data.nbatches, data.ndata) == (count, count * 2 * stride)
    found = rows(data, "x")
    assert len(found) == 12
    for k, b in np.ndindex(12, 2):
        start = k * stride + b * count * 3 if shuffle else (k * 2 + b) * stride
        assert found[k][b] == [(start + t) % data.ndata for t in range(3)]


def test_targets_are_reversed_and_then_rolled():
    arrays = {"inp": np.zeros((12, 5)), "tgt_txt": np.arange(12)}
    options = {"reverse_target": True, "get_prev_target": True, "include_iteration": True}
    data = SequentialArrayIterator(arrays, 3, 2, **options)
    batch = next(data)
    assert batch["tgt_txt"].tolist() == [[2, 1, 0], [8, 7, 6]]
    assert batch["prev_tgt"].tolist() == [[0, 2, 1], [6, 8, 7]]
    shapes = {key: op.axes.lengths for key, op in data.make_placeholders().items()}
    assert shapes == {key: np.shape(value) for key, value in batch.items()}
    with pytest.raises(ValueError, match="too short"):
        SequentialArrayIterator(arrays, 7, 2)
    with pytest.raises(ValueError, match="tgt_key"):
        SequentialArrayIterator(arrays, 3, 2, reverse_target=True, tgt_key="other")


@pytest.mark.parametrize("shuffle", [False, True])
def test_fewer_samples_than_a_batch_repeat_in_whole_passes(shuffle):
    data = ArrayIterator(np.arange(3), 8, total_iterations=3, shuffle=shuffle, seed=0)
    passes = np.concatenate([batch[0] for batch in data]).reshape(8, 3)
    assert data.nbatches == 1 and (np.sort(passes) == [0, 1, 2]).all()
    assert (len(np.unique(passes, axis=0)) > 1) == shuffle
