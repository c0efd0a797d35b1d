"""Random programs give what a plain interpreter of the user's graph gives.

The same programs run each time. `make fuzz` tries many new ones.
"""

import os

import numpy as np
import pytest
from guarded import fence_scratch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from oracle import Oracle, RefusedError
from ragged_programs import RaggedProgram
from random_programs import RandomProgram

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.graph import Storage

FUZZ_EXAMPLES = int(os.environ.get("AXGRAPH_FUZZ_EXAMPLES", "0"))


@pytest.mark.parametrize("passes", [None, ()], ids=["passes", "no passes"])
def test_random_programs(transformer_factory, passes):
    if ng.testing.is_flex_factory(transformer_factory):
        pytest.skip("the oracle computes in floats; tests/precision runs these programs in flex")
    compiles = transformer_factory.name != "numpy"

    @settings(
        max_examples=FUZZ_EXAMPLES or (15 if compiles else 50),
        derandomize=not FUZZ_EXAMPLES,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(seed=st.integers(0, 2**32), size=st.integers(4, 24))
    def agrees(seed, size):
        with transformer_factory(passes=passes) as transformer:
            RandomProgram(seed, size).check(transformer)

    agrees()


@pytest.mark.parametrize("seed", range(FUZZ_EXAMPLES // 10 or 8))
@pytest.mark.beyond_flex("it has no NaN or infinity")
def test_random_programs_on_nan_infinities_huge_values_and_ties(transformer_factory, seed):
    """The oracle knows no passes. Every fourth program is large enough for threads and tiles."""
    spoilers, large = [np.nan, np.inf, -np.inf, 1e30, -3e12], seed % 4 == 3
    program = RandomProgram(seed, 6 + seed % 8, np.float64, spoilers=spoilers, large=large)
    program.check(transformer_factory())


@pytest.mark.parametrize("seed", range(FUZZ_EXAMPLES // 4 or 16))
@pytest.mark.parametrize("name", ["cpu", "cpu in tiles", "gpu"])
def test_random_programs_at_shuffled_lengths(name, seed, monkeypatch, request):
    """On `cpu` a guard page follows each tensor, and the simulated `gpu` checks every access."""
    fence_scratch(monkeypatch)
    if name == "cpu in tiles":
        request.getfixturevalue("eagerly")
    options = {"simulate": True} if name == "gpu" else {"threads": 2}
    program = RaggedProgram(seed + 1000 * len(name), 4 + seed % 12, large=seed % 4 == 3)
    with ngt.allocate_transformer(name[:3], **options) as transformer:
        program.check(transformer, calls=6)


@pytest.mark.parametrize("seed", [0, 2, 3])
@pytest.mark.beyond_flex("it asks for the accuracy of float64")
def test_computations_that_take_turns_share_the_state(transformer_factory, seed):
    """Each would like its own layouts and buffers, but they get one copy of each variable."""
    program = RandomProgram(seed, 16, np.float64)
    values = [op for op in program.values if not isinstance(op, Storage)]
    groups = [values[::3], program.results, values[1::3], program.results]
    feeds, state = program.feeds[0], {}
    with transformer_factory() as transformer:
        calls = [transformer.computation(results, *feeds) for results in groups[:3]]
        for results, call in zip(groups, [*calls, calls[1]], strict=True):
            oracle = Oracle(results)
            oracle.state = state
            for found, expected in zip(call(feed_dict=feeds), oracle(feeds), strict=True):
                if expected is not None:
                    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)
            state = oracle.state


def test_the_oracle_follows_the_ordering_rules():
    x, y = ng.variable([]), ng.variable([], initial_value=1)
    a, b, write = x + x, x + x, ng.assign(x, 2)
    assert Oracle([a, b, ng.sequential([a, write, b, a])])({}) == [0, 4, 0]
    assert Oracle([x, y, ng.doall([ng.assign(x, y), ng.assign(y, x)])])({}) == [1, 0, None]
    with pytest.raises(RefusedError, match="same elements"):
        Oracle([write, ng.assign(x, 3)])
    with pytest.raises(RefusedError, match="contradict"):
        Oracle([ng.sequential([a, write]), ng.sequential([write, a])])


@pytest.mark.parametrize("kind", [RandomProgram, RaggedProgram])
def test_the_check_notices_an_error_of_one_part_in_a_thousand(monkeypatch, kind):
    call, caught = ngt.Computation.__call__, 0

    def slightly_wrong(self, *args, **kwargs):
        error = 1e-3 * (self.transformer is transformer)
        return [x if x is None else x + np.asarray(x * error) for x in call(self, *args, **kwargs)]

    monkeypatch.setattr(ngt.Computation, "__call__", slightly_wrong)
    for seed in range(10):
        try:
            kind(seed, 10).check(transformer := ngt.allocate_transformer("numpy"))
        except AssertionError as error:
            caught += " is not " in str(error) or "Mismatched elements" in str(error)
    assert caught >= 9
