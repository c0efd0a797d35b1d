"""The older names for choosing flex on the command line."""

from axgraph.training.arguments import NgraphArgparser

FlexNgraphArgparser = NgraphArgparser
flex_gpu_transformer_name = "flexgpu"
"""The older name of the "flex" transformer."""
