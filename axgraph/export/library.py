"""`to_c`: compile computations into an object file, and write it with its header and weights."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from axgraph.codegen.cpu.matmul.blocks import Blocks
from axgraph.codegen.llvm import machine as host
from axgraph.codegen.llvm.compiler import Routine, object_file
from axgraph.errors import report
from axgraph.export import programs, runtime, weights
from axgraph.export.header import Signature, header
from axgraph.export.image import ALIGNMENT, Address, Image
from axgraph.export.programs import Planned, target_for
from axgraph.ir.nodes import Slot
from axgraph.ir.symbolic import value_of
from axgraph.plan.dims import round_up
from axgraph.runtime.cpu import pool
from axgraph.runtime.cpu.driver import Driver, EachTile
from axgraph.runtime.cpu.run import CallRecord, Run
from axgraph.runtime.cpu.tables import Tables
from axgraph.support.files import PathLike, naming, replacing_together
from axgraph.target.machine import FAMILIES, Machine
from axgraph.transformers.computation import Computation

_RESERVED = ("open", "save", "close", "state")
_ALIASES = {"aarch64": "neon", "arm64": "neon"}


def to_c(
    computations: Mapping[str, Computation],
    folder: PathLike,
    name: str,
    lengths: Mapping[str, int] | None = None,
    target: str | None = None,
    *,
    also_opens: PathLike | None = None,
) -> None:
    """Write one transformer's computations, with its state, as a library for C programs.

    `folder` gets `name.h`, `name.o` and `name.weights`; and `libname.so` if there is a C compiler
    for the target, which the environment variable CC may name. The computation at `key` becomes
    the function `name_key`. The library uses at most as many threads as the transformer does.

    Args:
        lengths: A length, by name, for each axis that would take its own from the feed.
        target: "avx512", "avx2", "generic", or "neon" for 64-bit Arm, each for Linux. By default it
            is just this processor, with all its extensions, and this operating system.
        also_opens: A weights file that you know to be this model's, though another version of
            axgraph exported it. The library then opens all files of the one that wrote it.
    """
    _check(computations, name, lengths := dict(lengths or {}))
    transformer, machine = next(iter(computations.values())).transformer, _machine(target)
    with transformer._lock:
        own, layouts = target_for(transformer, machine), dict(transformer._backend.layouts or {})
        planned = {
            key: programs.planned(x, lengths, own, layouts) for key, x in computations.items()
        }
        used = (b for x in planned.values() for b in x.schedule.buffers if b.kind == "state")
        orders = {x.source: _order(x.source, layouts[x.source]) for x in used}
        orders = {slot: orders[slot] for _, slot in transformer._state() if slot in orders}
        tensors = [transformer._read(slot).transpose(order) for slot, order in orders.items()]
        storage = [op for op, slot in transformer._state() if slot in orders]
    stored = [
        (x.shape, x.dtype.name, order) for x, order in zip(tensors, orders.values(), strict=True)
    ]
    sources = {key: x._source for key, x in computations.items()}
    headers = weights.headers(name, sources, storage, stored)
    if also_opens is not None:
        headers.append(weights.header_of(also_opens, tensors))

    threads = own.threads
    code = _compiled(
        name, planned, dict(zip(orders, tensors, strict=True)), tuple(headers), machine, threads
    )
    signatures = {key: _signature(computations[key], x) for key, x in planned.items()}
    text = header(name, signatures, f"{machine.triple}, {machine.cpu or machine.name}", threads)
    shared = _linked(code, name, machine)
    files = {f"{name}.h": text.encode(), f"{name}.o": code, f"lib{name}.so": shared}
    _write(folder, {**files, f"{name}.weights": weights.contents(headers[0], tensors)})


def _write(folder: PathLike, files: Mapping[str, bytes | None]) -> None:
    with naming(folder), replacing_together() as drafts:
        for file, data in files.items():
            if data is None:  # an older one would not match the rest
                drafts.remove(Path(folder, file))
            else:
                drafts.open(Path(folder, file)).write(data)


def _check(computations: Any, name: str, lengths: Mapping[str, int]) -> None:
    values = list(computations.values()) if isinstance(computations, Mapping) else []
    if not values or not all(isinstance(x, Computation) for x in values):
        raise ValueError(report(f"to_c: expected a dict of computations, not {computations!r}"))
    if len({id(x.transformer) for x in values}) > 1:
        raise ValueError(report("to_c: the computations must belong to one transformer"))
    for word in (name, *computations):
        if not isinstance(word, str) or not re.fullmatch(r"[A-Za-z_]\w*", word, re.ASCII):
            raise ValueError(report(f"to_c: {word!r} is no C identifier"))
    for key, computation in computations.items():
        if key in _RESERVED or f"{name}_{key}" in runtime.IMPORTS:
            raise ValueError(report(f"to_c: the key {key!r} is taken, by {name}_{key}"))
        if computation._source.lengths.measured:
            raise ValueError(
                report(f"to_c: {key!r} has lengths that depend on values, and needs Python")
            )
    labels = {axis.label for x in values for op in x.parameters for axis in op.axes}
    for label, n in lengths.items():
        if label not in labels:
            raise ValueError(report(f"to_c: no parameter has an axis {label!r}"))
        if not isinstance(n, Integral) or n < 0:
            raise ValueError(report(f"to_c: the length of {label!r} cannot be {n!r}"))


def _machine(target: str | None) -> Machine:
    here = host.current()
    if target is None and here.is_windows:
        raise ValueError(
            report("to_c: the library needs POSIX threads", remedy="Name a target, for Linux.")
        )
    if target is None:
        return here
    if (family := FAMILIES.get(_ALIASES.get(target, target))) is None:
        raise ValueError(report(f"to_c: the targets are {', '.join(FAMILIES)}, not {target!r}"))
    is_our_kind = family.name == "generic" or (here.is_arm if family.is_arm else here.is_x86)
    if is_our_kind and "linux" in here.triple:
        return family._replace(triple=here.triple, cache_bytes=here.cache_bytes)
    return family._replace(
        triple=family.triple or FAMILIES["neon" if here.is_arm else "avx2"].triple
    )


def _order(slot: Slot, layout: tuple[int, ...]) -> list[int]:
    return [*layout, *(dim for dim in range(len(slot.shape)) if dim not in layout)]


def _signature(computation: Computation, planned: Planned) -> Signature:
    plan, valued = (
        planned.plan,
        [op for op in computation._source.results if op.has_value],
    )
    feeds, results = (
        [
            (op, tuple(value_of(n, planned.values) for n in x.shape))
            for op, x in zip(*pair, strict=True)
        ]
        for pair in ((computation.parameters, plan.inputs), (valued, plan.results))
    )
    return Signature(feeds, results)


def _compiled(
    name: str,
    planned: Mapping[str, Planned],
    tensors: Mapping[Slot, np.ndarray],
    headers: tuple[weights.Header, ...],
    machine: Machine,
    threads: int,
) -> bytes:
    image = Image()
    image.place([0] * runtime.first_words(threads))
    start = image.zeros(0)
    states = {slot: image.zeros(tensor.nbytes) for slot, tensor in tensors.items()}
    state_bytes = image.memory_bytes

    def most(size: Any) -> int:
        return max(
            round_up(value_of(size(x.schedule), x.values), ALIGNMENT) for x in planned.values()
        )

    words: list[Any] = [0] * pool.word_count(threads)
    words[pool.SCRATCH_STRIDE], words[pool.DROWSY] = most(lambda x: x.bytes_a_thread), 1
    words[pool.SCRATCH] = image.zeros(words[pool.SCRATCH_STRIDE] * threads)
    shared, arena = image.place(words, ALIGNMENT)[0], image.zeros(most(lambda x: x.arena_bytes))
    entries = {key: _entered(image, x, states, arena, shared) for key, x in planned.items()}

    units = (x.unit for x in image.routines if isinstance(x, Blocks))
    uses_tiles = any(unit and unit.has_tiles for unit in units)
    sizes = image.table_bytes, image.memory_bytes
    model = runtime.Model(*sizes, shared, threads, start, state_bytes, headers, uses_tiles)
    public: dict[str, Routine] = {
        "open": runtime.Open(model, image.code(runtime.Live(model, image.code(pool.Worker())))),
        "save": runtime.Save(model),
        "close": runtime.Close(model),
        **{
            key: runtime.Compute(model, image.code(Run()), *entry) for key, entry in entries.items()
        },
    }
    routines = {image.symbol_of(routine): routine for routine in image.routines}
    routines |= {f"{name}_{key}": routine for key, routine in public.items()}
    return object_file(routines, image.as_llvm(), machine)


def _entered(
    image: Any, planned: Planned, states: Mapping[Slot, Address], arena: Address, shared: Any
) -> tuple[Any, ...]:
    """Put a computation's tables into the image. Returns the rest of `Compute`'s fields."""
    plan, own, target, image.values = planned
    routines, closures = own.routines(plan.symbols is not None)
    routines = [*routines, *[EachTile()] * own.has_tiles]
    addresses: dict[Any, Any] = {x: image.code(x) for x in (Driver(), *routines)}
    addresses |= {buffer: arena + offset for buffer, offset in own.offsets.items()}
    for buffer in own.buffers:
        if buffer.kind == "constant":
            addresses[buffer] = image.constant(buffer.source)
        elif buffer.kind in ("state", "tape"):
            addresses[buffer] = states.get(buffer.source) or image.zeros(buffer.nbytes)
    passed = *plan.inputs, *plan.results
    tables = Tables(own.steps, own.prologue, passed, addresses, closures, image, target, shared)
    counts = tables.uses_workers, len(plan.inputs), len(plan.results)
    call = CallRecord(
        addresses[Driver()], tables.commands, tables.prologue, shared, 0, *counts, tables.passed
    )
    results = tuple((image.zeros(x.nbytes), image.number(x.nbytes)) for x in plan.results)
    return image.place(call)[0], counts[1], results, addresses.get(plan.fault), tables.uses_workers


def _linked(code: bytes, name: str, machine: Machine) -> bytes | None:
    here = host.current()
    choices = [[f"{machine.triple.partition('-')[0]}-linux-gnu-gcc"]]
    if machine.triple == here.triple:
        choices = [shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]]
    command = next((words for words in choices if words and shutil.which(words[0])), None)
    if command is None:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        source, shared = Path(scratch, f"{name}.o"), Path(scratch, f"lib{name}.so")
        source.write_bytes(code)
        options = ["-shared", "-o", str(shared), str(source), "-lm", "-pthread"]
        done = subprocess.run(
            [*command, *options], capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise RuntimeError(f"to_c: {command[0]} could not link the library:\n{done.stderr}")
        return shared.read_bytes()
