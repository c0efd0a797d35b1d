"""Training in bfloat16 beside float32 and PyTorch's autocast; and reading narrow weights."""

import argparse
import functools
import importlib
import statistics
from unittest import mock

import numpy as np
import torch
from timing import interleaved

import axgraph as ng
from axgraph.transformers import allocate_transformer
from axgraph.transformers.cpu import CPUTransformer


def medians(contenders, rounds):
    return [statistics.median(own) for own in interleaved(contenders, rounds, pause=0.1)]


def training(suite, name, rounds):
    workloads, ours, theirs = (
        importlib.import_module(f"{suite}.{part}")
        for part in ("workloads", "with_axgraph", "with_torch")
    )
    weights, batches = workloads.make(name, workloads.SIZES[name])
    arguments = name, workloads.SIZES[name], weights, workloads.RATES[name]
    steps = []
    for precision in ("bfloat16", "float32"):
        chosen = functools.partialmethod(CPUTransformer.__init__, precision=precision)
        with mock.patch.object(CPUTransformer, "__init__", chosen):
            steps.append(ours.build(*arguments, "")[0])
    for variant in ("", "compile"):
        steps.append(torch.autocast("cpu", torch.bfloat16)(theirs.build(*arguments, variant)[0]))
    losses = [[step(*batch) for batch in batches] for step in steps]
    np.testing.assert_allclose(losses, [losses[1]] * len(steps), rtol=0.02)
    narrow, wide, *autocast = medians([(step, batches) for step in steps], rounds)
    print(
        f"{name:6}{narrow * 1e3:8.2f} ms: {wide / narrow:.2f}× float32, "
        f"{min(autocast) / narrow:.2f}× the faster of eager and compiled autocast",
        flush=True,
    )


def reading(rounds, width=2048, layers=32):
    """One token through weights that are far larger than the caches."""
    values, steps = np.random.default_rng(0).integers(-9, 10, (width, width), np.int8), {}
    for dtype in ("float32", "bfloat16", "int8"):
        h = x = ng.placeholder({"F": width})
        for _ in range(layers):
            w = ng.persistent_tensor({"F": width, "G": width}, dtype, values)
            h = ng.rename(ng.tanh(ng.dot(h, w, dtype=np.float32) / 256), {"G": "F"})
        steps[dtype] = allocate_transformer("cpu").computation(h, x)
    times = medians([(step, [(np.ones(width, np.float32),)]) for step in steps.values()], rounds)
    for dtype, seconds in zip(steps, times, strict=True):
        print(
            f"a token with weights in {dtype:9}{seconds * 1e3:7.1f} ms {times[0] / seconds:5.2f}×"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    reading(rounds)
    training("models", "gpt", rounds)
    training("blocks", "wide", rounds)
