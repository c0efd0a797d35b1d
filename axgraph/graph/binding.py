"""Turning a graph's lengths into numbers: those set when it was added, and those that are fed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress

from axgraph.axes import Axes, Axis
from axgraph.errors import AxisError, IncompatibleAxesError, report
from axgraph.graph.loops import all_ops
from axgraph.graph.matching import length_error
from axgraph.graph.op import Op, Tie
from axgraph.ir.indexing import Dimension
from axgraph.ir.symbolic import Symbolic, Symbols, equal
from axgraph.lengths import Length, Measured, operands_first

_MOST_ROUNDS = 20

Fed = Iterable[tuple[Op, tuple[int, ...]]]


class Binding:
    """Values for lengths, which may be sizes of `symbols`. It ignores later changes to axes."""

    def __init__(self, values: dict[Length, int | None], symbols: Symbols | None = None) -> None:
        self._values, self._symbols = values, symbols
        self._dimensions: dict[int, int] = {}  # by `id`, since equal axes may differ in length

    def get(self, length: Length) -> int | None:
        """The value, or None if it is unknown. A formula may raise `ValueError` or `IndexError`."""
        values = self._values
        if length not in values:
            for new in operands_first([length], skip=values.__contains__):
                free = new.formula is None
                values[new] = new.value if free else self.applied(new)
        return values[length]

    def applied(self, length: Length) -> int | None:
        """What its formula gives."""
        operands = [self.get(operand) for operand in length.operands]
        if self._symbols is None or None in operands:
            return length.apply(operands)
        with self._symbols.exactly(), suppress(TypeError):
            value = length.apply(operands)
            return value if value is None else self._symbols.resolved(value)
        return length.apply([int(n or 0) for n in operands])  # it works on numbers alone

    def __getitem__(self, length: Axis | Length) -> int:
        """The value of an axis's length, or of a `Length` such as a span's start."""
        value = self.get(length.extent if isinstance(length, Axis) else length)
        if value is None:
            what = f"axis {length.label!r}" if isinstance(length, Axis) else "an axis"
            raise AxisError(report(f"{what} has no length", remedy=_SET_OR_FEED))
        return _long_or_known(value) if isinstance(length, Axis) else value

    def shape(self, axes: Axes) -> tuple[int, ...]:
        known = self._dimensions
        return tuple([known[id(x)] if id(x) in known else self._dimension(x) for x in axes])

    def _dimension(self, axis: Axis) -> int:
        return self._dimensions.setdefault(id(axis), Dimension.of(axis, self[axis]))


def _long_or_known(length: int) -> int:
    return int(length) if isinstance(length, Symbolic) and length < 2 else length


_SET_OR_FEED = "Set its length, or feed a placeholder that has this axis."


class LengthSnapshot:
    """The lengths of a graph, as they are now.

    `ops` is the whole graph as `ordered` gives it, with any parameters that it does not use.
    """

    def __init__(self, ops: Iterable[Op]) -> None:
        self._ties: list[tuple[Tie, Op]] = []
        self._first_user: dict[Length, Op] = {}
        self._of_axes: dict[Length, None] = {}
        for op in all_ops(ops):
            self._of_axes.update((axis.extent, None) for axis in op.axes)
            self._ties += [(tie, op) for tie in op.ties]
            for extent in (*op.extents(), *(axis.extent for tie in op.ties for axis in tie)):
                self._first_user.setdefault(extent, op)
        reached = operands_first(self._first_user, skip=lambda length: False)
        self._free = {length: length.value for length in reached if length.formula is None}
        self.measured = [length for length in self._free if isinstance(length, Measured)]
        self._unfed = Binding(dict(self._free))

    def known(self, axis: Axis) -> int | None:
        """The length of `axis` at the snapshot, or None if it is left to the feed."""
        return self._unfed.get(axis.extent)

    def bind(self, fed: Fed = ()) -> Binding:
        """Every length of the graph, given the shapes that are fed for some of its ops.

        The shapes must have the right ranks. An unset axis that no feed has takes the length of
        any axis that an op pairs it with. Raises `AxisError`, with the user's line, if a length
        stays unknown or two disagree.
        """
        given = dict(self._free)
        fed_for: dict[Length, Op] = {}
        for op, shape in fed:
            for axis, n in zip(op.axes, shape, strict=True):
                before = given.get(axis.extent)
                if before is not None and before != n:
                    raise _feed_error(axis, before, n, op, fed_for.get(axis.extent))
                given[axis.extent] = n
                fed_for.setdefault(axis.extent, op)
        binding = self._settle(given)
        self._check_known(binding)
        for extent, op in fed_for.items():
            implied = binding.applied(extent)
            if implied is not None and implied != binding[extent]:
                axis = next(axis for axis in op.axes if axis.extent is extent)
                raise _feed_error(axis, implied, binding[extent], op, None)
        return binding

    def independent(self, fed: Mapping[Length, int]) -> list[Length]:
        """Those of the `fed` lengths that the others follow from. Their values play no part."""
        kept = dict(fed)
        for extent in reversed(list(fed)):
            others = {other: n for other, n in kept.items() if other is not extent}
            if self._settle({**self._free, **others}).get(extent) is not None:
                kept = others
        return list(kept)

    def bind_freely(self, independent: Mapping[Length, int], symbols: Symbols | None) -> Binding:
        """As `bind`. With `symbols`, what would raise in another call makes a guard."""
        for _ in range(_MOST_ROUNDS):  # until the lengths that are tied have one spelling
            aliases = symbols and symbols.alias_count
            given = {x: symbols.resolved(n) if symbols else n for x, n in independent.items()}
            binding = self._settle({**self._free, **given}, symbols)
            self._check_known(binding)
            for extent in self._of_axes:
                _long_or_known(binding[extent])
            if symbols is None or symbols.alias_count == aliases:
                break
        return binding

    def _check_known(self, binding: Binding) -> None:
        for extent, op in self._first_user.items():
            if _value_for(op, extent, binding) is None:
                raise _unknown_error(extent, op)

    def _settle(self, given: dict[Length, int | None], symbols: Symbols | None = None) -> Binding:
        """Check the ties, and carry lengths across them to free axes that have none."""
        pending = self._ties
        while True:
            binding, unsettled, progress = Binding(dict(given), symbols), [], False
            for tie, op in pending:
                m, n = (_value_for(op, axis.extent, binding) for axis in tie)
                if m is not None and n is not None:
                    if m != n and not equal(m, n):
                        raise length_error(op.kind, tie, (m, n), op.args, op.location)
                    if symbols is not None and m != n:
                        symbols.identify(m, n)
                    continue
                unsettled.append((tie, op))
                unset, value = (tie.left.extent, n) if m is None else (tie.right.extent, m)
                if value is not None and unset.formula is None and given[unset] is None:
                    given[unset], progress = value, True
            if not progress:
                return binding
            pending = unsettled


def _value_for(op: Op, extent: Length, binding: Binding) -> int | None:
    try:
        return binding.get(extent)
    except (ValueError, IndexError) as error:
        problem, _, *rest = [*str(error).splitlines(), ""]  # the second row is the running line
        raise type(error)("\n".join([report(problem, at=op.location), *rest]).strip()) from None


def _feed_error(axis: Axis, expected: int, fed: int, op: Op, earlier: Op | None) -> AxisError:
    rows = [f"fed for {op.describe()}"]
    if earlier is not None:
        rows.insert(0, f"fed for {earlier.describe()}")
    problem = f"axis {axis.label!r} has two lengths, {expected} and {fed}"
    remedy = "Feed arrays that agree along this axis."
    return IncompatibleAxesError(report(problem, *rows, remedy=remedy))


def _unknown_error(extent: Length, op: Op) -> AxisError:
    tied_axes = [axis for tie in op.ties for axis in tie]
    counted = [getattr(op, name) for name in ("axis", "over") if hasattr(op, name)]
    candidates = [*op.axes, *tied_axes, *getattr(op, "counted", ()), *counted]
    labels = [a.label for a in candidates if isinstance(a, Axis) and a.extent is extent]
    what = f"axis {labels[0]!r}" if labels else "an axis"
    problem = f"{op.kind}: {what} has no length"
    return AxisError(report(problem, remedy=_SET_OR_FEED, at=op.location))
