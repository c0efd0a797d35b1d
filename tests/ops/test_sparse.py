"""Sparse matrices as factors of `dot`, against dense ones."""

import numpy as np
import pytest
import scipy.sparse
import torch

import axgraph as ng
from axgraph.transformers import allocate_transformer

rng = np.random.default_rng(0)


def matrix(kind):
    chances = {"even": 0.2, "skewed": 1 / np.arange(1, 41)[:, None], "empty": 0}[kind]
    return scipy.sparse.csr_array(rng.normal(size=(40, 30)) * (rng.random((40, 30)) < chances))


@pytest.mark.parametrize("kind", ["even", "skewed", "empty"])
@pytest.mark.parametrize("others", [{}, {"N": 3, "C": 17}], ids=["vector", "stack"])
def test_products_from_both_sides(exact_factory, kind, others):
    m = matrix(kind)
    a = ng.sparse(m.tocoo(), ("i", "j"))
    x, y = (ng.placeholder(own | others) for own in ({"j": 30}, {"i": 40}))
    values = [rng.normal(size=z.axes.lengths) for z in (x, y)]
    right, left = exact_factory().computation([ng.dot(a, x), ng.dot(y, a)], x, y)(*values)
    np.testing.assert_allclose(right, np.tensordot(m.toarray(), values[0], 1), 1e-4, 1e-5)
    np.testing.assert_allclose(left, np.tensordot(values[1], m.toarray(), (0, 0)), 1e-4, 1e-5)


@pytest.mark.parametrize("kind", ["even", "skewed"])
def test_two_derivatives_by_the_entries_and_the_other_factor(kind):
    m = matrix(kind)
    entries = ng.placeholder({"E": m.nnz}, np.float64)
    x = ng.placeholder({"N": None, "j": 30}, np.float64)
    y = ng.dot(x, ng.sparse(m, ("i", "j"), values=entries))
    first = ng.deriv(ng.sum(ng.sin(y), out_axes=()), [entries, x])
    second = ng.deriv(sum(ng.sum(ng.square(g), out_axes=()) for g in first), [entries, x])
    arrays = rng.normal(size=m.nnz) * (np.arange(m.nnz) % 5 > 0), rng.normal(size=(5, 30))
    given = [torch.tensor(array, requires_grad=True) for array in arrays]
    places = tuple(torch.tensor(k) for k in m.tocoo().coords)
    dense = torch.zeros(m.shape, dtype=torch.float64).index_put(places, given[0])
    once = torch.autograd.grad((given[1] @ dense.T).sin().sum(), given, create_graph=True)
    twice = torch.autograd.grad(sum(g.square().sum() for g in once), given)
    found = allocate_transformer("cpu").computation([*first, *second], entries, x)(*arrays)
    for ours, theirs in zip(found, [*once, *twice], strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), 1e-9, 1e-10)


def test_a_nan_reaches_only_the_rows_that_use_it():
    m, x, value = matrix("skewed"), ng.placeholder({"j": 30}), rng.normal(size=30)
    value[[0, 29]] = np.nan, np.inf
    found = ng.evaluate(ng.dot(ng.sparse(m, ("i", "j")), x), {x: value})
    np.testing.assert_allclose(found, m @ value, 1e-4, 1e-5)


def test_bad_input():
    m = matrix("even")
    with pytest.raises(ValueError, match="no sparse matrix"):
        ng.sparse(m.toarray(), ("i", "j"))
    with pytest.raises(ng.AxisError, match="does not fit"):
        ng.sparse(m, ng.make_axes({"i": 30, "j": 40}))
    with pytest.raises(ng.AxisError, match="just one of"):
        ng.dot(ng.sparse(m, ("i", "j")), ng.placeholder({"k": 30}))
    with pytest.raises(ng.AxisError):
        ng.dot(ng.sparse(m, ("i", "j")), ng.placeholder({"j": 31}))
    with pytest.raises(ng.AxisError):
        ng.sparse(m, ("i", "j"), values=ng.placeholder({"E": m.nnz + 1}))


def test_the_lengths_in_a_dict_are_checked():
    assert ng.sparse(matrix("even"), {"i": 40, "j": None}).axes.lengths == (40, 30)
    with pytest.raises(ng.AxisError, match="does not fit"):
        ng.sparse(matrix("even"), {"i": 30, "j": 40})
