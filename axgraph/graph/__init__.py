"""The user's graph: `Op` and its primitives, with named axes, storage and assignments.

A primitive's constructor takes operands that are already ops of the right dtypes; the functions
in `axgraph.ops` do the converting. Internal, except for what `axgraph` itself exports.
"""

from axgraph.graph.arithmetic import Contract, Cumsum, Map, Reduce
from axgraph.graph.binding import Binding, LengthSnapshot
from axgraph.graph.broadcasting import Broadcast
from axgraph.graph.calls import Call, CallResult
from axgraph.graph.checks import Failure, Require
from axgraph.graph.effects import Assign, ComputationOp, DoAll, Sequential
from axgraph.graph.indexing import CheckIndex, Gather, Scatter, Update
from axgraph.graph.loops import Final, Scan, Stacked, Steps, all_ops
from axgraph.graph.markers import CustomGradient, Print, StopGradient
from axgraph.graph.op import Op, Read, Storage
from axgraph.graph.recomputing import Barrier, Recomputable, Recomputed
from axgraph.graph.regions import Parameter, Result
from axgraph.graph.sources import Arange, Constant, Random, Size
from axgraph.graph.views import (
    Concatenate,
    Fold,
    Pad,
    Rename,
    Reshape,
    Slice,
    Slide,
    Span,
    Window,
)
from axgraph.ir.ordering import ordered

ARITHMETIC = (Map, Reduce, Contract, Cumsum, Fold, Scatter)
"""The primitives that compute new numbers, where others only move them."""

__all__ = [
    "ARITHMETIC",
    "Arange",
    "Assign",
    "Barrier",
    "Binding",
    "Broadcast",
    "Call",
    "CallResult",
    "CheckIndex",
    "ComputationOp",
    "Concatenate",
    "Constant",
    "Contract",
    "Cumsum",
    "CustomGradient",
    "DoAll",
    "Failure",
    "Final",
    "Fold",
    "Gather",
    "LengthSnapshot",
    "Map",
    "Op",
    "Pad",
    "Parameter",
    "Print",
    "Random",
    "Read",
    "Recomputable",
    "Recomputed",
    "Reduce",
    "Rename",
    "Require",
    "Reshape",
    "Result",
    "Scan",
    "Scatter",
    "Sequential",
    "Size",
    "Slice",
    "Slide",
    "Span",
    "Stacked",
    "Steps",
    "StopGradient",
    "Storage",
    "Update",
    "Window",
    "all_ops",
    "ordered",
]
