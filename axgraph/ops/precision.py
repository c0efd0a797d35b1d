"""Numbers, integers and masks keep their precision until they meet a float tensor.

A float that is computed from those alone, with no declared dtype, is *weak*, as a number is in JAX.
It is float32 like any other, but where it meets a float64 tensor it is computed again, in float64.
The same goes for complex64 and complex128.
"""

from __future__ import annotations

from axgraph.graph import Constant, CustomGradient, Map, Op, ordered
from axgraph.graph.dtypes import BOOL, FLOAT64, promote


def in_float64(x: Op) -> Op:
    """A weak op, right to float64. Its gradient still goes to `x`."""
    rounded = Map("cast", (x,), promote(x.dtype, FLOAT64))
    if x.kind == "cast" and x.args[0].dtype == BOOL:  # a mask, which float32 holds exactly
        return rounded
    precise = CustomGradient(_twin(x), [rounded], lambda _, cotangent: [cotangent], "promotion")
    precise.long_way = rounded
    return precise


def _twin(x: Op) -> Op:
    def untwinned(op: Op) -> list[Op]:
        return [] if op.twin is not None else [arg for arg in op.args if arg.is_weak]

    for op in ordered([x], untwinned):
        if op.twin is None:
            op.twin = _in_float64(op, [arg if arg.twin is None else arg.twin for arg in op.args])
    assert x.twin is not None
    return x.twin


def _in_float64(op: Op, args: list[Op]) -> Op:
    if isinstance(op, CustomGradient):
        return args[0]
    twin = op.on(args, promote(op.dtype, FLOAT64))
    if isinstance(twin, Constant):
        twin.value = twin.given.astype(twin.dtype)
    return twin
