"""What an op case is made of.

An input is written as its axes, one letter each, optionally followed by `:domain`.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import axgraph as ng

LENGTHS = {
    "N": 3,
    "C": 2,
    "H": 5,
    "W": 4,
    "K": 3,
    "R": 3,
    "S": 2,
    "G": 2,
    "T": 7,
    "U": 1,
    "Z": 0,
    "L": 2,
}


def _distinct(rng, shape):
    """Values in (-2, 2) that keep their distance from each other and from the integers."""
    grid = (np.arange(-200, 200) + 0.5) / 100
    return rng.choice(grid, shape, replace=False)


DOMAINS = {
    "": _distinct,
    "positive": lambda rng, shape: rng.uniform(0.5, 2, shape),
    "probability": lambda rng, shape: rng.uniform(0.1, 0.9, shape),
    "index": lambda rng, shape: rng.integers(0, 3, shape, np.int32),
    "label": lambda rng, shape: rng.integers(1, 3, shape, np.int32),
    "integer": lambda rng, shape: rng.choice(np.int32([-7, -4, -2, -1, 1, 2, 3, 5]), shape),
    "bool": lambda rng, shape: rng.random(shape) < 0.5,
}


class Case(NamedTuple):
    """`build` takes the inputs' ops, then by keyword any of the axes in `uses`."""

    name: str
    inputs: str
    result: str
    build: Callable
    reference: Callable
    dtype: type | None = None  # None: that of the float inputs
    uses: str = ""

    def values(self):
        rng = np.random.default_rng(list(self.name.encode()))
        specs = [spec.partition(":") for spec in self.inputs.split()]
        shapes = [[LENGTHS[letter] for letter in axes.strip("-")] for axes, _, _ in specs]
        return [np.asarray(DOMAINS[d](rng, s)) for (_, _, d), s in zip(specs, shapes, strict=True)]

    def graph(self, dtype, lengths_known=True):
        """The placeholders and the result. The axes in `uses` always have their lengths."""
        axes = {
            name: ng.make_axis(n if lengths_known or name in self.uses else None, name)
            for name, n in LENGTHS.items()
        }
        letters = [spec.partition(":")[0].strip("-") for spec in self.inputs.split()]
        inputs = [
            ng.placeholder([axes[a] for a in on], dtype if v.dtype.kind == "f" else v.dtype)
            for on, v in zip(letters, self.values(), strict=True)
        ]
        with warnings.catch_warnings():
            if not lengths_known:  # the cases broadcast on purpose, along axes that now look alike
                warnings.filterwarnings("ignore", ".* but different", ng.AxisWarning)
            return inputs, self.build(*inputs, **{name: axes[name] for name in self.uses})
