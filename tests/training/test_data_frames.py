"""pandas' frames and series as data."""

import numpy as np
import pandas as pd
import pytest
from small_run import Run, arrays

import axgraph as ng
from axgraph.training import ArrayIterator


def fed(frame):
    x = ng.placeholder({"N": None, "F": None})
    return ng.evaluate(x, {x: frame})


def iterated(frame):
    return next(ArrayIterator({"x": frame}, len(frame)))["x"]


@pytest.mark.parametrize("read", [fed, iterated])
def test_columns_of_any_kind_of_number(read):
    columns = {
        "float": [0.5, np.nan],
        "bool": [True, False],
        "nullable": pd.array([3, None], "Int64"),
        "boolean": pd.array([False, True], "boolean"),
        "objects": pd.Series([1, 2.5], dtype=object),
    }
    expected = [[0.5, 1, 3, 0, 1], [np.nan, 0, np.nan, 1, 2.5]]
    np.testing.assert_array_equal(read(pd.DataFrame(columns)), expected)


@pytest.mark.parametrize("read", [fed, iterated])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.Categorical(["a", "b"]), "is categorical.*cat.codes"),
        (pd.array([True, None], "boolean"), "of boolean has missing values.*fillna"),
        (["a", "b"], "holds .*, not numbers"),
        (pd.to_datetime(["2020-01-01", "2020-01-02"]), "holds datetime"),
    ],
)
def test_a_column_that_is_no_number_is_named(read, column, message):
    with pytest.raises(ValueError, match=f"the column 'odd' {message}"):
        read(pd.DataFrame({"fine": [1.0, 2.0], "odd": column}))


def test_rows_go_by_position_unless_the_indexes_object():
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]}, index=[30, 10, 20])
    for labels in frame["b"], frame["b"].reset_index(drop=True):
        batch = next(ArrayIterator({"x": frame, "y": labels}, 2))
        assert (batch["x"].tolist(), batch["y"].tolist()) == ([[1, 4], [2, 5]], [4, 5])
    with pytest.raises(ValueError, match="'x' and 'y' have one index in different orders"):
        ArrayIterator({"x": frame, "y": frame["b"].sort_index()}, 2)


def test_held_out_columns_in_another_order_are_refused():
    def fit(held_out):
        data, eval_data = (ArrayIterator(arrays() | {"x": x}, 8) for x in (frame, held_out))
        return Run().fit(data, steps=1, eval_data=eval_data).metrics

    frame = pd.DataFrame(arrays()["x"], columns=list("abcde"))
    with pytest.raises(ng.AxisError, match="data has the column 'b' where eval_data has 'c'"):
        fit(frame[list("acbde")])
    assert fit(frame) == fit(frame.values) == fit(pd.DataFrame(frame.values))
