"""`draw`: a picture of a graph, as Graphviz source."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

from axgraph import graph
from axgraph.axes import Axis
from axgraph.errors import report
from axgraph.extras import require
from axgraph.graph import Op
from axgraph.graph.names import NameScope, printable
from axgraph.graph.regions import original
from axgraph.support.files import write_whole

Box: TypeAlias = "Op | NameScope"
"""What one node stands for: an op, or a whole scope."""

_STYLE = (
    "graph [fontname=Helvetica fontsize=11 labeljust=l nodesep=0.25 ranksep=0.2"
    ' style="rounded,filled" color="#b9c2cc" fillcolor="#8090a010"]',
    "node [fontname=Helvetica fontsize=11 height=0.3 margin=0.08 shape=box"
    ' style="rounded,filled" color="#55606b" fillcolor=white]',
    'edge [fontname=Helvetica fontsize=9 arrowsize=0.7 color="#55606b" fontcolor="#1f4e79"]',
)
_FILLS = {
    "placeholder": "#cfe8cf",
    "variable": "#ffe2b3",
    "persistent_tensor": "#e4d7f5",
    "constant": "#eeeeee",
}
_SCOPE_FILL = "#d3e3f5"


class Drawing(str):
    """Graphviz source, which a notebook shows as a picture if Graphviz is installed."""

    __slots__ = ()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the source (".dot", ".gv"), or a picture such as ".svg", ".png" or ".pdf"."""
        kind = Path(path).suffix.lower().removeprefix(".")
        write_whole(path, self.encode() if kind in ("dot", "gv") else self._rendered(kind))

    def _rendered(self, kind: str) -> bytes:
        graphviz = require("graphviz", "plot", "a picture of a graph")
        if kind not in graphviz.FORMATS:
            remedy = "End the file's name in .svg, .png, .pdf or .dot."
            raise ValueError(report(f"Graphviz has no format {kind!r}", remedy=remedy))
        try:
            return graphviz.pipe("dot", kind, self.encode())
        except graphviz.ExecutableNotFound:
            remedy = "Install Graphviz (apt, brew or conda install graphviz), or save a .dot file."
            raise FileNotFoundError(f"the program 'dot' is not on the PATH. {remedy}") from None

    def _repr_svg_(self) -> str | None:
        try:
            return self._rendered("svg").decode()
        except (ImportError, FileNotFoundError):
            return None  # so the notebook shows the source


def draw(ops: Op | Iterable[Op] | Mapping[Any, Op], *, depth: int | None = None) -> Drawing:
    """The graph behind `ops` as Graphviz source: axes on the edges, and layers as clusters.

    Scopes, such as layers, that are nested `depth` deep are shown as one box each, so `depth=1`
    hides the inside of the outermost. Ops that only rename or reorder axes are left out. A dashed
    edge is a write, or a value that a scan carries into its next step.
    """
    if depth is not None and not (isinstance(depth, Integral) and depth >= 1):
        raise ValueError(report(f"depth must be a whole number from 1 up, not {depth!r}"))
    roots = (ops if isinstance(ops, graph.ComputationOp) else graph.ComputationOp(ops)).args
    picture = _Picture(roots, depth)
    lines = [*_STYLE, *picture.clusters(), *picture.edges()]
    return Drawing("\n".join(["digraph {", *(f"  {line}" for line in lines), "}", ""]))


@dataclass
class _Cluster:
    nodes: list[str] = field(default_factory=list)
    inner: dict[NameScope, _Cluster] = field(default_factory=dict)


class _Picture:
    def __init__(self, roots: Iterable[Op], depth: int | None) -> None:
        self._roots, self._depth = dict.fromkeys(roots), depth
        ops = graph.ordered(self._roots, _operands)
        self._source: dict[Op, Op] = {}  # for an op that is left out, the one that stands in
        for op in ops:
            if _only_forwards(op) and op not in self._roots:
                (source,) = _operands(op)[-1:]
                self._source[op] = self._source.get(source, source)
        self._links = list(dict.fromkeys(link for op in ops for link in self._links_of(op)))
        self._ids: dict[Box, str] = {}
        linked = [self._shown(op) for link in self._links for op in link[:2]]
        for op in (*linked, *self._roots):
            if not self._is_inline(op):
                self._ids.setdefault(self._box(op), f"n{len(self._ids)}")

    def _shown(self, op: Op) -> Op:
        return self._source.get(op, op)

    def _is_inline(self, op: Op) -> bool:
        """Whether `op` is a number, which is written into the ops that use it."""
        return isinstance(op, graph.Constant) and not op.value.ndim and op not in self._roots

    def _box(self, op: Op) -> Box:
        scopes = _path(op.scope)
        return op if self._depth is None or len(scopes) < self._depth else scopes[self._depth - 1]

    def _links_of(self, op: Op) -> Iterator[tuple[Op, Op, bool]]:
        """The edges that `op` accounts for: from where, to where, and whether dashed."""
        if isinstance(op, graph.Assign):
            yield from [(op.value, op, False), (op, op.storage, True)]
        elif isinstance(op, graph.Scan):
            for outer, inner in zip(op.args, (*op.carries, *op.elements), strict=False):
                yield outer, inner, False
            for update, carry in zip(op.updates, op.carries, strict=True):
                yield update, carry, True
        elif isinstance(op, graph.Final):
            yield op.scan.updates[op.position], op, False
        elif isinstance(op, graph.Stacked):
            yield op.inner, op, False
        elif op not in self._source:
            yield from ((arg, op, False) for arg in _operands(op))

    def clusters(self) -> Iterator[str]:
        top = _Cluster()
        for box, name in self._ids.items():
            cluster = top
            for scope in _path(box.scope if isinstance(box, Op) else box.parent):
                cluster = cluster.inner.setdefault(scope, _Cluster())
            cluster.nodes.append(f"{name} [{self._looks(box)}]")
        return _nested(top, "cluster")

    def _looks(self, box: Box) -> str:
        if isinstance(box, NameScope):
            return f'label={_quoted(_last_part(box))} fillcolor="{_SCOPE_FILL}"'
        rows = [box.kind] if box.given_name is None else [_own_name(box)]
        if box.given_name is not None and not isinstance(box, graph.Storage):
            rows.append(box.kind)
        numbers: list[Any] = [*filter(self._is_inline, map(self._shown, _operands(box)))]
        if numbers:
            rows[-1] += f" ({', '.join(f'{float(op.value):g}' for op in numbers)})"
        tooltip = _quoted(f"{box.kind}, {box.dtype}, at {box.location}")
        outline = " penwidth=2" if box in self._roots else ""
        fill = _FILLS.get(box.kind, "white")
        return f'label={_quoted(*rows)} tooltip={tooltip} fillcolor="{fill}"{outline}'

    def edges(self) -> Iterable[str]:
        lines = []
        for start, end, dashed in self._links:
            tail, head = (self._ids.get(self._box(self._shown(op))) for op in (start, end))
            if tail and head and tail != head and not self._is_inline(self._shown(start)):
                label = ", ".join(map(_axis_text, start.axes))
                style = " style=dashed constraint=false" if dashed else ""
                lines.append(f"{tail} -> {head} [label={_quoted(label and ' ' + label)}{style}]")
        return dict.fromkeys(lines)


def _operands(op: Op) -> Sequence[Op]:
    """What a reader takes `op` to come from: a scan's step too, but not a softmax's workings."""
    if isinstance(op, graph.CustomGradient):
        return op.inputs
    if isinstance(op, graph.Recomputed | graph.Barrier):
        return op.args[:1]
    if isinstance(op, graph.Parameter) and op.is_copy:
        return (original(op),)
    if isinstance(op, graph.Scan):
        return (*op.args, *op.updates)
    return (op.scan, op.inner) if isinstance(op, graph.Stacked) else op.args


def _only_forwards(op: Op) -> bool:
    if isinstance(op, graph.Parameter):
        return op.is_copy
    forwarding = graph.Read, graph.Rename, graph.Broadcast, graph.Recomputed, graph.Barrier
    return op.given_name is None and isinstance(op, forwarding)


def _nested(cluster: _Cluster, name: str) -> Iterator[str]:
    yield from cluster.nodes
    for k, (scope, inner) in enumerate(cluster.inner.items()):
        yield f"subgraph {name}_{k} {{"
        yield f"  label={_quoted(_last_part(scope))}"
        yield from (f"  {line}" for line in _nested(inner, f"{name}_{k}"))
        yield "}"


def _path(scope: NameScope | None) -> list[NameScope]:
    """The scopes from the outermost to `scope`."""
    return [] if scope is None else [*_path(scope.parent), scope]


def _last_part(scope: NameScope) -> str:
    return scope.name.removeprefix(f"{scope.parent.name}/" if scope.parent else "")


def _own_name(op: Op) -> str:
    return str(op.given_name).removeprefix(f"{op.scope.given_name}/" if op.scope else "")


def _axis_text(axis: Axis) -> str:
    if axis.length is None:
        return axis.label if axis.is_named else "?"
    return f"{axis.label}={axis.length}" if axis.is_named else str(axis.length)


def _quoted(*rows: str) -> str:
    """A Graphviz string that shows each row as it is, whatever characters it has."""
    escaped = (
        printable(row).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        for row in rows
    )
    return '"' + "\\n".join(escaped) + '"'
