"""PyTorch's operators in our ops. Importing a module here fills the tables of `registry`.

An operator that is in none of them is taken apart by PyTorch's own decompositions.
"""

from axgraph.frontends.torch.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    bags,
    creation,
    decompositions,
    derivatives,
    distances,
    indexing,
    linalg,
    losses,
    normalization,
    ordering,
    products,
    random,
    recurrent,
    reductions,
    resampling,
    scattering,
    shapes,
    views,
    windows,
)
