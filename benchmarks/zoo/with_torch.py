"""The usual training loop. Variants: none (eager), `nhwc` (channels last), `compile`."""

import torch

from .models import MODELS


def without_dropout(model):
    """Its draws differ among the contenders, whose losses must agree."""
    for part in model.modules():
        for key, value in vars(part).items():
            is_rate = "drop" in key or (key == "p" and "Dropout" in type(part).__name__)
            if is_rate and isinstance(value, float):
                setattr(part, key, 0.0)
    return model


def prepared(name, rate):
    """Return the model, its optimizer, four batches, and a function that reads its matrices."""
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model, batch = MODELS[name]()
    optimizer = torch.optim.AdamW(model.parameters(), rate, eps=1e-6, fused=True)

    def read_weights():
        matrices = ((key, w) for key, w in model.named_parameters() if w.ndim > 1)
        return {key: w.detach().numpy().copy() for key, w in matrices}

    return without_dropout(model).train(), optimizer, [batch() for _ in range(4)], read_weights


def loop(model, optimizer, batches):
    def step(k):
        optimizer.zero_grad()
        loss = model(**batches[k])["loss"]
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def build(name, sizes, weights, rate, variant):
    model, optimizer, batches, read_weights = prepared(name, rate)
    has_images = "pixel_values" in batches[0]
    if variant == "nhwc" and not has_images:
        return None
    if variant and has_images:
        for w in model.parameters():
            w.data = w.data.to(memory_format=torch.channels_last) if w.ndim == 4 else w.data
        for batch in batches:
            batch["pixel_values"] = batch["pixel_values"].to(memory_format=torch.channels_last)
    model = torch.compile(model) if variant == "compile" else model
    return loop(model, optimizer, batches), read_weights
