"""Run a function through the back end of `torch.compile`, and compare it with eager PyTorch."""

import copy

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from axgraph.frontends.torch.backend import compile_graph


class Counting:
    """The back end, counting the graphs that it is given."""

    def __init__(self, fallback=False):
        self.graphs, self.fallback = 0, fallback

    def __call__(self, module, inputs):
        self.graphs += 1
        return compile_graph(module, inputs, {"fallback": self.fallback})


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="axgraph", options={"fallback": False}, **options)


def assert_same(ours, theirs, rtol=1e-4, atol=1e-5):
    for a, b in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        if isinstance(b, torch.Tensor):
            assert isinstance(a, torch.Tensor) and a.requires_grad == b.requires_grad
            torch.testing.assert_close(a, b, rtol=rtol, atol=atol, equal_nan=True)
        else:
            assert a == b


def outcome(function, args):
    """Its results, its arguments afterwards, and their gradients for a sum of the results."""
    args = copy.deepcopy(args)
    results = function(*args)
    ends = [x for x in tree_leaves(results) if getattr(x, "requires_grad", False)]
    if ends:
        weights = [torch.linspace(-1, 2, x.numel()).view(x.shape) for x in ends]
        sum((x * w).sum() for x, w in zip(ends, weights, strict=True)).backward()
    return results, args, tree_map_only(torch.Tensor, lambda x: x.grad, args)


def check(function, *args, fallback=False, dynamic=None, **tolerances):
    """Returns the compiled function. It must have been captured as one graph."""
    torch.compiler.reset()
    backend = Counting(fallback)
    ours = torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)
    assert_same(outcome(ours, args), outcome(function, args), **tolerances)
    assert backend.graphs == 1
    return ours


def leaf(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).requires_grad_()
