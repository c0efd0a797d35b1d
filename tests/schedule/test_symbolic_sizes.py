"""Symbolic sizes act as the numbers that they stand for, in every call that their guards admit."""

import itertools
import operator
import random

import pytest

from axgraph.ir.symbolic import (
    Symbols,
    Undecided,
    class_of,
    equal,
    larger,
    smaller,
    surely,
    value_of,
)
from axgraph.ops.slicing import slice_length, slice_start

POINTS = list(itertools.product(range(5, 17), range(17, 65, 3)))
OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, larger, smaller),
    lambda a, b: a // larger(b, 1),
    lambda a, b: a % larger(b, 1),
]


def formulas(seed, x, y):
    pick, made = random.Random(seed).choice, [x, y]
    for _ in range(7):
        made.append(pick(OPERATIONS)(pick(made[-3:]), pick([*made, *range(-2, 9), 16])))
    return made


@pytest.mark.parametrize("seed", range(150))
def test_formulas_bounds_proofs_and_guards(seed):
    symbols = Symbols()
    sizes = formulas(seed, symbols.fed(0, 0, 9), symbols.fed(0, 1, 20))
    pairs = list(itertools.product(range(len(sizes)), repeat=2))
    proved = [(i, j) for i, j in pairs if surely(sizes[i] <= sizes[j])]
    bounds = list(map(symbols.range_of, sizes))
    assert not symbols.guards
    decided = bool(sizes[-1] < sizes[-2]), equal(sizes[-1], sizes[-3])
    assert symbols.admits([(9, 20)])
    for point in POINTS:
        numbers, values = formulas(seed, *point), symbols.values([point])
        assert [value_of(size, values) for size in sizes] == numbers
        assert all(low <= n <= high for n, (low, high) in zip(numbers, bounds, strict=True))
        assert all(numbers[i] <= numbers[j] for i, j in proved)
        if symbols.admits([point]):
            assert decided == (numbers[-1] < numbers[-2], numbers[-1] == numbers[-3])


def test_a_length_has_one_spelling_and_easy_facts_need_no_guard():
    n = Symbols().fed(0, 0, 100)
    assert -(-n // 2) == (n - 1) // 2 + 1 == (n + 1) // 2
    assert n // 2 // 3 == n // 6 and (6 * n + 3) // 3 == 2 * n + 1 and n * n // n == n
    assert surely(n // 4 * 4 <= n) and surely(n % 7 < 7) and not surely(n % 7 < 6)
    assert not n.symbols.guards


def test_no_guard_can_be_added_to_a_plan_in_use():
    n = Symbols().fed(0, 0, 100)
    n.symbols.is_settled = True
    with pytest.raises(Undecided):
        range(n)


def test_classes_cover_the_lengths():
    assert sorted(set(map(class_of, range(300)))) == [
        (0, 0),
        (1, 1),
        *((4**k + 1, 4 ** (k + 1)) for k in range(5)),
    ]
    assert all(class_of(n)[0] <= n <= class_of(n)[1] for n in range(300))


def test_slices_follow_python():
    ends = [None, -20, -7, -1, 0, 1, 6, 20]
    for start, stop, step, first in itertools.product(ends, ends, [None, 2, -1, -3], [5, 11]):
        entry, symbols = slice(start, stop, step), Symbols()
        n = symbols.fed(0, 0, first)
        with symbols.exactly():
            sizes = slice_start(entry, n), slice_length(entry, n)
        for length in (k for k in range(5, 17) if symbols.admits([(k,)])):
            taken, values = range(length)[entry], symbols.values([(length,)])
            assert [value_of(x, values) for x in sizes] == [taken[0] if taken else 0, len(taken)]
