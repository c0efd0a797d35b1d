"""A user's function in `numba.guvectorize`'s convention, as the function of a custom call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from axgraph.errors import report
from axgraph.ir.calls import CustomFunction
from axgraph.support.pickling import portable


class PythonFunction(CustomFunction):
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        input_dtypes: tuple[np.dtype, ...],
        output_dtypes: tuple[np.dtype, ...],
        input_ranks: tuple[int, ...],
        output_ranks: tuple[int, ...],
    ) -> None:
        self.name, self._function, self._given = name, function, function
        self.input_dtypes, self.output_dtypes = input_dtypes, output_dtypes
        self.input_ranks, self.output_ranks = input_ranks, output_ranks

    def __deepcopy__(self, memo: Any) -> PythonFunction:
        return self

    def __reduce__(self) -> Any:
        dtypes, ranks = (
            (self.input_dtypes, self.output_dtypes),
            (self.input_ranks, self.output_ranks),
        )
        return type(self), (self.name, portable(self._given), *dtypes, *ranks)

    def evaluate(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        arrays = [out if out.ndim else out.reshape(1) for out in outputs]
        returned = self._function(*(x if x.ndim else x[()] for x in inputs), *arrays)
        if returned is not None and not any(returned is out for out in arrays):
            raise TypeError(f"{self.name} returned a value, but it must fill its outputs")


class CompiledFunction(PythonFunction):
    """Compiled when made, so that what numba cannot do is reported at the user's line."""

    def __init__(self, *args: Any) -> None:
        """The arguments are those of `PythonFunction`, and then whether to check indices."""
        import numba

        super().__init__(*args[:-1])
        self._boundscheck = bool(args[-1])
        dtypes = (*self.input_dtypes, *self.output_dtypes)
        if narrow := [dtype for dtype in dtypes if dtype.itemsize == 2 and dtype.kind not in "iu"]:
            remedy = "Cast to float32, or give compile=False."
            raise ValueError(report(f"{self.name}: numba has no {narrow[0]}", remedy=remedy))
        kinds, count = [numba.from_dtype(dtype) for dtype in dtypes], len(self.input_ranks)
        signature = (
            *(
                numba.types.Array(kind, rank, "C", readonly=True) if rank else kind
                for kind, rank in zip(kinds, self.input_ranks, strict=False)
            ),
            *(
                numba.types.Array(kind, max(rank, 1), "C")
                for kind, rank in zip(kinds[count:], self.output_ranks, strict=True)
            ),
        )
        plain = inspect.unwrap(getattr(self._function, "py_func", self._function))
        try:
            jit = numba.njit(signature, error_model="numpy", boundscheck=self._boundscheck)
            compiled = self._function = jit(plain)
        except (numba.errors.NumbaError, TypeError) as error:
            problem = f"{self.name}: numba cannot compile it for {', '.join(map(str, signature))}"
            remedy = "It takes read-only inputs, then outputs. For any Python, give compile=False."
            raise ValueError(report(problem, remedy=remedy)) from error
        if compiled.nopython_signatures[0].return_type != numba.types.none:
            raise ValueError(report(f"{self.name} returns a value, but it must fill its outputs"))

        @numba.extending.intrinsic
        def pointer(context: Any, address: Any) -> Any:
            def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                return builder.inttoptr(values[0], context.get_value_type(numba.types.voidptr))

            return numba.types.voidptr(numba.types.int64), emit

        names = {"function": self._function, "carray": numba.carray, "pointer": pointer}
        names |= {f"dtype{k}": dtype for k, dtype in enumerate(dtypes)}
        exec(_loop_over_positions(self.input_ranks, self.output_ranks), names)
        names["loop"] = numba.njit(names["loop"])
        word = numba.types.int64
        self._entry = numba.cfunc(word(numba.types.CPointer(word), word, word))(names["entry"])
        self.address = self._entry.address

    def __reduce__(self) -> Any:
        kind, args = super().__reduce__()
        return kind, (*args, self._boundscheck)


def _loop_over_positions(input_ranks: Sequence[int], output_ranks: Sequence[int]) -> str:
    """The source of `entry`, the function that `CustomFunction.address` describes."""
    ranks = (*input_ranks, *output_ranks)
    operands, start = range(len(ranks)), sum(ranks)
    views = []
    for k, rank in enumerate(ranks):
        first = sum(ranks[:k])
        shape = "".join(f"length{first + dim}, " for dim in range(rank)) or "1, "
        view = f"carray(pointer(at{k} + i * step{k}), ({shape}), dtype{k})"
        views.append(f"x{k} = {view}" + "[0]" * (k < len(input_ranks) and not rank))
    views += [f"x{k}.fill(0)" for k in operands[len(input_ranks) :]]

    places = [f"table + {k} * (rank + 1)" for k in operands]
    return _LOOP.format(
        start=start,
        lengths="; ".join(f"length{j} = words[{j}]" for j in range(start)),
        steps="; ".join(f"step{k} = words[{places[k]} + rank]" for k in operands),
        addresses="; ".join(f"at{k} = words[{places[k]}]" for k in operands),
        moves="; ".join(f"at{k} += position * words[{places[k]} + dim]" for k in operands),
        views="; ".join(views),
        operands=", ".join(f"x{k}" for k in operands),
    )


_LOOP = """
def loop(words, first, end):
    {lengths}
    rank = words[{start}]
    row, table = words[{start} + rank], {start} + 1 + rank
    {steps}
    while first < end:
        rest, begin = divmod(first, row)
        {addresses}
        for dim in range(rank - 1, 0, -1):
            rest, position = divmod(rest, words[{start} + dim])
            {moves}
        stop = min(row, begin + end - first)
        for i in range(begin, stop):
            {views}
            function({operands})
        first += stop - begin

def entry(words, first, end):
    try:
        loop(words, first, end)
    except Exception:
        return 1
    return 0
"""
