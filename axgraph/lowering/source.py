"""What can be worked out about a computation before its feeds, and so all lengths, are known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from axgraph import graph
from axgraph.errors import report
from axgraph.graph import Binding, Op, Storage
from axgraph.graph.ordering import Ordering
from axgraph.graph.regions import refuse_enclosed
from axgraph.graph.renaming import check_names
from axgraph.graph.rivals import refuse_rivals
from axgraph.ir.indexing import Shape
from axgraph.ir.symbolic import Symbols, class_of
from axgraph.lengths import Length

_USUAL_LENGTHS = (32, 48, 240, 960, 3840)  # long, and with many divisors


class Source:
    """The graph that `results` need, cut at `parameters`, with its lengths as they are now.

    Attributes:
        ops: Every op that runs, operands first, without the steps of scans.
        storage: The storage that it reads, writes or is fed for.
        streams: A number for each random draw, in the order in which the user made them.
    """

    def __init__(self, results: Sequence[Op], parameters: Sequence[Op]) -> None:
        _check_parameters(parameters)
        self.results, self.parameters = tuple(results), tuple(parameters)
        self._fed = set(parameters)
        self._cuts = {op for op in parameters if not isinstance(op, Storage)}
        self.ops = graph.ordered(results, self.operands)
        self.ordering = Ordering(self.ops, self.operands, self._fed)
        refuse_rivals(self.ordering)
        self.storage = [
            op for op in dict.fromkeys((*self.ops, *parameters)) if isinstance(op, Storage)
        ]
        for op in self.ops:
            if isinstance(op, graph.Parameter):
                problem = "a value from inside a loop's step is used outside the loop"
                raise ValueError(report(problem, repr(op), remedy="Return it from the step."))
        computed = [op for op in self.ops if op not in self._fed]
        # A fed op brings its axes, but none of the lengths that computing it would need.
        stand_ins = [graph.Parameter(op.axes, op.dtype) for op in parameters]
        self.lengths = graph.LengthSnapshot([*computed, *stand_ins])
        self._all_ops = [*graph.all_ops(computed), *parameters]
        check_names(self._all_ops)
        draws = {op.draw for op in graph.all_ops(computed) if isinstance(op, graph.Random)}
        self.streams = {draw: k for k, draw in enumerate(sorted(draws, key=lambda d: d.serial))}
        self.feed_shapes = [tuple(map(self.lengths.known, op.axes)) for op in parameters]
        self._independent: dict[Length, tuple[int, int]] | None = None
        axes = {axis.extent: axis for op in (*computed, *parameters) for axis in op.axes}
        if all(self.lengths.known(axis) is not None for axis in axes.values()):
            self.bind(())  # what can be refused now should not wait for the first call

    def operands(self, op: Op) -> Sequence[Op]:
        if op in self._fed:
            return ()
        if self._cuts and isinstance(op, graph.CustomGradient) and op.skips(self._cuts):
            assert op.long_way is not None
            return (op.long_way,)  # a fed op must not be skipped
        return op.running_args

    def bind(self, fed: Sequence[tuple[Op, tuple[int, ...]]]) -> Binding:
        """Every length, given the shapes that are fed. Raises if the graph cannot run at them."""
        check_names(self._all_ops)
        lengths = self.lengths.bind(fed)
        self.ordering.check_writes(lengths)
        return lengths

    @property
    def has_fed_lengths(self) -> bool:
        return any(None in shape for shape in self.feed_shapes)

    def class_of(self, shapes: Sequence[Shape]) -> tuple[tuple[int, int], ...]:
        """The range of each fed length that shares a plan with the one in `shapes`."""
        places = self._places(shapes).values()
        return tuple([class_of(shapes[k][dim], len(places)) for k, dim in places])

    def bind_class(self, shapes: Sequence[Shape]) -> tuple[Binding, Symbols | None]:
        """As `bind`, for all of the class that the guards admit; or else for `shapes` alone."""
        exact = self.bind(list(zip(self.parameters, shapes, strict=True)))
        symbols, places = Symbols(), self._places(shapes).items()
        fed = {
            extent: symbols.fed(k, dim, shapes[k][dim], len(places)) for extent, (k, dim) in places
        }
        lengths = self.lengths.bind_freely(fed, symbols)
        self.ordering.check_writes(lengths)
        return (lengths, symbols) if symbols.choose_typical() else (exact, None)

    def bind_usual(self, shapes: Sequence[Shape]) -> Binding:
        """Lengths that the graph can run at, and that owe as little to `shapes` as can be."""
        fed = {extent: shapes[k][dim] for extent, (k, dim) in self._places(shapes).items()}
        lengths = self.lengths.bind_freely(fed, None)
        for changed in (list(fed), *([extent] for extent in fed)):
            for usual in _USUAL_LENGTHS:
                trial = fed | dict.fromkeys(changed, usual)
                with suppress(ValueError, IndexError):
                    lengths, fed = self.lengths.bind_freely(trial, None), trial
                    if len(changed) == len(fed):
                        return lengths
                    break
        return lengths

    def _places(self, shapes: Sequence[Shape]) -> dict[Length, tuple[int, int]]:
        """The feed and the dimension for each of the fed lengths that the others follow from."""
        if self._independent is None:
            self.bind(list(zip(self.parameters, shapes, strict=True)))
            places: dict[Length, tuple[int, int]] = {}
            for k, (op, shape) in enumerate(zip(self.parameters, self.feed_shapes, strict=True)):
                for dim in (dim for dim, n in enumerate(shape) if n is None):
                    places.setdefault(op.axes[dim].extent, (k, dim))
            fed = {extent: shapes[k][dim] for extent, (k, dim) in places.items()}
            self._independent = {x: places[x] for x in self.lengths.independent(fed)}
        return self._independent


def _check_parameters(parameters: Sequence[Op]) -> None:
    for op, count in Counter(parameters).items():
        if count > 1:
            raise ValueError(report(f"{op!r} is listed {count} times as a parameter"))
        refuse_enclosed("computation", op)
        if not op.has_value or op.kind == "temporary":
            raise ValueError(report(f"{op!r} cannot be fed, so it cannot be a parameter"))
