"""Random programs give what a plain interpreter gives.

The same programs run each time. `make fuzz` tries many more, and `AXGRAPH_FUZZ_FIRST` moves on to
other seeds. A failure shows its script, which `tests/support/shrinking.py` makes short.
"""

import os
import re

import numpy as np
import pytest
from guarded import fence_scratch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from oracle import Oracle, RefusedError
from random_programs import RandomProgram, ignoring_lookalikes
from random_steps import STEPS
from shrinking import shrunk
from smooth_programs import SmoothProgram
from wide_programs import RaggedProgram, WideProgram

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.graph import Storage

FUZZ_EXAMPLES = int(os.environ.get("AXGRAPH_FUZZ_EXAMPLES", "0"))
FIRST = int(os.environ.get("AXGRAPH_FUZZ_FIRST", "0"))

NOT_OPS_ON_TENSORS = {
    "a class": """Add AssignableTensorOp Axes Axis AxisError AxisWarning ComputationOp ConcatOp
        DotOp IncompatibleAxesError Op UnmatchedAxesError""",
    "it only labels ops": "metadata name_scope with_op_metadata",
    "it is a setting": "default_dtype",
    "it runs or shows a graph": "computation draw evaluate",
}


def seeds(start, usual, share):
    """`usual` seeds from `start`, or in `make fuzz` that `share` of its examples."""
    return range(FIRST + start, FIRST + start + (int(FUZZ_EXAMPLES * share) or usual))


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


@pytest.mark.parametrize("seed", seeds(0, 20, 1))
def test_the_passes_keep_the_values_of_every_op(seed):
    kind = RaggedProgram if seed % 4 == 3 else WideProgram
    kind(seed, 4 + seed % 11).check(ngt.allocate_transformer("numpy", rng_seed=0))


@pytest.mark.parametrize("seed", seeds(100_000, 24, 1))
def test_random_programs_of_every_op(seed):
    """Every sixth is large enough for threads and split sums. Every third is compiled as if so."""
    program = WideProgram(seed, 4 + seed % 11, spoilers=[0] * (seed % 7 == 0), large=seed % 6 == 5)
    with ngt.allocate_transformer("cpu", threads=2, rng_seed=0) as transformer:
        assert program.check(transformer, as_if_large=seed % 3 == 0) == 3


@pytest.mark.parametrize("seed", seeds(200_000, 6, 1 / 4))
def test_random_programs_of_every_op_on_the_simulated_gpu(seed):
    with ngt.allocate_transformer("gpu", simulate=True, rng_seed=0) as transformer:
        assert WideProgram(seed, 4 + seed % 7).check(transformer) == 3


@pytest.mark.parametrize("seed", seeds(300_000, 5, 1 / 4))
@pytest.mark.parametrize("name", ["cpu", "cpu in tiles", "gpu"])
@pytest.mark.slow
def test_random_programs_at_shuffled_lengths(name, seed, monkeypatch):
    """On `cpu` a guard page follows each tensor, and the simulated `gpu` checks every access."""
    fence_scratch(monkeypatch)
    options = {"simulate": True} if name == "gpu" else {"threads": 2}
    program = RaggedProgram(seed + 10_000 * len(name), 4 + seed % 7, large=seed % 4 == 3)
    with ngt.allocate_transformer(name[:3], rng_seed=0, **options) as transformer:
        program.check(transformer, as_if_large=name == "cpu in tiles")


@pytest.mark.parametrize("seed", seeds(400_000, 40, 1))
def test_random_gradients_agree_with_finite_differences(seed):
    SmoothProgram(seed, 3 + seed % 7).check_gradient()


def test_finite_differences_notice_an_error_of_one_part_in_a_thousand(monkeypatch):
    programs, deriv, caught = [SmoothProgram(seed, 4) for seed in range(10)], ng.deriv, 0
    monkeypatch.setattr(ng, "deriv", lambda *args: [1.001 * x for x in deriv(*args)])
    for program in programs:
        try:
            program.check_gradient()
        except AssertionError:
            caught += 1
    assert caught >= 9


@pytest.mark.slow
def test_every_public_op_is_drawn():
    """Give a new op a step in `tests/support/random_steps`."""
    missing = {*ng.__all__, *ng._UNSTARRED}
    missing |= {
        f"{m}.{name}" for m in ("linalg", "fft", "random") for name in getattr(ng, m).__all__
    }
    excused = " ".join(NOT_OPS_ON_TENSORS.values()).split()
    assert missing.issuperset(excused)
    missing -= {*excused, "placeholder"}  # `Inputs` makes those
    for seed in range(200):
        program = WideProgram(seed, 0)
        with ignoring_lookalikes():
            x = program.let("{} * {}", *program.values)
            for step in [*STEPS.values(), *[STEPS["special"]] * 10]:  # it has the most ops
                with program.scope(x):
                    program.apply([step], x)
        missing -= set(re.findall(r"\bng\.([\w.]+)\(", program.text()))
        if not missing:
            break
    assert not missing


@pytest.mark.parametrize("seed", [1, 2, 3])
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


@pytest.mark.parametrize("kind", [RandomProgram, WideProgram])
@pytest.mark.slow
def test_the_check_notices_an_error_of_one_part_in_a_thousand(monkeypatch, kind):
    call, caught = ngt.Computation.__call__, 0

    def slightly_wrong(self, *args, **kwargs):
        error = 1e-3 * (self.transformer is transformer)
        found = call(self, *args, **kwargs)
        return [x if x is None else np.asarray(x + x * error, x.dtype) for x in found]

    monkeypatch.setattr(ngt.Computation, "__call__", slightly_wrong)
    for seed in range(10):
        try:
            kind(seed, 4).check(transformer := ngt.allocate_transformer("numpy", rng_seed=0))
        except AssertionError as error:
            caught += " is not " in str(error)
    assert caught >= 9


def test_a_failing_script_shrinks_to_its_cause():
    def failure(source):
        try:
            exec(source, names := {})
        except Exception:
            return None
        return any(op.kind == "cumsum" for op in ng.Op.ordered_ops(names["results"])) or None

    scripts = (WideProgram(seed, 8).text() + "print(computations)" for seed in range(100))
    with ignoring_lookalikes():
        source = next(s for s in scripts if "ng.cumsum(" in s and failure(s))
        short = shrunk(source, failure)
        assert failure(short) and short.count("\nv") <= 3 < source.count("\nv")
