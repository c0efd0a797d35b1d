"""Linear algebra on the matrices that two axes `(i, j)` span. All other axes are carried along.

A matrix that cannot be factored makes the call raise `np.linalg.LinAlgError`, and no state changes.
With `check=False`, that matrix alone gives NaN.
"""

from axgraph.ops.linalg import (
    cholesky,
    eigh,
    expm,
    inv,
    lstsq,
    qr,
    slogdet,
    solve,
    solve_triangular,
    sqrtm,
    svd,
    trace,
)

__all__ = [
    "cholesky",
    "eigh",
    "expm",
    "inv",
    "lstsq",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "sqrtm",
    "svd",
    "trace",
]
