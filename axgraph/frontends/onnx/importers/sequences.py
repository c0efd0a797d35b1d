"""Sequences of tensors, whose lengths and positions are known at import, and optional values."""

from __future__ import annotations

from typing import Any

import axgraph as ng
from axgraph import Axis, Op
from axgraph.frontends.onnx.importers.shapes import pieces
from axgraph.frontends.onnx.reading import known
from axgraph.frontends.onnx.reading.registry import importer
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import axis_at, joined, size_of
from axgraph.graph.dtypes import BOOL


@importer("SequenceConstruct")
def construct(*tensors: Op) -> list[Op]:
    return list(tensors)


@importer("SequenceEmpty")
def empty(*, dtype: int = 1) -> list[Op]:
    return []


@importer("SequenceLength")
def length(sequence: list[Op]) -> Op:
    return known.from_sizes(len(sequence))


@importer("SequenceAt")
def at(sequence: list[Op], position: Op) -> Op:
    return sequence[known.integer(position)]


@importer("SequenceInsert")
def insert(sequence: list[Op], tensor: Op, position: Op | None = None) -> list[Op]:
    k = len(sequence) if position is None else known.integer(position)
    return [*sequence[:k], tensor, *sequence[k:]]


@importer("SequenceErase")
def erase(sequence: list[Op], position: Op | None = None) -> list[Op]:
    rest = sequence.copy()
    del rest[-1 if position is None else known.integer(position)]
    return rest


@importer("SplitToSequence")
def split(x: Op, split: Op | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Op]:
    if split is not None and split.axes:
        return list(pieces(x, axis, known.sizes(split)))
    along = axis_at(x, axis)
    each = 1 if split is None else known.integer(split)
    starts = range(0, dims.fixed(size_of(along)), each)
    return [x[{along: slice(k, k + each) if keepdims or split is not None else k}] for k in starts]


@importer("ConcatFromSequence")
def concat(sequence: list[Op], *, axis: int, new_axis: int = 0) -> Op:
    return joined([ng.expand_dims(x, Axis(1), axis) if new_axis else x for x in sequence], axis)


@importer("OptionalHasElement")
def has_element(value: Any = None) -> Op:
    return ng.constant(value is not None, dtype=BOOL)


@importer("OptionalGetElement")
def element(value: Any) -> Any:
    return value
