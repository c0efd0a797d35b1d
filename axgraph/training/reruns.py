"""Forgetting the models and optimizers that a second run of a notebook's cell has replaced.

A transformer holds every tensor that it has met. One is *replaced* if a later computation has
another of its name, from one of the same lines, in its stead; and an optimizer's state is if a
later optimizer trains its variables. A loop that builds an ensemble looks just the same, so the
transformer merely lets go of them for a moment, and forgets those that nothing else holds.
One that is still held is *outdated* if its very statement ran again, which no loop does. It is
saved, but a load can do without it.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from axgraph.graph import ComputationOp, Storage, ordered
from axgraph.training.kept_state import KeptState
from axgraph.training.shapes import is_of_optimizer
from axgraph.training.traits import grouped, lines_of, origins_of
from axgraph.transformers import Transformer

_GRAPHS = "_graphs_that_it_keeps"
"""An attribute through which a replaced tensor that is still held keeps all of its model."""


class _Use(NamedTuple):
    """A graph, its stored `tensors`, and those of them that are `new`: in no earlier graph."""

    graph: ComputationOp
    tensors: set[Storage]
    new: list[Storage]


def forget_replaced(transformer: Transformer) -> None:
    """Call it with the transformer's lock, and with no reference of your own to its tensors."""
    if getattr(transformer, "rank_count", 1) > 1:  # the ranks might hold different things
        return
    kept = transformer._starts if isinstance(transformer._starts, KeptState) else None
    tables: list[dict[Storage, Any]] = [transformer._stored, kept.variables if kept else {}]
    held = [WeakKeyDictionary(table) for table in tables]
    graphs, loaded = list(map(ref, transformer._graphs)), len(tables[1])
    seen = WeakKeyDictionary(dict.fromkeys(transformer._in_graphs))
    try:
        if _let_go(transformer, tables):
            gc.collect()
            gc.collect()  # for what the first one's finalizers let go of, such as native code's
    finally:
        for table, survivors in zip(tables, held, strict=True):
            table.update(survivors)
        transformer._graphs = [graph for weak in graphs if (graph := weak()) is not None]
        transformer._storage_in = {slot: op for op, slot in transformer._stored.items()}
        transformer._in_graphs = set(seen)
        for op in transformer._stored:
            vars(op).pop(_GRAPHS, None)
        if len(tables[1]) < loaded:  # the state that a file left for a model that is gone
            transformer._starts = None


def outdated(transformer: Transformer) -> set[Storage]:
    """Those tensors, with all else that only their computations use."""
    uses = list(_uses(transformer))

    def statements(op: Storage) -> set[tuple[str, str, int]]:
        return {(op.given_name or op.kind, x.statement, x.run) for x in origins_of(op)}

    made = {op: statements(op) for use in uses for op in use.new if not is_of_optimizer(op)}
    latest = {(name, line): run for name, line, run in sorted(set().union(*made.values()))}
    again = {op for op, own in made.items() if any(latest[x[:2]] != x[2] for x in own)}
    old = again.intersection(_replaced_tensors(uses))
    found = {op for use in uses if use.tensors & old for op in use.new}
    return found.difference(*(use.tensors for use in uses if not use.tensors & old))


def _let_go(transformer: Transformer, tables: list[dict[Storage, Any]]) -> bool:
    """Drop the graphs that have a replaced tensor, with all that came with them. True if any."""
    uses = list(_uses(transformer))
    replaced = {*_replaced_tensors(uses), *_replaced_optimizers(uses)}
    for use in uses:
        if own := use.tensors & replaced:
            transformer._graphs = [x for x in transformer._graphs if x is not use.graph]
            for op in own:
                vars(op).setdefault(_GRAPHS, []).append(use.graph)
            for op in use.new:
                transformer._storage_in.pop(transformer._stored[op])
                transformer._in_graphs.remove(op)
                for table in tables:
                    table.pop(op, None)
    return bool(replaced)


def _uses(transformer: Transformer) -> Iterator[_Use]:
    seen: set[Storage] = set()
    for graph in transformer._graphs if transformer._graphs[1:] else ():
        ops = ordered(graph.args)
        tensors = {op for op in ops if isinstance(op, Storage) and op in transformer._in_graphs}
        yield _Use(graph, tensors, list(tensors - seen))
        seen |= tensors


def _replaced_tensors(uses: list[_Use]) -> Iterator[Storage]:
    def marks(op: Storage) -> set[tuple[str, str]]:
        return {(op.given_name or op.kind, line) for line in lines_of(op)}

    made = [{op: marks(op) for op in use.new if not is_of_optimizer(op)} for use in uses]
    pairs = [(mark, k) for k, new in enumerate(made) for mark in set().union(*new.values())]
    makers = grouped(pairs, lambda pair: pair[0])
    for k, new in enumerate(made):
        for op, own in new.items():
            if any(j > k and op not in uses[j].tensors for mark in own for _, j in makers[mark]):
                yield op


def _replaced_optimizers(uses: list[_Use]) -> Iterator[Storage]:
    def trained(use: _Use) -> set[Any]:
        owners = {op.metadata.get("state_of") for op in use.new} - {None}
        return owners or {op for op in use.tensors if op.is_trainable}

    steps = [(use, trained(use)) for use in uses if any(map(is_of_optimizer, use.new))]
    for k, (use, variables) in enumerate(steps):
        if any(variables <= later for _, later in steps[k + 1 :]):
            yield from filter(is_of_optimizer, use.new)
