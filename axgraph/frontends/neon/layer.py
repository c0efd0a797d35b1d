"""nGraph's path to the layers. Some are subclasses of `axgraph.nn`'s, with nGraph's defaults."""

from axgraph import nn
from axgraph.nn import *  # noqa: F403

# isort: split
from axgraph.ngraph.layers import (  # type: ignore[assignment]  # noqa: F401
    GRU,
    LSTM,
    Affine,
    Bias,
    BiRNN,
    ConvBase,
    Dropout,
    Linear,
    LookupTable,
    Recurrent,
    RNNCell,
    conv_output_dim,
    deconv_output_dim,
)

__all__ = ["ConvBase", "conv_output_dim", "deconv_output_dim"]
__all__ += nn.__all__
