"""How far the cost model's estimate for each kernel is from its measured time, on one thread.

Kernels are grouped by kind, and weighted by their time. `Measured over estimated` is the geometric
mean of that ratio, and `Typical error` is the factor by which an estimate is off, either way.
"""

import argparse
import math
from collections import Counter, defaultdict

import numpy as np
from limits import peak
from roofline import SUITES, built
from timing import interleaved

from axgraph.codegen.cpu.launch import elapsed
from axgraph.codegen.llvm import machine
from axgraph.plan.explain import title
from axgraph.plan.steps import Kernel

SHORTEST = 1000  # cycles a launch; reading the clock takes a tenth of that


def kind_of(launch):
    step = launch.planned
    if not isinstance(step, Kernel):
        return "library calls"
    if step.matmul:
        return "Winograd's convolutions" if "Winograd" in launch.method else "products"
    if any(getattr(x, "index", None) is not None for x in (*step.code, *step.outputs)):
        return "gathers and scatters"
    return "reductions" if step.reductions else "elementwise" if step.flops else "copies"


def kernels(name, hertz):
    """Each kernel's kind, its measured and its estimated cycles, and itself."""
    step, batch = built(name, threads=1)
    step(*batch)
    executable = step._latest().executable
    if executable._symbols or "while" in step.text("plan"):
        return  # its estimates are for typical lengths, or for one pass of a loop
    profiles = [step.profile(*batch).kernels for _ in range(3)]
    timings = [min(same, key=lambda x: x.seconds) for same in zip(*profiles, strict=True)]
    estimated, kinds = Counter(), {}
    for launch, cycles in elapsed(executable._scheduled.steps, executable._target):
        estimated[launch.planned] += cycles
        kinds.setdefault(launch.planned, kind_of(launch))
    for (kernel, kind), timing in zip(kinds.items(), timings, strict=True):
        if estimated[kernel] > SHORTEST * timing.launches:
            yield kind, timing.seconds * hertz, estimated[kernel], kernel


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[x for s in SUITES.values() for x in s.SIZES])
    parser.add_argument("--worst", type=int, default=0, help="list so many kernels of each kind")
    args = parser.parse_args()
    multiply, flops = peak(1)
    hertz = flops / min(interleaved([(multiply, [()])], 3)[0]) / machine.current().vector_bytes
    found = defaultdict(list)
    for name in args.names:
        own = list(kernels(name, hertz))
        for kind, measured, estimated, kernel in own:
            share = measured / sum(x[1] for x in own)
            found[kind].append((share, math.log(measured / estimated), name, kernel))
    found["all"] = [x for rows in found.values() for x in rows]
    print("|Kind|Kernels|Share of the time|Measured over estimated|Typical error|\n|-|-:|-:|-:|-:|")
    for kind, rows in found.items():
        shares, errors = np.array([row[:2] for row in rows]).T
        bias, typical = (math.exp(np.average(x, weights=shares)) for x in (errors, abs(errors)))
        share = shares.sum() / sum(row[0] for row in found["all"])
        print(f"|{kind}|{len(rows)}|{share:.0%}|{bias:.2f}|{typical:.2f}×|")
        for _, error, name, kernel in sorted(rows, key=lambda x: -x[0] * abs(x[1]))[: args.worst]:
            print(f"    {math.exp(error):.2f} {name}: {title(kernel)}")


if __name__ == "__main__":
    main()
