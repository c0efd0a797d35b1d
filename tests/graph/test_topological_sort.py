import graphlib
import random

import pytest

from axgraph.ir.ordering import ordered


@pytest.mark.parametrize("seed", range(20))
def test_it_is_the_post_order_of_a_recursive_search_with_or_without_cycles(seed):
    rng = random.Random(seed)
    edges = {k: rng.choices(range(30 if seed % 2 else k), k=min(k, 3)) for k in range(30)}
    roots, entered, expected, asked = rng.choices(range(30), k=4), set(), [], []

    def search(vertex):
        if vertex not in entered:
            entered.add(vertex)
            for operand in edges[vertex]:
                search(operand)
            expected.append(vertex)

    for root in roots:
        search(root)
    assert ordered(roots, lambda vertex: asked.append(vertex) or edges[vertex]) == expected
    assert sorted(asked) == sorted(expected)


def test_a_long_chain_needs_no_recursion():
    edges = {k: [k - 1] if k else [] for k in range(100_000)}
    assert ordered([99_999], edges.get) == list(graphlib.TopologicalSorter(edges).static_order())
