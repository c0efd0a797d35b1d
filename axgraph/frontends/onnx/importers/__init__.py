"""The importers of the standard operators, by subject. Importing a module registers its own."""

from axgraph.frontends.onnx.importers import (  # noqa: F401
    activations,
    arithmetic,
    control,
    detection,
    indexing,
    normalization,
    products,
    quantization,
    recurrent,
    reductions,
    resampling,
    selection,
    sequences,
    shapes,
    sources,
    trigonometry,
    windows,
)
