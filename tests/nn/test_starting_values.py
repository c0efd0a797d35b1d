"""Starting values that carry names, or a mask."""

import numpy as np
import pytest
from against_torch import on
from xarray import DataArray

import axgraph as ng
from axgraph import nn

SQUARE = np.arange(9.0).reshape(3, 3)


def started(layer, x):
    layer(x)
    (weight,) = layer.variables.values()
    return np.broadcast_to(weight.initial_value, weight.axes.lengths)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wrap", [lambda a: a, nn.ConstantInit, lambda a: lambda axes: a])
@pytest.mark.parametrize(
    ("outputs", "dims"),
    [
        ({"axes": {"Y": 3}}, ("F", "Y")),
        ({"axes": {"Y": 3}}, ("F", "Y~")),
        ({"axes": {"F": 3}}, ("F", "F~")),
        ({"nout": 3}, ("F", "units")),
    ],
)
def test_a_data_array_is_matched_by_name(wrap, outputs, dims):
    array = DataArray(SQUARE, dims=dims, coords={"F": list("abc")})
    found = started(nn.Linear(wrap(array), **outputs), on(N=2, F=3))
    np.testing.assert_array_equal(found, SQUARE.T)


def test_a_constant_is_matched_by_name():
    layer = nn.Linear(ng.constant(SQUARE, {"F": 3, "Y": 3}), axes={"Y": 3})
    np.testing.assert_array_equal(started(layer, on(N=2, F=3)), SQUARE.T)


def test_a_table_is_matched_by_name_before_its_padding_row_is_cleared():
    layer = nn.LookupTable(3, 3, DataArray(SQUARE, dims=("F", "V")), pad_idx=1)
    np.testing.assert_array_equal(started(layer, on(N=2)), SQUARE.T * [[1], [0], [1]])


def test_filters_may_leave_out_axes_of_length_one():
    filters, x = np.arange(27.0).reshape(3, 3, 3), on(N=2, C=3, W=5)
    named = nn.Convolution((3, 3), DataArray(filters, dims=("K", "C", "W")))
    np.testing.assert_array_equal(started(named, x).squeeze(), filters.transpose(1, 2, 0))
    with pytest.raises(ng.AxisError, match="position"):
        started(nn.Convolution((3, 3), DataArray(filters)), x)
    np.testing.assert_array_equal(started(nn.Convolution((3, 3), filters), x).squeeze(), filters)


@pytest.mark.parametrize(
    "make",
    [
        lambda array: nn.Linear(array, nout=3),
        lambda array: nn.Linear(nn.ConstantInit(array), nout=3),
        lambda array: nn.LookupTable(3, ng.make_axis(3, "E"), array, pad_idx=0),
    ],
)
def test_masked_elements_are_refused(make):
    x = on(N=2, F=3)
    with pytest.raises(ValueError, match="mask"):
        make(np.ma.masked_equal(SQUARE, 4))(x)
    np.testing.assert_array_equal(started(make(np.ma.array(SQUARE)), x)[1:], SQUARE[1:])
