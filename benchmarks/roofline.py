"""What the machine allows each workload, and how its plan would scale to many cores.

The limit is the sum, over a step's kernels, of the longer of two times: that of its products'
arithmetic at the peak rate, and that of moving what does not stay in the cores' caches. Winograd's
method can beat it. The second share takes the rate of a microtile whose operands are in the first
cache, which unlike the peak includes their loads. The figures for 16 and 64 threads are the cost
model's estimates.
"""

import argparse
import importlib
import math
import statistics
from functools import partial
from unittest import mock

import numpy as np
from limits import OneMicrotile, peak
from timing import interleaved

import axgraph as ng
from axgraph.codegen.cpu.launch import Launch, Tiles, cycles_of, elapsed
from axgraph.codegen.cpu.schedule import choose_launches
from axgraph.ir.instances import as_typical
from axgraph.plan.steps import Kernel, Loop, Tiled
from axgraph.schedule.footprint import touches
from axgraph.schedule.tiling import tile
from axgraph.target import Target
from axgraph.transformers import Transformer, allocate_transformer

SUITES = {
    suite: importlib.import_module(f"{suite}.workloads")
    for suite in ("models", "blocks", "variety")
}


def built(name, **options):
    """The workload's computation on a transformer with these `options`, and one batch."""
    suite = next(suite for suite, module in SUITES.items() if name in module.SIZES)
    module = SUITES[suite]
    weights, batches = module.make(name, module.SIZES[name])
    made, usual = [], Transformer.computation

    def noted(*args):
        made.append(usual(*args))
        return made[-1]

    programs = importlib.import_module(f"{suite}.with_axgraph")
    with (
        mock.patch.object(Transformer, "computation", noted),
        mock.patch.object(
            programs.ngt, "allocate_transformer", partial(allocate_transformer, **options)
        ),
    ):
        programs.build(name, module.SIZES[name], weights, module.RATES[name], "")
    batch = batches[0]
    return made[0], batch[len(batch) // 2] if isinstance(batch, list) else batch


def limit(steps, rate, bandwidth, cached, private=()):
    """In seconds. `cached` is the size up to which a buffer stays in cache."""
    total = 0
    for step in steps:
        if isinstance(step, Loop):
            total += step.count * limit(step.steps, rate, bandwidth, cached, private)
        elif isinstance(step, Tiled):
            total += step.count * limit(step.versions[0], rate, bandwidth, cached, step.private)
        elif isinstance(step, Kernel):
            far = (x for x in touches(step) if x.buffer not in private)
            far = [x for x in far if x.buffer.nbytes > cached or x.buffer.kind == "state"]
            moved = sum(
                x.itemsize * (math.prod(step.shape) if x.is_indexed else x.elements) for x in far
            )
            arithmetic = 2 * math.prod(step.space) / rate if step.matmul else 0
            total += max(arithmetic, moved / bandwidth)
    return total


def meetings(steps, target):
    """How often all threads wait for one another, and the cycles that only one works."""
    count = alone = 0
    for step in steps:
        if isinstance(step, Loop):
            inside = meetings(step.steps, target)
            count, alone = count + step.count * inside[0], alone + step.count * inside[1]
        elif isinstance(step, Launch) and (step.tasks == 1 or step.cycles < target.worth_sharing):
            alone += step.cycles
        elif isinstance(step, Launch | Tiles):
            count += 1
    return count, alone


def scaling(plan, machine, threads):
    target = Target(machine, threads)
    steps = choose_launches(tile(plan, target), target)
    work, waited = cycles_of(steps, target), sum(cycles for _, cycles in elapsed(steps, target))
    count, alone = meetings(steps, target)
    uneven = max(waited - alone - count * target.meeting - (work - alone) / threads, 0)
    return f"{work / waited:.0f}×|{alone / waited:.0%}|{count}|{uneven / waited:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(SUITES["models"].SIZES))
    names, threads = parser.parse_args().names, allocate_transformer("cpu").threads
    multiply, flops = peak(threads)
    microtile, _ = peak(threads, OneMicrotile)
    data = np.ones(1 << 26, np.float32)
    x = ng.placeholder({"k": data.size})
    read = allocate_transformer("cpu").computation(x.sum(), x)
    print(
        "|Workload|Step, ms|Limit, ms|Share|With loads|" + "Speed-up|Serial|Barriers|Imbalance|" * 2
    )
    for name in names:
        step, batch = built(name)
        step(*batch)
        contenders = [(step, [batch]), (multiply, [()]), (microtile, [()]), (read, [(data,)])]
        took, adding, loading, reading = map(statistics.median, interleaved(contenders, 3))
        executable = step._latest().executable
        plan, machine = as_typical(executable._plan), executable._target.machine
        steps = tile(plan, Target(machine, threads)).steps
        least, loaded = (
            limit(steps, flops / seconds, data.nbytes / reading, machine.cache_bytes * threads)
            for seconds in (adding, loading)
        )
        shares = f"{least / took:.0%}|{loaded / took:.0%}"
        many = "|".join(scaling(plan, machine, n) for n in (16, 64))
        print(f"|`{name}`|{took * 1e3:.3g}|{least * 1e3:.3g}|{shares}|{many}|", flush=True)
    rates = f"{flops / adding / 1e9:.0f} GFLOP/s, {flops / loading / 1e9:.0f} with loads"
    print(f"{rates}, {data.nbytes / reading / 1e9:.0f} GB/s")


if __name__ == "__main__":
    main()
