"""Seeded random programs, written as a user would, and their check against the oracle.

RandomProgram(seed=7, size=20).check(transformer)
"""

import contextlib
import math
import random
import warnings

import numpy as np
import pytest
from oracle import Oracle, RefusedError

import axgraph as ng

LENGTHS = (1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33)
MOST_ELEMENTS = 6000
LARGE_LENGTHS, MOST_LARGE_ELEMENTS = (3, 16, 24, 32, 48, 65), 300_000
CALLS = 2

UNARY = [
    *(ng.tanh, ng.sin, ng.cos, ng.sigmoid, ng.relu, ng.absolute, ng.negative, ng.softplus),
    *(ng.gelu, ng.erf, ng.softsign, ng.stop_gradient),
    lambda x: ng.exp(-ng.square(x)),
    lambda x: ng.log(ng.square(x) + 1),
    lambda x: ng.sqrt(ng.absolute(x) + 0.5),
    lambda x: ng.clip(x, -0.5, 1),
    lambda x: x * 1 + 0,
    lambda x: 0.5 * (1 - x) / 3,
    lambda x: ng.tanh(x) ** 2,
]
BINARY = [
    *(ng.add, ng.add, ng.subtract, ng.multiply, ng.multiply, ng.maximum, ng.minimum),
    lambda x, y: x / (ng.square(y) + 1),
    lambda x, y: ng.where(x > 0.1, y, x),
    lambda x, y: (y < 0.2) * x,
]
REDUCTIONS = [
    *(ng.sum, ng.sum, ng.mean, ng.max, ng.min, ng.variance, ng.logsumexp),
    lambda x, out_axes: ng.prod(ng.cos(x), out_axes=out_axes),
]
PURE_STEPS = [
    *["unary", "binary", "binary", "product", "reduction"] * 3,
    *["softmax", "loss", "permutation", "rename", "slice", "pad", "join", "flatten", "cumsum"],
    *["lookup", "convolution", "pooling", "loop", "gradient", "gradient"] * 2,
]
EFFECTS = ["assignment", "assignment", "sequence", "update"] * 3


class RandomProgram:
    """`size` random steps, each of which builds on the values before it.

    With one seed, a smaller program is the start of a larger one. The batch axis is `batch`.
    Leave steps out by name with `without`, as in `without=["loop"]`. `spoilers` are numbers that
    replace a few elements of the data, which then also has many ties. A `large` program has work
    enough for several threads.

    Attributes:
        results: The ops to compute, stored tensors and assignments among them.
        feeds: For each of two calls, a dict with a value for each parameter.
    """

    def __init__(self, seed, size=20, dtype=None, without=(), spoilers=(), large=False):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.pick = self.random.choice
        drawn = self.pick([np.float32, np.float32, np.float64])
        self.dtype, self.without = np.dtype(dtype or drawn), without
        self.spoilers, self.most = spoilers, MOST_LARGE_ELEMENTS if large else MOST_ELEMENTS
        self.axes = ng.make_axes(self.lengths(LARGE_LENGTHS if large else LENGTHS))
        self.batch, self.batch_is_fed = self.axes[0], self.chance(0.5)
        self.feeds = [{} for _ in range(CALLS)]
        self.storage, self.effects, self.last_write, self.depth = [], [], {}, 0
        self.values = [
            self.fed([self.batch, self.pick(self.axes[1:])]),
            self.stored(self.axes[1:3]),
        ]
        with warnings.catch_warnings(action="ignore", category=ng.AxisWarning):  # it means nothing
            for _ in range(size):
                self.step(PURE_STEPS + EFFECTS)
        used = {arg for op in ng.Op.ordered_ops(self.values) for arg in op.args}
        results = [op for op in self.values if op not in used or self.chance(0.1)]
        results += [op for op in self.storage if op.is_persistent]
        self.results = self.shuffled([*results, *self.last_write.values()])
        if self.chance(0.7):  # most programs should run, but some must be refused
            self.results = _without_conflicts(self.results)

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
            [_bounds(runs, eps) for runs in zip(*(o(feeds) for o in oracles), strict=True)]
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
        call = self.computation(transformer)
        for k, (feeds, bounds) in enumerate(zip(self.feeds, expected, strict=True)):
            found = call(feed_dict=feeds)
            for op, actual, (value, slack) in zip(self.results, found, bounds, strict=True):
                if value is None:
                    assert actual is None
                    continue
                assert (actual.shape, actual.dtype) == (value.shape, op.dtype), op
                with np.errstate(invalid="ignore"):
                    right = (np.abs(actual - value) <= slack) | (actual == value)
                right |= np.isinf(slack) | (np.isnan(actual) & np.isnan(value))
                assert right.all(), f"call {k}, {op!r}: {actual[~right]} is not {value[~right]}"

    # Choices

    def lengths(self, options):
        return {name: self.pick(options) for name in "NABCD"}

    def chance(self, probability):
        return self.random.random() < probability

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def some(self, axes, probability=0.5):
        return self.shuffled([axis for axis in axes if self.chance(probability)])

    def value(self, fits=lambda op: True):
        """An earlier value, more often a late one; None if none fits."""
        options = [op for op in self.values if fits(op)]
        return self.pick(options[-3:] if self.chance(0.7) else options) if options else None

    def indexed(self, x):
        """The axis that the next indices to be fed point into."""
        return self.pick(x.axes)

    def partner(self, x):
        """An earlier value or a new leaf, whose lengths agree with `x`'s."""
        lengths = {axis: axis.length for axis in x.axes}
        found = self.value(lambda y: all(lengths.get(a, a.length) == a.length for a in y.axes))
        if found is not None and self.chance(0.6):
            return found
        return self.leaf(self.shuffled(self.some(x.axes, 0.7) + self.some(self.axes - x.axes, 0.3)))

    # Leaves

    def data(self, axes):
        data = np.asarray(self.rng.standard_normal(ng.make_axes(axes).lengths), self.dtype)
        if self.spoilers and self.rng.random() < 0.5:
            data[...] = np.round(2 * data) / 2
        if self.spoilers and data.size > 8 and self.rng.random() < 0.4:
            data.flat[self.rng.integers(data.size, size=2)] = self.rng.choice(self.spoilers, 2)
        return data

    def fed(self, axes, below=None):
        """A placeholder: of floats, or of indices `below` a bound."""
        op = ng.placeholder(axes, self.dtype if below is None else np.int32)
        for feeds in self.feeds:
            feeds[op] = self.rng.integers(0, below, op.axes.lengths) if below else self.data(axes)
        return op

    def stored(self, axes):
        if self.chance(0.1):
            self.storage.append(ng.temporary(axes, self.dtype))
        else:
            make = self.pick([ng.variable, ng.persistent_tensor])
            self.storage.append(make(axes, self.dtype, self.data(axes)))
        return self.storage[-1]

    def leaf(self, axes):
        while ng.make_axes(axes).size > self.most:
            axes = axes[1:]
        if self.chance(0.15):
            return ng.constant(self.data(axes) if self.chance(0.7) else 2, axes, self.dtype)
        return self.fed(axes) if self.batch in axes or self.chance(0.2) else self.stored(axes)

    # Steps. Each takes an earlier value and gives a new one, or None if it does not apply.

    def step(self, kinds):
        kind, x = self.pick([kind for kind in kinds if kind not in self.without]), self.value()
        needs_axes = kind not in ("unary", "binary", "product", "gradient", *EFFECTS)
        if needs_axes and not x.axes:
            x = x * self.leaf([self.pick(self.axes)])
        new = getattr(self, kind)(x)
        if new is not None and new.axes.size <= self.most and len(new.axes) <= 5:
            self.values.append(new if new.dtype == self.dtype else ng.cast(new, self.dtype))

    def unary(self, x):
        return self.pick(UNARY)(x)

    def binary(self, x):
        return self.pick(BINARY)(*self.shuffled([x, self.partner(x)]))

    def product(self, x):
        x, y = self.shuffled([x, self.partner(x)])
        over = ng.make_axes(self.some(x.axes & y.axes, 0.7))
        total = ng.dot(x, y, over=over) if self.chance(0.7) else ng.sum(x * y, over)
        return total / math.sqrt(over.size)

    def reduction(self, x):
        reduced = self.pick(REDUCTIONS)(x, out_axes=self.some(x.axes))
        return ng.softsign(reduced) if x.axes.size > 20 * reduced.axes.size else reduced

    def softmax(self, x):
        return self.pick([ng.softmax, ng.log_softmax])(x, self.some(x.axes) or x.axes)

    def loss(self, x):
        classes = self.indexed(x)
        targets = ng.one_hot(self.fed(self.some(x.axes - classes), classes.length), classes)
        probabilities = ng.softmax(x, classes)
        return ng.cross_entropy_multi(probabilities, targets, out_axes=x.axes - classes)

    def permutation(self, x):
        return ng.broadcast(x, self.shuffled([*x.axes, *self.some(self.axes - x.axes, 0.2)]))

    def rename(self, x):
        old = x.axes - self.batch
        return ng.rename(x, dict(zip(old, self.shuffled(old.names), strict=True)))

    def part(self, axis):
        start = self.random.randrange(axis.length)
        steps = [slice(start, None, step) for step in (1, 2, -1, -3)]
        return self.pick([start, slice(start + 1), slice(None, None, -1), *steps])

    def slice(self, x):
        return x[{axis: self.part(axis) for axis in self.some(x.axes)}]

    def pad(self, x):
        return ng.pad(x, [self.pick([0, 0, 1, (0, 2), (1, 0)]) for _ in x.axes])

    def join(self, x):
        if self.chance(0.5):
            return ng.concat_along_axis(
                [x, self.unary(x), x][self.pick([0, 1]) :], self.pick(x.axes)
            )
        return ng.stack([x, self.unary(x)], ng.make_axis(2), self.random.randint(0, len(x.axes)))

    def flatten(self, x):
        flat = ng.flatten(x, self.some(x.axes) or x.axes)
        if self.chance(0.5):
            return ng.unflatten(self.unary(flat))
        axes = self.shuffled(x.axes)  # under other names first, since this may mix them
        return ng.cast_axes(ng.reshape(flat, [axis.alias() for axis in axes]), axes)

    def cumsum(self, x):
        axis = self.pick(x.axes)
        return ng.cumsum(x, axis) / math.sqrt(axis.length)

    def lookup(self, x):
        axis = self.indexed(x)
        along = self.some(x.axes, 0.3) + self.some(self.axes - x.axes, 0.3)
        return ng.take(x, self.fed(self.shuffled(along), axis.length), axis)

    def sliding(self, x):
        return self.shuffled(x.axes - self.batch)[: self.random.randint(1, 2)]

    def convolution(self, x):
        window = {axis: ng.make_axis(self.random.randint(1, 3)) for axis in self.sliding(x)}
        if not window:
            return None
        shared = self.some(x.axes - self.batch - list(window), 0.8)
        own = self.some(self.axes - x.axes - self.batch, 0.6)[:1]
        axes = self.shuffled([*window.values(), *shared, *own])
        if ng.make_axes(axes).size > self.most:
            return None
        filters, dilation = self.leaf(axes), self.pick([1, 1, 2])
        fits = all(axis.length > dilation * (tap.length - 1) for axis, tap in window.items())
        padding = self.pick(["same", "full", "causal"] + ["valid"] * 2 * fits)
        function = self.pick([ng.conv] * 3 + [ng.conv_transpose] * (padding in ("same", "valid")))
        options = self.pick([1, 1, 2]), padding, dilation, self.some(shared, 0.2)
        return function(x, filters, window, *options) / math.sqrt(filters.axes.size)

    def pooling(self, x):
        window = {axis: self.random.randint(1, min(3, axis.length)) for axis in self.sliding(x)}
        if not window:
            return None
        padding = {axis: self.random.randint(0, size // 2) for axis, size in window.items()}
        stride, ceil_mode = self.pick([None, None, 1, 2]), self.chance(0.3)
        return ng.pool(x, window, self.pick(["max", "avg"]), stride, padding, ceil_mode)

    def loop(self, x):
        over, outside = self.pick(x.axes), self.values
        if self.depth == 2 or over.length > (17, 4)[self.depth]:
            return None
        axes = self.shuffled(x.axes - over)
        starts = [self.conformed(self.partner(x), axes) for _ in range(self.random.randint(1, 2))]

        def body(state, element):
            self.values = [*outside, *state, element + state[0]]
            for _ in range(self.random.randint(1, 4)):
                self.step(PURE_STEPS)
            new = ng.tanh(self.conformed(self.values[-1], axes) + element)
            return (new, self.pick([*state, new * state[-1]]))[: len(state)], self.pick(
                [new, *state]
            )

        self.depth += 1
        last, stacked = ng.scan(body, tuple(starts), x, over, reverse=self.chance(0.4))
        self.depth, self.values = self.depth - 1, outside
        return self.pick([stacked, last[-1], stacked + last[0]])

    def conformed(self, x, axes):
        """`x` on `axes`: averaged along those of its own that do not match, then broadcast."""
        lengths = {axis: axis.length for axis in axes}
        extra = [axis for axis in x.axes if lengths.get(axis) != axis.length]
        return ng.broadcast(ng.mean(x, extra) if extra else x, axes)

    def gradient(self, x):
        sources = set(ng.Op.ordered_ops([x]))
        options = [op for op in [*self.values, *self.storage] if op in sources]
        wanted = self.random.sample(options, min(len(options), 2))
        if self.chance(0.5):
            found = ng.deriv(ng.mean(ng.sin(x), out_axes=()), wanted)
        else:
            found = ng.deriv(x, wanted, self.conformed(self.partner(x), self.shuffled(x.axes)))
        self.values += map(ng.softsign, found[1:])
        return ng.softsign(found[0])

    def write(self, storage, effect):
        """Nearly always, `effect` follows the earlier writes to its storage."""
        self.effects.append(effect)
        if storage in self.last_write:
            group = ng.sequential if self.chance(0.9) else ng.doall
            effect = group([self.last_write[storage], effect])
        self.last_write[storage] = effect
        return ng.sequential([effect, storage]) if self.chance(0.5) else None

    def assignment(self, x):
        storage = self.pick(self.storage)
        place = storage[{axis: self.part(axis) for axis in self.some(storage.axes, 0.3)}]
        value = self.conformed(x, self.shuffled(place.axes))
        return self.write(storage, ng.assign(place, value + place if self.chance(0.3) else value))

    def update(self, x):
        """A step of gradient descent on all that `x` reads."""
        sources = set(ng.Op.ordered_ops([x]))
        weights = [op for op in self.storage if op in sources and op not in self.last_write]
        gradients = ng.deriv(ng.mean(ng.sin(x), out_axes=()), weights)
        for w, gradient in zip(weights, gradients, strict=True):
            self.write(w, ng.assign(w, w - 0.25 * gradient))

    def sequence(self, x):
        entries = [self.value(), self.pick(self.storage), *self.shuffled(self.effects)[:2]]
        return ng.sequential([*self.some(entries, 0.7), self.pick([x, *self.storage[-1:]])])


def _without_conflicts(results):
    for count in range(len(results), 0, -1):
        with contextlib.suppress(RefusedError):
            return Oracle(results[:count]).results
    return results


def _bounds(runs, eps):
    if runs[0] is None:
        return None, None
    exact, wobbled = runs[0], np.array(runs[1:])
    with np.errstate(invalid="ignore"):
        same = (wobbled == exact) | (np.isnan(wobbled) & np.isnan(exact))
        moved = np.nan_to_num(np.where(same, 0, np.abs(wobbled - exact)), nan=np.inf, posinf=np.inf)
    scale = np.abs(exact).max(initial=1, where=np.isfinite(exact))
    return exact, 10 * moved.max(axis=0) + 100 * eps * scale
