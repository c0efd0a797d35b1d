"""What scientific workloads share. Each gives its arrays, our function, and the peers' calls."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import torch

import axgraph as ng
from axgraph.transformers import allocate_transformer

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def compiled(results, *parameters):
    return allocate_transformer("cpu").computation(results, *parameters)


def fed(arrays, *axes):
    """Placeholders like the arrays, on axes that are given as words."""
    pairs = zip(arrays, axes, strict=True)
    return [
        ng.placeholder(dict(zip(names.split(), x.shape, strict=True)), x.dtype)
        for x, names in pairs
    ]


def peers(arrays, in_jax, in_torch, compiles=True):
    """Each contender starts from its own library's arrays."""
    jitted, on_device, tensors = (
        jax.jit(in_jax),
        [*map(jnp.asarray, arrays)],
        [*map(torch.tensor, arrays)],
    )
    found = {"JAX": lambda: jax.block_until_ready(jitted(*on_device))}
    found["PyTorch"] = functools.partial(in_torch, *tensors)
    if compiles:
        found["torch.compile"] = functools.partial(torch.compile(in_torch), *tensors)
    return found
