"""Times a training step on one rank and on two, each of one thread, beside PyTorch's on Gloo.

The two ranks are on two hosts that talk by TCP, as `tests/hetr/hosts.py` makes them. From what a
step sends, it also estimates larger jobs.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

from blocks import workloads
from models.workloads import SIZES as MODELS

import axgraph as ng
from axgraph.optimizers import Adam, GradientDescentMomentum
from axgraph.transformers import allocate_transformer

SIZES = workloads.SIZES | {"gpt": MODELS["gpt"]}
WARM_STEPS = 10
# The library, the ranks, and the threads of each. The last shows what a second core is worth.
JOBS = ("axgraph", 1, 1), ("axgraph", 2, 1), ("torch", 2, 1), ("axgraph", 1, 2)
LAUNCHER = Path(__file__).parents[1] / "tests" / "hetr" / "hosts.py"
KEPT_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}  # as for all peers
HOSTS = (8, 64)
# Assumed, not measured: the seconds that a message takes, and the bytes a second of a host's link.
NETWORKS = {"10 Gb/s Ethernet": (25e-6, 1.2e9), "100 Gb/s InfiniBand": (2e-6, 12e9)}


def ours(name, suite, weights, rate, threads):
    module = import_module(f"{suite}.with_axgraph")
    cost, inputs = getattr(module, name)(module.Weights(weights), **SIZES[name])
    rule = Adam(rate[1]) if name == "gpt" else GradientDescentMomentum(rate, workloads.MOMENTUM)
    transformer = allocate_transformer("hetr", threads=threads)
    train = transformer.computation([ng.mean(cost, out_axes=()), rule(cost)], *inputs)
    pattern = r"^ *(allreduce|reduce-scatter).* of (\d+) bytes"  # a gather is half of the latter
    return lambda *batch: float(train(*batch)[0]), re.findall(pattern, train.explain(), re.M)


def theirs(name, suite, weights, rate, threads):
    """Its batch norm takes each rank's own statistics, which saves it some messages."""
    import torch

    module, rank = import_module(f"{suite}.with_torch"), int(os.environ["PMI_RANK"])
    torch.set_num_threads(threads)
    os.environ["GLOO_SOCKET_IFNAME"] = "cable"
    torch.distributed.init_process_group("gloo", "tcp://192.0.2.1:29500", rank=rank, world_size=2)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            tensors = (torch.tensor(value) for value in weights.values())
            tensors = module.tensors(name, weights).values() if suite == "blocks" else tensors
            last = torch.channels_last  # in which its convolutions are quickest
            self.w = torch.nn.ParameterList(
                x.to(memory_format=last) if x.ndim == 4 else x for x in tensors
            )

        def forward(self, *batch):
            return getattr(module, name)(dict(zip(weights, self.w, strict=True)), *batch)

    model = torch.nn.parallel.DistributedDataParallel(Model(), gradient_as_bucket_view=True)
    if name == "gpt":
        optimizer = torch.optim.Adam(model.parameters(), rate[1], fused=True)
    else:
        optimizer = torch.optim.SGD(model.parameters(), rate, workloads.MOMENTUM, fused=True)

    def step(*batch):
        optimizer.zero_grad()
        loss = model(*(torch.from_numpy(x).chunk(2)[rank] for x in batch))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, []


def work(name, steps, library, threads):
    """What every rank runs. The first prints the median step and the bytes of each sum."""
    suite = "blocks" if name in workloads.SIZES else "models"
    given = import_module(f"{suite}.workloads")
    weights, batches = given.make(name, SIZES[name])
    build = ours if library == "axgraph" else theirs
    step, sums = build(name, suite, weights, given.RATES[name], int(threads))
    losses, times = [step(*batches[k % 4]) for k in range(WARM_STEPS)], []
    for k in range(steps):
        began = time.perf_counter()
        step(*batches[k % 4])
        times.append(time.perf_counter() - began)
    if os.environ.get("PMI_RANK", "0") == "0":
        sent = [int(size) for _, size in sums]
        print(json.dumps({"step": statistics.median(times), "loss": losses[7], "bytes": sent}))


def measure(name, library, ranks, threads, steps):
    start = [sys.executable, LAUNCHER, str(ranks)] if ranks > 1 else []
    own = [sys.executable, __file__, name, f"--steps={steps}", "--as-rank", library, str(threads)]
    settings = (
        os.environ | {"OPENBLAS_NUM_THREADS": "1"} | (KEPT_PAGES if library == "torch" else {})
    )
    job = subprocess.run([*start, *own], env=settings, stdout=subprocess.PIPE, check=True)
    return json.loads(job.stdout.splitlines()[-1])


def talking(sizes, hosts, latency, bandwidth):
    """Seconds for allreduces of these sizes, each by the quicker of the two usual algorithms."""
    rounds = math.ceil(math.log2(hosts))
    return sum(
        min(
            rounds * (latency + size / bandwidth),  # recursive doubling
            2 * (rounds * latency + size / bandwidth * (hosts - 1) / hosts),  # halve, then double
        )
        for size in sizes
    )


def estimates(name, step, sizes):
    """Each host is taken to be as fast as the one thread that was timed."""
    batch = SIZES[name]["n"]
    for network, link in NETWORKS.items():
        for hosts in HOSTS:
            talk = talking([*sizes, 16], hosts, *link)  # the ranks also meet once a call
            speedup = step / (step / hosts + talk) if batch >= hosts else 1.0
            even = math.ceil(talk / (step / batch))
            yield f"| {name} | {network} | {hosts} | {talk * 1e3:.2f} | {speedup:.1f}× | {even} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "workloads", nargs="*", default=["lenet", "resblock", "gpt"], metavar="WORKLOAD"
    )
    parser.add_argument("--rounds", type=int, default=5, help="jobs of each size, taken in turn")
    parser.add_argument("--steps", type=int, default=200, help="timed steps in a job")
    parser.add_argument("--as-rank", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(SIZES):
        parser.error(f"unknown workloads {sorted(unknown)}; choose from {list(SIZES)}")
    if args.as_rank:
        return work(args.workloads[0], args.steps, *args.as_rank)

    print("|Workload|One rank, ms|Two, ms|Speed-up|Two threads|PyTorch, ms|Over it|Bytes|")
    print("|-|-|-|-|-|-|-|-|")
    rows = []
    for name in args.workloads:
        rounds = [[measure(name, *job, args.steps) for job in JOBS] for _ in range(args.rounds)]
        alone, pair, *_ = rounds[0]
        if not math.isclose(alone["loss"], pair["loss"], rel_tol=1e-3):
            sys.exit(f"{name}: one rank reaches the loss {alone['loss']}, but two {pair['loss']}")
        one, two, peer, threaded = (
            statistics.median(job["step"] for job in jobs) for jobs in zip(*rounds, strict=True)
        )
        sent = pair["bytes"]
        times = f"{one * 1e3:.2f} | {two * 1e3:.2f} | {one / two:.2f}× | {one / threaded:.2f}×"
        print(
            f"| {name} | {times} | {peer * 1e3:.2f} | {peer / two:.2f}× | {sum(sent):,} |",
            flush=True,
        )
        rows += estimates(name, one, sent)
    print("\n| Workload | Network | Hosts | Talking, ms | Speed-up | Break-even samples a host |")
    print("|-|-|-|-|-|-|", *rows, sep="\n")


if __name__ == "__main__":
    main()
