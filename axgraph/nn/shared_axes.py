"""`ax`, the axes that a model and its data share, and the shadow axes of weights."""

from __future__ import annotations

import axgraph as ng
from axgraph.graph.roles import SHADOW


class SharedAxes:
    """The class of `ax`."""

    N: ng.Axis
    REC: ng.Axis
    Y: ng.Axis

    def __init__(self) -> None:
        for name in ("N", "REC", "Y", *"CDHWRSTJKMPQ"):
            setattr(self, name, ng.make_axis())

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(value, ng.Axis) and not value.is_named:
            value.name = name
        super().__setattr__(name, value)


ax = SharedAxes()
"""Axes for a model and its data to share. Their lengths start unset.

`N` is the batch axis, `REC` the recurrent axis and `Y` is for classes. The single letters
`C D H W R S T J K M P Q` are there for older programs. An unnamed axis that is stored here takes
the attribute's name.
"""


def make_shadow_axis(axis: ng.Axis) -> ng.Axis:
    """A stand-in for `axis`, of the same length and named `name~`, for the outputs of a weight.

    It lets one weight have both an input and an output of the same name.
    """
    shadow = axis.alias(axis.label + SHADOW)
    shadow.is_named = axis.is_named
    return shadow


def unshadowed(label: str) -> str:
    """The label of the axis that a shadow stands in for; any other label as it is."""
    return label.removesuffix(SHADOW)


def shadows(axes: ng.Axes) -> ng.Axes:
    return ng.make_axes([make_shadow_axis(axis) for axis in axes])
