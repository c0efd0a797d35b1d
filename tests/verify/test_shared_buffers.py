"""A step that works in place must not destroy a value that is still needed."""

import numpy as np
import pytest

import axgraph as ng
from axgraph.ir.verify import VerificationError
from axgraph.plan.assignment import Assignment
from axgraph.transformers import allocate_transformer


def flattened(y, x):
    return ng.reshape(y, {"P": 4})


def joined(y, x):
    return ng.reshape(ng.concat_along_axis([y, x], "A"), {"P": 8})


def joined_twice(y, x):
    return ng.concat_along_axis([flattened(y, x), flattened(x * 3, x)], "P")


def one_step(whole):
    return ng.scan(lambda state, _: (state * 2, None), whole, None, ng.make_axis(3, "T"))[0]


IN_PLACE = {
    "cumsum": (lambda p: ng.cumsum(p, "P"), np.cumsum),
    "cumprod": (lambda p: ng.cumprod(p, "P"), np.cumprod),
    "cummax": (lambda p: ng.cummax(p, "P"), np.maximum.accumulate),
    "put": (lambda p: ng.put(p, 1, "P", 9.0), lambda p: np.array([p[0], 9, *p[2:]])),
    "scan": (one_step, lambda p: 8 * p),
    "while_loop": (
        lambda p: ng.while_loop(lambda s: s[0] < 20, lambda s: s * 2, p),
        lambda p: 8 * p,
    ),
    "cond": (lambda p: ng.cond(p[0] > 0, lambda: p, lambda: -p) * 2, lambda p: 2 * p),
}
FEED = np.array([[3, 1], [4, 2]], np.float32)


def program(join, overwrite):
    x = ng.placeholder({"A": 2, "B": 2})
    y = x + 1
    return ng.reshape(overwrite(join(y, x))[:4], y.axes) * y, x


@pytest.mark.parametrize("join", [flattened, joined, joined_twice])
@pytest.mark.parametrize("name", IN_PLACE)
def test_a_part_of_a_join_survives(transformer_factory, join, name):
    ours, theirs = IN_PLACE[name]
    found = transformer_factory().computation(*program(join, ours))(FEED)
    expected = theirs((FEED + 1).ravel()).reshape(2, 2) * (FEED + 1)
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize("join", [flattened, joined, joined_twice])
@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "put", "scan"])
def test_the_verifier_rejects_a_plan_that_overwrites_it(monkeypatch, join, name):
    monkeypatch.setattr(Assignment, "is_live_after_its_user", lambda self, node: False)
    call = allocate_transformer("cpu", verify=True).computation(*program(join, IN_PLACE[name][0]))
    with pytest.raises(VerificationError, match=r"of <add .* after it was overwritten"):
        call(FEED)


def test_a_value_with_no_other_use_is_still_built_in_place():
    x = ng.placeholder({"A": 2, "B": 2})
    call = allocate_transformer("cpu").computation(ng.cumsum(flattened(x + 1, x), "P"), x)
    assert call.explain().count("kernel:") == 1
