"""Time the first call of a transformer's training step, at several depths, cold and warm."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import Adam


def first_call(blocks: int) -> float:
    """Seconds, for a new model on a new transformer."""
    h = x = ng.placeholder({"N": 4, "REC": 64, "F": 64})
    for _ in range(blocks):
        h = h + nn.Attention(4, causal=True)(nn.LayerNorm()(h))
        wide = nn.Affine(nout=256, activation=ng.gelu)(nn.LayerNorm()(h))
        h = h + nn.Affine(axes=x.axes[2:])(wide)
    loss = ng.mean(ng.square(h), out_axes=())
    step = ng.transformers.allocate_transformer("cpu").computation([loss, Adam()(loss)], x)
    data = np.random.default_rng(0).standard_normal((4, 64, 64), np.float32)
    start = time.perf_counter()
    step(data)
    return time.perf_counter() - start


def in_a_process(blocks: int, cache: str) -> list[float]:
    """The times of two equal models, one after the other."""
    command = [sys.executable, __file__, str(blocks), "--child"]
    return json.loads(
        subprocess.check_output(command, env=os.environ | {"AXGRAPH_CACHE_DIR": cache})
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("depths", nargs="*", type=int, default=[3, 12, 36])
    parser.add_argument("--rounds", type=int, default=3, help="of which the least time counts")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps([first_call(*args.depths) for _ in range(2)]))
        return
    print("blocks   empty cache   an equal model   a new process")
    for blocks in args.depths:
        rounds = []
        for _ in range(args.rounds):
            with tempfile.TemporaryDirectory() as cache:
                rounds.append([*in_a_process(blocks, cache), in_a_process(blocks, cache)[0]])
        cold, again, warm = np.min(rounds, 0)
        print(f"{blocks:6}{cold:12.2f} s{again:15.2f} s{warm:14.2f} s")


if __name__ == "__main__":
    main()
