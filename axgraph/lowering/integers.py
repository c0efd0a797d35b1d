"""Tell the floats that come from integers, which `precision="bfloat16"` must not round.

bfloat16 has no 257, so a position that is rounded is another position, and an angle that is
computed from it is wrong by radians.
"""

from __future__ import annotations

import numpy as np

from axgraph import graph
from axgraph.graph import Op
from axgraph.graph.dtypes import is_complex, is_float

_LARGEST_EXACT = 256  # of the whole numbers that follow each other in bfloat16


def comes_from_integers(factor: Op) -> bool:
    """Whether it is computed from integers of more than 8 bits, with masks and numbers at most."""
    found, seen, has_integers = [factor], {factor}, False
    for op in found:  # the list grows. Breadth first, since a weight or a feed is seldom far
        if isinstance(op, graph.Size):
            continue
        if is_complex(op.dtype):
            return False
        if not is_float(op.dtype):
            has_integers |= op.dtype.itemsize > 1
            continue
        if isinstance(op, graph.Constant):
            is_whole = bool(np.all(op.value == np.rint(op.value)))
            if op.value.size > 1 and not is_whole:
                return False
            has_integers |= (
                bool(op.axes) and is_whole and bool(np.any(abs(op.value) > _LARGEST_EXACT))
            )
            continue
        sources = (
            [op.source] if isinstance(op, graph.Parameter) and op.source is not None else op.args
        )
        if not sources or isinstance(op, graph.Random) or not all(x.has_value for x in sources):
            return False
        found += [x for x in sources if x not in seen]
        seen.update(sources)
    return has_integers
