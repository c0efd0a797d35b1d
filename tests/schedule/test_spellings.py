"""Programs that mean the same get plans of the same cost, at any size."""

import numpy as np
import pytest

import axgraph as ng
from axgraph.optimizers import Adam, GradientDescentMomentum
from axgraph.plan.steps import Kernel, leaves
from axgraph.transformers import allocate_transformer

MIB = 1 << 20


def on(name, results, *parameters, **options):
    return allocate_transformer(name, rng_seed=0, **options).computation(results, *parameters)


def largest_kernel(call):
    """The most positions that any kernel walks."""
    call.scratch_bytes()
    steps = leaves(call._latest().executable._plan.steps)
    return max(np.prod(step.typical.space) for step in steps if isinstance(step, Kernel))


def assert_as_interpreted(results, parameters, *calls, stored=()):
    ours, theirs = on("cpu", results, *parameters), on("numpy", results, *parameters, passes=())
    for feeds in calls:
        found, expected = (
            [*x(*feeds), *map(x.transformer.get_value, stored)] for x in (ours, theirs)
        )
        for pair in zip(found, expected, strict=True):
            if pair[0] is not None:
                np.testing.assert_allclose(*pair, rtol=2e-4, atol=2e-5)
    return ours


# Lookups

LOOKUPS = {
    "one": lambda t, i, j: ng.take(t, i, "row"),
    "two axes": lambda t, i, j: ng.sum(ng.take(t, j, "row"), "bag"),
    "twice": lambda t, i, j: ng.take(t, i, "row") * ng.take(t, 7 + i, "row"),
    "both": lambda t, i, j: ng.take(t, i, "row") * ng.mean(ng.take(t, j, "row"), "bag"),
    "clipped": lambda t, i, j: ng.take(t, ng.clip(i, 2, 9), "row") + ng.take(t, i, "row"),
    "scaled": lambda t, i, j: ng.take(t * 2, i, "row"),
}
CLIPS = {"none": {}, "norm": {"clip_norm": 0.01}, "value": {"gradient_clip_value": 0.02}}


def descent(lookup, clip, rows, width=12, dtype=np.float32, batch=16):
    start = np.random.default_rng(0).normal(size=(min(rows, 2000), width)) if rows <= 2000 else 1
    table = ng.variable({"row": rows, "F": width}, dtype, start)
    i, j = ng.placeholder({"N": batch}, np.int32), ng.placeholder({"N": batch, "bag": 3}, np.int64)
    cost = ng.sum(ng.sin(LOOKUPS[lookup](table, i, j)), "F")
    return [cost, GradientDescentMomentum(0.5, **CLIPS[clip])(cost)], (i, j), table


@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize("lookup", LOOKUPS)
def test_descent_costs_the_rows_that_are_looked_up(lookup, clip):
    for rows, width, dtype in [(10**4, 3, np.float32), (10**7, 64, np.float32), (10**5, 9, float)]:
        results, parameters, _ = descent(lookup, clip, rows, width, dtype)
        call = on("cpu", results, *parameters)
        assert largest_kernel(call) <= 64 * width
        assert call.scratch_bytes() < 4 * rows + MIB
        assert "sparsity" not in {remark.kind for remark in call.remarks()}


@pytest.mark.parametrize(
    ("lookup", "clip", "batch"),
    [
        ("twice", "none", 16),
        ("both", "norm", None),
        ("clipped", "value", 16),
        ("two axes", "norm", 16),
        ("scaled", "none", 16),
    ],
)
def test_such_descent_gives_the_dense_values(lookup, clip, batch):
    results, parameters, table = descent(lookup, clip, 2000, batch=batch)
    rng = np.random.default_rng(1)
    calls = [(rng.integers(0, 12, 16), rng.integers(0, 20, (16, 3))) for _ in range(2)]
    assert_as_interpreted(results, parameters, *calls, stored=[table])


def test_a_rule_that_moves_every_row_is_remarked_on():
    table, i = ng.variable({"row": 10**6, "F": 8}), ng.placeholder({"N": 16}, np.int32)
    remark = on("cpu", Adam()(ng.sum(ng.sin(ng.take(table, i, "row")), "F")), i).remarks()[0]
    assert (
        remark.kind == "sparsity" and remark.cost > 0.9 and "test_spellings" in str(remark.location)
    )


# Writing a row

WRITES = {
    "put": lambda old, i, p, row: ng.put(old, p, "T", row),
    "equal": lambda old, i, p, row: ng.where(ng.equal(i, p), row, old),
    "not equal": lambda old, i, p, row: ng.where(ng.not_equal(p, i), old, row),
    "negated": lambda old, i, p, row: ng.where(~ng.equal(i, p), old, row),
}


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("write", WRITES)
def test_a_row_that_is_written_costs_a_row(write, dtype):
    for length in (50, 20_000):
        cache = ng.persistent_tensor({"T": length, "F": 8}, initial_value=2)
        p, row = ng.placeholder((), dtype), ng.placeholder({"F": 8})
        written = ng.assign(cache, WRITES[write](cache, ng.arange(cache.axes[0]), p, row))
        call = assert_as_interpreted(
            [written], (p, row), (3, np.arange(8)), (49, 1), stored=[cache]
        )
        assert largest_kernel(call) == 8


@pytest.mark.parametrize("write", WRITES)
def test_so_does_one_of_a_loops_state(write):
    x, T = ng.placeholder({"step": 30, "F": 8}), ng.make_axis(500, "T")

    def step(old, inputs):
        return WRITES[write](old, ng.arange(T), 3 * inputs[0], inputs[1]), None

    start = ng.constant(1, [T, x.axes[1]])
    last, _ = ng.scan(step, start, (ng.arange(x.axes[0]), x), "step")
    call = assert_as_interpreted([last], [x], [np.arange(240).reshape(30, 8)])
    (loop,) = (step for step in call._latest().executable._plan.steps if hasattr(step, "steps"))
    assert max(np.prod(kernel.space) for kernel in loop.steps) == 8


# What a loop collects


def probed(side, steps, before, probe):
    u = ng.placeholder({"H": side, "W": side})

    def step(field, _):
        new = 0.9 * field + 0.1 * ng.flip(field, "H")
        return new, probe(new) if before else new

    _, seen = ng.scan(step, u, None, ng.make_axis(steps, "T"))
    return (seen if before else probe(seen)), u


PROBES = {
    "element": lambda x: x[{"H": 3, "W": 5}],
    "strided": lambda x: x[{"H": 1, "W": slice(None, None, -4)}],
    "two": lambda x: x[{"H": 0, "W": 0}] * x[{"H": 2, "W": 7}],
}


@pytest.mark.parametrize("before", [True, False])
@pytest.mark.parametrize("probe", PROBES)
def test_a_loop_stores_only_the_slices_that_are_used(probe, before):
    for side, steps in [(64, 20_000), (1024, 5000), (300, 100)]:
        seen, u = probed(side, steps, before, PROBES[probe])
        gradient = ng.deriv(ng.sum(ng.square(seen), out_axes=()), u)
        most = 6 * 4 * side**2 + 2 * 4 * steps * side + MIB
        assert on("cpu", seen, u).scratch_bytes() < most
        assert on("cpu", gradient, u).scratch_bytes() < most or not before
    seen, u = probed(8, 5, before, PROBES[probe])
    gradient = ng.deriv(ng.sum(ng.square(seen), out_axes=()), u)
    assert_as_interpreted([seen, gradient], [u], [np.arange(64).reshape(8, 8)])


@pytest.mark.parametrize("steps", [300, 5000])
def test_no_pass_multiplies_a_loops_memory(steps):
    """The products could be taken out of the loop, at the price of a field for each step."""
    x, basis = ng.placeholder({"T": steps, "K": 4}), ng.variable({"K": 4, "H": 512, "W": 512})

    def step(state, coefficients):
        field = ng.tanh(state[0] + ng.dot(coefficients, basis))
        return (field, state[1] + ng.dot(field, ng.rename(field, {"H": "G"}), over="W")), None

    start = ng.constant(0, basis.axes[1:]), ng.constant(0, {"H": 512, "G": 512})
    (_, total), _ = ng.scan(step, start, x, "T")
    call = on("cpu", total, x)
    assert call.scratch_bytes() < 2 * on("cpu", total, x, passes=()).scratch_bytes()
    assert {"hoisting", "sinking"} <= {remark.kind for remark in call.remarks()}


# Grouped products


def experts(tokens, count, width, hidden, choices):
    rng = np.random.default_rng(0)
    x = ng.placeholder({"N": 2, "T": tokens, "C": width})
    chosen = ng.placeholder({"T": tokens, "N": 2} | ({"J": choices} if choices else {}), np.int32)
    up, down = (
        ng.variable(axes, initial_value=rng.normal(size=[*axes.values()]) / 8 if width < 99 else 0)
        for axes in ({"E": count, "M": hidden, "C": width}, {"C": width, "E": count, "M": hidden})
    )
    h = ng.tanh(ng.dot(x, ng.take(up, chosen, "E"), over="C"))
    y = ng.dot(ng.take(down, chosen, "E"), h, over="M")
    return [y, *ng.deriv(ng.sum(ng.sin(y), out_axes=()), [x, up, down])], (x, chosen)


@pytest.mark.parametrize(("tokens", "count", "choices"), [(37, 3, 2), (None, 5, 0), (64, 8, 3)])
def test_a_grouped_product_and_its_gradients(tokens, count, choices):
    results, parameters = experts(tokens, count, 24, 48, choices)
    rng, length = np.random.default_rng(1), tokens or 50
    x, shape = rng.normal(size=(2, length, 24)), (length, 2, choices)[: 2 + bool(choices)]
    routings = rng.integers(0, count, shape), np.full(shape, count - 1), rng.integers(0, 2, shape)
    call = assert_as_interpreted(results, parameters, *((x, chosen) for chosen in routings))
    assert largest_kernel(call) < np.prod(shape) * 24 * 48 / 4


@pytest.mark.parametrize(
    ("tokens", "count", "width"), [(512, 8, 128), (4096, 64, 256), (128, 4, 1024)]
)
def test_it_stores_no_matrix_for_each_row(tokens, count, width):
    results, parameters = experts(tokens, count, width, 4 * width, 2)
    activations, weights = 4 * (4 * tokens) * 4 * width, 4 * count * 4 * width**2
    assert on("cpu", results, *parameters).scratch_bytes() < 8 * activations + 3 * weights
