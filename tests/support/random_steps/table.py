"""The table of steps.

A step is a function of the program `p` and an earlier value `x`. It writes lines with `p.let` and
`p.call`, and returns a new value of moderate size, or None if it does not apply.
"""

from collections.abc import Callable
from typing import NamedTuple

FULL_FLOATS = ("float32", "float64")
FLOATS = ("float16", "bfloat16", *FULL_FLOATS)
NUMBERS = ("int8", "uint8", "int16", "int32", "uint32", "int64", *FLOATS)
DTYPES = ("bool", *NUMBERS)


class Step(NamedTuple):
    build: Callable
    weight: float  # how often it is drawn
    dtypes: tuple[str, ...]  # an `x` of another dtype is cast first
    needs_axes: bool
    is_basic: bool  # the oracle has rules for it, and ONNX for its values
    writes: bool  # so it may not be in a loop


STEPS = {}


def step(weight, dtypes=FLOATS, needs_axes=True, is_basic=False, writes=False):
    def enter(build):
        STEPS[build.__name__] = Step(build, weight, dtypes, needs_axes, is_basic, writes)
        return build

    return enter
