"""Refusing a size that was given where a layer's constructor takes an initialiser."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeVar, cast

from axgraph.errors import report

F = TypeVar("F", bound=Callable[..., Any])


def refusing_sizes(meant: Callable[..., str]) -> Callable[[F], F]:
    """Decorate a layer's `__init__`, so that no int but 0 can be an initialiser by position.

    PyTorch and Keras take sizes in those places. From the ints that were given by position,
    `meant` writes the arguments of the call that their users had in mind.
    """

    def decorate(init: F) -> F:
        names = list(inspect.signature(init).parameters)[1:]

        @functools.wraps(init)
        def checking(self: Any, *args: Any, **kwargs: Any) -> None:
            ints = {k: int(x) for k, x in zip(names, args, strict=False) if isinstance(x, Integral)}
            for name, value in ints.items():
                if value and "init" in name.split("_") and self._refuses_sizes:
                    layer = type(self).__name__
                    problem = f"{layer}: {value} stands where the initialiser {name} goes"
                    remedy = (
                        f"To fill the weights with {value}, write {name}={value}. Otherwise, as "
                        f"the first call gives the input's size, write "
                        f"{layer}({meant(*ints.values())})."
                    )
                    raise ValueError(report(problem, remedy=remedy))
            init(self, *args, **kwargs)

        return cast(F, checking)

    return decorate


def dense_sizes(first: int, second: int | None = None, *_: int) -> str:
    """For `Dense(outputs)` and `Linear(inputs, outputs)`."""
    return f"nout={second or first}"


def recurrent_sizes(first: int, second: int | None = None, layers: int = 1, *_: int) -> str:
    """For `LSTM(inputs, hidden, layers)`."""
    return f"nout={second or first}" + (f", layers={layers}" if layers > 1 else "")
