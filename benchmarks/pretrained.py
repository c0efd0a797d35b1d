"""SmolLM2 beside `transformers` on PyTorch, in float32: agreement, speed, start-up and memory.

Needs the extras `bench` and `pretrained`, and `transformers`. The model is downloaded on first use.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import hub
from chat import as_chat
from fine_tune import adapted_loss
from generate import Generator
from llama import DEFAULT, Llama

import axgraph as ng
from axgraph.optimizers import AdamW
from axgraph.training import load_weights
from axgraph.transformers import allocate_transformer

PROMPT, NEW, RANK = 256, 32, 8
RANDOM = np.random.default_rng(0)


def peak_mib():
    """Of this program. The maximum that `getrusage` keeps would include its parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) >> 10


def race(title, ours, theirs, rounds, unit=1):
    """Each is a function that returns its seconds. They take turns."""
    contenders = {"axgraph": ours, **theirs}
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            time.sleep(0.2)  # for the last one's threads to fall asleep
            times[name].append(run() / unit)
    first, *others = (statistics.median(own[1:]) for own in times.values())
    best, peer = min(zip(others, theirs, strict=True))
    print(
        f"{title:24}{first * 1e3:9.1f} ms   {peer:9}{best * 1e3:9.1f} ms {best / first:6.2f}×",
        flush=True,
    )
    return first


def timed(function, *args):
    def run():
        start = time.perf_counter()
        function(*args)
        return time.perf_counter() - start

    return run


def peer_model(folder):
    import torch
    from transformers import AutoModelForCausalLM

    return torch, AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def generating(folder, args):
    torch, model = peer_model(folder)
    torch.set_grad_enabled(False)
    ours = Generator(allocate_transformer("cpu"), folder, PROMPT + NEW)
    text = as_chat(folder, "Why is the sky blue?") or "The sky is blue because"
    prompt = hub.tokenizer_in(folder).encode(text).ids
    greedy = model.generate(
        torch.tensor([prompt]), do_sample=False, max_new_tokens=NEW, min_new_tokens=NEW
    )
    if list(itertools.islice(ours(prompt), NEW)) != greedy[0, len(prompt) :].tolist():
        sys.exit("the greedy texts differ")
    tokens = RANDOM.integers(0, model.config.vocab_size, PROMPT + NEW, np.int32)
    fed = torch.tensor(tokens[None], dtype=torch.int64)
    expected = model(fed[:, :PROMPT], logits_to_keep=1).logits.numpy()
    error = np.abs(ours.step(tokens[:PROMPT], 0)[1] - expected).max()
    print(f"greedy text is the same, and logits differ by at most {error:.1e}")
    if not error <= 1e-3:
        sys.exit("that is too much")

    def our_tokens():
        for position in range(PROMPT, PROMPT + NEW):
            ours.step(tokens[position : position + 1], position)

    def their_tokens(forward):
        def run():
            cache = model(fed[:, :PROMPT], logits_to_keep=1).past_key_values
            steps = (fed[:, k : k + 1] for k in range(PROMPT, PROMPT + NEW))
            return timed(lambda: [forward(x, past_key_values=cache) for x in steps])()

        return run

    peers = {"eager": model} | ({} if args.eager else {"compiled": torch.compile(model)})
    reading = {k: timed(lambda f=f: f(fed[:, :PROMPT], logits_to_keep=1)) for k, f in peers.items()}
    race(f"a prompt of {PROMPT}", timed(ours.step, tokens[:PROMPT], 0), reading, args.rounds)
    writing = {name: their_tokens(forward) for name, forward in peers.items()}
    seconds = race("a token", timed(our_tokens), writing, args.rounds, NEW)
    weights = torch.ones(sum(x.numel() for x in model.parameters()))
    reading_all = statistics.median(timed(weights.sum)() for _ in range(15))
    print(f"adding up as many bytes as the weights have takes {reading_all / seconds:.0%} of that")
    torch.set_grad_enabled(True)


def our_lora_step(folder, length, recompute):
    transformer, model = allocate_transformer("cpu"), Llama(hub.read_json(folder / "config.json"))
    text, following = (ng.placeholder({"N": 1, "REC": length}, np.int32) for _ in range(2))
    loss, _ = adapted_loss(model, text, following, RANK, recompute)
    load_weights(transformer, folder, model.mapping())
    results = [ng.mean(loss, out_axes=()), AdamW(1e-4, clip_norm=1)(loss)]
    tokens = RANDOM.integers(0, model.vocabulary.length, (2, 1, length), np.int32)
    return transformer.computation(results, text, following), tokens


def fine_tuning(folder, args):
    torch, model = peer_model(folder)

    class Adapted(torch.nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer
            self.down = torch.nn.Linear(layer.in_features, RANK, bias=False)
            self.up = torch.nn.Linear(RANK, layer.out_features, bias=False)
            torch.nn.init.zeros_(self.up.weight)

        def forward(self, x):
            return self.layer(x) + self.up(self.down(x)) * 2

    model.requires_grad_(False)
    for parent in list(model.model.layers.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, torch.nn.Linear):
                setattr(parent, name, Adapted(child))
    trained = [x for x in model.parameters() if x.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-4, fused=True)
    ours, tokens = our_lora_step(folder, 512, recompute=False)
    text, following = torch.tensor(tokens, dtype=torch.int64)

    def loss_of(text, following):
        return torch.nn.functional.cross_entropy(
            model(text, use_cache=False).logits[0], following[0]
        )

    def step(forward):
        optimizer.zero_grad()
        forward(text, following).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()

    if not abs(ours(*tokens)[0] - loss_of(text, following).item()) <= 1e-3:
        sys.exit("the losses differ")
    peers = {"eager": loss_of} | ({} if args.eager else {"compiled": torch.compile(loss_of)})
    theirs = {name: timed(step, forward) for name, forward in peers.items()}
    race("a LoRA step on 512", timed(ours, *tokens), theirs, args.rounds)


def starting(folder, args):
    before, start = peak_mib(), time.perf_counter()
    generator = Generator(allocate_transformer("cpu"), folder, PROMPT + NEW)
    loaded = peak_mib() - before
    next(generator(RANDOM.integers(0, 1000, 32)))
    print(f"first token with an empty kernel cache: {time.perf_counter() - start:.1f} s")
    print(f"peak memory beyond the imports: {loaded} MiB loaded, {peak_mib() - before} MiB by then")


def long_context(folder, args):
    step, tokens = our_lora_step(folder, 2048, recompute=True)
    step(*tokens)
    print(f"peak memory of a LoRA step on 2,048 tokens: {peak_mib()} MiB")


PARTS = {x.__name__: x for x in (starting, generating, fine_tuning, long_context)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=PARTS, help="default: each, in its own process")
    parser.add_argument("--model", default=DEFAULT, help="a name on Hugging Face, or a folder")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--eager", action="store_true", help="leave out torch.compile, which is slow to start"
    )
    args = parser.parse_args()
    folder = hub.folder_of(args.model, *hub.TEXT_FILES, optional=hub.MORE_TEXT_FILES)
    if args.part:
        return PARTS[args.part](folder, args)
    for part in PARTS:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, __file__, part, *sys.argv[1:], "--model", folder]
            subprocess.run(command, env={**os.environ, "AXGRAPH_CACHE_DIR": cache}, check=True)


if __name__ == "__main__":
    main()
