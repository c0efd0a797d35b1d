"""`nn`, `optimizers`, `training` and `datasets` under one name, with their older spellings."""

from axgraph import datasets, nn, optimizers, training
from axgraph.datasets import *  # noqa: F403
from axgraph.frontends.neon.layer import *  # noqa: F403
from axgraph.frontends.neon.layer import ConvBase, conv_output_dim, deconv_output_dim
from axgraph.ngraph.arguments import FlexNgraphArgparser, flex_gpu_transformer_name
from axgraph.optimizers import *  # noqa: F403
from axgraph.training import *  # noqa: F403

__all__ = [
    "ConvBase",
    "FlexNgraphArgparser",
    "conv_output_dim",
    "deconv_output_dim",
    "flex_gpu_transformer_name",
]
__all__ += nn.__all__
__all__ += optimizers.__all__
__all__ += training.__all__
__all__ += datasets.__all__
