"""Moving weights between a transformer and files that other libraries read and write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from axgraph.errors import report
from axgraph.graph.names import encodable, printable
from axgraph.support.files import PathLike, replacing
from axgraph.training.ranks import on_first_rank
from axgraph.training.undo import all_or_nothing
from axgraph.training.weight_files import tensors_in, write_safetensors
from axgraph.training.weight_patterns import Arrangement, Misfit
from axgraph.training.weight_values import misfits
from axgraph.transformers import Transformer


def load_weights(transformer: Transformer, source: Any, mapping: Mapping[str, Any]) -> None:
    """Copy stored tensors into variables, one at a time, by `{key: (variable, "its axes")}`.

    `source` is a safetensors file, a folder of them with or without an index, an `.npz` file, or a
    dict of arrays or tensors. Its other keys are ignored, and values are cast. One `ValueError`
    lists all that is missing, misshapen, beyond its variable's dtype, or quantised codes whose
    scale is not in the mapping. After any error or interrupt the weights are wholly old or wholly
    new.

    The string lists the stored tensor's dimensions by the variable's axes: `Y~` for a layer's
    output, `_` for an unnamed axis (`_~` if it is an output), and brackets for several in one, as
    in `"(head~ head_feature~) F"`. Axes of length 1 may be left out.

    A slice of a variable may stand for it. For a fused tensor, give a list of variables and a `*`
    where they lie side by side: `([q, k, v], "F (* head~ head_feature~)")`; None skips a part. Keys
    that share a variable, or a part of one, are tied: one must be there, and all must agree.
    """
    entries, problems = _arrangements(mapping)
    stored = tensors_in(source)
    _refuse("load_weights", source, problems | misfits(entries, stored))
    present = {key: entry for key, entry in entries.items() if key in stored}
    variables = [part.variable for entry in present.values() for part in entry.parts]

    def write() -> None:
        for key, entry in present.items():
            try:
                _set(transformer, entry, stored[key].read())
            except Misfit as misfit:  # the source has changed since it was checked
                _refuse("load_weights", source, {key: str(misfit)})

    with transformer._lock:
        slots = {transformer._slot_of(op) for op in variables if op is not None}
        all_or_nothing(transformer, slots, write)


def _set(transformer: Transformer, entry: Arrangement, tensor: np.ndarray) -> None:
    for part, value in zip(entry.parts, entry.split(tensor), strict=True):
        if part.variable is not None and part.place:
            whole = transformer.get_value(part.variable)
            whole[part.place], value = value, whole
        if part.variable is not None:
            transformer.set_value(part.variable, value)


def save_weights(transformer: Transformer, path: PathLike, mapping: Mapping[str, Any]) -> None:
    """Write a safetensors file from which `load_weights`, with this `mapping`, gets the values.

    They keep their dtypes. An older file at `path` stays whole until the new one is complete.
    """
    entries, problems = _arrangements(mapping)
    arrays = {}
    with transformer._lock:
        for key, entry in entries.items():
            try:
                if key == "__metadata__" or encodable(key) != key:
                    raise Misfit("a safetensors file cannot have this key")
                arrays[key] = entry.joined(_values(transformer, entry))
            except Misfit as misfit:
                problems[key] = str(misfit)
    _refuse("save_weights", path, problems)

    def write() -> None:
        with replacing(path) as file:
            write_safetensors(file, arrays)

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
