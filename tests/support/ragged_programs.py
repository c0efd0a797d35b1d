"""Random programs with several fed axes, and their check against builds at fixed lengths.

RaggedProgram(seed=7, size=12).check(transformer)
"""

import contextlib
import math
import warnings

import numpy as np
import pytest
from guarded import guarded
from random_programs import RandomProgram

import axgraph as ng
import axgraph.transformers as ngt

_CLASSES = [(2, 4), (5, 16), (5, 16), (17, 64), (17, 64), (65, 130)]
_MOST_ELEMENTS = 2_000_000


class RaggedProgram(RandomProgram):
    """The axes N, A and perhaps B are fed. It is built at lengths that no other axis has."""

    def __init__(self, seed, size=12, dtype=np.float64, **options):
        self.indices = {}
        super().__init__(seed, size, dtype, **options)

    def lengths(self, options):
        fed = dict(zip("NAB", (11, 13, 10)[: self.pick([2, 2, 3])], strict=False))
        self.fed_names = list(fed)
        return super().lengths(options) | fed

    @contextlib.contextmanager
    def at(self, lengths):
        axes = [self.axes[k] for k in range(len(lengths))]
        before = [axis.length for axis in axes]
        try:
            for axis, n in zip(axes, lengths, strict=True):
                axis.length = n
            yield
        finally:
            for axis, n in zip(axes, before, strict=True):
                axis.length = n

    def unset(self):
        return self.at([None] * len(self.fed_names))

    def is_fed(self, axis):
        with self.unset():
            return axis.length is None

    def fed(self, axes, below=None):
        op = super().fed(axes, below)
        if below:
            self.indices[op] = self._indexed
        return op

    def stored(self, axes):
        return super().stored([axis for axis in axes if not self.is_fed(axis)])

    def leaf(self, axes):
        if any(map(self.is_fed, axes)) and ng.make_axes(axes).size <= self.most:
            return self.fed(axes)
        return super().leaf([axis for axis in axes if not self.is_fed(axis)])

    def indexed(self, x):
        self._indexed = super().indexed(x)
        return self._indexed

    def part(self, axis):
        if not self.is_fed(axis):
            return super().part(axis)
        start = self.pick([0, 1, 1, 2, -1, -2, -3, 6])
        steps = [slice(start, None, step) for step in (1, 1, 2, -1, -3)]
        inside = [slice(1, -1)] * (axis.length > 2)
        part = self.pick([0, -1, slice(start or None), slice(None, None, -1), *inside, *steps])
        return part if isinstance(part, int) or range(axis.length)[part] else slice(None)

    def calls(self, count):
        """Lengths in two classes and on their edges, shuffled, and now and then a 0 or a 1."""
        classes = [[self.pick(_CLASSES) for _ in self.fed_names] for _ in range(2)]
        calls = [
            [self.pick([low, high, *[self.random.randint(low, high)] * 3]) for low, high in ranges]
            for ranges in classes
            for _ in range(count // 2)
        ]
        if self.chance(0.3):
            calls[0][self.random.randrange(len(self.fed_names))] = self.pick([0, 1])
        return self.shuffled(calls)

    def check(self, transformer, calls=8):
        """Returns the computation. Both transformers keep their state from call to call."""
        anchors = [ng.placeholder([self.axes[k]], np.int8) for k in range(len(self.fed_names))]
        parameters, reference = [*self.feeds[0], *anchors], ngt.allocate_transformer("numpy")
        try:
            with self.unset():
                call = transformer.computation(self.results, *parameters)
        except ValueError:
            with pytest.raises(ValueError):
                reference.computation(self.results, *parameters)
            return None
        for lengths in self.calls(calls):
            with self.at(lengths), warnings.catch_warnings(action="ignore"):
                try:
                    feeds = [self._value_for(op) for op in parameters]
                    if max(op.axes.size for op in ng.Op.ordered_ops(self.values)) > _MOST_ELEMENTS:
                        continue
                except (ValueError, IndexError, MemoryError):  # a window does not fit, say
                    continue
                try:
                    expected = reference.computation(self.results, *parameters)(*feeds)
                except (ValueError, IndexError) as error:
                    with pytest.raises(type(error)):
                        call(*feeds)
                    continue
                found = call(*(guarded(x, at_end=self.chance(0.7)) for x in feeds))
            for op, actual, value in zip(self.results, found, expected, strict=True):
                if value is not None:
                    slack = np.finfo(self.dtype).eps ** 0.5 * 4
                    scale = np.abs(value).max(initial=1, where=np.isfinite(value))
                    np.testing.assert_allclose(
                        actual, value, 0, slack * scale, strict=True, err_msg=f"{lengths}: {op!r}"
                    )
        return call

    def _value_for(self, op):
        if math.prod(op.axes.lengths) > _MOST_ELEMENTS:
            raise MemoryError
        if op in self.indices:
            return self.rng.integers(0, self.indices[op].length, op.axes.lengths, np.int32)
        return self.data(op.axes).astype(op.dtype)
