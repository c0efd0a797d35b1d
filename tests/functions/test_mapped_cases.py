"""Every case of the table under `substitute`: extra axes give what a loop over them gives."""

import numpy as np
import pytest
from cases import CASES

import axgraph as ng
from axgraph.transformers import allocate_transformer

EXTRA = {"first": 2, "second": 3}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.parametrize("lengths_known", [True, False], ids=["set", "fed"])
@pytest.mark.slow
def test_extra_axes_on_the_first_and_the_last_input(case, lengths_known):
    inputs, y = case.graph(np.float64, lengths_known)
    floats = [x for x in inputs if x.dtype.kind == "f"]

    def with_gradients(y, xs):
        return [y, *ng.deriv(ng.sum(ng.sin(ng.cast(y, np.float64)), out_axes=()), xs)]

    # An input's versions are its own elements, moved round. The extra axes come last.
    many, values = list(inputs), case.values()
    extra = ng.make_axes({name: n if lengths_known else None for name, n in EXTRA.items()})
    for k, axis in zip((0, -1), extra, strict=True):
        many[k] = ng.placeholder(many[k].axes + axis, many[k].dtype)
        values[k] = np.stack([np.roll(values[k], n + 1) for n in range(EXTRA[axis.name])], -1)
    mapped = ng.substitute(with_gradients(y, floats), dict(zip(inputs, many, strict=True)))
    many_floats = [x for x in many if x.dtype.kind == "f"]
    olds = [y, *floats]
    spread = [ng.broadcast(x, extra + old.axes) for x, old in zip(mapped, olds, strict=True)]
    transformer = allocate_transformer("numpy", passes=())
    results = spread, with_gradients(spread[0], many_floats)[1:]
    found, totals = transformer.computation(results, *many)(*values)

    alone = transformer.computation(with_gradients(y, floats), *inputs)
    sums = {x: np.zeros(value.shape) for x, value in zip(many, values, strict=True)}
    for position in np.ndindex(*EXTRA.values()):
        pairs = list(zip(extra, position, strict=True))
        at = {x: (..., *(k for axis, k in pairs if axis in x.axes)) for x in many}
        expected = alone(*(value[at[x]] for x, value in zip(many, values, strict=True)))
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours[position], theirs, 1e-9, 1e-12)
        for x, gradient in zip(many_floats, expected[1:], strict=True):
            sums[x][at[x]] += gradient
    for x, total in zip(many_floats, totals, strict=True):
        np.testing.assert_allclose(total, sums[x], 1e-9, 1e-12)
