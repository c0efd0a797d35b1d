"""Each verifier rejects what it is there to reject."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from networks import NETWORKS
from plans import CPU, plan_of, training_program

import axgraph as ng
from axgraph.ir import build, nodes
from axgraph.ir.verify import VerificationError
from axgraph.plan import arena, in_place, steps
from axgraph.schedule import bands, footprint
from axgraph.transformers import allocate_transformer
from axgraph.verify.footprints import Footprint
from axgraph.verify.plans import verify_plan


def test_footprints_meet_just_when_they_share_an_element():
    rng = np.random.default_rng(0)

    def drawn():
        dims = [
            (int(rng.integers(0, 6)), int(rng.integers(-12, 13))) for _ in range(rng.integers(4))
        ]
        start, moves = int(rng.integers(30)), ([k * s for k in range(n)] for n, s in dims)
        return Footprint.of(start, dims), {start + sum(x) for x in itertools.product(*moves)}

    outcomes = []
    for _ in range(3000):
        (first, ours), (second, theirs) = drawn(), drawn()
        outcomes.append(first.meets(second))
        assert outcomes[-1] == bool(ours & theirs)
    assert 200 < sum(outcomes) < 2800


def a_stray_parameter(node):
    return build.parameter(node.shape, node.dtype)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: replace(x, dtype=np.dtype(np.float64)), "has a bad dtype"),
        (lambda x: replace(x, function="add"), "gives add 1 operands"),
        (lambda x: x.with_args([build.narrow(x.args[0], 0, 0, 2)]), "an operand of another shape"),
        (lambda x: build.narrow(x, 0, 1, 3), "reaches out of bounds"),
        (a_stray_parameter, "belongs to another loop"),
    ],
)
def test_a_pass_that_breaks_the_program_is_named(spoil, message):
    def careless(program):
        return program.rewritten(lambda x: spoil(x) if isinstance(x, nodes.Map) else None)

    x = ng.placeholder({"F": 3})
    call = allocate_transformer("numpy", passes=[careless], verify=True).computation(ng.sin(x), x)
    with pytest.raises(VerificationError, match=f"after the pass careless: .*{message}"):
        call(1)


@pytest.mark.parametrize(("value", "is_on"), [("1", True), ("0", False), ("", False)])
def test_the_environment_gives_the_default(monkeypatch, value, is_on):
    monkeypatch.setenv("AXGRAPH_VERIFY", value)
    assert allocate_transformer("numpy").verify is is_on
    assert allocate_transformer("numpy", verify=not is_on).verify is not is_on


@pytest.mark.parametrize("name", ["mlp", "conv_net", "lstm"])
def test_no_step_of_a_plan_can_be_left_out(name):
    plan = plan_of(training_program(NETWORKS[name](batch=4)), CPU)
    verify_plan(plan)
    for k in range(len(plan.steps)):
        with pytest.raises(VerificationError):
            verify_plan(replace(plan, steps=plan.steps[:k] + plan.steps[k + 1 :]))


def test_no_operand_can_be_moved():
    plan = plan_of(training_program(NETWORKS["mlp"](batch=4)), CPU)
    for kernel in (x for x in steps.leaves(plan.steps) if isinstance(x, steps.Kernel)):
        right = kernel.operands
        for k, access in enumerate(right):
            kernel.operands = (
                *right[:k],
                replace(access, offset=access.offset + 1),
                *right[k + 1 :],
            )
            with pytest.raises(VerificationError):
                verify_plan(plan)
        kernel.operands = right


def test_state_that_is_overwritten_too_early(monkeypatch):
    monkeypatch.setattr(in_place, "_runs_first", lambda *args: True)
    v = ng.variable({"A": 3, "B": 3})
    flipped = ng.assign(v, ng.flip(v, "A") + 1)
    with pytest.raises(VerificationError, match="reads at another position"):
        allocate_transformer("cpu", verify=True).computation(flipped)()


def lstm_step():
    network = NETWORKS["lstm"](batch=8)
    gradients = ng.deriv(ng.mean(network.cost, out_axes=()), list(network.cost.variables()))
    return allocate_transformer("cpu", threads=2, verify=True).computation(
        gradients, network.x, network.labels
    )


def test_an_arena_that_forgets_loops(monkeypatch):
    def flat(self, plan_steps):
        for step in steps.leaves(plan_steps):
            self._moment(step, steps.buffers_of([step]))

    monkeypatch.setattr(arena._Timeline, "_walk", flat)
    x, xs = ng.placeholder({"A": 16, "B": 16}), ng.placeholder({"T": 3})
    shared = ng.exp(x)  # only the step's first kernel reads it, and later ones need as much room

    def times(a, b):
        return ng.dot(ng.rename(a, {"B": "K"}), ng.rename(b, {"A": "K"}), "K")

    def step(h, scale):
        h = times(h, shared)
        for _ in range(3):
            h = times(h, h)
        return h * scale, None

    last, _ = ng.scan(step, x, xs, "T")
    with pytest.raises(VerificationError, match="reuses a buffer that is still needed"):
        allocate_transformer("cpu", verify=True).computation(last, x, xs).explain()


def test_tiles_that_overlap(monkeypatch, eagerly):
    monkeypatch.setattr(bands.Owners, "clashes", lambda *args: False)
    x = ng.placeholder({"A": 64, "B": 64})
    y = ng.exp(x - ng.max(x, "B"))
    mixed = y / ng.sum(y, "B") + ng.flip(y, "A")
    with pytest.raises(VerificationError, match="tile"):
        allocate_transformer("cpu", threads=2, verify=True).computation(mixed, x).explain()


def test_a_step_that_passes_one_which_it_needs(monkeypatch, eagerly):
    monkeypatch.setattr(footprint.Effects, "clashes_with", lambda *args: False)
    with pytest.raises(VerificationError, match="has passed step"):
        lstm_step().explain()
