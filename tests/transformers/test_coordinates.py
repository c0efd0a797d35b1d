"""Coordinates of constants, operands and initial values are checked, and label results."""

import pickle

import numpy as np
import pytest
import xarray as xr

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import Adam
from axgraph.transformers import allocate_transformer

CITY, YEAR = ng.make_axes({"city": 3, "year": 2})
CITIES = ["Lima", "Oslo", "Pune"]
SIZE = xr.DataArray([1.0, 2, 4], {"city": CITIES, "code": ("city", [51, 47, 91])}, "city")
RAIN = xr.DataArray([[1.0, 2], [3, 4], [5, 6]], {"city": CITIES, "year": [2001, 2002]})


def computation(*args, **options):
    return allocate_transformer("numpy").computation(*args, **options)


USES = {
    "operand": lambda x, data: x * data,
    "constant": lambda x, data: x * ng.constant(data),
    "broadcast constant": lambda x, data: ng.constant(data, [YEAR, CITY]) * x,
    "variable": lambda x, data: x * ng.variable([CITY], initial_value=data),
    "initialiser": lambda x, data: x * ng.variable([YEAR, CITY], initial_value=lambda _: data),
    "initial constant": lambda x, data: x * ng.variable([CITY], None, ng.constant(data, [CITY])),
    "placeholder": lambda x, data: x * ng.placeholder([CITY], initial_value=data),
    "float64": lambda x, data: ng.cast(x, np.float64) * ng.sqrt(ng.constant(data) ** 2),
    "step": lambda x, data: ng.scan(lambda _, row: (None, row * data), None, x, YEAR)[1],
    "branch": lambda x, data: ng.cond(ng.sum(x) > 0, lambda: x * data, lambda: x),
    "recompute": lambda x, data: ng.recompute(lambda y: y * data)(x),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_feed_must_agree_with_what_it_meets(transformer_factory, use):
    x = ng.placeholder([CITY, YEAR])
    y = ng.axes_with_order(use(x, SIZE), [CITY, YEAR])
    call = transformer_factory().computation(y, x)
    for fed in (RAIN.values, RAIN.T, RAIN.drop_vars("city")):
        np.testing.assert_allclose(call(fed), RAIN * SIZE, rtol=1e-3)
    for wrong in (RAIN[::-1], RAIN.assign_coords(city=list("abc"))):
        with pytest.raises(ng.AxisError, match=r"(?s)coordinates of axis 'city'.*xarray\.align"):
            call(wrong)


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_they_reach_labelled_results(use):
    x = ng.placeholder([CITY, YEAR])
    found = computation(use(x, SIZE), x, labelled=True)(RAIN.drop_vars("city"))
    xr.testing.assert_allclose(found.transpose("city", "year"), RAIN * SIZE)


PAIRINGS = [
    lambda a, b: ng.constant(a) + b,
    lambda a, b: ng.dot(ng.exp(ng.constant(a)), ng.variable([CITY], initial_value=b)),
    lambda a, b: ng.where(ng.constant(a) > 1, 0, b),
    lambda a, b: ng.assign(ng.variable([CITY], initial_value=a), b),
    lambda a, b: ng.assign(ng.variable([YEAR, CITY], initial_value=a)[0], b),
    lambda a, b: ng.stack([ng.constant(a), ng.constant(b)], YEAR),
    lambda a, b: ng.mean_squared_error(ng.constant(a), b),
]


@pytest.mark.parametrize("pair", PAIRINGS)
def test_constants_and_initial_values_must_agree(pair):
    computation(pair(SIZE, SIZE + 1))()
    with pytest.raises(ng.AxisError, match="coordinates of axis 'city'") as caught:
        computation(pair(SIZE, SIZE[::-1]))
    assert f"  at {__file__}:{pair.__code__.co_firstlineno}\n" in str(caught.value)


def test_a_new_value_for_a_variable_must_agree_with_the_initial_one():
    w, transformer = ng.variable([CITY], initial_value=SIZE), allocate_transformer("numpy")
    transformer.set_value(w, SIZE * 2)
    with pytest.raises(ng.AxisError, match="coordinates"):
        transformer.set_value(w, SIZE[::-1])
    with pytest.raises(ng.AxisError, match="coordinates"):
        transformer.computation(w + 1, w)(SIZE[::-1])
    assert transformer.get_value(w).tolist() == [2, 4, 8]


def test_coordinates_that_never_meet_may_differ():
    x, size, other = ng.placeholder([CITY]), ng.constant(SIZE), SIZE.assign_coords(city=list("abc"))
    w = ng.variable([CITY], initial_value=SIZE)
    by_position = ng.sum(ng.rename(w, {CITY: "place"}) * ng.rename(x, {CITY: "place"}))
    results = {
        "renamed": ng.dot(ng.rename(size, {CITY: "from"}), x, over=()),
        "joined": ng.concat_along_axis([size, x], CITY),
        "flipped": ng.flip(size, CITY) + x,
        "reduced": ng.sum(size) * x,
        "apart": size * 2,
        "looked up": ng.take(size, x - 1 < 9, CITY),
        "update": Adam()(by_position),
    }
    found = computation(results, x, labelled=True)(other)
    assert found["renamed"]["from"].values.tolist() == CITIES
    assert found["apart"].city.values.tolist() == CITIES
    for name in ("renamed", "reduced", "looked up"):
        assert found[name].city.values.tolist() == list("abc")
    assert not found["joined"].coords and not found["flipped"].coords


def test_a_variable_and_its_gradient_are_labelled_without_a_feed():
    data = RAIN.copy(deep=True)
    w = ng.variable([YEAR, CITY], initial_value=data)
    data["year"] = [0, 1]
    value, gradient = computation([w, ng.deriv(ng.sum(w * w), w)], labelled=True)()
    xr.testing.assert_allclose(value, RAIN.T)
    xr.testing.assert_allclose(gradient, 2 * RAIN.T)


def test_a_layer_keeps_those_of_its_initial_value():
    x = ng.placeholder([CITY])
    call = computation(nn.Bias(SIZE)(x), x, labelled=True)
    assert call([0, 0, 0]).sel(city="Pune") == 4
    with pytest.raises(ng.AxisError, match="coordinates"):
        call(SIZE[::-1])


def test_a_copy_checks_too():
    x = ng.placeholder([CITY])
    call = pickle.loads(pickle.dumps(computation(x * SIZE, x)))
    assert call(SIZE).tolist() == [1, 4, 16]
    with pytest.raises(ng.AxisError, match="coordinates"):
        call(SIZE[::-1])
