"""What the script of a random program imports: seeded data, and two functions for `custom_op`."""

import numpy as np

import axgraph as ng


class Inputs:
    """Makes placeholders, and their values for each call.

    `spoilers` are numbers that replace a few elements of the data, which then also has many ties.
    """

    def __init__(self, spoilers=()):
        self.spoilers, self.recipes = spoilers, {}

    def floats(self, axes, dtype, seed):
        op = ng.placeholder(axes, dtype)
        self.recipes[op] = lambda call: self.data(axes, dtype, [seed, call])
        return op

    def indices(self, axes, below, seed):
        """Whole numbers from 0 up to `below`, which is a number or an axis."""

        def recipe(call):
            rng, bound = np.random.default_rng([seed, call]), getattr(below, "length", below)
            return rng.integers(0, max(bound, 1), op.axes.lengths, np.int32)

        op = ng.placeholder(axes, np.int32)
        self.recipes[op] = recipe
        return op

    def data(self, axes, dtype, seed):
        rng = np.random.default_rng(seed)
        data = np.array(rng.standard_normal(ng.make_axes(axes).lengths))
        if self.spoilers and rng.random() < 0.5:
            data[...] = np.round(2 * data) / 2
        if self.spoilers and data.size > 8 and rng.random() < 0.4:
            data.flat[rng.integers(data.size, size=2)] = rng.choice(self.spoilers, 2)
        with np.errstate(all="ignore"):
            return data.astype(dtype)

    def feeds(self, call):
        """A value for each placeholder, at the lengths that the axes have now."""
        return {op: recipe(call) for op, recipe in self.recipes.items()}


def smooth(signal, decay, out):
    total = 0.0
    for t in range(len(signal)):
        total = decay * total + signal[t]
        out[t] = total


def smoothed(op, x, axis):
    """`op`, which is `smooth` along `axis`, with derivatives of any order."""

    def rule(error):
        return [ng.flip(smoothed(op, ng.flip(error, axis), axis), axis)]

    return ng.custom_gradient(op(x, 0.5), [x], rule)


def extremes(values, lowest, highest):
    for value in values:
        lowest[0], highest[0] = min(lowest[0], value), max(highest[0], value)
