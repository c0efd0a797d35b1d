"""Functions that reorder, repeat, rename, merge and split axes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

from axgraph.axes import Axes, AxesLike, Axis, AxisLike, listed
from axgraph.errors import AxisError, called_from, report
from axgraph.graph import Broadcast, Op, Rename, Reshape
from axgraph.graph.matching import axes_error, joint_axes, own_axes, own_axis, shared, tied
from axgraph.graph.mixing import first_mixed
from axgraph.graph.op import Tie
from axgraph.graph.roles import check_flags
from axgraph.lengths import Length
from axgraph.ops.conversion import Operand, as_op


def permuted(x: Op, axes: Axes) -> Op:
    """`x` on `axes`, which are known to include its own."""
    return x if x.axes is axes or x.axes == axes else Broadcast(x, axes)


def renamed(x: Op, new: Mapping[Axis, Axis]) -> Op:
    """`x` with some of its axes replaced by others that are known to have their lengths."""
    return Rename(x, Axes([new.get(axis, axis) for axis in x.axes])) if new else x


def axes_with_order(x: Operand, axes: AxesLike) -> Op:
    """`x` with its axes in the order `axes`."""
    x = as_op(x)
    order = own_axes("axes_with_order", x, axes)
    if len(order) != len(x.axes):
        problem = f"the order leaves out {x.axes - order}"
        raise axes_error("axes_with_order", problem, [x], "List every axis of the tensor.")
    return permuted(x, order)


def _named(x: Op, name: str, length: int | None = None) -> Axis:
    """A new axis, with the flags of the one of `x` that has this name, or once had it."""
    for axis in x.axes & name or x.axes:
        if (flags := axis._lineage().get(name)) is not None:
            return Axis(length, name, None, **flags)
    return Axis(length, name)


def _listed_for(x: Op, axes: AxesLike) -> Sequence[Any]:
    """`listed`, with the axes of a dict made by `_named`, since a dict cannot give flags."""
    if isinstance(axes, Mapping):
        return [_named(x, axis.name, axis.length) for axis in Axes(axes)]
    return listed(axes)


def _resolved(what: str, x: Op, axes: AxesLike) -> Axes:
    return Axes([own_axis(what, x, a) if isinstance(a, str) else a for a in _listed_for(x, axes)])


def broadcast(x: Operand, axes: AxesLike) -> Op:
    """`x` on `axes`, which hold all of its own in any order, repeated along the others."""
    x = as_op(x)
    wanted = _resolved("broadcast", x, axes)
    if at := called_from(__name__):
        check_flags("broadcast", [x], at, wanted)
    return broadcast_for("broadcast", x, wanted)


def outer(x: Operand, y: Operand) -> tuple[Op, Op]:
    """Both tensors, broadcast to `x`'s axes and then `y`'s.

    It says that every combination of their axes is meant, as in a table of pairwise distances.
    """
    x, y = as_op(x), as_op(y)
    joint = joint_axes("outer", (x, y))[0]
    axes = Axes([joint[joint.index(axis)] for axis in x.axes | y.axes])
    if at := called_from(__name__):
        check_flags("outer", [x, y], at)
    return broadcast_for("outer", x, axes), broadcast_for("outer", y, axes)


def broadcast_for(what: str, x: Op, axes: Axes) -> Op:
    """`broadcast` on behalf of the function `what`, which errors then name."""
    if missing := x.axes - axes:
        problem = f"the tensor has axes {missing} that are not among {axes}"
        raise axes_error(what, problem, [x], "Reduce those axes first, or rename them.")
    pairs = shared(x.axes, axes)
    ties = tied(what, pairs, [x])
    if x.axes == axes and not ties:
        return x
    known = {own: own for own, _ in pairs if own.length is not None}
    return Broadcast(x, Axes([known.get(axis, axis) for axis in axes]), ties)


def expand_dims(x: Operand, axis: Axis, dim: int) -> Op:
    """`x` repeated along a new `axis` at position `dim`; `x` itself if it has that axis."""
    x = as_op(x)
    return x if axis in x.axes else Broadcast(x, inserted("expand_dims", x, axis, dim))


def inserted(what: str, x: Op, axis: Axis, dim: int) -> Axes:
    """`x`'s axes and `axis`, which ends up at position `dim`; −1 is the last."""
    rank = len(x.axes) + 1
    if not isinstance(dim, Integral) or not -rank <= dim < rank:
        remedy = f"Give a position from 0 to {rank - 1}."
        raise axes_error(what, f"there is no position {dim!r}", [x], remedy)
    return x.axes[: dim % rank] + axis + x.axes[dim % rank :]


def _one_for_each(what: str, x: Op, axes: AxesLike) -> Axes:
    targets = Axes([_named(x, a) if isinstance(a, str) else a for a in _listed_for(x, axes)])
    if len(targets) != len(x.axes):
        problem = f"{len(targets)} axes {targets} were given for a tensor that has {len(x.axes)}"
        raise axes_error(what, problem, [x], "Give one axis for each of the tensor's, in order.")
    return targets


def relabelled(what: str, x: Op, axes: AxesLike) -> Op:
    """`cast_axes` on behalf of the function `what`, which errors then name."""
    pairs = list(zip(x.axes, _one_for_each(what, x, axes), strict=True))
    for old, new in pairs if called_from(__name__) else ():
        if new != old:  # a draw on it, or a renaming back, has no other way to find the old one
            new._stands_for = {**new._stands_for, **old._lineage()}
    result = [
        new.with_extent(old.extent) if new.length is None and not new.is_flattened else new
        for old, new in pairs
    ]
    ties = tied(what, pairs, [x])
    return x if not ties and x.axes == result else Rename(x, Axes(result), what, ties)


def cast_axes(tensor: Operand, axes: AxesLike) -> Op:
    """The same array under `axes`, position by position. Lengths must agree, or be unset."""
    return relabelled("cast_axes", as_op(tensor), axes)


def cast_role(tensor: Operand, axes: AxesLike) -> Op:
    """The same array under the names of `axes`, position by position, with its own lengths."""
    x = as_op(tensor)
    pairs = zip(x.axes, _one_for_each("cast_role", x, axes), strict=True)
    return Rename(x, Axes([new.with_extent(old.extent) for old, new in pairs]), "cast_role")


def rename(tensor: Operand, axes_map: Mapping[Any, AxisLike]) -> Op:
    """The same array with some axes renamed, all at once, by `{old: new}`: names or axes."""
    x = as_op(tensor)
    if not isinstance(axes_map, Mapping):
        remedy = "ng.cast_axes renames by position."
        raise ValueError(report(f"rename: expected {{old: new}}, not {axes_map!r}", remedy=remedy))
    new = {}
    for old, target in zip(own_axes("rename", x, list(axes_map)), axes_map.values(), strict=True):
        if isinstance(target, str):
            new[old] = _named(x, target).with_extent(old.extent)
        else:
            (target,) = Axes([target])
            new[old] = target.with_extent(old.extent) if target.length is None else target
    return relabelled("rename", x, [new.get(axis, axis) for axis in x.axes])


def flatten(x: Operand, axes: AxesLike = None) -> Op:
    """Merge axes in row-major order: by default all of them, into one.

    `axes` may list some of `x`'s axes, which are merged in that order where the first of them
    was. Or it gives the result's axes, as in `[N, (H, W)]`.
    """
    x = as_op(x)
    chosen = x.axes if axes is None else _resolved("flatten", x, axes)
    if chosen.is_sub_set(x.axes):
        rest = [Axes(axis) for axis in x.axes - chosen]
        first = min((x.axes.index(axis) for axis in chosen), default=0)
        groups = [*rest[:first], own_axes("flatten", x, chosen), *rest[first:]]
    else:
        parts = [Axes(axis) if axis in x.axes else axis.axes for axis in chosen]
        if not x.axes.is_equal_set([axis for part in parts for axis in part]):
            return reshaped("flatten", x, chosen)
        groups = [own_axes("flatten", x, part) for part in parts]
    return _merged(x, groups)


def _merged(x: Op, groups: Sequence[Axes]) -> Op:
    """`x` with one axis for each of `groups`, which divide its axes between them."""
    x = permuted(x, Axes([axis for group in groups for axis in group]))
    merged = Axes([group.flatten() for group in groups])
    return x if merged == x.axes else Reshape(x, merged)


def flatten_at(x: Operand, idx: int) -> Op:
    """Merge the axes before position `idx` into one, and the rest into another."""
    x = as_op(x)
    if not isinstance(idx, Integral) or not -len(x.axes) <= idx <= len(x.axes):
        remedy = f"Give a position from 0 to {len(x.axes)}."
        raise axes_error("flatten_at", f"there is no position {idx!r}", [x], remedy)
    return _merged(x, [group for group in (x.axes[:idx], x.axes[idx:]) if group])


def unflatten(x: Operand, axes: AxesLike = None) -> Op:
    """Split each flattened axis into its components, or else reshape onto `axes`."""
    x = as_op(x)
    split = [part for axis in x.axes for part in axis.axes] if axes is None else axes
    return reshaped("unflatten", x, split)


def reshape(x: Operand, axes: AxesLike) -> Op:
    """`x`'s elements, in row-major order, on `axes`. One new axis may leave its length unset."""
    return reshaped("reshape", as_op(x), axes)


def reshaped(what: str, x: Op, axes: AxesLike) -> Op:
    """`reshape` on behalf of the function `what`, which errors then name."""
    targets = _resolved(what, x, axes)
    sources = [part for axis in x.axes for part in (axis, *axis.axes)]
    inherited = {
        new: next((old for old in sources if old == new or old.extent is new.extent), None)
        for new in targets
        if new.length is None
    }
    found = {new: new.with_extent(old.extent) for new, old in inherited.items() if old is not None}
    open_axes = [axis for axis in inherited if axis not in found]
    if len(open_axes) == 1 and not open_axes[0].is_flattened:
        (axis,) = open_axes
        others = [found.get(other, other) for other in targets - axis]
        found[axis] = axis.with_extent(_quotient(what, x.axes, Axes(others)))
    result = Axes([found.get(axis, axis) for axis in targets])
    if None not in (result.size, x.axes.size) and result.size != x.axes.size:
        problem = f"{x.axes.size} elements do not fit the {result.size} of {result}"
        raise axes_error(what, problem, [x], "Give axes of the same total size.")
    if called_from(__name__) and (mixed := first_mixed(x.axes, result)):
        problem = f"from {x.axes} to {result}, the elements along {mixed.label!r} are mixed"
        remedy = (
            "If that is meant, give the new axis another name. If not, "
            "reorder axes with ng.axes_with_order first, and divide one with ng.split_axis."
        )
        raise axes_error(what, problem, [], remedy)
    ties = [Tie(given, made) for given, made in found.items() if given is not made]
    return Reshape(x, result, ties)


def split_axis(x: Operand, axis: AxisLike, new_axes: AxesLike) -> Op:
    """`x` with `axis` divided, row-major, into `new_axes`, which take its place.

    One of them may leave its length unset.
    """
    what, x = "split_axis", as_op(x)
    axis, parts = own_axis(what, x, axis), Axes(_listed_for(x, new_axes))
    unset = [part for part in parts if part.length is None]
    ties = []
    if len(unset) == 1:
        found = unset[0].with_extent(_quotient(what, Axes(axis), parts - unset))
        ties.append(Tie(unset[0], found))
        parts = Axes([found if part is unset[0] else part for part in parts])
    if None not in (axis.length, parts.size) and axis.length != parts.size:
        problem = f"axis {axis} cannot be divided into {parts}"
        raise axes_error(what, problem, [x], "Give axes whose lengths multiply to its length.")
    dim = x.axes.index(axis)
    ties += tied(what, [(axis, parts.flatten())], [x])
    return Reshape(x, x.axes[:dim] + parts + x.axes[dim + 1 :], ties)


def merge_axes(x: Operand, axes: AxesLike, new: AxisLike) -> Op:
    """`x` with `axes` joined, row-major in that order, into `new`: a name or an axis.

    It lies where the first of them did, so this undoes `split_axis`.
    """
    what, x = "merge_axes", as_op(x)
    parts = own_axes(what, x, axes)
    rest, dim = x.axes - parts, min(map(x.axes.index, parts), default=0)
    if isinstance(new, Mapping) and len(new) == 1:
        (new,) = _listed_for(x, new)
    if not isinstance(new, str | Axis):
        raise ValueError(report(f"{what}: new must be a name or an axis, not {new!r}"))
    if (axis := _named(x, new) if isinstance(new, str) else new) in rest:
        raise axes_error(what, f"the axis {axis.label!r} is there already", [x], "Give a new one.")
    flat = parts.flatten(force=True)
    merged = Reshape(permuted(x, rest[:dim] + parts + rest[dim:]), rest[:dim] + flat + rest[dim:])
    axis = axis.with_extent(flat.extent) if isinstance(new, str) else axis
    return relabelled(what, merged, rest[:dim] + axis + rest[dim:])


def _quotient(what: str, whole: Axes, others: Axes) -> Length:
    """The length that makes `others` as large as `whole`. Lengths common to both cancel."""
    above, below = [axis.extent for axis in whole], []
    for axis in others:
        if axis.extent in above:
            above.remove(axis.extent)
        else:
            below.append(axis.extent)
    return Length.derive(partial(exact_quotient, what, len(above)), *above, *below)


def exact_quotient(what: str, above: int, *lengths: int) -> int:
    """The product of the first `above` lengths, over that of the rest."""
    total, divisor = math.prod(lengths[:above]), math.prod(lengths[above:])
    if divisor == 0 or total % divisor:
        problem = f"{what}: {total} elements cannot be divided into groups of {divisor}"
        raise AxisError(report(problem, remedy="Give axes of the same total size."))
    return total // divisor
