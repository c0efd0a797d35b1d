"""The model in `stored/version_1_attention.safetensors`, which was saved after two steps."""

import numpy as np

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import Adam


def attention_run():
    x = ng.constant(np.sin(np.arange(24.0)).reshape(2, 3, 4), {"N": 2, "REC": 3, "F": 4})
    layers = [nn.Attention(2, causal=True, bias=False, name=name) for name in "ab"]
    loss = ng.mean(ng.square(nn.Sequential(layers)(x) - 1), out_axes=())
    transformer = ng.transformers.allocate_transformer("numpy")
    step = transformer.computation([loss, Adam(0.01)(loss)])
    return transformer, lambda: step()[0], loss
