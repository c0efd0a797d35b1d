"""`summary`: a model's layers, axes and parameter counts, as a table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import axgraph as ng
from axgraph.errors import report
from axgraph.nn.imported import Imported
from axgraph.nn.linear import Finishing
from axgraph.nn.subgraph import SubGraph

Row = tuple[str, str, str]


def summary(model: SubGraph | ng.Op) -> str:
    """A table of a layer's inner layers and their variables, with axes and parameter counts.

    A layer's row shows the result of its first call. The total counts a shared variable once.
    An imported model's variables are grouped by their dotted names, which are its submodules'.
    Given an op, such as a cost, the table lists the variables that it depends on.
    """
    model = getattr(model, "__wrapped__", model)  # as `ng.recompute` gives it
    if isinstance(model, ng.Op):
        variables = list(model.variables())
        rows = [_variable_row(op.name, op, 0) for op in variables]
    elif not isinstance(model, SubGraph):
        raise ValueError(report(f"summary: expected a layer or an op, not {model!r}"))
    elif not model._calls and not isinstance(model, Imported):
        problem = f"summary: the layer {model.name!r} has no weights yet"
        raise ValueError(report(problem, remedy="Call it on an input first."))
    elif model._calls and not model._current_calls():
        problem = f"summary: the layer {model.name!r} has been changed since it was called"
        raise ValueError(report(problem, remedy="Call it on an input again."))
    else:
        variables = list(model.variables.values())
        rows = list(_layer_rows(model, 0, set()))
    head, foot = ("Name", "Axes", "Parameters"), ("Total", "", _count(variables))
    widths = [max(map(len, column)) for column in zip(head, foot, *rows, strict=True)]
    rule = tuple("-" * width for width in widths)
    return "\n".join(
        f"{name:<{widths[0]}}  {axes:<{widths[1]}}  {size:>{widths[2]}}".rstrip()
        for name, axes, size in (head, rule, *rows, rule, foot)
    )


def _layer_rows(layer: SubGraph, depth: int, shown: set[SubGraph]) -> Iterator[Row]:
    first = next(iter(layer._calls_in_force()), None)
    name = _indented(layer.name.rpartition("/")[2], depth)
    axes = ", ".join(_axes(result.axes) for result in first.results) if first else ""
    if layer in shown:
        yield name, axes, "shared"
        return
    shown.add(layer)
    variables = layer.variables
    yield name, axes, _count(variables.values()) if variables else ""
    if first is None or isinstance(layer, Imported):
        yield from _grouped_rows(variables, depth + 1)
        return
    inner = [] if isinstance(layer, Finishing) else [callee for callee, _ in first.callees]
    theirs = {op for callee in inner for op in callee.variables.values()}
    for key, op in variables.items():
        if op not in theirs:
            yield _variable_row(key, op, depth + 1)
    for callee in inner:
        yield from _layer_rows(callee, depth + 1, shown)


def _grouped_rows(variables: dict[str, ng.Op], depth: int) -> Iterator[Row]:
    """Names that begin alike, up to a dot, come under one row."""
    groups: dict[str, dict[str, ng.Op]] = {}
    for name, op in variables.items():
        head, dot, rest = name.partition(".")
        groups.setdefault(head + dot, {})[rest] = op
    for head, group in groups.items():
        if len(group) == 1:
            ((rest, op),) = group.items()
            yield _variable_row(head + rest, op, depth)
        else:
            yield _indented(head[:-1], depth), "", _count(group.values())
            yield from _grouped_rows(group, depth + 1)


def _variable_row(name: str, op: ng.Op, depth: int) -> Row:
    return _indented(name, depth), _axes(op.axes), _count([op])


def _indented(name: str, depth: int) -> str:
    return "  " * depth + _one_line(name)


def _axes(axes: ng.Axes) -> str:
    """Names and lengths. An unnamed axis shows its length alone."""
    parts = [str(axis) if axis.is_named else str(axis).rpartition("=")[2] for axis in axes]
    return _one_line(f"({', '.join(parts)})")


def _one_line(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


def _count(variables: Iterable[ng.Op]) -> str:
    sizes = [op.axes.size for op in variables]
    return "?" if None in sizes else f"{sum(size or 0 for size in sizes):,}"
