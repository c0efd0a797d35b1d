"""A stochastic cast goes to one of the two neighbours, and is right on average."""

import ml_dtypes
import numpy as np
import pytest

import axgraph as ng
from axgraph import optimizers
from axgraph.transformers import allocate_transformer

DRAWS = 4096
OPTIMIZERS = {
    "GradientDescentMomentum": {"momentum_coef": 0.9},
    "RMSProp": {},
    "Adam": {},
    "AdamW": {},
    "Adadelta": {},
    "Adagrad": {},
    "LearningRateOptimizer": {},
}

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")


def drawn(transformer, values, dtype):
    """Many casts of each value, in a row each."""
    x = ng.placeholder({"value": values.size}, values.dtype)
    copies = ng.broadcast(x, [*x.axes, ng.make_axis(DRAWS)])
    result = transformer.computation(ng.cast(copies, dtype, stochastic=True), x)(values)
    assert result.dtype == np.dtype(dtype)
    return result.astype(np.float64)


def assert_unbiased(draws, values, below, above):
    goes_up = draws == above[:, None]
    assert (goes_up | (draws == below[:, None])).all()
    chance = (values - below) / (above - below)
    deviation = np.sqrt(chance * (1 - chance) / DRAWS)
    assert (np.abs(goes_up.mean(1) - chance) <= 5 * deviation).all()
    assert abs((goes_up.mean(1) - chance).sum()) <= 4 * np.sqrt((deviation**2).sum())


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ("float32", "bfloat16"),
        ("float32", "float16"),
        ("float64", "bfloat16"),
        ("float64", "float16"),
        ("float64", "float32"),
    ],
)
def test_floats_round_without_bias(exact_factory, wide, narrow):
    rng, limits = np.random.default_rng(0), ml_dtypes.finfo(narrow)
    word = f"u{limits.bits // 8}"
    least = 0 if limits.bits == 16 else 1 << limits.nmant  # kernels flush float32 subnormals
    most, one = (int(np.array(x, narrow).view(word)) for x in (limits.max, 1))
    edges = [least, least + 1, (1 << limits.nmant) - 1 + least, one - 1, one, most - 1]
    patterns = np.array([*edges, *rng.integers(least, most, 58)], word)
    signs = rng.choice([-1, 1], patterns.size)
    near, far = (signs * (patterns + k).view(narrow).astype(np.float64) for k in (0, 1))
    fractions = np.where(np.arange(patterns.size) % 8 == 7, 0, rng.uniform(0.05, 0.95, signs.size))
    values = (near + fractions * (far - near)).astype(wide)
    assert_unbiased(drawn(exact_factory(rng_seed=1), values, narrow), values, near, far)


def test_integers_are_rounded_to_and_from(exact_factory):
    transformer = exact_factory(rng_seed=2)
    values = np.float32([-3.25, -0.5, 0.1, 2, 100.9])
    draws = drawn(transformer, values, np.int8)
    assert_unbiased(draws, values, np.floor(values), np.floor(values) + 1)
    values = np.int32([257, 1001, -1001])
    draws = drawn(transformer, values, "bfloat16")
    assert_unbiased(draws, values, np.array([256, 1000, -1004]), np.array([258, 1004, -1000]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_special_values_stay(exact_factory, dtype):
    last_nan = np.uint32(0x7FFFFFFF).view(np.float32)
    values = np.float32([np.inf, -np.inf, np.nan, last_nan, 0.0, -0.0])
    draws = drawn(exact_factory(), values, dtype)
    np.testing.assert_array_equal(draws, np.broadcast_to(values[:, None], draws.shape))
    assert np.signbit(draws[-1]).all() and not np.signbit(draws[-2]).any()


def test_small_additions_add_up_where_nearest_stalls():
    def add(totals, _):
        noisy, nearest = (ng.cast(total, np.float32) + 1e-4 for total in totals)
        return (ng.cast(noisy, "bfloat16", stochastic=True), ng.cast(nearest, "bfloat16")), None

    one = ng.constant(1, {"copy": 256}, "bfloat16")
    steps = ng.make_axis(10_000, "step")
    totals, _ = ng.scan(add, (one, one), ng.arange(steps), steps)
    noisy, nearest = allocate_transformer("cpu", threads=1, rng_seed=3).computation(totals)()
    assert noisy.astype(float).mean() == pytest.approx(2, abs=0.03)
    assert (nearest == 1).all()


def test_draws_come_from_the_generator(exact_factory):
    rounded = ng.cast(ng.constant(1.003, {"copy": 500}), "bfloat16", stochastic=True)
    transformer = exact_factory(rng_seed=4)
    draw = transformer.computation(rounded)
    first, second = draw(), draw()
    assert (first != second).any()
    transformer.rng_reset()
    assert (draw() == first).all()
    assert (allocate_transformer("numpy", rng_seed=4).computation(rounded)() == first).all()
    assert (allocate_transformer("numpy", rng_seed=5).computation(rounded)() != first).any()


def test_the_gradient_passes_through_and_exact_casts_draw_nothing():
    x = ng.placeholder({"k": 3})
    total = ng.sum(ng.cast(x, "bfloat16", stochastic=True) * 3, out_axes=())
    whole = ng.sum(ng.cast(x, np.int32, stochastic=True) * 1.0, out_axes=())
    run = allocate_transformer("numpy").computation([ng.deriv(y, x) for y in (total, whole)], x)
    np.testing.assert_array_equal(run([0.1, 0.2, 0.3]), [[3, 3, 3], [0, 0, 0]])
    assert ng.cast(x, np.float32, stochastic=True) is x
    assert not ng.cast(x, np.float64, stochastic=True).is_random


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_rounds_a_16_bit_weight_once(name):
    """Steps far below half a last place add up, in a float32 copy or on average."""

    def trained(dtype, **options):
        w = ng.variable({"copy": 4096}, dtype, 1.5)
        rate = {"Adadelta": 0.1, "GradientDescentMomentum": 1e-4}.get(name, 1e-3)
        optimizer = getattr(optimizers, name)(learning_rate=rate, **OPTIMIZERS[name], **options)
        update = optimizer(ng.sum(w, out_axes=()))
        state = [op for op in ng.Op.ordered_ops([update]) if op.metadata.get("state_of") is w]
        assert {op.dtype.name for op in state} <= {"float32", "int64"}
        step = allocate_transformer("numpy", rng_seed=6).computation([w, update])
        return [step()[0] for _ in range(40)][-1].astype(float)

    moved = 1.5 - trained(np.float32).mean()
    assert moved > 0.01
    assert 1.5 - trained("bfloat16") == pytest.approx(moved, abs=2**-8)
    assert 1.5 - trained("bfloat16", stochastic_round=True).mean() == pytest.approx(moved, rel=0.05)
