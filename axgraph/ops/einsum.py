"""`einsum`: a product whose operands' axes are labelled by position."""

from __future__ import annotations

import functools

import numpy as np

from axgraph.axes import Axes, Axis
from axgraph.errors import report
from axgraph.graph import Op
from axgraph.graph.matching import axes_error
from axgraph.ops.arranging import diagonal
from axgraph.ops.conversion import Operand, as_op
from axgraph.ops.products import dot
from axgraph.ops.reductions import accumulating, reduced
from axgraph.ops.shape import permuted, relabelled

_FED = 1000  # what a length that is not yet known is taken to be
_EXAMPLE = 'Write labels with spaces between them, as in "i j, j k -> i k".'
_MOST_LABELS = 52  # that NumPy can plan with


def einsum(formula: str, *operands: Operand) -> Op:
    """The sum of products that `formula` describes, as in `"i j, j k, l k -> i l"`.

    Each operand's axes are labelled by position. Those that a leading `...` stands for keep their
    names, are not summed, and come first in the result, whose other axes have their labels as
    names. The operands are multiplied two at a time, in an order that takes little arithmetic.
    """
    if not isinstance(formula, str) or formula.count("->") != 1:
        raise ValueError(report(f"einsum: {formula!r} must have one '->'", remedy=_EXAMPLE))
    given, wanted = formula.split("->")
    if len(terms := given.split(",")) != len(operands):
        problem = f"einsum: {formula!r} labels {len(terms)} operands, but there are {len(operands)}"
        raise ValueError(report(problem))
    labelled = [_labelled(as_op(x), term) for x, term in zip(operands, terms, strict=True)]
    factors = [x for x, _ in labelled]
    carried = functools.reduce(Axes.__or__, (own for _, own in labelled))
    labels = {label for term in terms for label in _labels(term)}
    for label in labels & set(carried.names):
        problem = f"the label {label!r} is also the name of an axis that ... stands for"
        raise axes_error("einsum", problem, factors, "Choose another label.")
    kept = _labels(wanted)
    if not labels.issuperset(kept) or len(set(kept)) < len(kept):
        problem = f"einsum: each label in {wanted.strip()!r} must be an operand's, and come once"
        raise ValueError(report(problem, remedy=_EXAMPLE))
    every = functools.reduce(Axes.__or__, (x.axes for x in factors))
    return _product(factors, carried + [every.get_by_names(label) for label in kept])


def _labels(term: str) -> list[str]:
    labels = term.strip().removeprefix("...").split()
    if any("..." in label for label in labels):
        raise ValueError(report(f"einsum: in {term.strip()!r}, ... must come first"))
    return labels


def _labelled(x: Op, term: str) -> tuple[Op, Axes]:
    """`x` with the labels as its axes' names, and the axes that keep their own."""
    labels = _labels(term)
    count = len(x.axes) - len(labels)
    if count < 0 or (count and not term.strip().startswith("...")):
        problem = f"{term.strip()!r} has {len(labels)} labels, for {len(x.axes)} axes"
        raise axes_error("einsum", problem, [x], _EXAMPLE)
    carried, apart = x.axes[:count], [axis.alias() for axis in x.axes[count:]]
    if clashing := set(labels) & set(carried.names):
        problem = f"the label {clashing.pop()!r} is also the name of an axis that ... stands for"
        raise axes_error("einsum", problem, [x], "Choose another label.")
    original, x, first = x, relabelled("einsum", x, carried + apart), dict[str, Axis]()
    for label, axis in zip(labels, apart, strict=True):
        if first.setdefault(label, axis) is not axis:
            lengths = first[label].length, axis.length
            if None not in lengths and lengths[0] != lengths[1]:
                problem = f"the label {label!r} is on axes of two lengths, {lengths}"
                raise axes_error("einsum", problem, [original], "Give them two labels.")
            x = diagonal(
                relabelled("einsum", x, _alike(x, axis, first[label])), [first[label], axis]
            )
    x = permuted(x, Axes([x.axes[x.axes.index(axis)] for axis in (*carried, *first.values())]))
    return relabelled("einsum", x, [*carried, *first]), carried


def _alike(x: Op, axis: Axis, other: Axis) -> list[Axis]:
    """The axes of `x`, with `axis` held to the `other`'s length."""
    return [axis.with_extent(other.extent) if own == axis else own for own in x.axes]


def _product(factors: list[Op], axes: Axes) -> Op:
    for positions in _order(factors, axes):
        chosen = [factors.pop(k) for k in sorted(positions, reverse=True)][::-1]
        while True:
            x, y, rest = chosen[0], chosen[1:2], chosen[2:]
            needed = functools.reduce(Axes.__or__, (z.axes for z in (*factors, *rest)), axes)
            if not y:
                factors.append(_summed(x, needed))
                break
            left, right = _summed(x, needed | y[0].axes), _summed(y[0], needed | x.axes)
            chosen = [dot(left, right, over=(left.axes & right.axes) - needed), *rest]
    (result,) = factors
    return permuted(result, Axes([result.axes[result.axes.index(axis)] for axis in axes]))


def _summed(x: Op, needed: Axes) -> Op:
    return reduced("add", accumulating(x), x.axes & needed) if x.axes - needed else x


def _order(factors: list[Op], axes: Axes) -> list[tuple[int, ...]]:
    """The positions of the factors that each step takes. Its product goes to the end."""
    every = functools.reduce(Axes.__or__, (x.axes for x in factors))
    if len(factors) < 3 or len(every) > _MOST_LABELS:
        return [tuple(range(len(factors)))]
    lengths = [max(axis.length or _FED, 2) for axis in every]
    arguments: list = []
    for x in factors:
        numbers = [every.index(axis) for axis in x.axes]
        arguments += [np.broadcast_to(False, [lengths[k] for k in numbers]), numbers]
    search = "optimal" if len(factors) <= 5 else "greedy", 2**62
    return np.einsum_path(*arguments, [every.index(axis) for axis in axes], optimize=search)[0][1:]
