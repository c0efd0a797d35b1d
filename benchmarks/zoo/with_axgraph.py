"""The same models, unchanged. Variants: none (`compile_step`), `backend` (for `torch.compile`)."""

import torch

from axgraph.frontends.torch import compile_step

from .with_torch import loop, prepared


def build(name, sizes, weights, rate, variant):
    model, optimizer, batches, read_weights = prepared(name, rate)
    if variant == "backend":
        model = torch.compile(model, backend="axgraph", options={"fallback": False})
        return loop(model, optimizer, batches), read_weights
    step = compile_step(lambda **batch: model(**batch)["loss"], optimizer, fallback=False)
    return lambda k: step(**batches[k]).item(), read_weights
