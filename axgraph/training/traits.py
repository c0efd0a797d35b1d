"""What a file records of each tensor, so that namesakes, which share a name, can be told apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from axgraph.graph import ComputationOp, Constant, Op, Storage, ordered
from axgraph.graph.origins import Origin, digest
from axgraph.training.stored import axis_names

T = TypeVar("T")

_COMMUTATIVE = ("add", "multiply", "maximum", "minimum")
_MOST_STEPS = 100
_EMPTY: list[Any] = ["", None, "", "", 0, None, None, None]


class Traits(NamedTuple):
    """The last three are digests, or None for a tensor that no graph computes with.

    Attributes:
        name: Its name as given or, for an optimizer's state, its role.
        owner: The key of the variable whose optimizer state it is, or None.
        lines: Digests of the user's lines that made it and its layers.
        layer_lines: Those of its innermost layer alone, in order.
        layer_rank: The place of that layer, by age, among those of its namesakes.
        inputs: The placeholders that lie before it, and how many weights lie between.
        uses: The ops that lead from it towards a result, until they differ from its namesakes'.
        position: As `uses`, with the order of results and of the operands of a sum or product.
    """

    name: str
    owner: str | None
    lines: list[str]
    layer_lines: list[str]
    layer_rank: int
    inputs: str | None
    uses: str | None
    position: str | None

    def to_json(self) -> list[Any]:
        """The fields in order, with the lines as words, up to the last that is not empty."""
        entry = [*self[:2], " ".join(self.lines), " ".join(self.layer_lines), *self[4:]]
        while len(entry) > 1 and not entry[-1]:
            entry.pop()
        return entry

    @classmethod
    def from_json(cls, entry: list[Any]) -> Traits:
        name, owner, lines, layer_lines, *rest = entry + _EMPTY[len(entry) :]
        return cls(name, owner, lines.split(), layer_lines.split(), *rest)


def traits_of(keys: Mapping[Storage, str], graphs: Iterable[ComputationOp]) -> dict[str, Traits]:
    """The traits for each key. A tensor's place is that in the first of `graphs` that uses it."""
    places = _places([op for op in keys if "state_of" not in op.metadata], graphs)

    def name_and_owner(op: Storage) -> tuple[str, str | None]:
        owner = op.metadata.get("state_of")
        if isinstance(owner, Storage) and owner in keys:
            return op.metadata["role"], keys[owner]
        return op.given_name or op.kind, None

    traits = {}
    for (name, owner), namesakes in grouped(keys, name_and_owner).items():
        placed = {op: places[op] for op in namesakes if op in places}
        inputs = {op: place.inputs(op) for op, place in placed.items()}
        uses, positions = (
            _told_apart({op: place.trail(op, exact) for op, place in placed.items()})
            for exact in (False, True)
        )
        layers = {op: op.scope.origin if op.scope else Origin(-1, ()) for op in namesakes}
        ranks = {layer: k for k, layer in enumerate(sorted(set(layers.values())))}
        for op, layer in layers.items():
            place = inputs.get(op), uses.get(op), positions.get(op)
            made = lines_of(op), list(layer.lines), ranks[layer]
            traits[keys[op]] = Traits(name, owner, *made, *place)
    return {key: traits[key] for key in keys.values()}


def grouped(entries: Iterable[T], label: Callable[[T], Hashable]) -> defaultdict[Any, list[T]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[label(entry)].append(entry)
    return groups


def origins_of(op: Storage) -> Iterator[Origin]:
    """Where it and its layers were made."""
    yield op.origin
    scope = op.scope
    while scope is not None:
        yield scope.origin
        scope = scope.parent


def lines_of(op: Storage) -> list[str]:
    return sorted({line for origin in origins_of(op) for line in origin.lines})


def _places(storage: Iterable[Storage], graphs: Iterable[ComputationOp]) -> dict[Op, _Graph]:
    places: dict[Op, _Graph] = {}
    left, count = set(storage), 0
    for computation in graphs:
        if not left:
            break
        graph = _Graph(computation, count)
        used = {op for op in left if op in graph.first_use}
        places |= dict.fromkeys(used, graph)
        left -= used
        count += bool(used)
    return places


class _Graph:
    """One computation, as seen from its stored tensors."""

    def __init__(self, computation: ComputationOp, number: int) -> None:
        self._number = number
        self._ops = ordered(computation.args)
        self._results = {op: k for k, op in enumerate(computation.args)}
        results = computation.results
        self._result_keys = (
            {op: key for key, op in results.items() if isinstance(key, str)}
            if isinstance(results, dict)
            else {}
        )
        self.first_use: dict[Op, tuple[Op, int]] = {}  # a cost comes before its gradients
        for op in self._ops:
            for position, arg in enumerate(op.args):
                self.first_use.setdefault(arg, (op, position))
        self._inputs = self._nearest_inputs()

    def inputs(self, op: Op) -> str | None:
        return digest(self._inputs[op]) if op in self._inputs else None

    def _nearest_inputs(self) -> dict[Op, tuple[int, list[str]]]:
        """The depth and the placeholders of each op that has any, or else of its shallowest use."""
        found: dict[Op, tuple[int, list[str]]] = {}
        weights: set[Op] = set()
        for op in self._ops:
            if op.is_placeholder:
                found[op] = 0, [digest(op.given_name, axis_names(op.axes))]
            elif fed := [found[arg] for arg in op.args if arg in found]:
                depth = max(depth for depth, _ in fed) + (not weights.isdisjoint(op.args))
                found[op] = depth, sorted({name for _, names in fed for name in names})
            elif op.is_trainable or not weights.isdisjoint(op.args):
                weights.add(op)
        fed_ops = set(found)
        for op in reversed(self._ops):
            for arg in op.args if op in found else ():
                if arg not in fed_ops:
                    found[arg] = min(found[op], found.get(arg, found[op]))
        return found

    def trail(self, op: Op, exact: bool) -> Iterator[str]:
        """A digest of each op on the way from `op` to a result."""
        yield digest(axis_names(op.axes), [axis.length for axis in op.axes], self.inputs(op))
        while op in self.first_use:
            op, position = self.first_use[op]
            side = position if exact or op.kind not in _COMMUTATIVE else None
            others = sorted(_leaf(arg) for k, arg in enumerate(op.args[:3]) if k != position)
            names = op.given_name, self._result_keys.get(op), axis_names(op.axes)
            yield digest(op.kind, side, others, names)
        if exact:
            yield digest(self._number, None if op in self._result_keys else self._results[op])


def _leaf(op: Op) -> str:
    """The name or number that an operand stands for, if any."""
    while len(op.args) == 1 and op.given_name is None:
        op = op.args[0]
    if isinstance(op, Constant) and not op.value.ndim:
        return repr(op.value.item() if op.dtype.kind == "c" else float(op.value))
    return op.given_name or ""


def _told_apart(trails: Mapping[Op, Iterator[str]]) -> dict[Op, str]:
    """For each trail, a digest of its shortest beginning that no other has."""
    labels = dict.fromkeys(trails, "")
    alike = list(trails) if len(trails) > 1 else []
    for _ in range(_MOST_STEPS):
        steps = {op: step for op in alike if (step := next(trails[op], None)) is not None}
        labels |= {op: digest(labels[op], step) for op, step in steps.items()}
        alike = [op for same in grouped(steps, labels.get).values() if len(same) > 1 for op in same]
        if not alike:
            break
    return labels
