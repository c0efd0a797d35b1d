"""The tables of what we do for each of PyTorch's operators.

They go by the operator's name, such as "add" or "transformers::grouped_mm_fallback". A name with an
overload, such as "max.dim", comes before the bare one.

A *translator* takes the operator's arguments, with defaults filled in: an op for a tensor, a size
for an `int`, and a number or a scalar op for a `Scalar`. It gets the keyword-only ones that it
names, and a `Call` if it names `call`. Its results are then cast to PyTorch's dtypes, and given the
dimensions of length 1 that PyTorch's have. One for an operator in place gives the new value. It may
return `NotImplemented`, and leave the call to a decomposition.

A *view* gives the `Lens` through which the result sees its first argument, which it is not passed.

A *decomposition* is written in PyTorch's operators.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from axgraph import Op
from axgraph.frontends.positional.dims import Size

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Call:
    """What a translator may ask about the call.

    Attributes:
        args: The arguments as PyTorch passed them.
        shapes, dtypes: Those of each result.
        writes: For the translator to fill: new values for arguments, by position.
        checks: For it to fill: ops that must run, though nothing uses them.
    """

    args: Sequence[Any]
    shapes: Sequence[list[Size]]
    dtypes: Sequence[np.dtype]
    writes: dict[int, Op] = field(default_factory=dict)
    checks: list[Op] = field(default_factory=list)

    @property
    def shape(self) -> list[Size]:
        return self.shapes[0]

    @property
    def dtype(self) -> np.dtype:
        return self.dtypes[0]


class Lens(NamedTuple):
    """`read(whole)` gives the view. `write(whole, part)` gives a whole whose view is `part`.

    Without a `write`, the elements' positions are found by reading, and written one by one.
    """

    read: Callable[[Op], Op]
    write: Callable[[Op, Op], Op] | None = None


class Translator(NamedTuple):
    """Unless it `reads_operands`, only their shapes and dtypes count, as for `zeros_like`.

    If it `gives_statistics`, the results after the first have no gradient.

    A `shape_rule` makes the fake results, where PyTorch would take the operator apart to find them.
    """

    function: Callable[..., Any]
    keywords: frozenset[str]
    is_view: bool
    reads_operands: bool
    gives_statistics: bool
    shape_rule: Callable[..., Any] | None


TRANSLATORS: dict[str, Translator] = {}
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}


def translator(
    *names: str,
    is_view: bool = False,
    reads_operands: bool = True,
    gives_statistics: bool = False,
    shape_rule: Callable[..., Any] | None = None,
) -> Callable[[F], F]:
    def register(function: F) -> F:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        entry = Translator(
            function, keywords, is_view, reads_operands, gives_statistics, shape_rule
        )
        TRANSLATORS.update(dict.fromkeys(names, entry))
        return function

    return register


def view(*names: str) -> Callable[[F], F]:
    return translator(*names, is_view=True)


def decomposition(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        DECOMPOSITIONS.update(dict.fromkeys(names, function))
        return function

    return register
