"""Any passes, in any order, leave a program's values as they were."""

import random

import pytest
from random_programs import RandomProgram

from axgraph.ir import nodes
from axgraph.ir.program import all_nodes
from axgraph.passes import DEFAULT, pipeline
from axgraph.transformers import allocate_transformer


def well_formed(program):
    """A pass that changes nothing, and checks what back ends take for granted."""
    for node in all_nodes(program.roots):
        if isinstance(node, nodes.Map | nodes.Contract) or nodes.is_scatter_add(node):
            assert len({arg.shape for arg in node.args}) == 1
        if isinstance(node, nodes.Map):
            assert node.shape == node.args[0].shape
        if isinstance(node, nodes.View) and node.size:
            for dim, length in enumerate(node.args[0].shape):
                low, high = node.index.bounds(dim, node.shape)
                assert 0 <= low <= high < length
        if isinstance(node, nodes.Scan):
            for k, (arg, inner) in enumerate(zip(node.args, node.body.parameters, strict=True)):
                walked = (node.length,) * (0 <= k - node.carries < node.sequences)
                assert (arg.shape, arg.dtype) == (walked + inner.shape, inner.dtype)
    return program


def test_every_pass_is_among_the_usual_ones():
    assert set(DEFAULT) == set(pipeline.PASSES)


@pytest.mark.parametrize("seed", range(12))
def test_passes_in_a_random_order(seed):
    names = random.Random(seed).sample(DEFAULT, len(DEFAULT))
    passes = [one for name in names for one in (name, well_formed)]
    RandomProgram(seed, 20).check(allocate_transformer("numpy", passes=passes))
