"""Short summaries of graphs, programs and arrays, by which ranks find out whether theirs agree."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from axgraph import graph
from axgraph.ir import nodes
from axgraph.ir.program import Program, all_nodes
from axgraph.lowering import Source

_WORDS_IN_A_ROW = 251  # a prime, so that samples of usual sizes do not line up in its columns


def digest(parts: Iterable[Any]) -> int:
    """A number below 2⁶², from arrays' contents and other things' `repr`."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(repr(part.shape).encode())
            hashed.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hashed.update(repr(part).encode())
    return int.from_bytes(hashed.digest()[:8]) >> 2


def checksum(array: np.ndarray) -> int:
    """Far quicker than `digest`, and meant for accidents: other samples, or another order of them.

    It lays the array's words out in rows, and takes the sums of the rows and of the columns.
    """
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    whole = data.size - data.size % (8 * _WORDS_IN_A_ROW)
    rows = data[:whole].view(np.uint64).reshape(-1, _WORDS_IN_A_ROW)
    sums = (rows.sum(0), rows.sum(1)) if whole else ()
    return zlib.crc32(b"".join(x.tobytes() for x in (*sums, data[whole:])))


def outline(source: Source) -> list[tuple[str, graph.Op]]:
    """A line for each op, without what may differ harmlessly: names, initial values and arrays."""
    ops = list(dict.fromkeys([*source.parameters, *graph.all_ops(source.ops)]))
    number = {op: k for k, op in enumerate(ops)}

    def line(op: graph.Op) -> str:
        is_number = isinstance(op, graph.Constant) and op.value.size == 1
        value = f" {op.value.flat[0]}" if isinstance(op, graph.Constant) and is_number else ""
        lengths = [source.lengths.known(axis) for axis in op.axes]
        return f"{op.kind}{value} {op.dtype}{lengths} of {[number.get(arg) for arg in op.args]}"

    return [(line(op), op) for op in ops]


def of_program(program: Program, with_data: bool) -> int:
    """Constants count only `with_data`: hosts may round differently in folding them."""
    order = all_nodes(program.roots)
    number: dict[Any, int] = {node: k for k, node in enumerate(order)}
    parts: list[Any] = [[x.shape for x in program.inputs], [number[x] for x in program.roots]]
    for node in order:
        parts.append(
            (type(node).__name__, node.shape, node.dtype.str, [number[x] for x in node.args])
        )
        for field in node.attributes():
            if isinstance(field, nodes.Body):
                parts.append([number.get(x) for x in (*field.parameters, *field.outputs)])
            elif not isinstance(field, nodes.Slot) and (
                with_data or not isinstance(field, np.ndarray)
            ):
                parts.append(field)
    return digest(parts)
