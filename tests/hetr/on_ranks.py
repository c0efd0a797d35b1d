"""What the tests that run on every rank share."""

import re

import numpy as np
import pytest

from axgraph.ir import interpreter, nodes
from axgraph.transformers.hetr import HetrTransformer, device, job

RANK, RANKS = job.current().shards


def only_on(ranks):
    """Marks a test that one size of job is enough for. Other jobs do not collect it."""
    return lambda test: test if ranks == RANKS else None


def assert_ranks_agree(value):
    first, *others = job.current().world.from_all(value)
    for other in others:
        np.testing.assert_equal(other, first)


def _exchange(node, x):
    target = np.empty(node.shape, node.dtype)
    job.current().world.exchange(node.function, node.counts, np.array(x, order="C"), target)
    return target


def interpreted_hetr(**options):
    """hetr over the reference interpreter, which compiles nothing and so can try many graphs."""
    interpreter.RULES[nodes.Collective] = _exchange
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "DEVICES", ("numpy",))
        return HetrTransformer(device="numpy", **options)


def collectives(computation):
    """(whether it is inside a loop, kind, bytes) for each collective that `explain` shows."""
    lines = re.findall(
        r"^( *)(all\w+|reduce-scatter).* of (\d+) bytes", computation.explain(), re.MULTILINE
    )
    return [(bool(indent), kind, int(size)) for indent, kind, size in lines]
