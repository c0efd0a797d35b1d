#!/usr/bin/env python3
"""The processor's peak rate and memory bandwidth, and a large product beside them and OpenBLAS."""

import argparse
import ctypes
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

# NumPy reads these when it loads. OpenBLAS gets to choose its own kernels.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import numpy as np
from timing import interleaved

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.codegen.cpu.matmul.microkernel import (
    Sums,
    microtile_shapes,
    over_depth,
    unrolling_for,
)
from axgraph.codegen.llvm import machine
from axgraph.codegen.llvm.compiler import Library, Routine
from axgraph.codegen.llvm.function import Variable
from axgraph.plan.dims import Dim
from axgraph.runtime.cpu.memory import aligned_zeros

CHAINS, PASSES = 12, 10_000_000
DEPTH, WORDS = 40, 8192
FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class OnlyMultiplyAdds(Routine):
    def emit(self, f):
        data, lanes = f.pointer_parameter(FLOAT32), f.machine.lanes(FLOAT32)
        factor = data.load(lanes)
        totals = [Variable((data + k).load(lanes)) for k in range(CHAINS)]
        with f.loop(0, PASSES):
            for total in totals:
                total.set(total.get().fma(factor, factor))
        for k, total in enumerate(totals):
            (data + k * lanes).store(total.get())


@dataclass(frozen=True)
class OneMicrotile(Routine):
    """The products' inner loop, over and over, on operands that stay in the first-level cache."""

    def emit(self, f):
        data, (rows, vectors) = f.pointer_parameter(FLOAT32), microtile_shapes(f.machine)[0]
        columns = vectors * f.machine.lanes(FLOAT32)
        sums, lines = Sums(f, FLOAT32, rows, columns), [data + k * DEPTH for k in range(rows)]

        def step(left, right):
            sums.add(lines, left, sums.line(data + 1024 + right))

        with f.loop(0, CHAINS * PASSES // (rows * vectors * DEPTH)):
            depth = [Dim(0, (1, columns))]
            over_depth(f, depth, f.index(DEPTH), step, unrolling_for(rows, vectors))
        sums.store(data + (WORDS - 1024), columns, f.index(0))


def peak(threads, kind=OnlyMultiplyAdds):
    """A step that does nothing but run a routine of that kind on every thread, and its flops."""
    target, pool = machine.current(), ThreadPoolExecutor(threads)
    library = Library([kind()], target)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.addresses[kind()])
    data = aligned_zeros((threads, WORDS), FLOAT32)

    def step(keep=library):
        list(pool.map(function, [row.ctypes.data for row in data]))

    return step, 2 * CHAINS * PASSES * target.lanes(FLOAT32) * threads


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    n, transformer = args.size, ngt.allocate_transformer("cpu")
    a, b, c = np.random.default_rng(0).normal(size=(3, n, n)).astype(FLOAT32)
    x, y = ng.placeholder({"I": n, "K": n}), ng.placeholder({"K": n, "J": n})
    z, long = ng.variable({"I": n, "J": n}), ng.placeholder({"L": 1 << 27})
    spin, peak_flops = peak(transformer.threads)
    contenders = {
        "peak (GFLOP/s)": (spin, [()], peak_flops),
        "a microtile in cache": (peak(transformer.threads, OneMicrotile)[0], [()], peak_flops),
        "axgraph": (transformer.computation(ng.assign(z, ng.dot(x, y)), x, y), [(a, b)], 2 * n**3),
        "NumPy's BLAS": (np.matmul, [(a, b, c)], 2 * n**3),
        "reading 512 MiB (GB/s)": (
            transformer.computation(ng.sum(long), long),
            [(np.ones(1 << 27, FLOAT32),)],
            4 << 27,
        ),
    }
    rounds = interleaved([entry[:2] for entry in contenders.values()], args.rounds, pause=0.2)
    np.testing.assert_allclose(transformer.get_value(z), c, atol=1e-3)
    print(
        f"{machine.current().name}, {transformer.threads} threads, a product of {n}³: median, best"
    )
    for (name, (*_, work)), seconds in zip(contenders.items(), rounds, strict=True):
        median, best = (work / pick(seconds) / 1e9 for pick in (statistics.median, min))
        print(f"{name:24} {median:6.1f} {best:6.1f}")


if __name__ == "__main__":
    main()
