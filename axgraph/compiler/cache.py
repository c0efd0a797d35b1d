"""Compile each program once: keep its artifact, in the process and on disk.

The key is a digest of the program's text, the target and axgraph's own source. An entry that cannot
be read is a miss, so whatever goes wrong here costs only time.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from axgraph.codegen import cache as disk
from axgraph.compiler import pipeline, records
from axgraph.compiler.artifact import Artifact
from axgraph.ir import nodes, remarks
from axgraph.ir.program import Program
from axgraph.ir.symbolic import symbols_of
from axgraph.ir.text import Listing
from axgraph.passes.pipeline import optimized
from axgraph.target import Target

T = TypeVar("T")

LARGEST_ENTRY = 16 << 20
"""Bytes. A larger artifact, which holds large constants of its own, is compiled each time."""

_MOST_KEPT = 64 << 20  # bytes of entries that the process keeps, beside those on disk
_MOST_VARIANTS = 16  # for one program, whose fed lengths may pass or fail the compiler's guards

_kept: dict[str, bytes] = {}  # the latest comes last


def compile(program: Program, target: Target) -> Artifact:
    """The same in every process, and whether or not it was found in the cache."""
    return _compiled(program, target, None)[0]


def compile_entries(program: Program, target: Target, early_results: int) -> list[Artifact]:
    """As `compile`, for the two entries that `entries.cut` describes."""
    return _compiled(program, target, early_results)


def _compiled(program: Program, target: Target, early_results: int | None) -> list[Artifact]:
    with remarks.recording() as declined:
        program, target = _after_users_passes(program, target)
    kind = "artifact" if early_results is None else f"entries{early_results}"
    made = _cached(kind, partial(pipeline.build, early_results=early_results), program, target)
    return [replace(artifact, declined=(*declined, *artifact.declined)) for artifact in made]


def with_layouts(program: Program, target: Target, slots: Iterable[nodes.Slot]) -> dict[Any, Any]:
    """How `program` would have its slots lie in memory, and any of `slots` that it does not use."""
    unused = {slot: tuple(k for k, n in enumerate(slot.shape) if n != 1) for slot in slots}
    chosen = _cached("layouts", pipeline.layouts_of, *_after_users_passes(program, target))
    return {**unused, **chosen, **program.layouts}


def _after_users_passes(program: Program, target: Target) -> tuple[Program, Target]:
    """Nothing tells what such a function does, so it runs each time, and its result is the key."""
    if all(isinstance(one, str) for one in target.passes):
        return program, target
    return optimized(program, target), replace(target, passes=())


def _cached(kind: str, make: Callable[[Program, Target], T], program: Program, target: Target) -> T:
    listing, symbols = Listing(program), symbols_of(x.shape for x in program.inputs)
    pinned = {slot: x for slot, x in program.layouts.items() if slot in listing.slots}
    outside, identity = records.Outside(listing, symbols), _identity(listing, target)
    for variant in range(_MOST_VARIANTS):
        if (entry := _read(key := disk.key(kind, identity, variant))) is None:
            break
        try:
            return records.read(entry, outside)
        except records.ServesOtherLengths:
            continue
        except records.Unreadable:
            break
    made = make(replace(program, layouts=pinned), target)
    if (entry := records.written(made, outside, LARGEST_ENTRY)) is None:
        return made
    _keep(key, entry)
    disk.write(key, entry, is_private=True)
    return records.read(entry, outside) if target.verify else made  # so that reading is checked too


def _identity(listing: Listing, target: Target) -> str:
    numbers: dict[int, int] = {id(None): 0}
    origins = [numbers.setdefault(id(origin), len(numbers)) for origin in listing.origins]
    functions = list(map(_signature, listing.functions))
    text = "\n".join([disk.version(), repr(target), repr(functions), repr(origins), *listing.lines])
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _signature(f: nodes.CustomFunction) -> tuple[Any, ...]:
    """All that the compiler looks at, beside what the text shows."""
    types = f.input_dtypes, f.input_ranks, f.output_dtypes, f.output_ranks
    return *types, f.is_pure, bool(f.failure), bool(f.address)


def _read(key: str) -> bytes | None:
    if (entry := _kept.get(key) or disk.read(key)) is not None:
        _keep(key, entry)
    return entry


def _keep(key: str, entry: bytes) -> None:
    """Threads may meet here. Each step is one operation on the dict, so that does no harm."""
    _kept.pop(key, None)
    _kept[key] = entry
    entries = _kept.copy()
    excess = sum(map(len, entries.values())) - _MOST_KEPT
    for old, held in entries.items():
        if excess <= 0:
            break
        _kept.pop(old, None)
        excess -= len(held)
