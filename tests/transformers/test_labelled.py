"""Results as `DataArray`s."""

import numpy as np
import pytest
import xarray as xr

import axgraph as ng
from axgraph.transformers import allocate_transformer

DATA = xr.DataArray(
    [[3.0, 1], [1, 4], [2, 0]],
    {"day": [10, 20, 30], "site": ["a", "b"], "height": ("site", [5, 9])},
    ["day", "site"],
)


def labelled(build):
    x = ng.placeholder({"site": None, "day": 3})
    return allocate_transformer("cpu").computation(build(x), x, labelled=True)(DATA)


def test_results_keep_their_structure_names_and_coordinates():
    w = ng.variable({"day": 3}, initial_value=2)
    found = labelled(
        lambda x: {
            "y": (x * w).named("scaled"),
            "more": [ng.deriv(ng.sum(x * w), w), ng.fill(w, 1)],
        }
    )
    xr.testing.assert_identical(
        found["y"].transpose(*DATA.dims), (DATA * 2).astype(np.float32).rename("scaled")
    )
    assert found["more"][0].sel(day=20) == 5 and found["more"][1] is None


KEEPING = {
    "cumsum": lambda x: ng.cumsum(x, "day"),
    "scan": lambda x: ng.scan(lambda s, now: (s + now, s), ng.constant(0, x.axes[0]), x, "day")[1],
    "softmax": lambda x: ng.softmax(x, "day"),
    "gradient": lambda x: ng.deriv(ng.sum(ng.sin(x)), x),
    "put": lambda x: ng.put(x, 0, "day", 7),
    "sorted_elsewhere": lambda x: ng.sort(x, "site"),
}
MOVING = {
    "sort": lambda x: ng.sort(x, "day"),
    "argsort": lambda x: ng.argsort(x, "day"),
    "flip": lambda x: ng.flip(x, "day"),
    "roll": lambda x: ng.roll(x, "day", 1) + x,
    "roll_by_an_op": lambda x: ng.roll(x, "day", ng.constant(1)),
    "slice": lambda x: ng.pad(x[{"day": slice(1, None)}], {"day": (0, 1)}),
    "fft": lambda x: ng.fft.fft((x, 0), "day")[0],
    "take": lambda x: ng.take(x, ng.constant([2, 0, 1], x.axes[1]), "day"),
    "in_a_loop": lambda x: ng.scan(
        lambda s, _: (ng.flip(s, "day"), None), x, None, ng.make_axis(1)
    )[0],
}


@pytest.mark.parametrize("name", [*KEEPING, *MOVING])
def test_an_axis_has_coordinates_only_if_its_elements_stayed(name):
    found = labelled({**KEEPING, **MOVING}[name])
    assert ("day" in found.coords) == (name in KEEPING)
    assert ("height" in found.coords) == (name != "sorted_elsewhere")


def test_a_renamed_axis_keeps_its_elements_coordinates():
    found = labelled(lambda x: ng.dot(x, ng.rename(x, {"day": "other"}), over="site"))
    assert found.sel(day=10, other=20) == 7
