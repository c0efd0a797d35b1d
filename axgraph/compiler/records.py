"""Write an artifact as bytes, and read it back, without `pickle`.

An entry is JSON: a list of records, each of which is a kind and the numbers of earlier records.
Equal immutable records are written once, so equal layers share most of theirs. Reading makes only
numbers, containers and the compiler's own data classes. What belongs to the user, such as slots and
ops, is named by its place in the program, and so is found again in an equal one.
"""

from __future__ import annotations

import base64
import dataclasses
import importlib
import json
import zlib
from collections.abc import Callable
from enum import Enum
from functools import cache
from typing import Any

import numpy as np

from axgraph.ir.calls import CustomFunction
from axgraph.ir.indexing import Dimension
from axgraph.ir.symbolic import Symbolic, Symbols
from axgraph.ir.text import Listing

_PACKAGES = tuple(
    f"axgraph.{x}." for x in ("ir", "plan", "schedule", "codegen", "compiler", "target")
)
_CONTAINERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "frozenset": lambda *items: frozenset(items),
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
}

_JUST_INT = frozenset([int])


class Unreadable(Exception):
    """The entry is not one that `written` made."""


class ServesOtherLengths(Exception):
    """The entry's guards do not admit this call's lengths."""


class _TooLarge(Exception):
    pass


class Outside:
    """The things that records refer to, and do not hold."""

    def __init__(self, listing: Listing, symbols: Symbols | None) -> None:
        origins = {id(x): x for x in listing.origins if x is not None}
        self.objects = [*listing.slots, *listing.functions, *origins.values()]
        self.arrays, self.axes, self.symbols = listing.constants, listing.axes, symbols


def written(whole: Any, outside: Outside, most_bytes: int) -> bytes | None:
    """None if it would be larger than that."""
    writer = _Writer(outside, most_bytes)
    try:
        root = writer.add(whole)
    except _TooLarge:
        return None
    symbols = outside.symbols and outside.symbols.saved()
    content = [symbols, list(writer.kinds), writer.records, root]
    entry = zlib.compress(json.dumps(content, separators=(",", ":")).encode(), 1)
    return entry if len(entry) <= most_bytes else None


class _Writer:
    def __init__(self, outside: Outside, most_bytes: int) -> None:
        self.kinds: dict[str, int] = {}
        self.records: list[Any] = []
        self._room = most_bytes
        self._equal: dict[Any, int] = {}
        self._met: dict[int, int] = {}  # by id; `_alive` keeps those ids from being used again
        self._alive: list[Any] = []
        self._objects = {id(x): k for k, x in enumerate(outside.objects)}
        self._functions = {  # by value, since the listing has just one of those that are equal
            x: k for k, x in enumerate(outside.objects) if isinstance(x, CustomFunction)
        }
        dense = ((k, x) for k, x in enumerate(outside.arrays) if x.ndim and x.flags.c_contiguous)
        self._arrays: dict[Any, int] = {(x.ctypes.data, x.nbytes, x.dtype): k for k, x in dense}

    def add(self, x: Any) -> int:
        if (number := self._met.get(id(x))) is None:
            number = self._met[id(x)] = self._new(x)
            self._alive.append(x)
        return number

    def _new(self, x: Any) -> int:
        kind: Any = type(x)
        if x is None or kind in (int, bool, str):
            return self._record((kind, x), x)
        if kind is tuple:
            if _JUST_INT.issuperset(map(type, x)):  # strides, of which a plan has few that differ
                return self._equal.get(("ints", x)) or self._ints(x)
            return self._node("tuple", x, is_shared=True)
        if id(x) in self._objects:
            return self._leaf("outside", self._objects[id(x)])
        if (form := _form_of(kind)) is not None:
            name, fields, is_shared = form
            return self._node(
                name, x if fields is None else [getattr(x, f) for f in fields], is_shared
            )
        if kind in (list, frozenset):
            return self._node(kind.__name__, x, is_shared=False)
        if kind is dict:
            return self._node(
                "dict", [item for pair in x.items() for item in pair], is_shared=False
            )
        if kind is Dimension or kind is Symbolic:
            size = int(x) if kind is Dimension else tuple(sorted(x.terms.items()))
            return self._leaf("size", size, x.axis.label if x.axis and x.axis.is_named else None)
        if kind is float:
            return self._leaf("float", x.hex())
        if isinstance(x, np.dtype):
            return self._leaf("dtype", x.name)
        if isinstance(x, CustomFunction):
            return self._leaf("outside", self._functions[x])
        if isinstance(x, Enum):
            return self._node(_name_of(kind), [x.value], is_shared=True)
        if isinstance(x, np.ndarray | np.generic):
            return self._array(x)
        raise TypeError(f"an artifact must be plain data, but it holds {x!r}")

    def _ints(self, x: tuple[int, ...]) -> int:
        number = self._equal["ints", x] = self._node("tuple", x, is_shared=True)
        return number

    def _array(self, x: Any) -> int:
        is_dense = isinstance(x, np.ndarray) and x.ndim and x.flags.c_contiguous
        place = (x.ctypes.data, x.nbytes, x.dtype) if is_dense else None
        if place in self._arrays:
            return self._leaf("constant", self._arrays[place], x.shape)
        self._room -= x.nbytes
        if self._room < 0:
            raise _TooLarge
        shape = x.shape if isinstance(x, np.ndarray) else None
        return self._leaf("array", x.dtype.name, shape, base64.b64encode(x.tobytes()).decode())

    def _leaf(self, name: str, *facts: Any) -> int:
        return self._record((name, *facts), {name: facts})

    def _node(self, name: str, parts: Any, is_shared: bool) -> int:
        met, numbers = self._met, [self.kinds.setdefault(name, len(self.kinds))]
        for part in parts:  # most have been met, and this loop is most of the time of writing
            numbers.append(met.get(id(part)) or self.add(part))
        record = tuple(numbers)
        return self._record(record if is_shared else None, record)

    def _record(self, key: Any, record: Any) -> int:
        number = (
            len(self.records) if key is None else self._equal.setdefault(key, len(self.records))
        )
        if number == len(self.records):
            self.records.append(record)
        return number


def _name_of(kind: Any) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


@cache
def _form_of(kind: Any) -> tuple[str, tuple[str, ...] | None, bool] | None:
    """For one of the compiler's data classes: its name, its fields, and whether it is a value."""
    if not f"{kind.__module__}.".startswith(_PACKAGES):
        return None
    if issubclass(kind, tuple):
        return _name_of(kind), None, True
    if dataclasses.is_dataclass(kind):
        fields = tuple(field.name for field in dataclasses.fields(kind))
        return _name_of(kind), fields, kind.__eq__ is not object.__eq__
    return None


def read(entry: bytes, outside: Outside) -> Any:
    """What was written. The `symbols` gain what compiling would have added to them."""
    try:
        symbols, kinds, records, root = json.loads(zlib.decompress(entry))
        if outside.symbols and not outside.symbols.restore(symbols):
            raise ServesOtherLengths
        makers, values = list(map(_maker, kinds)), list[Any]()
        value_of = values.__getitem__
        for record in records:
            if type(record) is list:
                values.append(makers[record[0]](*map(value_of, record[1:])))
            else:
                values.append(_leaf(record, outside) if type(record) is dict else record)
        return values[root]
    except (ValueError, TypeError, LookupError, AttributeError, ImportError, zlib.error) as error:
        raise Unreadable from error


def _maker(name: str) -> Callable[..., Any]:
    if name in _CONTAINERS:
        return _CONTAINERS[name]
    module, _, attribute = name.partition(":")
    if not f"{module}.".startswith(_PACKAGES):
        raise Unreadable(name)
    kind = getattr(importlib.import_module(module), attribute)
    if not (_form_of(kind) or issubclass(kind, Enum)):
        raise Unreadable(name)
    return kind


def _leaf(record: dict[str, Any], outside: Outside) -> Any:
    ((name, facts),) = record.items()
    whole: list[Any] = [name, *facts]
    match whole:
        case "outside", number:
            return outside.objects[number]
        case "constant", number, shape:
            return outside.arrays[number].reshape(shape)
        case "size", size, label:
            if isinstance(size, list) and outside.symbols:
                size = outside.symbols.of({tuple(monomial): factor for monomial, factor in size})
            return Dimension.of(outside.axes[label], size) if label in outside.axes else size
        case "float", text:
            return float.fromhex(text)
        case "dtype", text:
            return _dtype(text)
        case "array", dtype, shape, data:
            flat = np.frombuffer(base64.b64decode(data), _dtype(dtype))
            return flat[0] if shape is None else flat.reshape(shape).copy()
    raise Unreadable(name)


def _dtype(name: str) -> np.dtype:
    if name == "bfloat16":
        import ml_dtypes  # slow to import, and few models need it

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)
