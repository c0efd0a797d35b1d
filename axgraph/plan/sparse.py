"""Let a change to a few rows of a table cost those rows, however it is spelled.

    g = scatter(a, i) + scatter(b, j)           g = scatter(join(a, b), join(i, j))
    n = sum(g * g)                        →     n = sum(rows * rows)     of g's rows that are not 0
    w = w - rate / n * g                        w = scatter(-rate / n * join(a, b), …, onto=w)

The last lands where state, or a loop's carry, lies. A scatter that has a single value for each row,
as a loss's gradient does, becomes a comparison of positions instead.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from axgraph.ir import build, nodes
from axgraph.ir.dimensions import followed
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, substituted, use_counts, users
from axgraph.ir.remarks import decline
from axgraph.ir.symbolic import surely, typical
from axgraph.passes.matching import spread, sums_in, total_of
from axgraph.passes.ranges import range_of
from axgraph.plan.duplicates import meeting_dims, merging, summed_rows
from axgraph.target import Target

_KEEP_ZERO = ("cast", "negative", "absolute", "sign", "sqrt", "tanh")
_DEEPEST = 12  # functions between a scatter and what is made of it
_FEW_ROWS = 8  # times fewer than the table's, so that a pass over all of it is worth a remark


def update_sparsely(program: Program, target: Target) -> Program:
    def updated(roots: Sequence[Node]) -> Sequence[Node]:
        if not any(map(nodes.is_scatter_add, ordered(roots))):
            return roots
        roots = _onto_held(_reducing_rows(_joined(roots)))
        for node, using in users(ordered(roots)).items():
            is_large = _is_sparse(node, _FEW_ROWS) and typical(node.nbytes) >= target.beyond_cache
            if is_large and not any(isinstance(x, nodes.Contract | nodes.View) for x in using):
                reason = (
                    "a few rows' values are spread over a whole table, whose other rows change too"
                )
                decline(
                    "sparsity", f"{reason}; an optimizer can be given sparse=True", [node, *using]
                )
        return roots

    return program.per_scope(updated, nodes.Scatter)


def _is_sparse(x: Node, times: int = 2) -> bool:
    """Whether it is a scatter into zeros, of so many times fewer values, along one dimension."""
    if not nodes.is_scatter_add(x) or len(x.args) > 2:
        return False
    space = x.args[0].shape
    carried = [
        followed(x.index, space, x.shape, k) for k in range(len(space)) if k not in meeting_dims(x)
    ]
    is_plain = None not in carried and len(carried) == len(x.shape) - 1
    return is_plain and typical(times * x.args[0].size - x.size) <= 0


def _is_a_number(x: Node) -> bool:
    return not build.varying_dims(x)


def _like(number: Node, model: Node) -> Node:
    return spread(build.transpose(number, []), [], model.shape)


def _as_scatter(x: Node, uses: Counter[Node]) -> nodes.Scatter | None:
    """`x`, if it is a multiple of a sparse scatter that nothing else needs."""
    scalings = []
    while uses[x] == 1 and isinstance(x, nodes.Map) and x.function in ("multiply", "divide"):
        operands = x.args if x.function == "divide" else sorted(x.args, key=_is_a_number)
        if not _is_a_number(operands[1]):
            return None
        scalings.append((x, operands[1]))
        x = operands[0]
    if uses[x] != 1 or not isinstance(x, nodes.Scatter) or not _is_sparse(x):
        return None
    values, indices = x.args
    for scaling, number in reversed(scalings):
        values = build.apply(scaling.function, values, _like(number, values), origin=scaling.origin)
    return replace(x, args=(values, indices))


# Several scatters as one


def _joined(roots: Sequence[Node]) -> Sequence[Node]:
    uses, replacements = use_counts(roots), {}
    for node, terms in sums_in(ordered(roots), uses):
        found = {term: scatter for term in terms if (scatter := _as_scatter(term, uses))}
        kinds = {(x.dim, x.args[1].dtype) for x in found.values()}
        if len(found) > 1 and len({dim for dim, _ in kinds}) == 1:
            joined = _one_scatter(list(found.values()), len(kinds) > 1)
            if _is_sparse(joined):
                replacements[node] = total_of([joined, *(x for x in terms if x not in found)])
    return substituted(roots, replacements)


def _one_scatter(scatters: Sequence[nodes.Scatter], widens: bool) -> Node:
    """Its values are laid out as the table is, with all of theirs along the dimension of rows."""
    first, end = scatters[0], 0
    varying = (x.index.dims[k] for x in scatters for k in build.varying_dims(x.args[1]))
    indexed = sorted({first.dim, *(dim for dim in varying if dim is not None)})
    to_indices = IndexMap.of(
        [indexed.index(k) if k in indexed else None for k in range(len(first.shape))], len(indexed)
    )
    values, places, indices, their_places = [], [], [], []
    for x in scatters:
        (own, chosen), meeting = x.args, meeting_dims(x)
        carried = sorted(
            set(range(len(own.shape))) - set(meeting), key=lambda k: x.index.dims[k] or 0
        )
        offsets = tuple(end if k == x.dim else 0 for k in range(len(x.shape)))
        place = merging(own.shape, carried, meeting, x.dim)._replace(offsets=offsets)
        dims = [k for k, dim in enumerate(place.dims) if dim in indexed]
        chosen = build.transpose(chosen, dims)
        values.append(own)
        places.append(place)
        indices.append(build.cast(chosen, "int64") if widens else chosen)
        their_places.append(IndexMap.of(dims, len(own.shape)).then(place).then(to_indices))
        end += math.prod(own.shape[k] for k in meeting)
    shape = tuple(end if k == first.dim else n for k, n in enumerate(first.shape))
    all_indices = build.assemble(indices, their_places, [shape[k] for k in indexed])
    index = IndexMap.of([None if k == first.dim else k for k in range(len(shape))], len(shape))
    args = build.assemble(values, places, shape), spread(all_indices, indexed, shape)
    return replace(first, args=args, index=index)


# Functions that leave 0 as it is need only the rows that are not 0


class _Rows:
    """Computes a function of one sparse `scatter` on a small table, with a row for each index."""

    def __init__(self) -> None:
        self.scatter: nodes.Scatter | None = None
        self._made: dict[Node, Node | None] = {}

    def of(self, x: Node, depth: int = 0) -> Node | None:
        """None unless `x` is 0 wherever the scatter is."""
        if x not in self._made:
            self._made[x] = self._new(x, depth) if depth <= _DEEPEST else None
        return self._made[x]

    def _new(self, x: Node, depth: int) -> Node | None:
        if isinstance(x, nodes.Scatter) and _is_sparse(x) and not self.scatter and meeting_dims(x):
            self.scatter, (sums, self.place) = x, summed_rows(x)
            return sums
        if not isinstance(x, nodes.Map) or not self._keeps_zero(x):
            return None
        parts = {arg: self.of(arg, depth + 1) for arg in x.args if not _is_a_number(arg)}
        model = next(iter(parts.values()), None)
        if model is None or not all(parts.values()):
            return None
        args = tuple(parts.get(arg) or _like(arg, model) for arg in x.args)
        return replace(x, args=args, shape=model.shape)

    def _keeps_zero(self, x: nodes.Map) -> bool:
        numbers = [range_of(arg) for arg in x.args if _is_a_number(arg)]
        match x.function:
            case "multiply" | "masked_multiply":
                return True
            case "divide":
                return _is_a_number(x.args[1])
            case "add" | "subtract":
                return not numbers
            case "maximum":
                return all(high <= 0 for _, high in numbers)
            case "minimum":
                return all(low >= 0 for low, _ in numbers)
        return x.function in _KEEP_ZERO


def _reducing_rows(roots: Sequence[Node]) -> Sequence[Node]:
    """Such as a gradient's norm."""
    replacements: dict[Node, Node] = {}
    for node in ordered(roots):
        if not isinstance(node, nodes.Reduce) or node.shape or node.function == "multiply":
            continue
        if small := _Rows().of(node.args[0]):
            total = build.reduce(node.function, small, range(len(small.shape)), node.origin)
            is_sum = node.function == "add"
            replacements[node] = total if is_sum else build.apply(node.function, total, 0)
    return substituted(roots, replacements)


def _onto_held(roots: Sequence[Node]) -> Sequence[Node]:
    uses, replacements = use_counts(roots), dict[Node, Node]()
    for node in ordered(roots):
        if not isinstance(node, nodes.Map) or node.function not in ("add", "subtract"):
            continue
        for old, change in (node.args, node.args[::-1])[: 1 + (node.function == "add")]:
            is_held = isinstance(old, nodes.State | nodes.Parameter)
            if is_held and (
                scatter := _as_scatter(change, uses) or _function_as_scatter(change, uses)
            ):
                values, indices = scatter.args
                if node.function == "subtract":
                    values = build.apply("negative", values, origin=node.origin)
                replacements[node] = replace(scatter, args=(values, indices, old))
            elif not is_held and uses[change] == 1 and (dense := _one_hot(change)):
                replacements[change] = dense
    return substituted(roots, replacements)


def _function_as_scatter(x: Node, uses: Counter[Node]) -> nodes.Scatter | None:
    """`x`, if it is a function of a sparse scatter, such as a clip, that nothing else needs."""
    rows = _Rows()
    if uses[x] != 1 or x.dtype.itemsize < 4 or not (small := rows.of(x)) or not rows.scatter:
        return None
    indices = rows.scatter.args[1]
    values = build.view(small, indices.shape, rows.place)
    return replace(rows.scatter, args=(values, indices), dtype=x.dtype)


def _one_hot(x: Node) -> Node | None:
    if not nodes.is_scatter_add(x) or len(x.args[0].shape) != len(x.shape) - 1:
        return None
    others = [k for k in range(len(x.shape)) if k != x.dim]
    if not x.index.is_permutation(x.args[0].shape, (*x.shape[: x.dim], 1, *x.shape[x.dim + 1 :])):
        return None
    dims = [x.index.dims.index(k) if k in others else None for k in range(len(x.shape))]
    values, indices = (build.broadcast(arg, x.shape, dims) for arg in x.args)
    if indices.dtype.itemsize < 4 or not surely(x.shape[x.dim] < 2**31):
        return None
    is_hit = build.apply(
        "equal", build.iota(x.shape, x.dim, indices.dtype), indices, origin=x.origin
    )
    return build.apply("where", is_hit, values, 0, origin=x.origin)
