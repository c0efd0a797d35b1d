"""Whole numbers that are known only at a call: fed lengths, and what is worked out from them.

A *size* is an `int` or a `Symbolic`. Compiler code computes with both alike, and chooses how to ask
about one:

| To ask                   | Write              | The plan then serves                            |
|--------------------------|--------------------|-------------------------------------------------|
| what is quicker          | `typical(n) < 8`   | all of its class                                |
| what is allowed          | `surely(n < 8)`    | all of its class                                |
| whether it is one thing  | `n == m`           | all of its class: only equal formulas are equal |
| what holds in this call  | `if n < 8`         | the calls that agree, by a *guard*              |
| the number itself        | `range(n)`         | the calls with that number                      |

So code that was written for numbers is right for any size, as long as it can bear to take two
equal numbers for different ones. A plan follows from the class and from how its guards came out,
and never from the call that it happened to be made for.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from axgraph.ir import polynomials
from axgraph.ir.polynomials import Range, Terms

_MOST_EXPANSIONS = 8
_MOST_TERMS = 200
_MOST_TRIALS = 400
_USUAL_IN_A_MERGED_CLASS = 64  # long enough to fill vectors and threads, as most batches are

OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "floordivide": lambda a, b: a // max(b, 1),
    "maximum": max,
    "minimum": min,
}


class Atom(NamedTuple):
    """An unknown of the polynomials: one of the `OPERATIONS` on earlier ones.

    Without an operation, it is the length of the feed at position `left`, along `right`.
    """

    operation: str | None
    left: Any
    right: Any


class Undecided(AssertionError):
    """The compiler asked about one call, after it had settled which calls a plan serves."""


class Condition:
    """`gap >= 0`, which holds for some calls only. Taking its truth makes a guard."""

    __slots__ = ("gap",)

    def __init__(self, gap: Symbolic) -> None:
        self.gap = gap

    def __bool__(self) -> bool:
        return self.gap.symbols.decide(self.gap)


def _binary(method: Callable[[Symbols, Any, Any], Any], is_reflected: bool = False) -> Any:
    def apply(self: Symbolic, other: Any) -> Any:
        if not isinstance(other, Symbolic | int):
            if not hasattr(other, "__index__"):
                return NotImplemented
            other = operator.index(other)
        pair = (other, self) if is_reflected else (self, other)
        key = method, is_reflected, self.key, (other.key,) if type(other) is Symbolic else other
        known = self.symbols.results
        if key not in known:
            known[key] = method(self.symbols, *pair)
        return known[key]

    return apply


def _comparison(sign: int, margin: int) -> Any:
    def compare(self: Symbolic, other: Any) -> Any:
        if isinstance(other, float):
            return sign * (int(self) - other) > 0 or (not margin and int(self) == other)
        gap = (self - other) * sign - margin
        return self.symbols.test(gap) if isinstance(gap, Symbolic) else gap >= 0

    return compare


def _terms(size: Any) -> Terms:
    return size.terms if isinstance(size, Symbolic) else {(): int(size)} if size else {}


def _sum(symbols: Symbols, a: Any, b: Any) -> int:
    return symbols.of(polynomials.added(_terms(a), _terms(b)))


def _difference(symbols: Symbols, a: Any, b: Any) -> int:
    return symbols.of(polynomials.added(_terms(a), _terms(b), -1))


def _product(symbols: Symbols, a: Any, b: Any) -> int:
    return symbols.of(polynomials.multiplied(_terms(a), _terms(b)))


def _quotient(symbols: Symbols, a: Any, b: Any) -> int:
    """A symbolic divisor is taken to be positive, except in the formulas of axes."""
    if (symbols.is_exact or not isinstance(b, Symbolic)) and b <= 0:
        return -a // -b if b else 1 // 0
    if surely(a >= 0) and surely(a < b):
        return 0
    whole, rest = map(symbols.of, polynomials.divided(_terms(a), _terms(b)))
    if not isinstance(b, Symbolic):
        return whole + _fraction(symbols, rest, b)
    for near in (0, -1):
        if surely(rest >= near * b) and surely(rest < (near + 1) * b):
            return whole + near
    return whole + symbols.atom("floordivide", rest, b)


def _fraction(symbols: Symbols, a: Any, b: int) -> int:
    """`a // b` in one spelling, so that lengths which are worked out in two ways are equal."""
    if not isinstance(a, Symbolic):
        return a // b
    terms = dict(a.terms)
    constant = terms.pop((), 0)
    if max(terms.values()) < 0:
        return -((b - 1 - a) // b)
    if not 0 <= constant < b:
        return constant // b + (a - constant // b * b) // b
    if (common := math.gcd(b, *terms.values())) > 1:
        return ((a - constant) // common + constant // common) // (b // common)
    inner = symbols.atoms[number] if (number := symbols.number_of(a - constant)) >= 0 else None
    if inner and inner.operation == "floordivide" and not isinstance(inner.right, Symbolic):
        return (inner.left + constant * inner.right) // (inner.right * b)
    return symbols.atom("floordivide", a, b)


def _remainder(symbols: Symbols, a: Any, b: Any) -> int:
    return a - a // b * b


class Symbolic(int if TYPE_CHECKING else object):  # type: ignore[misc]
    """A polynomial in the atoms of `symbols`, and no constant. Equal ones have one `key`."""

    __slots__ = ("axis", "key", "symbols", "terms")

    def __init__(self, symbols: Symbols, terms: Terms, key: int, axis: Any = None) -> None:
        self.symbols, self.terms, self.key, self.axis = symbols, terms, key, axis

    __add__, __radd__ = _binary(_sum), _binary(_sum)
    __sub__, __rsub__ = _binary(_difference), _binary(_difference, True)
    __mul__, __rmul__ = _binary(_product), _binary(_product)
    __floordiv__, __rfloordiv__ = _binary(_quotient), _binary(_quotient, True)
    __mod__, __rmod__ = _binary(_remainder), _binary(_remainder, True)
    __ge__, __gt__ = _comparison(1, 0), _comparison(1, 1)
    __le__, __lt__ = _comparison(-1, 0), _comparison(-1, 1)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __neg__(self) -> int:
        return self * -1

    def __abs__(self) -> int:
        return self if self >= 0 else -self

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Symbolic) and other.key == self.key:
            return other.symbols is self.symbols
        return self.symbols.is_exact and hasattr(other, "__index__") and equal(self, other)

    def __hash__(self) -> int:
        return ~self.key << 32

    def __bool__(self) -> bool:
        return not equal(self, 0)

    def __index__(self) -> int:
        return self.symbols.pinned(self)

    def __repr__(self) -> str:
        return " + ".join(
            "*".join([str(factor)] * (factor != 1 or not monomial) + [f"x{k}" for k in monomial])
            for monomial, factor in sorted(self.terms.items())
        )


class Symbols:
    """The atoms of one plan, the range of each, and the `guards`: sizes that must not be negative.

    Until it `is_settled`, the atoms' `actual` values in one call decide the guards.
    """

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.guards: dict[Symbolic, None] = {}
        self.results: dict[Any, Any] = {}
        self.is_exact = self.is_settled = False
        self._ranges: list[Range] = []
        self._typical: list[int] = []
        self.actual: list[int] = []
        self._sizes: dict[frozenset[Any], Symbolic] = {}
        self._keys = itertools.count()
        self._made: dict[Atom, int] = {}
        self._proofs: dict[Symbolic, bool | None] = {}
        self._aliases: dict[int, int] = {}

    # Making sizes

    def of(self, terms: Terms) -> int:
        if len(terms) <= (() in terms):
            return terms.get((), 0)
        key = frozenset(terms.items())
        return self._sizes.setdefault(key, Symbolic(self, terms, next(self._keys)))

    def fed(self, position: int, dim: int, length: int, fed_axes: int = 1) -> int:
        """The length of a feed's dimension, which is `length` in this call."""
        low, high = class_of(length, fed_axes)
        if low == high:
            return length
        usual = max(high // 2, 3) if high <= 4 * low else _USUAL_IN_A_MERGED_CLASS
        return self._add(Atom(None, position, dim), (low, high), usual, length)

    @staticmethod
    def of_unknowns(count: int) -> Symbols:
        """Its first atoms are so many numbers of which nothing is known."""
        symbols = Symbols()
        symbols.atoms, symbols._ranges = [Atom(None, 0, 0)] * count, [(-(2**63), 2**63)] * count
        symbols._typical, symbols.actual, symbols.is_settled = [2] * count, [2] * count, True
        return symbols

    def atom(self, operation: str, a: int, b: int) -> int:
        """The operation as it stands, unless it has one value throughout the ranges."""
        key = Atom(operation, a, b)
        if key not in self._made:
            function, (lows, highs) = OPERATIONS[operation], map(self.range_of, (a, b))
            corners = [function(x, y) for x in lows for y in highs]
            low, high = min(corners), max(corners)
            values = (_applied(key, at) for at in (self._typical, self.actual))
            self._made[key] = low if low == high else self._add(key, (low, high), *values)
        return self._made[key]

    def _add(self, atom: Atom, limits: Range, usual: int, actual: int) -> int:
        self.atoms.append(atom)
        self._ranges.append(limits)
        self._typical.append(usual)
        self.actual.append(actual)
        return self.numbered(len(self.atoms) - 1)

    def numbered(self, number: int) -> int:
        return self.of({(number,): 1})

    def number_of(self, size: Any) -> int:
        """That of the atom which `size` is, or -1."""
        ((monomial, factor), *others) = _terms(size).items() or [((), 0)]
        return monomial[0] if not others and factor == 1 and len(monomial) == 1 else -1

    # Values

    def range_of(self, size: int) -> Range:
        return polynomials.interval(_terms(size), self._ranges.__getitem__)

    def values(self, shapes: Any, sizes: Iterable[int] | None = None) -> list[int]:
        """The atoms', or enough of them for `sizes`, in a call whose feeds have these shapes."""
        needed = (k for size in sizes or () for k in polynomials.unknowns(_terms(size)))
        values: list[int] = []
        for atom in self.atoms[: None if sizes is None else max(needed, default=-1) + 1]:
            is_input = atom.operation is None
            values.append(shapes[atom.left][atom.right] if is_input else _applied(atom, values))
        return values

    def fed_ranges(self) -> dict[int, Range]:
        """By the atoms' numbers."""
        return {k: self._ranges[k] for k, atom in enumerate(self.atoms) if atom.operation is None}

    def conditions(self) -> Iterator[int]:
        """The plan serves the calls in which none of these is negative."""
        for number, (low, high) in self.fed_ranges().items():
            yield from (self.numbered(number) - low, high - self.numbered(number))
        yield from self.guards

    def admits(self, shapes: Any) -> bool:
        """Whether the guards hold for shapes that lie in the class."""
        values = self.values(shapes, self.guards)
        return all(value_of(guard, values) >= 0 for guard in self.guards)

    def samples(self) -> list[list[int]]:
        """The atoms' values in this call, and at those ends of the class that the guards admit."""
        found = [self.actual]
        for end in range(2):
            shapes: dict[int, dict[int, int]] = defaultdict(dict)
            for k, ends in self.fed_ranges().items():
                shapes[self.atoms[k].left][self.atoms[k].right] = ends[end]
            if self.admits(shapes) and (values := self.values(shapes)) not in found:
                found.append(values)
        return found

    def choose_typical(self) -> bool:
        """Move the typical inputs to a point that the guards admit, if one is near."""
        inputs = list(self.fed_ranges())
        starts = [(self._typical[k], *reversed(self._ranges[k])) for k in inputs]
        points = itertools.chain(zip(*starts, strict=True), itertools.product(*starts))
        trials = ((point, shift) for point in points for shift in (*range(17), *range(-1, -17, -1)))
        for point, shift in itertools.islice(trials, _MOST_TRIALS):
            shapes: dict[int, dict[int, int]] = defaultdict(dict)
            for k, n in zip(inputs, point, strict=True):
                (_, position, dim), (low, high) = self.atoms[k], self._ranges[k]
                shapes[position][dim] = min(max(n + shift, low), high)
            if self.admits(shapes):
                self._typical = self.values(shapes)
                self._proofs.clear()
                return True
        return False

    # Keeping what compiling has added

    def saved(self) -> list[Any]:
        """As lists of numbers and text."""

        def plain(size: Any) -> list[Any]:
            return sorted(_terms(size).items())

        atoms = [
            (x.operation, plain(x.left), plain(x.right)) if x.operation else x for x in self.atoms
        ]
        return [atoms, self._ranges, self._typical, list(map(plain, self.guards))]

    def restore(self, saved: list[Any]) -> bool:
        """Take over what equal symbols became, unless their guards do not admit this call."""
        atoms, ranges, usual, guards = saved

        def size(plain: list[Any]) -> Any:
            return self.of({tuple(monomial): factor for monomial, factor in plain})

        new = [
            Atom(name, size(left), size(right)) for name, left, right in atoms[len(self.atoms) :]
        ]
        actual = list(self.actual)
        for atom in new:
            actual.append(_applied(atom, actual))
        if any(value_of(size(guard), actual) < 0 for guard in guards):
            return False
        self._made.update((atom, self.numbered(k)) for k, atom in enumerate(new, len(self.atoms)))
        self.atoms, self.actual = self.atoms + new, actual
        self._ranges, self._typical = [(low, high) for low, high in ranges], usual
        self.guards, self._proofs = dict.fromkeys(map(size, guards)), {}
        return True

    # Proofs and guards

    def test(self, gap: Symbolic) -> Any:
        """Whether `gap >= 0`: True, False, or a `Condition`."""
        if gap not in self._proofs:
            is_usual = value_of(gap, self._typical) >= 0
            self._proofs[gap] = is_usual if self._proves(gap if is_usual else -gap - 1) else None
        known = self._proofs[gap]
        return Condition(gap) if known is None else known

    def _proves(self, gap: Any) -> bool:
        """Until bounds show it, each `p // c` in turn becomes `(p − r) / c`, for any `r < c`."""
        if self.range_of(gap)[0] >= 0 or gap in self.guards:
            return True
        terms, scale, remainders = gap.terms, 1, dict[int, Range]()
        for _ in range(_MOST_EXPANSIONS):
            lowest = polynomials.lower_bound(terms, lambda k: remainders.get(k) or self._ranges[k])
            if lowest > -scale:
                return True
            quotients = [
                k
                for k in polynomials.unknowns(terms)
                if k >= 0 and self.atoms[k].operation == "floordivide"
                if not isinstance(self.atoms[k].right, Symbolic)
            ]
            if not quotients or len(terms) > _MOST_TERMS:
                break
            _, above, below = self.atoms[k := max(quotients)]
            remainders[~k] = 0, below - 1
            terms, divisor = polynomials.substituted(terms, k, {**above.terms, (~k,): -1}, below)
            scale *= divisor
        return False

    def decide(self, gap: Symbolic) -> bool:
        """Whether `gap >= 0` in this call. The plan is to serve only those that agree."""
        if self.is_settled:
            raise Undecided(f"whether {gap} >= 0")
        holds = value_of(gap, self.actual) >= 0
        guard: Any = gap if holds else -gap - 1
        self.guards[guard] = None
        terms = dict(guard.terms)
        constant = terms.pop((), 0)
        ((monomial, factor), *others) = terms.items()
        if not others and len(monomial) == 1:
            low, high = self._ranges[monomial[0]]
            if factor > 0:
                self._ranges[monomial[0]] = max(low, -(constant // factor)), high
            else:
                self._ranges[monomial[0]] = low, min(high, constant // -factor)
        self._proofs = {x: known for x, known in self._proofs.items() if known is not None}
        self._proofs.update({guard: True, -guard - 1: False})
        if value_of(guard, self._typical) < 0:
            self.choose_typical()
        return holds

    def pinned(self, size: Symbolic) -> int:
        """Its value in this call. The plan is to serve only those with the same."""
        value = value_of(size, self.actual)
        if not equal(size, value):
            raise Undecided(f"what {size} is")
        self._aliases[size.key] = value
        return value

    @contextmanager
    def exactly(self) -> Iterator[None]:
        """Within it `==` compares values, by guards, as the formulas of axes expect."""
        before, self.is_exact = self.is_exact, True
        try:
            yield
        finally:
            self.is_exact = before

    # One spelling for the lengths that must be equal

    def identify(self, a: int, b: int) -> None:
        """From now on, `resolved` gives the simpler of two sizes that a guard makes equal."""

        def complexity(size: Any) -> tuple[int, ...]:
            terms = _terms(size)
            return max(polynomials.unknowns(terms), default=-1), len(terms), getattr(size, "key", 0)

        kept, dropped = sorted(map(self.resolved, (a, b)), key=complexity)
        if isinstance(dropped, Symbolic) and kept != dropped:
            self._aliases[dropped.key] = kept

    def resolved(self, size: int) -> int:
        while isinstance(size, Symbolic) and size.key in self._aliases:
            size = self._aliases[size.key]
        return size

    @property
    def alias_count(self) -> int:
        return len(self._aliases)


def class_of(length: int, fed_axes: int = 1) -> Range:
    """The lengths that share a plan: 0, 1, 2 to 4, 5 to 16, 17 to 64, and so on.

    Each combination of classes needs a plan, so with more `fed_axes` the short ones are merged.
    From 1 to 1,024, three axes then have 3³ combinations, and four or five at most 2⁵.
    """
    if length < 2:
        return length, length
    shortest = 4 if fed_axes < 3 else 256 if fed_axes == 3 else 1024
    high = max(4 ** -(-(length - 1).bit_length() // 2), shortest)
    return 2 if high == shortest else high // 4 + 1, high


def symbols_of(shapes: Iterable[Sequence[int]]) -> Symbols | None:
    return next((n.symbols for shape in shapes for n in shape if isinstance(n, Symbolic)), None)


def _applied(atom: Atom, values: Sequence[int]) -> int:
    assert atom.operation is not None
    return OPERATIONS[atom.operation](value_of(atom.left, values), value_of(atom.right, values))


def value_of(size: int, values: Sequence[int]) -> int:
    """`values` are the atoms'."""
    return polynomials.evaluated(size.terms, values) if isinstance(size, Symbolic) else size


def typical(size: int) -> int:
    """Its value in the middle of the class, for estimates."""
    return value_of(size, size.symbols._typical) if isinstance(size, Symbolic) else size


def highest_value(size: int) -> int:
    """A bound that it exceeds in no call."""
    return size.symbols.range_of(size)[1] if isinstance(size, Symbolic) else size


def typical_product(sizes: Iterable[int]) -> int:
    return math.prod(map(typical, sizes))


def surely(condition: Any) -> bool:
    """Whether a comparison of sizes is known to hold in every call."""
    return not isinstance(condition, Condition) and bool(condition)


def equal(a: Any, b: Any) -> bool:
    """Whether the values are equal in this call."""
    gap = a - b
    if not isinstance(gap, Symbolic):
        return bool(gap == 0)
    return not (surely(gap > 0) or surely(gap < 0)) and bool(gap >= 0) and bool(gap <= 0)


def larger(a: int, b: int) -> int:
    """As `max`, without a guard."""
    return a if surely(a >= b) else b if surely(b >= a) else _symbols(a, b).atom("maximum", a, b)


def smaller(a: int, b: int) -> int:
    return a if surely(a <= b) else b if surely(b <= a) else _symbols(a, b).atom("minimum", a, b)


def as_unknown(size: int) -> int:
    """An atom of the same value, which must not be negative. Nothing is known of its form."""
    return size.symbols.atom("maximum", size, 0) if isinstance(size, Symbolic) else size


def _symbols(*sizes: int) -> Symbols:
    return next(size.symbols for size in sizes if isinstance(size, Symbolic))


def are_numbers(sizes: Iterable[Any]) -> bool:
    return Symbolic not in map(type, sizes)
