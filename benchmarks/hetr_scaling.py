"""Times a training step on one rank and on two, each of one thread, and estimates larger jobs.

python benchmarks/hetr_scaling.py [WORKLOAD ...]
"""

import argparse
import json
import math
import os
import re
import shutil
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
JOBS = ((1, 1), (2, 1), (1, 2))  # ranks and threads; the last shows what a second core is worth
HOSTS = (8, 64)
# Assumed, not measured: the seconds that a message takes, and the bytes a second of a host's link.
NETWORKS = {"10 Gb/s Ethernet": (25e-6, 1.2e9), "100 Gb/s InfiniBand": (2e-6, 12e9)}


def work(name, steps, threads):
    """What every rank runs. The first prints the median step and the bytes of each collective."""
    suite = "blocks" if name in workloads.SIZES else "models"
    given, with_axgraph = (
        import_module(f"{suite}.{part}") for part in ("workloads", "with_axgraph")
    )
    weights, batches = given.make(name, SIZES[name])
    cost, inputs = getattr(with_axgraph, name)(with_axgraph.Weights(weights), **SIZES[name])
    rule = (
        Adam(given.RATES[name][1])
        if name == "gpt"
        else GradientDescentMomentum(given.RATES[name], given.MOMENTUM)
    )
    transformer = allocate_transformer("hetr", threads=threads)
    train = transformer.computation([ng.mean(cost, out_axes=()), rule(cost)], *inputs)
    losses = [float(train(*batches[k % 4])[0]) for k in range(WARM_STEPS)]
    times = []
    for k in range(steps):
        began = time.perf_counter()
        train(*batches[k % 4])
        times.append(time.perf_counter() - began)
    sent = [int(n) for n in re.findall(r"^ *all\w+.* of (\d+) bytes", train.explain(), re.M)]
    if transformer.rank == 0:
        print(json.dumps({"step": statistics.median(times), "loss": losses[7], "bytes": sent}))


def measure(name, ranks, threads, steps):
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [
        mpiexec,
        "-n",
        str(ranks),
        sys.executable,
        __file__,
        f"--as-rank={threads}",
        "--steps",
        str(steps),
    ]
    settings = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    job = subprocess.run([*command, name], env=settings, stdout=subprocess.PIPE, check=True)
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
    parser.add_argument("--as-rank", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(SIZES):
        parser.error(f"unknown workloads {sorted(unknown)}; choose from {list(SIZES)}")
    if args.as_rank:
        return work(args.workloads[0], args.steps, args.as_rank)

    print("| Workload | One rank, ms | Two, ms | Speed-up | Two threads | Collectives | Bytes |")
    print("|-|-|-|-|-|-|-|")
    rows = []
    for name in args.workloads:
        rounds = [[measure(name, *job, args.steps) for job in JOBS] for _ in range(args.rounds)]
        alone, pair, _ = rounds[0]
        if not math.isclose(alone["loss"], pair["loss"], rel_tol=1e-3):
            sys.exit(f"{name}: one rank reaches the loss {alone['loss']}, but two {pair['loss']}")
        one, two, threaded = (
            statistics.median(job["step"] for job in jobs) for jobs in zip(*rounds, strict=True)
        )
        sent = pair["bytes"]
        times = f"{one * 1e3:.2f} | {two * 1e3:.2f} | {one / two:.2f}× | {one / threaded:.2f}×"
        print(f"| {name} | {times} | {len(sent)} | {sum(sent):,} |", flush=True)
        rows += estimates(name, one, sent)
    print("\n| Workload | Network | Hosts | Talking, ms | Speed-up | Break-even samples a host |")
    print("|-|-|-|-|-|-|", *rows, sep="\n")


if __name__ == "__main__":
    main()
