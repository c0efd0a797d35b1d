"""Whether stored tensors would arrive in their variables as what they are."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from axgraph.graph import Storage
from axgraph.graph.dtypes import is_complex, is_float, is_inexact
from axgraph.training.weight_files import Stored
from axgraph.training.weight_patterns import Arrangement, Misfit, Part, are_equal
from axgraph.transformers import feeds

_CODES = ("int", "uint", "float8")
# How quantisers name what turns codes into values: after the codes' own key, or in their layer.
_SCALE_SUFFIX = re.compile(r"[._/:].*(scale|absmax|zero_point|quant_state).*|[._]SCB", re.I)
_SCALE_IN_LAYER = re.compile(r"_?((w|weight)_)?scales?(_inv|_weight)?|SCB|zero_point|qzeros")
_WIDENINGS = {("float16", "float32"), ("bfloat16", "float32"), ("float32", "float64")}


def misfits(entries: Mapping[str, Arrangement], stored: Mapping[str, Stored]) -> dict[str, str]:
    """What is wrong with each key that cannot be loaded."""
    problems = {}
    for key, entry in entries.items():
        try:
            if key in stored:
                _check(key, entry, stored, entries)
        except Misfit as misfit:
            problems[key] = str(misfit)

    sharers: dict[Storage, list[tuple[str, int]]] = defaultdict(list)
    for key in sorted(entries, key=lambda key: key not in stored):
        for k, part in enumerate(entries[key].parts):
            if part.variable is not None:
                sharers[part.variable].append((key, k))
    for variable, parts in sharers.items():
        for key, problem in _Ties(variable, entries, stored).problems(parts, set(problems)):
            problems.setdefault(key, problem)
    return {key: problems[key] for key in entries if key in problems}


def unfit_values(array: np.ndarray, variable: Storage) -> str | None:
    """What a cast to the variable's dtype would do beyond rounding, if anything."""
    dtype = variable.dtype
    if array.dtype == dtype:
        return None
    if is_complex(array.dtype) and not is_complex(dtype):
        return f"it holds no real numbers, but {array.dtype}"
    if dtype.kind in "iu":
        try:
            feeds.conformed(array, variable, array.shape)
        except ValueError:
            return f"{dtype} cannot hold its values"
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        cast = array.astype(dtype)
        lost = array[
            np.isfinite(array) & ~np.isfinite(cast) if is_inexact(dtype) else cast != array
        ]
    return f"{dtype} cannot hold its value {lost[0].item():g}" if lost.size else None


def _check(
    key: str, entry: Arrangement, stored: Mapping[str, Stored], mapped: Iterable[str]
) -> None:
    shape, dtype = stored[key].facts()
    variables = [part.variable for part in entry.parts if part.variable is not None]
    if shape and dtype.startswith(_CODES) and any(is_float(op.dtype) for op in variables):
        scales = _scales_of(key, stored)
        if scales and set(scales).isdisjoint(mapped):
            raise Misfit(
                f"it holds {dtype} codes, which mean nothing without {scales[0]!r}. Pass the "
                "dequantised values in a dict, or load the scale too and apply it in the graph"
            )
    entry.check(shape)
    if all(dtype == op.dtype.name or (dtype, op.dtype.name) in _WIDENINGS for op in variables):
        return  # without reading it
    for part, value in zip(entry.parts, entry.split(stored[key].read()), strict=True):
        if part.variable is not None and (problem := unfit_values(value, part.variable)):
            raise Misfit(problem)


def _scales_of(key: str, keys: Iterable[str]) -> list[str]:
    layer = key[: max(key.rfind("."), key.rfind("/")) + 1]
    return [
        other
        for other in keys
        if isinstance(other, str) and other != key and other.startswith(layer)
        if _SCALE_IN_LAYER.fullmatch(other, len(layer))
        or (other.startswith(key) and _SCALE_SUFFIX.fullmatch(other, len(key)))
    ]


class _Ties:
    """The keys that fill one variable, in any parts. Where they overlap, they must agree."""

    def __init__(
        self, variable: Storage, entries: Mapping[str, Arrangement], stored: Mapping[str, Stored]
    ) -> None:
        self._variable, self._entries, self._stored = variable, entries, stored

    def problems(
        self, parts: Sequence[tuple[str, int]], faulty: set[str]
    ) -> Iterator[tuple[str, str]]:
        """`parts` are keys with a position in their entries, and those that are stored go first."""
        if len(parts) == 1 and parts[0][0] in self._stored:
            return
        filled = np.zeros(self._shape, bool)
        for n, (key, k) in enumerate(parts):
            place = self._part(key, k).place
            if key not in self._stored:
                if not filled[place].all():
                    yield key, "it is not there"
                continue
            if filled[place].any() and key not in faulty:
                for earlier in parts[:n]:
                    if earlier[0] not in faulty and not self._agree(earlier, (key, k)):
                        yield key, f"it is tied to {earlier[0]!r}, but their values differ"
            filled[place] = True

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(axis.length or 0 for axis in self._variable.axes)

    def _part(self, key: str, k: int) -> Part:
        return self._entries[key].parts[k]

    def _agree(self, *pair: tuple[str, int]) -> bool:
        """Whether writing the second leaves what the first wrote."""
        places = [self._part(key, k).place for key, k in pair]
        covered = np.zeros(self._shape, bool)
        covered[places[0]] = True
        if not covered[places[1]].any():
            return True
        first, second = (
            self._entries[key]
            .split(self._stored[key].read())[k]
            .astype(self._variable.dtype, copy=False)
            for key, k in pair
        )
        whole = np.empty(self._shape, self._variable.dtype)
        whole[places[0]] = first
        whole[places[1]] = second
        return are_equal(whole[places[0]], first)
