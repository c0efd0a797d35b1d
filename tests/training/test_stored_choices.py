"""A stored study knows most choices by their positions, which must therefore keep their meaning."""

from functools import partial

import pytest

import axgraph as ng
from axgraph.training import GridSearcher


@pytest.mark.parametrize(
    ("make", "other"),
    [
        (lambda: [ng.relu, ng.tanh], [ng.relu, ng.sigmoid]),
        (lambda: [(8, 8), (16,)], [(8, 4), (16,)]),
        (lambda: [{"rate": 1}, None], [{"rate": 2}, None]),
        (lambda: [partial(lambda k: k, k) for k in (1, 2)], [1, 2, 3]),
    ],
    ids=["functions", "tuples", "dicts", "objects"],
)
def test_other_choices_and_another_order_are_refused(tmp_path, make, other):
    stored = {"storage": f"sqlite:///{tmp_path}/s.db", "study_name": "s", "load_if_exists": True}
    GridSearcher({"x": make()}, **stored).search(lambda x: 0, 1)
    for choices in (make()[::-1], other):
        with pytest.raises(ValueError, match="other choices for 'x'"):
            GridSearcher({"x": choices}, **stored)
    resumed = GridSearcher({"x": make()}, **stored)
    resumed.search(lambda x: 1)
    assert [trial.value for trial in resumed.trials] == [0, 1]
