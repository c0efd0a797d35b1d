#!/usr/bin/env python3
"""Time the training steps of the blocks on one GPU, in axgraph and in PyTorch.

A step takes NumPy arrays and returns the loss as a Python number, so it includes both transfers.
Every contender has its own process. All are built first; then they take turns at being timed.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from blocks import workloads
from run import Worker, check_agreement, chosen

OURS = "axgraph:gpu"
PEERS = ["torch_gpu:eager", "torch_gpu:graph", "torch_gpu:compile"]
LESS_PRECISE = "torch_gpu:tf32"  # shown, but not counted


def start_all(names):
    """For each workload, its contenders' workers."""
    contenders = [OURS, *PEERS, LESS_PRECISE]

    def start(contender, name):
        return Worker(sys.executable, contender, name, workloads.SIZES[name], os.environ)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        started = {name: [pool.submit(start, c, name) for c in contenders] for name in names}
    workers = {name: [future.result() for future in futures] for name, futures in started.items()}
    return {name: [w for w in some if not w.first.get("skipped")] for name, some in workers.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["blocks"], metavar="workload")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    names = chosen(parser, args.names, workloads.SIZES)
    check = "import torch, axgraph.transformers as t; t.allocate_transformer('gpu'); "
    check += "assert torch.cuda.is_available(), 'this needs a PyTorch built for CUDA'; "
    check += "print(torch.cuda.get_device_name(), 'and PyTorch', torch.__version__)"
    if subprocess.run([sys.executable, "-c", check]).returncode:
        return 1
    columns = [OURS, *PEERS, LESS_PRECISE]
    print(f"{'µs a step':10}", *(f"{c.partition(':')[2]:>8}" for c in columns), " speed-up")
    for name, workers in start_all(names).items():
        for _ in range(args.rounds):
            for worker in workers:
                worker.time_round()
        for worker in workers:
            worker.close()
        times = {worker.contender: worker.step() * 1e6 for worker in workers}
        ratio = min(times[peer] for peer in PEERS if peer in times) / times[OURS]
        cells = (f"{times[c]:8.1f}" if c in times else f"{'-':>8}" for c in columns)
        print(f"{name:10}", *cells, f"{ratio:8.2f}x", flush=True)
        for worker in workers:
            if worker.contender in PEERS:
                check_agreement(name, workers[0].first, worker.first, worker.contender)
    return 0


if __name__ == "__main__":
    sys.exit(main())
