"""From the length of an axis to an expression in the lengths that are fed.

A formula that only adds and multiplies is simply applied to `Dim`s. One that branches has a twin
here, which says the same without branching, and without the checks.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from axgraph.errors import AxisIndexError, report
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import ENDLESS, Size
from axgraph.ir import symbolic
from axgraph.lengths import Length, operands_first
from axgraph.ops.arranging import resized_length, roll_start, split_start
from axgraph.ops.convolution import Spread
from axgraph.ops.ordering import counted
from axgraph.ops.shape import exact_quotient
from axgraph.ops.slicing import continued_length, position_within, slice_length, slice_start
from axgraph.ops.windows import Sliding


def expression(length: Length, given: Mapping[Length, Size] | None = None) -> Size:
    """`length` in terms of free lengths, apart from those whose expressions are `given`."""
    if length.value is not None:
        return length.value
    found = dict(given or {})
    for part in operands_first([length], skip=found.__contains__):
        if part.value is not None:
            found[part] = part.value
        elif part.formula is None:
            found[part] = dims.of(part)
        else:
            try:
                found[part] = _twin(part.formula)(*(found[x] for x in part.operands))
            except TypeError:
                found[part] = dims.of(part)
    return found[length]


def checked_start(start: int, end: int, count: int, length: int) -> int:
    if end > length and count > 0:
        raise AxisIndexError(report(f"position {end - 1} is outside a dimension of {length}"))
    return start


def _twin(formula: Any) -> Callable[..., Size]:
    if isinstance(formula, partial) and formula.func in _TWINS:
        return partial(_TWINS[formula.func], *formula.args)
    if getattr(formula, "__func__", None) in _TWINS:
        return partial(_TWINS[formula.__func__], formula.__self__)
    return _TWINS.get(formula, formula)


def _sliced(entry: slice, length: Size) -> tuple[Size, Size]:
    step = 1 if entry.step is None else int(entry.step)
    begin, end = (0, ENDLESS) if step > 0 else (ENDLESS, -ENDLESS)
    start = begin if entry.start is None else int(entry.start)
    return dims.sliced(length, start, end if entry.stop is None else int(entry.stop), step)


def _covered(sliding: Sliding, places: Size, size: Size) -> Size:
    return (places - 1) * sliding.stride + sliding.dilation * (size - 1) + 1


def widths(sliding: Sliding, length: Size, size: Size) -> tuple[Size, Size]:
    """`Sliding.widths` for sizes."""
    if sliding.padding != "same":
        return sliding.widths(0, size)  # type: ignore[arg-type]
    total = dims.larger(_covered(sliding, -(-length // sliding.stride), size) - length, 0)
    return total // 2, total - total // 2


def _places(sliding: Sliding, length: Size, size: Size) -> Size:
    before, after = widths(sliding, length, size)
    spare = before + length + after - _covered(sliding, 1, size)
    if not sliding.ceil_mode:
        return spare // sliding.stride + 1
    count = -(-spare // sliding.stride)
    return count + dims.less(count * sliding.stride, before + length)


def _width_after(sliding: Sliding, length: Size, size: Size) -> Size:
    before, after = widths(sliding, length, size)
    if not sliding.ceil_mode:
        return after
    covered = _covered(sliding, _places(sliding, length, size), size)
    return dims.larger(after, covered - before - length)


def _spread_start(spread: Spread, places: Size, size: Size) -> Size:
    return widths(spread.sliding, places * spread.sliding.stride, size)[0]


def _spread_length(spread: Spread, places: Size, size: Size) -> Size:
    sliding = spread.sliding
    if sliding.padding == "same":
        return places * sliding.stride + spread.extra
    return _covered(sliding, places, size) - sum(widths(sliding, 0, size)) + spread.extra


def _spread_full(spread: Spread, places: Size, size: Size) -> Size:
    end = _spread_start(spread, places, size) + _spread_length(spread, places, size)
    return dims.larger(end, _covered(spread.sliding, places, size))


_TWINS: dict[Any, Callable[..., Size]] = {
    position_within: lambda axis, position, length: position + length * (position < 0),
    checked_start: lambda start, *_: start,
    slice_start: lambda entry, length: _sliced(entry, length)[0],
    slice_length: lambda entry, length: _sliced(entry, length)[1],
    exact_quotient: lambda what, above, *n: dims.product(n[:above]) // dims.product(n[above:]),
    roll_start: lambda shift, n: -shift - -shift // dims.larger(n, 1) * dims.larger(n, 1),
    split_start: lambda axis, lengths, position, length: position,
    resized_length: lambda axis, length, wanted: length,
    continued_length: lambda what, axis, *parts: sum(parts),
    counted: lambda what, axis, length, wanted: wanted,
    symbolic.smaller: dims.smaller,
    Sliding.width_before: lambda sliding, length, size: widths(sliding, length, size)[0],
    Sliding.width_after: _width_after,
    Sliding.places: _places,
    Spread.start: _spread_start,
    Spread.length: _spread_length,
    Spread.full: _spread_full,
}
