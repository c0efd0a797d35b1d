"""Pure programs that between them reach every function, dtype and stage of the GPU's emitters."""

import itertools

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.functions import FUNCTIONS
from axgraph.ir.indexing import IndexMap
from axgraph.ir.program import Program

DTYPES = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float32", "float64"]
SPECIAL = [
    np.nan,
    np.inf,
    -np.inf,
    0,
    -0.0,
    1,
    -1,
    0.5,
    -2.5,
    3,
    -7.25,
    300,
    2**31,
    -(2**63),
    2**64,
]


def inputs_for(*arrays):
    return [nodes.Input((), x.shape, x.dtype, None, k) for k, x in enumerate(arrays)]


def extremes(dtype):
    if dtype.kind in "bf":
        return np.array(SPECIAL if dtype.kind == "f" else [0, 1], dtype)
    small = np.array([0, 1, 2, 7, -1, -2, -7]).astype(dtype)
    return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, *small], dtype)


def every_function(dtype, casts=DTYPES):
    """Names, a program and its feeds: each function that takes `dtype`, on pairs of extremes."""
    dtype = np.dtype(dtype)
    feeds = [np.array(x) for x in zip(*itertools.product(extremes(dtype), repeat=2), strict=True)]
    x, y = inputs = inputs_for(*feeds)
    results = {f"cast to {other}": build.cast(x, other) for other in casts}
    results["bitcast"] = build.bitcast(x, f"u{dtype.itemsize}")
    for name, function in FUNCTIONS.items():
        if dtype.kind in function.kinds:
            operands = [build.apply("less", x, y), x, y] if name == "where" else [x, y, 1]
            results[name] = build.apply(name, *operands[: function.arity])
    return list(results), Program(tuple(inputs), tuple(results.values())), feeds


def every_reduction(dtype, shape=(70, 90)):
    """Along rows, along columns and over all. The values keep sums and products exact."""
    fed = np.random.default_rng(0).choice([1, -1, 0], shape, p=[0.6, 0.399, 0.001]).astype(dtype)
    (x,) = inputs_for(fed)
    functions = ["maximum", "minimum"] + ["add", "multiply"] * (dtype != "bool")
    results = [build.reduce(f, x, dims) for dims in ([0], [1], [0, 1]) for f in functions]
    return Program((x,), tuple(results)), [fed]


def scatter(dtype, count, width=5, rows=3):
    rng = np.random.default_rng(0)
    feeds = [(rng.normal(size=(count, width)) * 4).astype(dtype), rng.integers(0, rows, count)]
    values, indices = inputs = inputs_for(*feeds)
    indices = build.broadcast(indices, values.shape, [0, None])
    result = build.scatter(values, indices, (rows, width), IndexMap.of([None, 1], 2), 0)
    return Program(tuple(inputs), (result,)), feeds


def product(batch, rows, depth, columns, dtype="float32", transposed=(False, False)):
    rng, space = np.random.default_rng(0), (batch, rows, columns, depth)
    orders = [
        [0, 3, own] if flip else [0, own, 3] for own, flip in zip((1, 2), transposed, strict=True)
    ]
    feeds = [rng.normal(size=[space[k] for k in order]).astype(dtype) for order in orders]
    inputs = inputs_for(*feeds)
    x, y = (
        build.broadcast(operand, space, [order.index(k) if k in order else None for k in range(4)])
        for operand, order in zip(inputs, orders, strict=True)
    )
    return Program(tuple(inputs), (build.contract(x, y, [3]),)), feeds


def launches_of(executable):
    return executable.explain()[1].partition("launches:")[2]
