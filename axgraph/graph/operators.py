"""Python's operators on ops."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from axgraph.errors import report
from axgraph.support.habits import lacking

OpT = TypeVar("OpT")

IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}
"""The functions behind operators and complex arithmetic, which `axgraph.ops` builds and adds."""


_OPERATOR_UFUNCS = {
    **{name: name for name in ("add", "subtract", "multiply", "divide", "power")},
    **{name: name for name in ("less", "less_equal", "greater", "greater_equal")},
    **{f"bitwise_{name}": f"logical_{name}" for name in ("and", "or", "xor")},
    "floor_divide": "floordivide",
    "remainder": "mod",
    "equal": "compare_equal",
    "not_equal": "compare_not_equal",
}
"""The ufuncs that NumPy calls for `array + op` and its like, with our functions for them."""


class _Method(Protocol):
    def __get__(
        self, instance: Operators[OpT], owner: type | None = None, /
    ) -> Callable[..., OpT]: ...


def _method(function: str) -> _Method:
    return lambda *operands: IMPLEMENTATIONS[function](*operands)


def _reflected(function: str) -> _Method:
    return lambda self, other: IMPLEMENTATIONS[function](other, self)


_TO_VALUES = "transformer.get_value(w) gives a variable's array, and ng.evaluate(op) any op's."
_HABITS = {
    "numpy item tolist cpu": _TO_VALUES,
    "grad": "ng.deriv(loss, w) is the gradient, as an op for a computation to return.",
    "backward": "An optimizer takes the gradients: transformer.computation(Adam()(loss), x, y).",
    "detach": "Write ng.stop_gradient(x).",
    "requires_grad requires_grad_": "Each ng.variable trains, unless layer.freeze() stops that.",
    "to astype float": "Write ng.cast(x, dtype). The transformer decides on the device.",
    "view reshape flatten": "Write ng.split_axis, ng.merge_axes or ng.reshape(x, axes).",
    "unsqueeze squeeze": "Axes broadcast by name. To drop one, index it: x[{axis: 0}].",
    "T transpose permute": (
        "Axes meet by name, so ng.dot needs no transpose. To swap two names, write "
        'ng.rename(x, {"i": "j", "j": "i"}); to order a result, ng.axes_with_order.'
    ),
}


@lacking("an op", _HABITS)
class Operators(Generic[OpT]):
    """Arithmetic, comparisons, logic and indexing, each of which gives an `OpT`: an `Op`.

    The truth value of `a == b` is whether the two are one op, so that lists and dicts can hold ops.
    A comparison with a number or an array has none.
    """

    _truth: bool | None = None

    __iter__ = None  # or Python would iterate by indexing

    __neg__ = _method("negative")
    __abs__ = _method("absolute")
    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _method("floordivide"), _reflected("floordivide")
    __mod__, __rmod__ = _method("mod"), _reflected("mod")
    __pow__, __rpow__ = _method("power"), _reflected("power")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__, __ne__ = _method("compare_equal"), _method("compare_not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__
    __invert__ = _method("logical_not")
    __and__, __rand__ = _method("logical_and"), _reflected("logical_and")
    __or__, __ror__ = _method("logical_or"), _reflected("logical_or")
    __xor__, __rxor__ = _method("logical_xor"), _reflected("logical_xor")
    __getitem__ = _method("index")

    def __pos__(self) -> Any:
        return self

    def mean(self, *args: Any, **kwargs: Any) -> OpT:
        """The same as `ng.mean(self, ...)`."""
        return IMPLEMENTATIONS["mean"](self, *args, **kwargs)

    def sum(self, *args: Any, **kwargs: Any) -> OpT:
        """The same as `ng.sum(self, ...)`."""
        return IMPLEMENTATIONS["sum"](self, *args, **kwargs)

    def max(self, *args: Any, **kwargs: Any) -> OpT:
        """The same as `ng.max(self, ...)`."""
        return IMPLEMENTATIONS["max"](self, *args, **kwargs)

    def min(self, *args: Any, **kwargs: Any) -> OpT:
        """The same as `ng.min(self, ...)`."""
        return IMPLEMENTATIONS["min"](self, *args, **kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> OpT:
        name = ufunc.__name__
        if name == "matmul":
            self.__matmul__(operands)
        if method == "__call__" and name in _OPERATOR_UFUNCS and not options:
            return IMPLEMENTATIONS[_OPERATOR_UFUNCS[name]](*operands)
        if "out" in options:
            problem, remedy = "an array cannot hold an op", "For a *= op, write a = a * op."
        else:
            problem = f"np.{name} computes on arrays, and an op has no values yet"
            own = name if method == "__call__" and hasattr(sys.modules["axgraph"], name) else ""
            remedy = f"Write ng.{own}(...)." if own else "Use the functions of ng, as in ng.exp(x)."
        raise TypeError(report(problem, remedy=f"{remedy} ng.evaluate(op) gives an array."))

    def __len__(self) -> NoReturn:
        remedy = 'Name the axis: x.axes.get_by_names("N").length, or ng.tensor_size(x, "N").'
        raise TypeError(report("an op has no len(), which goes by position", remedy=remedy))

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(report("an op is no array, since it has no values yet", remedy=_TO_VALUES))

    def __matmul__(self, other: object) -> NoReturn:
        raise TypeError("ops have no @, which goes by position: use ng.dot(x, y, over=axes)")

    __rmatmul__ = __matmul__

    def __setitem__(self, item: object, value: object) -> NoReturn:
        raise TypeError(
            "an op cannot be changed: ng.assign(x[...], value) makes an op that writes to storage, "
            "and ng.where one that chooses between tensors"
        )

    def __bool__(self) -> bool:
        if self._truth is not None:
            return self._truth
        remedy = (
            "To look for an op among numbers, test isinstance(x, ng.Op) or use `is`. "
            "Choose between tensors with ng.where(condition, a, b)."
        )
        raise TypeError(report("an op has no truth value until it is computed", remedy=remedy))
