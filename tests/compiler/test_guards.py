"""What a finite mask hides is skipped only where that changes nothing."""

import numpy as np
import pytest

import axgraph as ng
from axgraph.transformers import allocate_transformer

MASKS = {
    "chosen": lambda x, shown: ng.where(shown, x, -1e9),
    "added": lambda x, shown: x + ng.where(shown, 0.0, -1e9),
    "lowest": lambda x, shown: x + (1 - ng.cast(shown, np.float32)) * float(np.finfo("f4").min),
}
LENGTH = 1100


def attention(mask, length, width=4, **options):
    q = ng.placeholder({"A": 2, "T": length, "K": width})
    k = ng.placeholder([q.axes[0], ng.make_axis(length, name="S"), q.axes[2]])
    padding, calls = ng.placeholder(k.axes[1:2]), ng.persistent_tensor(())
    t, s = ng.outer(ng.arange(q.axes[1]), ng.arange(k.axes[1]))
    y = ng.dot(ng.softmax(mask(ng.dot(q, k, over="K"), s <= t) + padding, "S"), k, over="S")
    results = [y, ng.deriv(ng.sum(y, out_axes=()), q), ng.assign(calls, calls + 1)]
    name = options.pop("name", "cpu")
    return allocate_transformer(name, **options).computation(results, q, k, padding), calls


def cycles(call, *values):
    call.scratch_bytes(*values)
    return sum(estimate.time for estimate in call._latest().executable.estimates())


@pytest.mark.parametrize("length", [LENGTH, None])
@pytest.mark.parametrize("name", MASKS)
def test_it_costs_what_minus_infinity_does(name, length):
    feeds = np.zeros((2, LENGTH, 64)), np.zeros((2, LENGTH, 64)), np.zeros(LENGTH)
    finite, infinite, none = (
        cycles(attention(mask, length, 64)[0], *feeds)
        for mask in (MASKS[name], lambda x, shown: ng.where(shown, x, -np.inf), lambda x, _: x)
    )
    assert finite < 1.15 * infinite and finite < 0.85 * none


@pytest.mark.parametrize(("name", "length"), [("chosen", LENGTH), ("added", None)])
def test_values_that_get_through_the_mask_are_not_lost(name, length):
    (ours, calls), (theirs, _) = (
        attention(MASKS[name], length),
        attention(MASKS[name], length, name="numpy"),
    )
    q, k = np.random.default_rng(0).standard_normal((2, 2, LENGTH, 4), np.float32)
    hidden_rows, huge = np.where(np.arange(LENGTH) < 5, -4e9, 0).astype("f4"), k.copy()
    huge[:, -1] = 1e10
    usual = q, k, np.zeros(LENGTH, "f4")
    for number, feeds in enumerate([usual, usual, (q, k, hidden_rows), usual, (q, huge, usual[2])]):
        found, expected = ours(*feeds)[0], theirs(*feeds)[0]
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
        assert ours.plan_count == 1 + (number > 1)
        assert ours.transformer.get_value(calls) == number + 1
    assert ours.profile(q, k, hidden_rows, repeats=1).seconds > 0


def test_where_a_call_cannot_be_made_again_it_says_so():
    def printing(x, shown):
        return MASKS["chosen"](x * ng.custom_op("()->()", compile=False)(print)(1.0), shown)

    assert "masking" in {remark.kind for remark in attention(printing, LENGTH)[0].remarks()}
