"""Moving weights between a transformer and files that other libraries read and write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from axgraph.errors import report
from axgraph.files import PathLike, drafting
from axgraph.graph.names import printable
from axgraph.training.ranks import on_first_rank
from axgraph.training.weight_files import Stored, tensors_in
from axgraph.training.weight_patterns import Arrangement, Misfit
from axgraph.transformers import Transformer, feeds


def load_weights(transformer: Transformer, source: Any, mapping: Mapping[str, Any]) -> None:
    """Copy stored tensors into variables, one at a time, by `{key: (variable, "its axes")}`.

    `source` is a safetensors file, a folder of them with or without an index, an `.npz` file, or a
    dict of arrays or tensors. Its other keys are ignored, and values are cast. One `ValueError`
    lists all that is missing or misshapen, and then nothing has changed.

    The string lists the stored tensor's dimensions by the variable's axes: `Y~` for a layer's
    output, `_` for an unnamed axis (`_~` if it is an output), and brackets for several in one, as
    in `"(head~ head_feature~) F"`. Axes of length 1 may be left out.

    A slice of a variable may stand for it. For a fused tensor, give a list of variables and a `*`
    where they lie side by side: `([q, k, v], "F (* head~ head_feature~)")`; None skips a part. Keys
    that share a variable are tied: one must be there, and any others must be equal to it.
    """
    entries, problems = _arrangements(mapping)
    stored = tensors_in(source)
    wanted: dict[Any, str] = {}  # for the places that an entry fills, its key
    for key in sorted(entries, key=lambda key: key not in stored):
        entry = entries[key]
        places = repr([(id(part.variable), part.place) for part in entry.parts])
        first = wanted.setdefault(places, key)
        try:
            if key in stored:
                _check(entry, stored[key])
                if (
                    first != key
                    and first not in problems
                    and not _agree(entries, stored, first, key)
                ):
                    raise Misfit(f"it is tied to {first!r}, but their values differ")
            elif first == key or first not in stored:
                raise Misfit("it is not there")
        except Misfit as misfit:
            problems[key] = str(misfit)
    _refuse("load_weights", source, problems)
    with transformer._lock:
        for key in wanted.values():
            for part, value in zip(
                entries[key].parts, entries[key].split(stored[key].read()), strict=True
            ):
                if part.variable is not None and part.place:
                    whole = transformer.get_value(part.variable)
                    whole[part.place], value = value, whole
                if part.variable is not None:
                    transformer.set_value(part.variable, value)


def _check(entry: Arrangement, tensor: Stored) -> None:
    entry.check(tensor.shape())
    whole = [
        x.variable for x in entry.parts if x.variable is not None and x.variable.dtype.kind in "iu"
    ]
    for variable in whole:  # which may not hold the values
        try:
            feeds.conformed(value := tensor.read(), variable, value.shape)
        except ValueError:
            raise Misfit(f"{variable.dtype} cannot hold its values") from None


def _agree(entries: Mapping[str, Arrangement], stored: Mapping[str, Stored], *keys: str) -> bool:
    ours, theirs = (entries[key].split(stored[key].read()) for key in keys)
    return all(((x == y) | (x != x)).all() for x, y in zip(ours, theirs, strict=True))


def save_weights(transformer: Transformer, path: PathLike, mapping: Mapping[str, Any]) -> None:
    """Write a safetensors file from which `load_weights`, with this `mapping`, gets the values.

    They keep their dtypes. An older file at `path` stays whole until the new one is complete.
    """
    from safetensors.numpy import save_file

    entries, problems = _arrangements(mapping)
    _refuse("save_weights", path, problems)
    with transformer._lock:
        arrays = {key: entry.joined(_values(transformer, entry)) for key, entry in entries.items()}

    def write() -> None:
        with drafting(path) as draft:
            save_file(arrays, draft, {"format": "pt"})  # which transformers asks for

    on_first_rank(transformer, write)


def _values(transformer: Transformer, entry: Arrangement) -> list[np.ndarray]:
    dtype = next(part.variable.dtype for part in entry.parts if part.variable is not None)
    return [
        np.zeros(part.lengths, dtype)
        if part.variable is None
        else transformer.get_value(part.variable)[(*part.place, ...)]
        for part in entry.parts
    ]


def _arrangements(mapping: Any) -> tuple[dict[str, Arrangement], dict[str, str]]:
    if not isinstance(mapping, Mapping) or not all(isinstance(key, str) for key in mapping):
        raise ValueError(report(f'expected {{key: (variable, "its axes")}}, not {mapping!r}'))
    entries, problems = {}, {}
    for key, entry in mapping.items():
        try:
            entries[key] = Arrangement(entry)
        except Misfit as misfit:
            problems[key] = str(misfit)
    return entries, problems


def _refuse(what: str, source: Any, problems: Mapping[str, str]) -> None:
    if problems:
        name = "the dict" if isinstance(source, Mapping) else repr(str(source))
        rows = (printable(f"{key}: {problem}") for key, problem in problems.items())
        headline = f"{what}: the mapping does not fit {name}"
        raise ValueError(report(headline, *rows, remedy="Nothing was changed."))
