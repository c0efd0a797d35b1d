import numpy as np
import pytest
from plans import compiled

import axgraph as ng
from axgraph.ir import build, nodes
from axgraph.ir.program import Program
from axgraph.transformers import allocate_transformer

SHAPES = [((1000,), 0), ((3, 37), 1), ((37, 3), 0), ((2, 300, 75), 1), ((5, 2), 1), ((17, 1), 0)]
UFUNCS = {"add": np.add, "multiply": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


@pytest.mark.parametrize("name", ["cpu", "gpu"])
@pytest.mark.parametrize("seed", range(12))
def test_against_numpy(name, seed):
    rng, (shape, dim) = np.random.default_rng(seed), SHAPES[seed % 6]
    function, reverse = list(UFUNCS)[seed % 4], seed % 5 < 2
    dtype = [np.float32, np.int32, np.float64][seed // 4]
    data = rng.integers(-3, 4, shape) if dtype is np.int32 else 1 + rng.normal(size=shape) / 50
    data = data.astype(dtype)
    if dtype is not np.int32:
        data.flat[data.size // 2] = np.nan
    x = nodes.Input((), shape, data.dtype, None, 0)
    program = Program((x,), (build.prefix(function, x, dim, reverse),))
    backend = allocate_transformer(name, **({"simulate": True} if name == "gpu" else {}))._backend
    flip = (dim,) * reverse
    expected = np.flip(UFUNCS[function].accumulate(np.flip(data, flip), dim, dtype), flip)
    np.testing.assert_allclose(compiled(backend, program).run([data])[0], expected, rtol=2e-5)


def test_a_long_cumsum_takes_few_steps_and_rounds_once():
    x = ng.placeholder({"T": 2**20})
    y = ng.cumsum(x, "T")
    call = allocate_transformer("cpu").computation([y, ng.deriv(ng.sum(y), x)], x)
    data = np.random.default_rng(0).random(2**20, np.float32)
    found, gradient = call(data)
    np.testing.assert_allclose(found, np.cumsum(data, dtype=np.float64), rtol=1e-7)
    np.testing.assert_array_equal(gradient, np.arange(2**20, 0, -1))
    assert "2 kernels; total memory 8.0 MiB" in call.explain()
