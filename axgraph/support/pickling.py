"""What lets `pickle` and `copy.deepcopy` take graphs, which are deep and hold closures."""

from __future__ import annotations

import contextlib
import copy
import importlib
import marshal
import sys
import types
from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary


class Portable:
    """Its attributes may hold local functions, whose closures are copied with all else.

    Unless it `_copies_functions`, `deepcopy` shares them instead, as it usually does.
    """

    __slots__ = ()
    _copies_functions = True

    def __getstate__(self) -> Any:
        return portable(vars(self), self._copies_functions)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other


def portable(value: Any, is_copied: bool = True) -> Any:
    """`value`, or what stands in for it so that pickling gives it back."""
    if isinstance(value, types.FunctionType) and not _has_a_name(value):
        return _stand_ins.setdefault((id(value), is_copied), _Function(value, is_copied))
    if isinstance(value, types.ModuleType):
        return _Call(importlib.import_module, value.__name__)
    if type(value) is partial:
        parts = portable((value.func, value.args, value.keywords), is_copied)
        return _Call(_partial, *parts)
    if type(value) is dict:
        entries = {key: portable(entry, is_copied) for key, entry in value.items()}
        return value if all(entries[key] is value[key] for key in value) else entries
    if type(value) is list or isinstance(value, tuple):
        new = [portable(entry, is_copied) for entry in value]
        if any(ours is not theirs for ours, theirs in zip(value, new, strict=True)):
            return getattr(type(value), "_make", type(value))(new)
    return value


def _has_a_name(function: types.FunctionType) -> bool:
    """A decorator may have given it to something else."""
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function


def _partial(function: Any, args: Any, keywords: Any) -> Any:
    return partial(function, *args, **keywords)


class _Call:
    def __init__(self, function: Any, *args: Any) -> None:
        self._reduced = function, args

    def __reduce__(self) -> Any:
        return self._reduced


class _Function:
    """Its code is stored as it is, so a pickle is for the same version of Python."""

    def __init__(self, function: types.FunctionType, is_copied: bool) -> None:
        self._function, self._is_copied = function, is_copied

    def _contents(self) -> Any:
        function, cells = self._function, {}
        for k, cell in enumerate(function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # it may be empty
                cells[k] = cell.cell_contents
        return portable((function.__defaults__, function.__kwdefaults__, vars(function), cells))

    def __reduce__(self) -> Any:
        code, module = (
            marshal.dumps(self._function.__code__),
            self._function.__globals__["__name__"],
        )
        return _loaded, (sys.version_info[:2], code, module), self._contents(), None, None, _fill

    def __deepcopy__(self, memo: dict[int, Any]) -> types.FunctionType:
        if not self._is_copied:
            return self._function
        memo[id(self)] = function = _empty(self._function.__code__, self._function.__globals__)
        _fill(function, copy.deepcopy(self._contents(), memo))
        return function


_stand_ins: WeakValueDictionary[tuple[int, bool], _Function] = WeakValueDictionary()


def _loaded(version: tuple[int, int], code: bytes, module: str) -> types.FunctionType:
    if version != sys.version_info[:2]:
        problem = f"this graph was pickled by Python {version[0]}.{version[1]}, and needs that"
        raise ValueError(f"{problem}. To move a model, use save_checkpoint.")
    return _empty(marshal.loads(code), vars(importlib.import_module(module)))


def _empty(code: types.CodeType, names: dict[str, Any]) -> types.FunctionType:
    return types.FunctionType(
        code, names, closure=tuple(types.CellType() for _ in code.co_freevars)
    )


def _fill(function: Any, contents: Any) -> None:
    function.__defaults__, function.__kwdefaults__, attributes, cells = contents
    vars(function).update(attributes)
    for k, value in cells.items():
        function.__closure__[k].cell_contents = value


class Ahead:
    """Objects to pickle before what refers to them, so that the pickler need not recurse.

    The pickler keeps this object alive, and for so long they count as being on their way.
    """

    _living: ClassVar[WeakValueDictionary[int, Ahead]] = WeakValueDictionary()  # by objects' ids

    def __init__(self, objects: Iterable[Any]) -> None:
        self._objects = list(objects)
        Ahead._living.update(dict.fromkeys(map(id, self._objects), self))

    @staticmethod
    def has(value: Any) -> bool:
        return id(value) in Ahead._living

    def __reduce__(self) -> Any:
        return len, (self._objects,)
