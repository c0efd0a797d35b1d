"""PyTorch's own table of operator samples, through our back end and through eager PyTorch.

Run as a script, it sweeps the table and counts the entries by their worst verdict:

    python tests/torch_frontend/operator_samples.py --dtypes float32 int64 --samples 4

Names after the options choose entries. The exit status is 1 if anything is wrong or crashes.
"""

import argparse
import faulthandler
import logging
import random
import sys
import warnings
from collections import Counter
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations as table
from torch.utils._pytree import tree_leaves, tree_map_only

from axgraph.frontends.torch.backend import compile_graph

ENTRIES = {entry.full_name: entry for entry in table.op_db}
VERDICTS = CRASHED, WRONG, REFUSED, AGREES, NOT_CAPTURED = (
    "crashed",
    "wrong",
    "refused",
    "agrees",
    "not captured",
)
"""An entry gets the first of these that any of its samples does."""

_TIES_ARE_ARBITRARY = {"topk", "kthvalue", "msort"}  # PyTorch leaves the order of ties open
_TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


class Case(NamedTuple):
    """A call. Of a result that `is_arbitrary`, only the shape and the dtype are compared."""

    function: Any
    args: tuple
    kwargs: dict = {}  # noqa: RUF012
    is_arbitrary: bool = False


class Verdict(NamedTuple):
    kind: str
    detail: str = ""


def cases_of(name, dtype, count, seed=0, in_place=False, coarse=False):
    """Up to `count` of an entry's samples, chosen by the seed.

    If they are `coarse`, the floats are a few whole numbers, and so full of ties and zeros.
    """
    entry = ENTRIES[name]
    function = entry.inplace_variant if in_place else entry.op
    if function is None or dtype not in entry.supported_dtypes("cpu"):
        return []
    has_gradient = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    torch.manual_seed(seed)
    samples = entry.sample_inputs("cpu", dtype, has_gradient and dtype.is_floating_point)
    samples = [x for x in samples if not (in_place and x.broadcasts_input)]
    for x in _tensors([(x.input, x.args) for x in samples]) if coarse else ():
        if x.is_floating_point() and x.layout == torch.strided and x.is_contiguous():
            x.detach().copy_((x / 3 if x.numel() and x.abs().max() > 3 else x).round() + 0.0)
    if name in _TIES_ARE_ARBITRARY:
        for x in (sample.input.detach() for sample in samples):
            x.copy_(torch.randperm(x.numel()).view(x.shape) - x.numel() // 2)
    function = _on_a_copy(function) if in_place else function
    return [
        Case(function, (x.input, *x.args), x.kwargs, "empty" in name or name.startswith("resize"))
        for x in random.Random(seed).sample(samples, min(count, len(samples)))
    ]


def _on_a_copy(function):
    return lambda x, *args, **kwargs: function(x.clone(), *args, **kwargs)


def _copy(x):
    """A new leaf that lies in its memory as `x` does."""
    if x.layout != torch.strided:
        return x.detach().clone().requires_grad_(x.requires_grad)
    copy = torch.empty(0, dtype=x.dtype)
    copy.set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())
    return copy.requires_grad_(x.requires_grad)


def _with_copies(case):
    args, kwargs = tree_map_only(torch.Tensor, _copy, (case.args, case.kwargs))
    return case._replace(args=args, kwargs=kwargs)


def _tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _gradients(cases, results):
    """For each case, those of its arguments, from one backward pass through all the results."""
    ends, seeds = [], []
    for result in results:
        draws = torch.Generator().manual_seed(0)
        for y in _tensors(result):
            if y.requires_grad:
                ends.append(y)
                seeds.append((torch.rand(y.shape, generator=draws) + 0.5).to(y.dtype))
    torch.autograd.backward(ends, seeds)
    return [[x.grad for x in _tensors([case.args, case.kwargs])] for case in cases]


def _in_eager(case):
    """The case, and what must come of it; None if PyTorch itself rejects it."""
    own, state = _with_copies(case), torch.get_rng_state()
    try:
        result = own.function(*own.args, **own.kwargs)
        is_dense = all(x.layout == torch.strided for x in _tensors(result))
        (gradients,) = _gradients([own], [result if is_dense else ()])
    except Exception:
        return None
    is_random = not torch.equal(state, torch.get_rng_state())
    expected = {"result": result, "arguments": _tensors(own.args), "gradients": gradients}
    return case._replace(is_arbitrary=case.is_arbitrary or is_random), expected


def _in_float64(case, part):
    """Where PyTorch has rounded more than we have, it is held to its own better answer."""

    def widened(x):
        is_plain = x.is_floating_point() and x.layout == torch.strided
        return x.detach().double().requires_grad_(x.requires_grad) if is_plain else x

    args, kwargs = tree_map_only(torch.Tensor, widened, (case.args, case.kwargs))
    found = _in_eager(case._replace(args=args, kwargs=kwargs))
    return tree_leaves(found[1][part]) if found else []


def _compare(ours, theirs, is_arbitrary, better):
    """`better()` gives `theirs` from float64."""
    ours, theirs = tree_leaves(ours), tree_leaves(theirs)
    for k, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        if not isinstance(a, torch.Tensor) or not isinstance(b, torch.Tensor):
            assert type(a) is type(b), f"{type(a).__name__} for {type(b).__name__}"
            assert is_arbitrary or a == b or (a != a and b != b), f"{a} for {b}"
            continue
        found, wanted = ((x.shape, x.dtype, x.requires_grad) for x in (a, b))
        assert found == wanted, f"{found} for {wanted}"
        if is_arbitrary:
            continue
        tolerance = _TOLERANCES.get(b.dtype, 0)
        close = {"rtol": tolerance, "atol": tolerance, "equal_nan": True}
        exact = better() if tolerance and not torch.allclose(a, b, **close) else []
        if not exact or not torch.allclose(a, exact[k].to(a.dtype), **close):
            torch.testing.assert_close(a, b, **close)


def _call_all(calls):
    return [function(*args, **kwargs) for function, args, kwargs in calls]


def _together(known, dynamic):
    """One compiled function makes all the calls."""
    graphs = []

    def backend(module, inputs):
        graphs.append(module.graph)
        return compile_graph(module, inputs, {"fallback": False})

    torch.compiler.reset()
    cases = [_with_copies(case) for case, _ in known]
    compiled = torch.compile(_call_all, backend=backend, fullgraph=True, dynamic=dynamic)
    try:
        results = compiled([case[:3] for case in cases])
        gradients = _gradients(cases, results)
    except Exception as error:
        detail = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        if isinstance(error, NotImplementedError) and "axgraph cannot compile" in detail:
            return [Verdict(REFUSED, detail.partition("compile: ")[2].partition(", at ")[0])]
        return [Verdict(CRASHED if graphs else NOT_CAPTURED, detail)]
    if not any(node.op.startswith("call") for graph in graphs for node in graph.nodes):
        return [Verdict(NOT_CAPTURED, "Dynamo left nothing to compute")]
    verdicts = []
    for case, (given, expected), *found in zip(cases, known, results, gradients, strict=True):
        ours = {"result": found[0], "arguments": _tensors(case.args), "gradients": found[1]}
        try:
            for part in expected:
                better = partial(_in_float64, given, part)
                _compare(ours[part], expected[part], case.is_arbitrary, better)
            verdicts.append(Verdict(AGREES))
        except (AssertionError, ValueError) as error:
            shown = tree_map_only(torch.Tensor, lambda x: f"T{list(x.shape)}", case[1:3])
            verdicts.append(Verdict(WRONG, f"{part} of {shown}: {' '.join(str(error).split())}"))
    return verdicts


def verdicts_on(cases, dynamic=False):
    """One for each case that eager PyTorch takes."""
    # The table seeds its random operators in a way that would end Dynamo's graph.
    unseeded = mock.patch.object(table, "wrapper_set_seed", lambda f, *a, **k: f(*a, **k))
    with unseeded, warnings.catch_warnings(action="ignore"):
        known = [x for x in map(_in_eager, cases) if x is not None]
        verdicts = _together(known, dynamic) if known else []
        if len(verdicts) < len(known):  # one has spoilt it for all
            verdicts = [verdict for x in known for verdict in _together([x], dynamic)]
    return verdicts


def worst(verdicts):
    return min(verdicts, key=lambda verdict: VERDICTS.index(verdict.kind))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ENTRIES))
    parser.add_argument("--dtypes", nargs="+", default=["float32", "int64"])
    parser.add_argument("--samples", type=int, default=4, help="for each entry and dtype")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--in-place", action="store_true")
    parser.add_argument("--coarse", action="store_true")
    options = parser.parse_args()
    faulthandler.enable()
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    entries, samples = Counter(), Counter()
    choice = options.samples, options.seed, options.in_place, options.coarse
    for name in options.names:
        cases = [
            case
            for dtype in options.dtypes
            for case in cases_of(name, getattr(torch, dtype), *choice)
        ]
        if verdicts := verdicts_on(cases, options.dynamic):
            samples.update(verdict.kind for verdict in verdicts)
            entries[worst(verdicts).kind] += 1
            print(name, *worst(verdicts), sep=" | ", flush=True)
    print("entries:", dict(entries), "\nsamples:", dict(samples))
    return bool(entries[WRONG] or entries[CRASHED])


if __name__ == "__main__":
    sys.exit(main())
