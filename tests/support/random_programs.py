"""Seeded random programs, written as a user would, and their check against the oracle.

    RandomProgram(seed=7, size=20).check(transformer)

These have the basic steps of `random_steps`. Those of `wide_programs` have every public op.
"""

import contextlib
import random
import warnings

import numpy as np
import pytest
from oracle import Oracle, RefusedError
from program_text import Script
from random_steps import STEPS
from random_steps.table import FLOATS
from rounding_errors import bounds, wrong_elements

import axgraph as ng

LENGTHS = (1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33)
MOST_ELEMENTS = 6000
LARGE_LENGTHS, MOST_LARGE_ELEMENTS = (3, 16, 24, 32, 48, 65), 300_000
CALLS = 2
EFFECTS = [name for name, step in STEPS.items() if step.writes]


class RandomProgram:
    """`size` random steps, each of which builds on the values before it.

    With one seed, a smaller program is the start of a larger one. The batch axis is `batch`.
    Leave steps out by name with `without`, as in `without=["loop"]`. `spoilers` are numbers that
    replace a few elements of the data, which then also has many ties. A `large` program has work
    enough for several threads.

    Attributes:
        results: The ops to compute, stored tensors and assignments among them.
        feeds: For each of two calls, a dict with a value for each parameter.
        script: The lines that built them.
    """

    is_wide = False

    def __init__(self, seed, size=20, dtype=None, without=(), spoilers=(), large=False):
        self.random, self.script = random.Random(seed), Script()
        self.pick, self.let, self.call = self.random.choice, self.script.let, self.script.call
        drawn = self.pick([np.float32, np.float32, np.float64])
        self.dtype, self.most = (
            np.dtype(dtype or drawn),
            MOST_LARGE_ELEMENTS if large else MOST_ELEMENTS,
        )
        self.steps = {name: x for name, x in self.vocabulary().items() if name not in without}
        self.storage, self.effects, self.last_write, self.depth = [], [], {}, 0
        self.inputs = self.let("Inputs({})", list(spoilers), name="given")
        self.axes = self.make_axes(
            {n: self.pick(LARGE_LENGTHS if large else LENGTHS) for n in "NABCD"}
        )
        self.batch, self.batch_is_fed = self.axes[0], self.chance(0.5)
        self.values = [
            self.fed([self.batch, self.pick(self.axes[1:])]),
            self.stored(self.axes[1:3]),
        ]
        with self.shown_on_failure(), ignoring_lookalikes():
            for _ in range(size):
                self.step()
        self.results = self.choose_results()
        self.let("{}", self.results, name="results")
        self.feeds = [self.inputs.feeds(call) for call in range(CALLS)]

    def vocabulary(self):
        return {name: step for name, step in STEPS.items() if step.is_basic}

    def make_axes(self, lengths):
        return self.let("ng.make_axes({})", lengths)

    def unused_values(self):
        """Those that nothing else needs, and a few more."""
        used = {arg for op in ng.Op.ordered_ops(self.values) for arg in op.args}
        return [op for op in self.values if op not in used or self.chance(0.1)]

    def choose_results(self):
        stored = [op for op in self.storage if op.is_persistent]
        results = self.shuffled([*self.unused_values(), *stored, *self.last_write.values()])
        # Most programs should run, but some must be refused.
        return _without_conflicts(results) if self.chance(0.7) else results

    @contextlib.contextmanager
    def shown_on_failure(self):
        try:
            yield
        except Exception as error:
            error.add_note(f"The program:\n\n{self.script}")
            raise

    # Checking

    def computation(self, transformer):
        """In half of all programs, the batch size is left to the feed."""
        length = self.batch.length
        self.batch.length = None if self.batch_is_fed else length
        try:
            return transformer.computation(self.results, *self.feeds[0])
        finally:
            self.batch.length = length

    def expected(self):
        """For each call, each result's value and how far from it rounding may take a transformer.

        That is little, except where a rounding error decides a comparison.
        """
        eps = float(np.finfo(self.dtype).eps)
        wobbles = [(0, 0), (4 * eps, 1), (-4 * eps, 1), (4 * eps, 2), (-4 * eps, 2)]
        oracles = [Oracle(self.results, *wobble) for wobble in wobbles]
        return [
            [bounds(runs, eps) for runs in zip(*(o(feeds) for o in oracles), strict=True)]
            for feeds in self.feeds
        ]

    def check(self, transformer):
        """Assert that a new `transformer` agrees with the oracle, or refuses what it refuses."""
        try:
            expected = self.expected()
        except RefusedError as refusal:
            with pytest.raises(ValueError, match=str(refusal)):
                self.computation(transformer)(feed_dict=self.feeds[0])
            return
        with self.shown_on_failure():
            call = self.computation(transformer)
            for k, (feeds, limits) in enumerate(zip(self.feeds, expected, strict=True)):
                found = call(feed_dict=feeds)
                for op, actual, (value, slack) in zip(self.results, found, limits, strict=True):
                    if value is None:
                        assert actual is None
                        continue
                    assert (actual.shape, actual.dtype) == (value.shape, op.dtype), op
                    bad = wrong_elements(actual, value, slack)
                    assert not bad.any(), f"call {k}, {op!r}: {actual[bad]} is not {value[bad]}"

    # Choices

    def chance(self, probability):
        return self.random.random() < probability

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def some(self, items, probability=0.5):
        return self.shuffled([item for item in items if self.chance(probability)])

    def several(self, items):
        """At least one, if there are any."""
        return self.some(items) or list(items)

    def value(self, fits=lambda op: True):
        """An earlier value, more often a late one; None if none fits."""
        options = [op for op in self.values if fits(op)]
        return self.pick(options[-3:] if self.chance(0.7) else options) if options else None

    def sources(self, x):
        """The earlier values and stored tensors that `x` depends on."""
        reached = set(ng.Op.ordered_ops([x]))
        return [op for op in dict.fromkeys([*self.values, *self.storage]) if op in reached]

    def is_long(self, x):
        """Whether a copy or a derivative of `x` would take too long to compile."""
        return len(ng.Op.ordered_ops([x])) > 300

    def partner(self, x):
        """An earlier value or a new leaf, whose lengths agree with `x`'s."""
        found = self.value(lambda y: self.agree(x, y))
        if found is not None and self.chance(0.6):
            return found
        return self.leaf(self.shuffled(self.some(x.axes, 0.7) + self.some(self.axes - x.axes, 0.3)))

    # Axes

    def measure(self, axis):
        """What two axes must share to be paired."""
        return axis.length

    def agree(self, x, y):
        lengths = {axis: self.measure(axis) for axis in x.axes}
        return all(lengths[axis] == self.measure(axis) for axis in y.axes if axis in lengths)

    def is_fed(self, axis):
        """Whether the length may differ from call to call."""
        return False

    def nameable(self, x):
        """Those of `x`'s axes that may be renamed, or slid along."""
        return ng.make_axes([axis for axis in x.axes - self.batch if not axis.is_flattened])

    def new_name(self):
        return f"E{next(self.script.numbers)}"

    def new_axis(self, length):
        name = self.new_name()
        return self.let("ng.make_axis({}, {})", length, name, name=name)

    def part(self, axis):
        start = self.random.randrange(axis.length)
        steps = [slice(start, None, step) for step in (1, 2, -1, -3)]
        return self.pick([start, slice(start + 1), slice(None, None, -1), *steps])

    def conformed(self, x, axes):
        """`x` on `axes`: averaged along those of its own that do not match, then broadcast."""
        lengths = {axis: self.measure(axis) for axis in axes}
        extra = [axis for axis in x.axes if lengths.get(axis) != self.measure(axis)]
        x = self.call("mean", x, extra) if extra else x
        return x if list(x.axes) == list(axes) else self.call("broadcast", x, axes)

    # Dtypes

    def cast(self, x, dtype):
        return x if x.dtype == dtype else self.call("cast", x, dtype)

    def floats(self, x):
        return x if x.dtype.name in FLOATS else self.cast(x, self.dtype)

    # Leaves

    def data_seed(self):
        return self.random.randrange(1000)

    def fed(self, axes, below=None):
        """A placeholder: of floats, or of indices `below` a number or an axis's length."""
        if below is None:
            return self.let("given.floats({}, {}, {})", axes, self.dtype, self.data_seed())
        return self.let("given.indices({}, {}, {})", axes, below, self.data_seed())

    def indices(self, axes, into):
        return self.fed(axes, below=into)

    def stored(self, axes, kind=None, dtype=None):
        kind = kind or self.pick(["temporary"] + ["variable"] * 6 + ["persistent_tensor"] * 3)
        start = "" if kind == "temporary" else ", given.data({0}, {1}, {2})"
        parts = axes, dtype or self.dtype, self.data_seed()
        op = self.let(f"ng.{kind}({{0}}, {{1}}{start})", *parts)
        if not self.depth:  # the lines after a function cannot name what was made in it
            self.storage.append(op)
        return op

    def leaf(self, axes):
        while ng.make_axes(axes).size > self.most:
            axes = axes[:-1]
        if any(map(self.is_fed, axes)):
            return self.fed(axes)
        if self.chance(0.15):
            data = "given.data({0}, {1}, {2})" if self.chance(0.7) else "2"
            return self.let(
                f"ng.constant({data}, {{0}}, {{1}})", axes, self.dtype, self.data_seed()
            )
        return self.fed(axes) if self.batch in axes or self.chance(0.2) else self.stored(axes)

    # Steps

    def step(self, may_write=True):
        """Add the value of one random step to `values`."""
        steps = [step for step in self.steps.values() if may_write or not step.writes]
        new = self.apply(steps, self.value())
        if new is not None:
            self.values.append(new if self.is_wide else self.cast(new, self.dtype))

    def apply(self, steps, x):
        """One of `steps` on `x`; None if it does not apply, or gives too much."""
        (step,) = self.random.choices(steps, [step.weight for step in steps])
        if x.dtype.name not in step.dtypes:
            x = self.cast(x, self.dtype)
        if step.needs_axes and not x.axes:
            x = self.let("{} * {}", x, self.leaf([self.pick(self.axes)]))
        new = step.build(self, x)
        fits = new is not None and new.axes.size <= self.most and len(new.axes) <= 5
        return new if fits else None

    @contextlib.contextmanager
    def scope(self, *values):
        """Inside, `values` are the latest. They, and all that steps add, are forgotten after it."""
        outside, self.values = self.values, [*self.values, *values]
        yield
        self.values = outside

    def function(self, body):
        """`body` as a function of the script, for a loop or a branch."""

        def deeper(*args):
            self.depth += 1
            with self.scope():
                result = body(*args)
            self.depth -= 1
            return result

        return self.script.function(deeper)


def ignoring_lookalikes():
    """Equal lengths are chance here."""
    return warnings.catch_warnings(action="ignore", category=ng.AxisWarning)


def _without_conflicts(results):
    for count in range(len(results), 0, -1):
        with contextlib.suppress(RefusedError):
            return Oracle(results[:count]).results
    return results
