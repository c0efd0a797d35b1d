"""Layers, activations and initialisers, and `ax`, the axes that a model and its data share."""

from axgraph.graph.roles import is_shadow_axis
from axgraph.nn.activations import (
    Explin,
    Identity,
    Logistic,
    Normalizer,
    Rectlin,
    Rectlinclip,
    Softmax,
    Tanh,
)
from axgraph.nn.adapters import Adapted, LoRA
from axgraph.nn.attention import Attention, rotary
from axgraph.nn.cache import KVCache
from axgraph.nn.cells import RNNCell, unroll
from axgraph.nn.containers import Activation, Parallel, Preprocess, ResidualModule, Sequential
from axgraph.nn.convolution import Convolution, Deconvolution, Pooling, Upsample
from axgraph.nn.ensembles import independent
from axgraph.nn.initializers import (
    ConstantInit,
    GaussianInit,
    GlorotInit,
    KaimingInit,
    UniformInit,
    XavierInit,
    seed,
)
from axgraph.nn.layer import Layer
from axgraph.nn.linear import Affine, Bias, Linear, LookupTable
from axgraph.nn.normalization import LRN, BatchNorm, Dropout, GroupNorm, LayerNorm, RMSNorm
from axgraph.nn.recurrent import GRU, LSTM, BiRNN, Recurrent
from axgraph.nn.shared_axes import ax, make_shadow_axis
from axgraph.nn.spatial import reorder_spatial_axes
from axgraph.nn.subgraph import SubGraph
from axgraph.nn.summaries import summary

__all__ = [
    "GRU",
    "LRN",
    "LSTM",
    "Activation",
    "Adapted",
    "Affine",
    "Attention",
    "BatchNorm",
    "BiRNN",
    "Bias",
    "ConstantInit",
    "Convolution",
    "Deconvolution",
    "Dropout",
    "Explin",
    "GaussianInit",
    "GlorotInit",
    "GroupNorm",
    "Identity",
    "KVCache",
    "KaimingInit",
    "Layer",
    "LayerNorm",
    "Linear",
    "LoRA",
    "Logistic",
    "LookupTable",
    "Normalizer",
    "Parallel",
    "Pooling",
    "Preprocess",
    "RMSNorm",
    "RNNCell",
    "Rectlin",
    "Rectlinclip",
    "Recurrent",
    "ResidualModule",
    "Sequential",
    "Softmax",
    "SubGraph",
    "Tanh",
    "UniformInit",
    "Upsample",
    "XavierInit",
    "ax",
    "independent",
    "is_shadow_axis",
    "make_shadow_axis",
    "reorder_spatial_axes",
    "rotary",
    "seed",
    "summary",
    "unroll",
]
