"""The generated kernels and the calls to cuBLAS, against the interpreter of the pure graph."""

import os
from types import SimpleNamespace

import gpu_programs as programs
import numpy as np
import pytest
from plans import compiled
from random_ir import KINDS, Maker, assert_close, interpret

from axgraph.codegen.gpu.kernels import launches, tiles
from axgraph.ir import build, nodes
from axgraph.ir.program import Program
from axgraph.schedule.costs import DeviceCosts

SEEDS = int(os.environ.get("AXGRAPH_GPU_SEEDS", "3"))
ROUNDED = {"exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "erf", "power"}


def check(gpu, program, feeds):
    """Returns the list of launches."""
    executable = compiled(gpu()._backend, program)
    assert_close(executable.run(feeds), interpret(program, feeds))
    return programs.launches_of(executable)


@pytest.mark.parametrize("dtype", programs.DTYPES)
def test_every_function_and_cast_at_extreme_values(gpu, dtype):
    names, program, feeds = programs.every_function(dtype)
    found = compiled(gpu()._backend, program).run(feeds)
    for name, ours, theirs in zip(names, found, interpret(program, feeds), strict=True):
        if name in ROUNDED and ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, 4 * np.finfo(dtype).eps, err_msg=name)
        else:
            np.testing.assert_array_equal(ours, theirs, name, strict=True)


@pytest.mark.parametrize("dtype", programs.DTYPES)
def test_every_reduction(gpu, dtype):
    program, feeds = programs.every_reduction(dtype)
    found = compiled(gpu()._backend, program).run(feeds)
    for ours, theirs in zip(found, interpret(program, feeds), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("shape", [(2, 150_001), (50_001, 6)])
def test_long_reductions_are_split_among_blocks(gpu, shape):
    fed = np.random.default_rng(0).uniform(size=shape).astype(np.float32)
    fed[1, 1] = np.nan
    (x,) = programs.inputs_for(fed)
    dims = [int(np.argmax(shape))]
    program = Program((x,), (build.reduce("add", x, dims), build.reduce("maximum", x, dims)))
    executable = compiled(gpu()._backend, program)
    for ours, theirs in zip(executable.run([fed]), interpret(program, [fed]), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-6)
    assert programs.launches_of(executable).count("sum + maximum") == 2


@pytest.mark.parametrize("seed", range(3 * SEEDS))
@pytest.mark.parametrize("kind", ["reductions", "lookup", "recurrence"])
def test_random_shapes_and_strides(gpu, kind, seed):
    check(gpu, *getattr(Maker(seed), kind)())


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", ["product", "convolution", "recurrence"])
def test_random_products(gpu, method, kind, seed):
    maker = Maker(seed)
    shape = maker.shape
    maker.shape = lambda rank, largest: shape(rank, min(largest, 200_000))
    check(gpu, *getattr(maker, kind)())


@pytest.mark.parametrize("transposed", [(0, 0), (0, 1), (1, 0), (1, 1)], ids=str)
@pytest.mark.parametrize(("batch", "dtype"), [(1, "float32"), (3, "float64")])
def test_matrices_in_every_orientation(gpu, method, transposed, batch, dtype):
    found = check(gpu, *programs.product(batch, 70, 37, 21, dtype, transposed))
    assert method in found or (method == "reduction" and "row by row" in found)


@pytest.mark.parametrize("tiling", tiles.TILINGS, ids=str)
def test_every_tiling(gpu, tiling, monkeypatch):
    monkeypatch.setattr(DeviceCosts, "largest_small", 0)
    monkeypatch.setattr(tiles, "TILINGS", [tiling])
    assert "tiled product" in check(gpu, *programs.product(1, 131, 35, 67, transposed=(0, 1)))


@pytest.mark.parametrize(("batch", "width"), [(1, 5), (3, 33), (2, 100), (2, 256)])
def test_a_recurrence_is_one_launch(gpu, batch, width):
    maker = Maker(0)
    picks = iter([3, batch, width])
    maker.dtype, pick = np.float32, maker.pick
    maker.pick = lambda options: next(picks, None) or pick(options)
    assert "loop of 3, row by row" in check(gpu, *maker.recurrence())


def test_a_deep_product_is_split_among_blocks(gpu, method):
    found = check(gpu, *programs.product(1, 4, 70_001 if method == "reduction" else 3001, 5))
    assert method == "cuBLAS" or found.count("product over") == 2


@pytest.mark.parametrize(
    ("dtype", "count", "is_ordered"),
    [
        ("float64", 200, True),
        ("float32", 300, False),
        ("float64", 3000, False),
        ("int64", 3000, False),
        ("int8", 40, True),
    ],
)
def test_scatters(gpu, dtype, count, is_ordered):
    program, feeds = programs.scatter(dtype, count)
    executable = compiled(gpu()._backend, program)
    (found,), (expected,) = executable.run(feeds), interpret(program, feeds)
    np.testing.assert_allclose(found, expected, rtol=0 if is_ordered else 1e-11)
    assert ("ordered additions" in programs.launches_of(executable)) == is_ordered


def test_exchanges_pass_through_the_host_in_order(gpu):
    def exchange(function, counts, source, target):
        seen.append(function)
        target[...] = source + 10

    fed, seen, backend = np.arange(6, dtype=np.float32).reshape(2, 3), [], gpu()._backend
    backend.ranks = SimpleNamespace(exchange=exchange)
    (x,) = (y,) = programs.inputs_for(fed)
    for function in ("add", "maximum"):
        y = build.apply("multiply", nodes.Collective((y,), y.shape, y.dtype, None, function, ()), x)
    (found,) = compiled(backend, Program((x,), (y,))).run([fed])
    np.testing.assert_array_equal(found, ((fed + 10) * fed + 10) * fed)
    assert seen == ["add", "maximum"]


@pytest.mark.parametrize("kind", KINDS)
def test_64_bit_indices(gpu, kind, monkeypatch):
    monkeypatch.setattr(launches, "LARGEST_SHORT_INDEX", 0)
    check(gpu, *getattr(Maker(1), kind)())
