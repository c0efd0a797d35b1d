import numpy as np
import pytest
import xarray

import axgraph as ng
from axgraph.training import (
    ArrayIterator,
    ReplayBuffer,
    SequentialArrayIterator,
    loop_eval,
    make_bound_computation,
)

pytestmark = pytest.mark.filterwarnings("error")

VALUES = np.arange(8.0).reshape(2, 2, 2)
LABELLED = xarray.DataArray(VALUES, dims=("N", "H", "W"))


def through_iterator(data, axes=None):
    return next(ArrayIterator({"x": {"data": data, "axes": axes}}, 2))["x"]


def through_sequences(data):
    return next(SequentialArrayIterator({"x": data}, 2, 1))["x"][0]


def through_buffer(data):
    axes = ng.make_axes({"N": 1, "H": 2, "W": 2})
    memory = ReplayBuffer(1, {"x": ng.placeholder(axes)})
    memory.add(x=data)
    return memory.sample(1)["x"][0]


@pytest.mark.parametrize("through", [through_iterator, through_sequences, through_buffer])
def test_masked_elements_are_refused(through):
    masked = np.ma.masked_equal(VALUES[0], 3)
    for data in masked, list(masked), [[0, 1], [2, np.ma.masked]]:
        with pytest.raises(ValueError, match=r"(?s)'x' .*a mask hides.*filled"):
            through(data)
    np.testing.assert_array_equal(through(np.ma.array(VALUES[0], mask=False)), VALUES[0])


@pytest.mark.parametrize(
    "axes", [("N", "H", "W"), ("batch", "H", "W"), ng.make_axes({"N": 2, "H": 2, "W": 2})]
)
def test_dimensions_are_matched_by_name(axes):
    np.testing.assert_array_equal(through_iterator(LABELLED.transpose("W", "N", "H"), axes), VALUES)
    np.testing.assert_array_equal(through_buffer(LABELLED[0].T), VALUES[0])


def test_dimensions_that_cannot_be_matched():
    np.testing.assert_array_equal(through_iterator(LABELLED.T), VALUES.T)
    np.testing.assert_array_equal(through_iterator(LABELLED, ("N", "y", "x")), VALUES)
    with pytest.raises(ng.IncompatibleAxesError, match=r"pass its \.values"):
        through_iterator(LABELLED, ("n", "y", "x"))
    with pytest.raises(ng.IncompatibleAxesError, match="Rename"):
        through_iterator(LABELLED.T, ("N", "y", "x"))


def test_samples_in_another_order_are_refused():
    x = LABELLED.assign_coords(N=["first", "second"])
    assert ArrayIterator({"x": x, "y": x[:, 0, 0]}, 2).ndata == 2
    with pytest.raises(ng.IncompatibleAxesError, match="coordinate 'N'"):
        ArrayIterator({"x": x, "y": x[::-1, 0, 0]}, 2)


def test_a_short_batch_keeps_its_names_and_its_mask():
    x = ng.placeholder({"N": 3, "F": 2})
    transformer = ng.transformers.allocate_transformer("numpy")
    measure = make_bound_computation(transformer, {"first": x[{"F": 0}]}, {"x": x})
    turned = xarray.DataArray([[1, 3], [10, 30]], dims=["F", "N"])
    assert loop_eval([{"x": turned}], measure) == {"first": 2}
    with pytest.raises(ValueError, match="a mask hides"):
        loop_eval([{"x": np.ma.array([[1, 2]], mask=[[1, 0]])}], measure)
