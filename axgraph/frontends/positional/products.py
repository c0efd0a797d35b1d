"""Matrix products and Einstein sums."""

from __future__ import annotations

import re
from collections import Counter

import axgraph as ng
from axgraph import Axes, Axis, Op
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.tensors import (
    axis_at,
    common_shape,
    fitted,
    new_axes,
    new_axis,
    shape_of,
    size_of,
)


def matmul(a: Op, b: Op) -> Op:
    batch = new_axes(common_shape(shape_of(a)[:-2], shape_of(b)[:-2]))
    rows = new_axes(shape_of(a)[-2:-1])
    columns = new_axes(shape_of(b)[-1:] if len(b.axes) > 1 else [])
    left, right = size_of(axis_at(a, -1)), size_of(axis_at(b, -1 - len(columns)))
    if left != right and 1 in (left, right):
        raise ValueError(f"the shapes {shape_of(a)} and {shape_of(b)} cannot be multiplied")
    inner = new_axis(left)
    product = ng.dot(fitted(a, batch + rows + inner), fitted(b, batch + inner + columns), inner)
    return ng.broadcast(product, batch + rows + columns)


def _labels(term: str, rank: int) -> list[str]:
    """A label for each dimension. Those of an ellipsis are negative numbers, as text."""
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term):
        raise ValueError(f"{term!r} is not a term of an equation")
    before, dots, after = term.partition("...")
    covered = rank - len(before) - len(after) if dots else 0
    return [*before, *map(str, range(-covered, 0)), *after]


def _labelled(x: Op, labels: list[str], axes: dict[str, Axis]) -> Op:
    """`x` on its labels' axes, and along the diagonal where a label is repeated."""
    own = [
        axes[name].alias() if name in labels[:k] else axes[name] for k, name in enumerate(labels)
    ]
    x = fitted(x, own)
    for axis, name in zip(own, labels, strict=True):
        if axis != axes[name] and axis in x.axes:
            x = ng.take(x, ng.arange(axes[name]), axis)
    return ng.broadcast(x, x.axes | list(dict.fromkeys(axes[name] for name in labels)))


def einsum(*operands: Op, equation: str) -> Op:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_labels(t, len(x.axes)) for t, x in zip(left.split(","), operands, strict=True)]
    sizes: dict[str, Size] = {}
    for term, x in zip(terms, operands, strict=True):
        for name, size in zip(term, shape_of(x), strict=True):
            (sizes[name],) = common_shape([sizes.get(name, 1)], [size])
    axes = {name: new_axis(size) for name, size in sizes.items()}
    if not arrow:
        counts = Counter(name for term in terms for name in term if name.isalpha())
        right = "..." + "".join(sorted(name for name, count in counts.items() if count == 1))
    rank = len(right.replace("...", "")) + sum(not name.isalpha() for name in axes)
    result = Axes([axes[name] for name in _labels(right, rank)])

    y, *factors = (_labelled(x, term, axes) for x, term in zip(operands, terms, strict=True))
    for k, factor in enumerate(factors):
        needed = [*result, *(axis for later in factors[k + 1 :] for axis in later.axes)]
        y = ng.dot(y, factor, (y.axes & factor.axes) - Axes(dict.fromkeys(needed).keys()))
    return ng.cast(ng.sum(y, out_axes=result), operands[0].dtype)
