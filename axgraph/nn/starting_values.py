"""From what a layer was given as an initialiser to the initial value of a weight."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

import axgraph as ng
from axgraph.errors import report
from axgraph.graph import Constant
from axgraph.nn.initializers import Init, known_shape
from axgraph.nn.shared_axes import unshadowed
from axgraph.ops.conversion import numeric_array
from axgraph.support.arrays import dimension_names


def starting_value(what: str, init: Init, axes: ng.Axes) -> Any:
    """What `init` gives for `axes`, in a form that `ng.variable` takes.

    An array may leave out the axes of length 1. A `DataArray` or a constant may call a shadow axis
    by the name of the output.
    """
    known_shape(axes)
    value: Any = init(axes) if callable(init) else init
    if isinstance(value, Constant) and value.value.ndim:
        meant = _axes_meant([axis.label for axis in value.axes], axes)
        if len(meant) == len(value.axes):
            value = copy.copy(value)  # it only hands its data on, and joins no graph
            value.axes = ng.make_axes(list(meant.values()))
    if isinstance(value, ng.Op):
        return value
    if dimension_names(value):
        meant = _axes_meant(value.dims, axes)
        return _renamed(value, {dim: axis.label for dim, axis in meant.items()})
    return _fitted(what, numeric_array(value), axes)


def _axes_meant(names: Sequence[Hashable], axes: ng.Axes) -> dict[Hashable, ng.Axis]:
    """The axis for each of `names` that has one, in their order.

    A name goes to the axis of that name, or else to its shadow. If the others all match, the last
    may stand for an unnamed axis, such as `nout` makes.
    """
    meant: dict[Hashable, ng.Axis] = {axis.label: axis for axis in axes if axis.label in names}
    for name in names:
        for axis in axes - meant.values():
            if name not in meant and unshadowed(str(name)) == unshadowed(axis.label):
                meant[name] = axis
    spare = [name for name in names if name not in meant]
    unnamed = [axis for axis in axes - meant.values() if not axis.is_named]
    if meant and len(spare) == len(unnamed) == 1:
        meant[spare[0]] = unnamed[0]
    return {name: meant[name] for name in names if name in meant}


def _renamed(array: Any, names: dict[Hashable, str]) -> Any:
    """A `DataArray` with other names for some dimensions. It keeps only their own coordinates."""
    own = {names.get(dim, dim): array[dim].values for dim in array.dims if dim in array.coords}
    return type(array)(array.data, own, [names.get(dim, dim) for dim in array.dims])


def _fitted(what: str, array: np.ndarray, axes: ng.Axes) -> np.ndarray:
    shape = axes.lengths
    if not array.ndim:  # which takes no memory, as weights that will be loaded should not
        return array
    if array.squeeze().shape == tuple(length for length in shape if length != 1):
        return array.reshape(shape)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        problem = f"{what}: starting values of shape {array.shape} do not fit the axes {axes}"
        raise ValueError(report(problem)) from None
