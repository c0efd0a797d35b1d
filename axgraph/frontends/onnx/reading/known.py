"""Values that the import itself needs, such as the shape that a `Reshape` is to give."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import Op, graph
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Dim, Size
from axgraph.frontends.positional.tensors import new_axes, new_axis, reshaped, scalar
from axgraph.graph.dtypes import INT64
from axgraph.lengths import Length, Measured, operands_first

SMALL = 256
"""Up to this many elements, a tensor that is computed from constants is evaluated at once."""

_SYMBOLIC: WeakKeyDictionary[Op, np.ndarray] = WeakKeyDictionary()
_FOLLOWERS: ContextVar[dict[Op, Callable[[], Op]]] = ContextVar("axgraph_onnx_followers")
_FAR = dims.ENDLESS - 1


class Symbol(Length):
    """The length of a symbolic dimension of the model's inputs."""

    __slots__ = ("name",)

    def __init__(self, name: str, value: int | None) -> None:
        super().__init__(value)
        self.name = name


def from_sizes(sizes: Any, dtype: np.dtype = INT64) -> Op:
    """A tensor of sizes, whose entries stay known to the import even if some are open."""
    array = np.array(sizes, object)
    if not any(isinstance(size, Dim) for size in array.flat):
        return ng.constant(array.astype(INT64).astype(dtype), dtype=dtype)
    entries = [scalar(size) for size in array.flat]
    op = ng.cast(reshaped(ng.stack(entries, new_axis(len(entries))), array.shape), dtype)
    _SYMBOLIC[op] = array
    return op


def is_symbolic(x: Any) -> bool:
    return isinstance(x, Op) and x in _SYMBOLIC


def is_constant(x: Any) -> bool:
    """Whether `x` is a small tensor whose entries are at hand."""
    return isinstance(x, graph.Constant) and is_small(x)


def is_small(x: Op) -> bool:
    size = x.axes.size
    return size is not None and size <= SMALL


def obstacle(x: Op) -> ValueError | None:
    """What keeps `x` from being evaluated now, if anything does."""
    ops = graph.all_ops(graph.ordered([x]))
    if inputs := [repr(op.given_name) for op in ops if op.is_placeholder]:
        return ValueError(
            f"it needs a value at import that is computed from the input {', '.join(inputs)}\n"
            "Store that input in the model, as an initialiser."
        )
    if any(isinstance(op, graph.Parameter) for op in graph.ordered([x])):
        return ValueError("it needs a value at import that changes from step to step of a loop")
    if any(op.is_random for op in ops):
        return ValueError("it needs a value at import that is drawn at random")
    unset = [extent for op in ops for extent in op.extents() if extent.value is None]
    return asking_for(unset) if unset else None


def asking_for(lengths: Iterable[Length]) -> ValueError:
    reached = operands_first(lengths, skip=lambda length: length.value is not None)
    names = sorted({length.name for length in reached if isinstance(length, Symbol)})
    if not names:
        causes = (obstacle(length.count) for length in reached if isinstance(length, Measured))
        unknown = ValueError("it needs a length at import that depends on the inputs' values")
        return next(filter(None, causes), unknown)
    example = ", ".join(f"{name!r}: ..." for name in names)
    return ValueError(
        f"it needs the length of {' and '.join(map(repr, names))} at import\n"
        f"Give it with load(path, lengths={{{example}}})."
    )


def array(x: Op) -> np.ndarray:
    """The value of `x`. Weights count as they are in the file."""
    if isinstance(x, graph.Constant) and x.axes.size is not None:
        return np.broadcast_to(x.value, x.axes.lengths)
    if error := obstacle(x):
        raise error
    return ngt.allocate_transformer("numpy", passes=(), rng_seed=0).computation(x)()


def folded(x: Any) -> Any:
    """`x` as a constant, if it is small and can be evaluated."""
    if not isinstance(x, Op) or x.is_constant or is_symbolic(x) or not is_small(x):
        return x
    if obstacle(x) or x.variables():
        return x
    return ng.constant(array(x), new_axes(x.axes.lengths), x.dtype)


def entries(x: Op) -> np.ndarray:
    """The whole numbers in `x`, as an array of sizes."""
    return _SYMBOLIC[x] if is_symbolic(x) else array(x).astype(INT64).astype(object)


def sizes(x: Op | Sequence[int]) -> list[Size]:
    """The entries of an input, or of the attribute that older versions have in its place."""
    return list(entries(x).flat) if isinstance(x, Op) else list(x)


@contextmanager
def importing() -> Iterator[None]:
    """Surrounds the import of one model."""
    token = _FOLLOWERS.set({})
    try:
        yield
    finally:
        _FOLLOWERS.reset(token)


def follow_later(results: Sequence[Any], follow: Callable[[], Sequence[Op]]) -> None:
    """Note how to work out the entries of `results`, should those that they need be measured."""
    for k, x in enumerate(results):
        _FOLLOWERS.get().setdefault(x, cache(partial(lambda k: follow()[k], k)))


def needs_measuring(x: Any) -> bool:
    """Whether only a call can tell the entries of `x`."""
    return isinstance(x, Op) and not is_symbolic(x) and obstacle(x) is not None


def measure(count: Op) -> Size:
    """A length that each call finds out: the value of `count`, which has one element."""
    if not needs_measuring(count):
        return sizes(count)[0]
    if any(isinstance(op, graph.Parameter) for op in graph.ordered([count])):
        raise ValueError("it needs a length at import that changes from step to step of a loop")
    return dims.of(Measured(reshaped(ng.cast(count, INT64), [])))


def measured(x: Op, prepared: Callable[[Op], Op] | None = None) -> Op:
    """`x`, with entries that the import knows or that each call measures, and so not below 0.

    If they all have to be measured, `x` is first `prepared`.
    """
    if not needs_measuring(x):
        return x if is_symbolic(x) or not is_small(x) else from_sizes(entries(x), x.dtype)
    if (follow := _FOLLOWERS.get().get(x)) and not needs_measuring(found := follow()):
        return found
    if not is_small(x):
        raise obstacle(x) or ValueError()
    flat = reshaped(prepared(x) if prepared else x, [x.axes.size or 0])
    lengths = [measure(flat[k]) for k in range(x.axes.size or 0)]
    result = from_sizes(np.array(lengths, object).reshape(x.axes.lengths))
    if prepared is None:
        _FOLLOWERS.get()[x] = lambda: result
    return result


def counts(x: Op | Sequence[int]) -> list[Size]:
    """As `sizes`, for lengths, which may depend on values."""
    return sizes(measured(x) if isinstance(x, Op) else x)


def offsets(x: Op | Sequence[int]) -> list[Size]:
    """As `counts`, for numbers of either sign."""
    if not isinstance(x, Op) or not needs_measuring(x):
        return sizes(x)
    above, below = (counts(ng.clip(sign * ng.clip(x, -_FAR, _FAR), 0, _FAR)) for sign in (1, -1))
    return [a - b for a, b in zip(above, below, strict=True)]


def integers(x: Op | Sequence[int]) -> list[int]:
    return [dims.fixed(size) for size in sizes(x)]


def integer(x: Op | int) -> int:
    (value,) = integers(x) if isinstance(x, Op) else [x]
    return value
