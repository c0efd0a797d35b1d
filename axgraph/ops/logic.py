"""The operators `==`, `!=`, `&`, `|`, `^` and `~`."""

from __future__ import annotations

import contextlib
import copy
from numbers import Number
from typing import Any

import numpy as np

from axgraph.errors import called_from, user_location
from axgraph.graph import Map, Op, ordered
from axgraph.graph.context import CONTEXT, changed_context
from axgraph.graph.dtypes import BOOL, default_float
from axgraph.graph.lookalikes import check_operands
from axgraph.ops.conversion import Operand, converted, operands_in
from axgraph.ops.elementwise import OPERATORS, apply, is_true


class _Comparison(Map):
    """What `==` or `!=` gives. It becomes a plain `Map` when it is first used as a tensor.

    Python compares ops to search a list, so until then nothing is checked and nothing is built.
    """

    kind = "cast"

    def __init__(self, function: str, x: Op, y: Any) -> None:
        self._truth = None if _is_data(y) else (x is y) == (function == "equal")
        self._pending = function, x, y, called_from(__name__, OPERATORS)
        context = CONTEXT.get()
        location = context.location or user_location()
        self._context = context._replace(location=location, metadata=dict(context.metadata))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        for comparison in ordered([self], _Comparison._waiting_operands):
            comparison._build()
        return getattr(self, name)

    def __getstate__(self) -> Any:
        return None, vars(self)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state[1])

    def _waiting_operands(self) -> list[_Comparison]:
        return [x for x in self._pending[1:3] if isinstance(x, _Comparison)]

    def _build(self) -> None:
        function, x, y, at = self._pending
        with changed_context(**self._context._asdict()):
            truth = apply(function, x, y)
            if at is not None:
                check_operands(function, truth.args, at)
            built = converted(truth, default_float())
        del self._pending, self._context
        vars(self).update({**vars(built), **vars(self)})
        self.__class__ = Map  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{self._pending[0]} at {self._context.location}>"


def _is_data(y: Any) -> bool:
    """Whether `y` is a number or an array, which no one compares with an op for its identity."""
    if isinstance(y, Op | str | bytes | type):  # NumPy's strings and classes have `__array__`
        return False
    return isinstance(y, Number) or hasattr(y, "__array__") or hasattr(y, "__dlpack__")


def _comparison(function: str, x: Any, y: Any) -> Any:
    if not isinstance(x, Op):  # as NumPy passes them for `array == op`
        x, y = y, x
    if isinstance(y, Op | Number | np.generic):
        return _Comparison(function, x, y)
    if not (_is_data(y) or isinstance(y, list | tuple | range)):
        return NotImplemented
    with contextlib.suppress(Exception):  # whatever is wrong with it is reported when it is used
        y = copy.copy(y) if isinstance(y, list | tuple) else copy.deepcopy(y)
    return _Comparison(function, x, y)


def compare_equal(x: Op, y: Any) -> Any:
    return _comparison("equal", x, y)


def compare_not_equal(x: Op, y: Any) -> Any:
    return _comparison("not_equal", x, y)


def _logical(function: str, *operands: Operand) -> Op:
    """Anything but 0 is true. The result is bool if the operands are, and otherwise float32."""
    truths = operands_in(function, BOOL, [is_true(x) if isinstance(x, Op) else x for x in operands])
    result = Map(function, truths, BOOL)
    if at := called_from(__name__, OPERATORS):
        check_operands(function, truths, at)
    dtypes = (x.dtype if isinstance(x, Op) else np.asarray(x).dtype for x in operands)
    return result if all(dtype == BOOL for dtype in dtypes) else converted(result, default_float())


def logical_and(x: Operand, y: Operand) -> Op:
    return _logical("and", x, y)


def logical_or(x: Operand, y: Operand) -> Op:
    return _logical("or", x, y)


def logical_xor(x: Operand, y: Operand) -> Op:
    return _logical("xor", x, y)


def logical_not(x: Op) -> Op:
    return _logical("xor", x, True)
