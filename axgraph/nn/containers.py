"""Layers made of other layers, or of plain functions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import axgraph as ng
from axgraph.axes import AxisLike
from axgraph.errors import report
from axgraph.graph.matching import axes_error, own_axis
from axgraph.nn.activations import Identity, Transform
from axgraph.nn.features import applied, check_summed
from axgraph.nn.keywords import answer_offer, offering, takes
from axgraph.nn.layer import Layer, as_transform
from axgraph.nn.subgraph import SubGraph


def _member(member: Any) -> Callable[..., Any]:
    """A container's entry: a layer, a function, or a list of them to chain."""
    if isinstance(member, list | tuple):
        return Sequential(member)
    if isinstance(member, type) or not callable(member):
        remedy = "Give a layer, such as Dropout(), or a function from op to op."
        raise ValueError(report(f"{member!r} cannot be part of a network", remedy=remedy))
    return member


def _takes(member: Callable[..., Any], keyword: str) -> bool:
    if isinstance(member, Parallel) and keyword == "merge_axis":
        return True
    if isinstance(member, _Container):
        return any(_takes(inner, keyword) for inner in member._members())
    return takes(member, keyword)


class _Container(Layer):
    """Passes each keyword of a call to those members that take it."""

    def _members(self) -> Sequence[Callable[..., Any]]:
        raise NotImplementedError

    def _results(self, x: Any, keywords: Mapping[str, Any], is_chain: bool = False) -> list[Any]:
        """Each member's result on `x`, or in a chain on the result before."""
        results, used = [], {"training"}
        for member in self._members():
            with offering({k: v for k, v in keywords.items() if _takes(member, k)}) as offer:
                results.append(applied(member, x, **offer.keywords))
            used |= offer.used()
            x = results[-1] if is_chain else x
        # Those that a wrapper passed on from an outer container are for that one to judge.
        if unused := answer_offer(keywords, used.__contains__).keys() - used:
            raise TypeError(report(f"no layer of {self.name} takes the keyword {min(unused)!r}"))
        return results


class Sequential(_Container):
    """Chains `layers`, which may also be plain functions.

    Each keyword of a call goes to those layers that take it. It has a `len`, and `model[k]` is a
    layer; a slice is a `Sequential` that shares its layers.
    """

    def __init__(self, layers: Iterable[Any], **options: Any) -> None:
        super().__init__(**options)
        self.layers = [_member(layer) for layer in layers]

    def _members(self) -> Sequence[Callable[..., Any]]:
        return self.layers

    def __len__(self) -> int:
        return len(self.layers)

    def __bool__(self) -> bool:
        return True  # as for any layer, even if it is empty

    def __getitem__(self, position: int | slice) -> Any:
        found = self.layers[position]
        return Sequential(found) if isinstance(found, list) else found

    def __setitem__(self, position: int, layer: Any) -> None:
        self.layers[operator.index(position)] = _member(layer)

    @SubGraph.scope_op_creation
    def __call__(self, x: Any, **keywords: Any) -> Any:
        return [x, *self._results(x, keywords, is_chain=True)][-1]


class Parallel(_Container):
    """Gives one input to each of `branches`, and joins their results; `mode=None` lists them.

    They are joined along the call's `merge_axis`. By default that is the channel axis or, if they
    have none, each result's only feature axis.
    """

    def __init__(
        self, branches: Iterable[Any], mode: str | None = "concat", **options: Any
    ) -> None:
        super().__init__(**options)
        self.branches = [_member(branch) for branch in branches]
        if mode not in ("concat", None):
            raise ValueError(report(f"mode must be 'concat' or None, not {mode!r}"))
        if not self.branches:
            raise ValueError(report("Parallel needs at least one branch"))
        self.mode = mode

    def _members(self) -> Sequence[Callable[..., Any]]:
        return self.branches

    @SubGraph.scope_op_creation
    def __call__(self, x: Any, merge_axis: AxisLike | None = None, **keywords: Any) -> Any:
        results = self._results(x, keywords)
        if self.mode is None:
            return results
        first = results[0]
        if merge_axis is None:
            merge_axis = keywords.get("channel_axes", "C")
            features = [result.axes.feature_axes() for result in results]
            if not first.axes & merge_axis and all(len(axes) == 1 for axes in features):
                merge_axis = features[0][0]
                check_summed(self.name, [merge_axis], alternative="name it as merge_axis=")
                results = [with_feature_axis(result, features[0][0]) for result in results]
        return ng.concat_along_axis(results, own_axis(self.name, first, merge_axis))


def with_feature_axis(x: ng.Op, like: ng.Axis) -> ng.Op:
    """`x`, with its only feature axis renamed to `like`. The length stays."""
    (own,) = x.axes.feature_axes()
    return x if own == like else ng.cast_role(x, [like if a == own else a for a in x.axes])


class ResidualModule(_Container):
    """Adds the results of `main_path` and `side_path`, which by default is the input itself.

    The two must have the same axes, except that an unnamed axis, such as `nout` makes, stands for
    the other result's spare one.
    """

    def __init__(self, main_path: Any, side_path: Any = None, **options: Any) -> None:
        super().__init__(**options)
        self.main_path = _member(main_path)
        self.side_path = None if side_path is None else _member(side_path)

    def _members(self) -> Sequence[Callable[..., Any]]:
        return self.main_path, self.side_path or Identity()

    @SubGraph.scope_op_creation
    def __call__(self, x: ng.Op, **keywords: Any) -> ng.Op:
        main, side = self._results(x, keywords)
        ours, theirs = main.axes - side.axes, side.axes - main.axes
        if len(ours) == len(theirs) == 1 and not (ours[0].is_named and theirs[0].is_named):
            old, new = (theirs[0], ours[0]) if ours[0].is_named else (ours[0], theirs[0])
            main, side = (
                ng.cast_axes(y, [new if axis == old else axis for axis in y.axes])
                for y in (main, side)
            )
        elif ours or theirs:
            problem = "the two paths must give the same axes"
            remedy = "Give the last layer axes=, or add a side_path that maps one onto the other."
            raise axes_error(self.name, problem, [main, side], remedy, error=ng.UnmatchedAxesError)
        return main + side


class Activation(Layer):
    """Applies `transform`, an activation or any function from op to op; None does nothing."""

    def __init__(self, transform: Transform | None, **options: Any) -> None:
        super().__init__(**options)
        self.transform = as_transform("transform", transform, Identity())

    @SubGraph.scope_op_creation
    def __call__(self, x: ng.Op) -> ng.Op:
        return applied(self.transform, x)


class Preprocess(Activation):
    """Applies `functor`, a function that prepares a network's input."""

    def __init__(self, functor: Transform, **options: Any) -> None:
        super().__init__(functor, **options)
