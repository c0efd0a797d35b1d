"""An older path to `axgraph.nn`, with the older layers."""

from axgraph import nn
from axgraph.legacy.layers import ConvBase, conv_output_dim, deconv_output_dim
from axgraph.nn import *  # noqa: F403

__all__ = ["ConvBase", "conv_output_dim", "deconv_output_dim"]
__all__ += nn.__all__
