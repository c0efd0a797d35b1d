"""An older path to axes and their errors."""

from axgraph.axes import Axes, Axis, make_axes, make_axis
from axgraph.errors import AxisError, IncompatibleAxesError, UnmatchedAxesError

__all__ = [
    "Axes",
    "Axis",
    "AxisError",
    "IncompatibleAxesError",
    "UnmatchedAxesError",
    "make_axes",
    "make_axis",
]
