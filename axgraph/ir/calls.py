"""What the compiler knows of the function in a custom call."""

from __future__ import annotations

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np


class CustomFunction(ABC):
    """A function from row-major arrays to row-major arrays, for one choice of dtypes.

    A call applies it at each position of the *looped* dimensions, which come first in every input
    and output. The others are the *core* dimensions, of which each input has its `input_ranks`.
    """

    name: str
    input_dtypes: tuple[np.dtype, ...]
    input_ranks: tuple[int, ...]
    output_dtypes: tuple[np.dtype, ...]
    output_ranks: tuple[int, ...]

    is_pure = False
    """If so, it is one of axgraph's own and never raises. `cpu` has native code for its `name`, and
    `evaluate` takes all positions at once."""

    flag = False
    """A pure function's one option, if it has any."""

    takes_any_strides = False
    """If so, `cpu` reads its inputs and writes its outputs in whatever order they lie."""

    is_linear = False
    """If so, its outputs are 0 at a position where its inputs are."""

    has_open_input = has_open_output = False
    """If so, that side's cores have one dimension, which may be cut short. What is missing from an
    input counts as 0."""

    failure = ""
    """If not empty, the last output is an int32 at each position. Where that is not 0, the whole
    computation raises `LinAlgError` with this reason."""

    address = 0
    """If not 0, that of `int64 f(int64* words, int64 first, int64 end)`, which any thread may call.

    It does the positions from `first` to `end`, counted row-major, and returns 0. If it fails, it
    returns anything else, and `evaluate` is asked for the reason. `words` holds every core length
    of every input and output; the number of looped dimensions, at least 1, and their lengths; and
    for each input and output, its address and its strides along those, in bytes.
    """

    @abstractmethod
    def evaluate(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        """Fill the outputs, which start as zeros, from the inputs' cores at one position."""

    def __repr__(self) -> str:
        return f"<custom function {self.name!r}>"


def words(
    function: CustomFunction, operands: Sequence[tuple[Any, Sequence[int], Sequence[int]]]
) -> list[Any]:
    """The `words` for inputs and outputs with these addresses, shapes and strides in bytes."""
    ranks = (*function.input_ranks, *function.output_ranks)
    rank = len(operands[0][1]) - ranks[0]
    cores = [n for _, shape, _ in operands for n in shape[rank:]]
    places = [x for address, _, strides in operands for x in (address, *(strides[:rank] or [0]))]
    return [*cores, max(rank, 1), *(operands[0][1][:rank] or [1]), *places]


def run(
    function: CustomFunction, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
) -> None:
    """Fill `outputs`, which are row-major, on this thread. Raises what the function raises."""
    looped = inputs[0].shape[: inputs[0].ndim - function.input_ranks[0]]
    if function.is_pure:
        if any(output.size for output in outputs):
            with np.errstate(all="ignore"):
                function.evaluate(inputs, outputs)
        return
    if not function.address:
        for position in range(math.prod(looped)):
            _evaluate(function, inputs, outputs, np.unravel_index(position, looped))
        return
    arrays = [*(_with_row_major_core(x, len(looped)) for x in inputs), *outputs]
    table = np.array(words(function, [(x.ctypes.data, x.shape, x.strides) for x in arrays]))
    ranges, native = [(0, math.prod(looped))], _NATIVE(function.address)
    while ranges:  # a range that fails is halved, down to the first position that does
        first, end = ranges.pop()
        if first < end and native(table.ctypes.data, first, end):
            if end - first == 1:
                _evaluate(function, inputs, outputs, np.unravel_index(first, looped))
            else:
                ranges += [((first + end) // 2, end), (first, (first + end) // 2)]


def _with_row_major_core(x: np.ndarray, rank: int) -> np.ndarray:
    return x if not x.size or x[(0,) * rank + (...,)].flags.c_contiguous else x.copy()


def _evaluate(
    function: CustomFunction, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], at: Any
) -> None:
    """The function gets copies, which it may keep."""
    cores = [np.zeros_like(x[(*at, ...)], order="C") for x in outputs]
    try:
        function.evaluate([np.array(x[(*at, ...)], order="C") for x in inputs], cores)
    except Exception as error:
        error.add_note(f"{_NOTE} {function.name!r}. No state was changed.")
        raise
    for whole, core in zip(outputs, cores, strict=True):
        whole[(*at, ...)] = core


_NATIVE = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
_NOTE = "It was raised in the custom op"


def raised_in_a_call(error: BaseException) -> bool:
    return any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ()))
