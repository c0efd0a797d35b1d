"""Errors for axes whose role, as the batch or the recurrent axis, is in doubt."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from axgraph.axes import Axis
from axgraph.errors import AxisError, Location, report
from axgraph.graph.matching import axes_error
from axgraph.graph.op import Op

_SUGGESTED = {
    **dict.fromkeys(("batch", "batches", "batch_size", "sample", "samples"), "batch"),
    **dict.fromkeys(("time", "times", "timestep", "seq", "seq_len", "sequence"), "recurrent"),
}
_CONVENTIONAL = {"batch": "N", "recurrent": "REC"}


def apparent_role(axis: Axis) -> str | None:
    """The flag that the axis's name suggests."""
    return _SUGGESTED.get(axis.name.lower())


def check_features(
    what: str,
    axes: Iterable[Axis],
    flags: Collection[str] = ("batch", "recurrent"),
    alternative: str = "",
) -> None:
    """Raise if `what` takes one of `axes` for a feature though its name suggests one of `flags`.

    `flags` are those that would change the result. `alternative` is a further way to say what is
    meant, such as "name the axes with over=".
    """
    for axis in axes:
        flag = apparent_role(axis)
        if flag is None or flag not in flags or axis._has_flags or axis.is_batch:
            continue
        remedy = (
            f"Name it {_CONVENTIONAL[flag]!r}, or make it with make_axis(..., {flag}=True); "
            f"if it is a feature, give {flag}=False{f' or {alternative}' if alternative else ''}."
        )
        problem = f"{what}: axis {axis.label!r} is treated as a feature, not as the {flag} axis"
        raise AxisError(report(problem, remedy=remedy))


def check_flags(
    what: str,
    operands: Sequence[Op],
    at: Location,
    listed: Iterable[Axis] = (),
    consumed: Collection[Axis] = (),
) -> None:
    """Raise if two operands, or one and the `listed` axes, disagree on an axis's role.

    The result lacks the `consumed` axes, so their roles do not matter.
    """
    first: dict[tuple[str, int], tuple[Axis, Op | None]]
    first = {(axis._name, axis.dual_level): (axis, None) for axis in listed}
    for y in operands:
        for theirs in y.axes:
            ours, x = first.setdefault((theirs._name, theirs.dual_level), (theirs, y))
            if ours is theirs or not (ours._has_flags or theirs._has_flags) or ours in consumed:
                continue
            if (ours.is_batch, ours.is_recurrent) != (theirs.is_batch, theirs.is_recurrent):
                flag = "batch" if ours.is_batch != theirs.is_batch else "recurrent"
                problem = f"axis {ours.label!r} is the {flag} axis in one operand only"
                remedy = "Use one Axis for both, or make both with the same flags."
                raise axes_error(what, problem, [y] if x is None else [x, y], remedy, at)


SHADOW = "~"


def is_shadow_axis(axis: Axis) -> bool:
    """Whether `axis` came from `make_shadow_axis`."""
    return axis.name.endswith(SHADOW)
