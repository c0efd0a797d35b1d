"""An older path to the lengths that convolutions give."""

from axgraph.ngraph.layers import conv_output_dim, deconv_output_dim

__all__ = ["conv_output_dim", "deconv_output_dim"]
