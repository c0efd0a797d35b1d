"""A seeded part of PyTorch's table of samples, and cases that the table lacks."""

import math
import random

import pytest
import torch
from beside_eager import check, compiled, leaf
from operator_samples import (
    AGREES,
    CRASHED,
    ENTRIES,
    NOT_CAPTURED,
    REFUSED,
    WRONG,
    Case,
    cases_of,
    verdicts_on,
)
from torch.nn import functional as F

# The table


def test_a_sample_of_the_table_agrees_or_is_refused():
    agreed = 0
    for name in random.Random(0).sample(sorted(ENTRIES), 40):
        cases = [*cases_of(name, torch.float32, 1), *cases_of(name, torch.int64, 1)]
        verdicts = verdicts_on(cases)
        assert not [x for x in verdicts if x.kind in (WRONG, CRASHED)], name
        agreed += bool(verdicts) and all(x.kind == AGREES for x in verdicts)
    assert agreed >= 28


@pytest.mark.parametrize(
    "names",
    [
        "var_mean std native_layer_norm native_batch_norm _batch_norm_with_update",
        "scatter scatter_reduce.prod scatter_reduce.amax index_reduce.amin put diagonal_scatter",
        "median nanmedian kthvalue searchsorted bucketize nonzero_static nanquantile",
        "linalg.cholesky cholesky_solve linalg.solve linalg.solve_triangular linalg.inv linalg.det",
        "linalg.qr linalg.svdvals linalg.eigvalsh cdist nn.functional.pdist",
        "nn.functional.embedding_bag nn.functional.adaptive_max_pool2d nn.functional.max_unpool2d",
        "_upsample_bilinear2d_aa nn.functional.bilinear addbmm fmax hypot linspace.tensor_overload",
        "index_fill take logcumsumexp grid_sampler_2d grid_sampler_3d",
    ],
    ids=lambda names: names.split()[0],
)
@pytest.mark.slow
def test_entries_with_formulas_of_their_own_agree(names):
    cases = [case for name in names.split() for case in cases_of(name, torch.float32, 2)]
    assert verdicts_on(cases) == [(AGREES, "")] * len(cases)


def test_gradients_at_kinks_are_pytorchs():
    losses = "multi_margin_loss multilabel_margin_loss binary_cross_entropy kl_div"
    names = ["clamp", "logit", *(f"nn.functional.{x}" for x in losses.split())]
    cases = [case for x in names for case in cases_of(x, torch.float32, 3, seed=2, coarse=True)]
    assert verdicts_on(cases) == [(AGREES, "")] * len(cases)


def test_the_verdicts_tell_faults_apart():
    def kind(function):
        (verdict,) = verdicts_on([Case(function, (leaf(3),))])
        return verdict.kind

    assert kind(lambda x: x + torch.compiler.is_compiling()) == WRONG
    assert kind(lambda x: x + (x - x.detach()) * torch.compiler.is_compiling()) == WRONG
    assert kind(lambda x: torch.special.airy_ai(x.detach())) == REFUSED
    assert kind(lambda x: x if x.sum() > 0 else -x) == NOT_CAPTURED
    assert kind(lambda x: x) == NOT_CAPTURED


# Values and gradients


def test_tensors_made_after_a_change_of_shape_in_place_are_not_mistaken_for_others():
    def f(x):
        return [(x + k).unsqueeze_(0) // torch.tensor([7, 3]) % (k + 2) for k in range(30)]

    check(f, torch.tensor([1621, 87]))


def test_a_functional_resize_shares_no_memory():
    check(lambda x: torch.ops.aten.resize(x, [2, 2]).add_(1), torch.ones(4))


def test_values_that_are_written_to_one_place_all_get_its_gradient():
    def f(x, value):
        at, values = torch.tensor([1, 1, 0]), value.expand(3)
        return x.index_put([at], values), x.scatter(0, at, values), x.index_copy(0, at, values)

    check(f, leaf(4), leaf(1))


@pytest.mark.parametrize("how", ["prod", "amax", "amin"])
def test_scatters_have_pytorchs_gradients_at_zeros_and_ties(how):
    def f(x, values):
        at = torch.tensor([0, 0, 1, 1, 2, 2, 3])
        return [x.scatter_reduce(0, at, values, how, include_self=own) for own in (True, False)]

    x, values = torch.tensor([2.0, 1, 3, 0, 5]), torch.tensor([0.0, 2, 0, 0, 3, 3, 4])
    check(f, x.requires_grad_(), values.requires_grad_())


def test_integers_are_spaced_between_bounds_that_have_been_truncated():
    check(lambda end: torch.linspace(4.3, end, 50, dtype=torch.int64), torch.tensor(-2.7))


def test_the_sign_of_zero_counts():
    signs = torch.tensor([0.0, -0.0, 2, -2, math.inf, -math.inf, -1e-45])
    check(lambda x, y: (y.signbit(), x.copysign(y)), leaf(7), signs)


def test_a_search_sends_nan_where_pytorch_does():
    def f(ordered, x):
        return [torch.searchsorted(ordered, x, right=right) for right in (False, True)]

    check(f, torch.tensor([1, 2, 2, 5, math.nan]), torch.tensor([0, 2, 9, math.nan, math.inf]))


def test_runs_of_given_lengths():
    def f(x, repeats):
        return x.repeat_interleave(repeats, 0, output_size=5)

    ours = check(f, leaf(4, 2), torch.tensor([0, 3, 0, 2]))
    with pytest.raises(RuntimeError, match="must sum to output_size"):
        ours(leaf(4, 2), torch.tensor([0, 3, 0, 3]))


@pytest.mark.parametrize("aligns", [False, True])
def test_antialiased_bicubic_resizing(aligns):
    options = {"mode": "bicubic", "antialias": True, "align_corners": aligns}
    check(lambda x: F.interpolate(x, (3, 11), **options), leaf(1, 2, 8, 5))


# Errors


@pytest.mark.parametrize(
    "divide",
    [torch.floor_divide, torch.remainder, torch.fmod, lambda x, y: x.div(y, rounding_mode="trunc")],
)
def test_an_integer_is_not_divided_by_zero(divide):
    ours = check(lambda x, y: divide(x, y), torch.tensor([7, -7]), torch.tensor([2, 3]))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        ours(torch.tensor([7, -7]), torch.tensor([2, 0]))


@pytest.mark.parametrize("function", [torch.linalg.cholesky, torch.linalg.inv])
def test_a_bad_matrix_raises_pytorchs_error(function):
    ours = check(lambda a: function(a), torch.eye(3) + 1)
    with pytest.raises(torch.linalg.LinAlgError):
        ours(torch.zeros(3, 3))


# Random draws


def test_draws_have_pytorchs_distributions():
    def draws(x):
        weights = torch.tensor([1.0, 0, 5, 2])
        return {
            "rand": torch.rand_like(x),
            "randn": torch.randn_like(x),
            "randint": torch.randint(2, 9, x.shape),
            "normal": torch.normal(x, 2.0),
            "uniform": x.clone().uniform_(-1, 3),
            "exponential": x.clone().exponential_(2),
            "geometric": x.long().geometric_(0.3),
            "cauchy": x.clone().cauchy_(1, 2),
            "log_normal": x.clone().log_normal_(),
            "bernoulli": torch.bernoulli(x * 0.3),
            "dropout": F.dropout(x, 0.5),
            "rrelu": F.rrelu(-x, training=True),
            "with replacement": weights.multinomial(len(x), True),
            "without": weights.expand(len(x), 4).multinomial(2)[:, 1],
        }

    torch.manual_seed(0)
    x = torch.ones(20_000)
    ours, theirs = compiled(draws, fullgraph=True)(x), draws(x)
    for name in theirs:  # Kolmogorov and Smirnov's test, which a right draw fails once in 10⁷
        a, b = ours[name].sort().values, theirs[name].sort().values
        below = [torch.searchsorted(each, torch.cat([a, b]), right=True) for each in (a, b)]
        assert (below[0] - below[1]).abs().max() < 0.03 * len(x), name
