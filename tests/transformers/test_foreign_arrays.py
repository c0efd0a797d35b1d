"""Data of other libraries keeps its meaning, or is refused."""

import numpy as np
import pytest
import torch
import xarray as xr

import axgraph as ng
from axgraph.transformers import allocate_transformer

A, B = ng.make_axes({"a": 2, "b": 2})
DATA = np.array([[1, 2], [3, 4]], np.float32)
TURNED = xr.DataArray(DATA.T, dims=["b", "a"])


def on_a_and_b(op, *pairs):
    call = allocate_transformer("numpy").computation(ng.broadcast(op, [A, B]), *pairs[::2])
    return call(*pairs[1::2])


def test_a_data_array_goes_by_name_wherever_an_array_is_taken():
    x, stored = ng.placeholder([A, B]), ng.variable([A, B])
    ops = [
        ng.constant(TURNED, [A, B]),
        ng.constant(TURNED),
        ng.variable([A, B], initial_value=TURNED),
        ng.variable([A, B], initial_value=lambda axes: TURNED),
        ng.sequential([ng.assign(stored, TURNED), stored]),
        x * TURNED,
        ng.multiply(TURNED, x),
        ng.absolute(TURNED),
        ng.where(TURNED, TURNED, x),
        (x == TURNED / TURNED) * TURNED,
        ng.deriv(x, x, TURNED),
        ng.normal([A, B], TURNED, 0),
        ng.uniform([A, B], TURNED, TURNED),
        ng.dot(x[{B: slice(1)}], xr.DataArray(DATA.T[:, :, None], dims=["c", "a", "b"]), over="b"),
    ]
    ops[-1] = ng.rename(ops[-1], {"c": B})
    for op in ops:
        np.testing.assert_array_equal(on_a_and_b(op, x, 1), DATA)


def test_it_is_broadcast_by_name():
    column, stored = xr.DataArray([1, 2], dims="a"), ng.variable([A, B])
    for op in (
        ng.constant(column, [A, B]),
        ng.variable([A, B], initial_value=column),
        ng.variable([A, B], initial_value=ng.constant(column, [A, B])),
        ng.variable([A, B]) + column,
        ng.sequential([ng.assign(stored, column), stored]),
    ):
        assert op.axes == [A, B] and on_a_and_b(op).tolist() == [[1, 1], [2, 2]]


USES = [
    lambda data: ng.constant(data, [A, B]),
    lambda data: ng.variable([A, B], initial_value=data),
    lambda data: ng.sequential([ng.assign(stored := ng.variable([A, B]), data), stored]),
    lambda data: ng.variable([A, B]) + data,
]


@pytest.mark.parametrize("use", USES)
def test_one_without_any_of_the_names_is_refused(use):
    with pytest.raises(ng.AxisError, match=r"(?s)none of the axes.*pass its \.values"):
        use(xr.DataArray(DATA))
    np.testing.assert_array_equal(on_a_and_b(use(xr.DataArray(DATA).values)), DATA)


@pytest.mark.parametrize("use", USES[:3])
def test_one_with_a_misspelt_name_is_refused(use):
    with pytest.raises(ng.AxisError, match="'bb' is not among"):
        use(xr.DataArray(DATA, dims=["a", "bb"]))


@pytest.mark.parametrize("labels", [["y", "x"], ["x", "z"]])
def test_feeds_must_agree_on_their_coordinates(transformer_factory, labels):
    x, y = ng.placeholder([A, B]), ng.placeholder(B)
    call = transformer_factory().computation(x * y, x, y)
    first = TURNED.assign_coords(b=["x", "y"], a=[np.nan, 1])
    for agreeing in (xr.DataArray([1, 1], {"b": ["x", "y"]}), xr.DataArray([1, 1], dims="b")):
        np.testing.assert_allclose(call(first, agreeing), DATA, rtol=1e-3)
    with pytest.raises(ng.AxisError, match="coordinates of axis 'b'"):
        call(first, xr.DataArray([1, 1], {"b": labels}))


def test_masked_elements_are_refused(transformer_factory):
    x, w, transformer = ng.placeholder(A), ng.variable(A), transformer_factory()
    call, masked = transformer.computation(ng.sum(x), x), np.ma.array([1, -9999], mask=[0, 1])
    assert call(np.ma.array([1, 2], np.float32, mask=False)) == 3
    for use in (
        call,
        lambda data: call(data.astype(np.float32)),
        lambda data: call([data[0], data[1]]),
        lambda data: transformer.set_value(w, data),
        lambda data: ng.constant([data, data]),
        lambda data: ng.variable(A, initial_value=data),
        lambda data: ng.assign(w, data),
        lambda data: x + data,
    ):
        with pytest.raises(ValueError, match="a mask hides"):
            use(masked)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    ("dtype", "data"),
    [
        (np.int64, np.array([1, 2], np.longlong)),
        (np.uint64, np.array([1, 2], np.ulonglong)),
        (np.longlong, np.array([1, 2], np.int64)),
        ("bfloat16", torch.tensor([1, 2], dtype=torch.bfloat16)),
        (np.float32, torch.tensor([1, 2], dtype=torch.bfloat16)),
        (np.float32, torch.tensor([1.0, 2.0], requires_grad=True)),
        (np.float32, OnlyDLPack(np.array([1.0, 2.0]))),
        (np.int32, OnlyDLPack(torch.tensor([1, 2]))),
    ],
)
@pytest.mark.fixed_point
def test_other_kinds_of_array(transformer_factory, dtype, data):
    x = ng.placeholder(A, dtype)
    call = transformer_factory().computation(x + ng.constant(data, A, dtype), x)
    assert [call(data).tolist() for _ in range(3)] == [[2, 4]] * 3
