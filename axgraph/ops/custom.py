"""`custom_op`: an op of the user's own function."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from axgraph.axes import Axes, Axis
from axgraph.errors import report
from axgraph.graph import Call, CallResult, Op
from axgraph.graph.dtypes import INT64, as_dtype, default_float, is_float
from axgraph.graph.matching import axes_error, own_axes
from axgraph.graph.op import operand
from axgraph.ops.conversion import Operand, constant, constant_beside, numeric_array
from axgraph.ops.gufuncs import CompiledFunction, PythonFunction

Cores = list[tuple[str, ...]]

_GROUP = r"\s*\([^()]*\)\s*"
_GROUPS = f"{_GROUP}(?:,{_GROUP})*"


def custom_op(
    signature: str,
    *,
    dtypes: Sequence[DTypeLike] | None = None,
    lengths: Mapping[str, int] | None = None,
    compile: bool = True,
    boundscheck: bool = True,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a function to make it an op, with a signature such as `"(T),()->(T)"`.

    As for `numba.guvectorize`, the function gets the inputs, on the axes that the signature names
    for each and in their own dtypes, and then the outputs to fill, which start as zeros. A `()`
    input is a number, and a `()` output is `out[0]`. All other axes are looped over. The op gives
    one tensor, or a tuple of several. It has a derivative only through `custom_gradient`.

    Args:
        dtypes: The outputs'; by default the first input's.
        lengths: Those of the axes that only outputs have.
        compile: Whether numba compiles the function, which the transformer's threads then share.
            Otherwise it may be any Python, and is called on the caller's thread.
        boundscheck: Whether compiled code raises `IndexError` for an index outside its array.
            Without the check a loop may be faster, and a bad index reaches other memory.
    """
    inputs, outputs = _parsed(signature)
    if dtypes is not None and (not isinstance(dtypes, tuple | list) or len(dtypes) != len(outputs)):
        raise ValueError(
            report(f"custom_op: dtypes must be a tuple of {len(outputs)}, not {dtypes!r}")
        )
    new_names = {name for core in outputs for name in core}.difference(*inputs)
    if unmatched := new_names.symmetric_difference(lengths or {}):
        problem = "custom_op: lengths must give the axes that only outputs have, and no others"
        raise ValueError(report(problem, f"see axis {min(unmatched)!r}"))
    new_axes = {name: Axis(length, name) for name, length in (lengths or {}).items()}
    ranks = tuple(map(len, inputs)), tuple(map(len, outputs))

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        what = getattr(function, "__name__", "custom_op")

        @functools.cache
        def typed(given: tuple[np.dtype, ...]) -> PythonFunction:
            made = tuple(map(as_dtype, dtypes)) if dtypes else given[:1] * len(outputs)
            if compile:
                return CompiledFunction(what, function, given, made, *ranks, boundscheck)
            return PythonFunction(what, function, given, made, *ranks)

        @functools.wraps(function, updated=())
        def op(*operands: Operand) -> Any:
            if len(operands) != len(inputs):
                raise TypeError(report(f"{what} takes {len(inputs)} operands, not {len(operands)}"))
            ops = _as_ops(what, operands, inputs)
            cores = [own_axes(what, x, core) for x, core in zip(ops, inputs, strict=True)]
            named = {axis.label: axis for core in cores for axis in core} | new_axes
            for x, core in zip(ops, cores, strict=True):
                if clash := (x.axes - core) & list(named.values()):
                    problem = f"an operand has axes {clash} that its part of the signature lacks"
                    raise axes_error(
                        what, problem, [x], "Add them to the signature, or rename them."
                    )
            made = [Axes([named[name] for name in core]) for core in outputs]
            call = Call(typed(tuple(x.dtype for x in ops)), ops, cores, made)
            results = tuple(CallResult(call, position) for position in range(len(outputs)))
            return results[0] if len(results) == 1 else results

        return op

    return decorate


def _parsed(signature: str) -> tuple[Cores, Cores]:
    sides = (
        re.fullmatch(f"({_GROUPS})->({_GROUPS})", signature) if isinstance(signature, str) else None
    )
    inputs, outputs = (
        [
            tuple(name.strip() for name in core.split(",")) if core.strip() else ()
            for core in re.findall(r"\((.*?)\)", side)
        ]
        for side in (sides.groups() if sides else ("", ""))
    )
    if not sides or any(
        not all(core) or len(set(core)) < len(core) for core in (*inputs, *outputs)
    ):
        remedy = 'Name the distinct axes of each input and output, as in @custom_op("(T),()->(T)").'
        raise ValueError(report(f"custom_op: {signature!r} is not a signature", remedy=remedy))
    return inputs, outputs


def _as_ops(what: str, operands: Sequence[Operand], cores: Cores) -> list[Op]:
    """A Python float takes the dtype of the first float tensor, and an array keeps its own."""
    ops = [x for x in operands if isinstance(x, Op)]
    floats = next((x.dtype for x in ops if is_float(x.dtype)), default_float())

    def as_op(x: Operand, core: tuple[str, ...]) -> Op:
        if isinstance(x, Op):
            return operand(x)
        dtype = {float: floats, int: INT64}.get(type(x)) or as_dtype(numeric_array(x).dtype)
        if np.ndim(x) == len(core) > 0 and not hasattr(x, "dims"):
            return constant(x, dict(zip(core, np.shape(x), strict=True)), dtype)
        return constant_beside(what, x, dtype, ops)

    return list(map(as_op, operands, cores))
