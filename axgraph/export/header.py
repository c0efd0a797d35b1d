"""The C header of an exported library."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from axgraph.graph import Op
from axgraph.graph.dtypes import is_float
from axgraph.ir.indexing import Shape


class Signature(NamedTuple):
    feeds: Sequence[tuple[Op, Shape]]
    results: Sequence[tuple[Op, Shape]]


def header(name: str, signatures: Mapping[str, Signature], processor: str, threads: int) -> str:
    functions = "\n".join(_declaration(name, *entry) for entry in signatures.items())
    return f"""\
/* Written by axgraph, for {processor}. Link with -lm and -pthread. */
#ifndef AXGRAPH_{name}_H
#define AXGRAPH_{name}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* The weights, with threads and memory of their own. One thread at a time may use a state. */
typedef struct {name}_state {name}_state;

/* NULL if the file is missing, damaged or another model's. The caller counts as one of the
   threads. There are at most {threads}, and that many if `threads` is 0. */
{name}_state *{name}_open(const char *weights_path, int threads);

/* 0, or else -1, and then an older file at `path` is as it was. */
int {name}_save({name}_state *state, const char *path);

void {name}_close({name}_state *state);

/* Each function below gives 0; or a code above 0 if a check failed, as for an index outside its
   axis, and then has changed nothing. Arrays are row-major. A result that is NULL is left out. */

{functions}
#ifdef __cplusplus
}}
#endif

#endif
"""


def _declaration(name: str, key: str, signature: Signature) -> str:
    parameters, notes = [f"{name}_state *state"], []
    for role, entries in (("feed", signature.feeds), ("result", signature.results)):
        for k, (op, shape) in enumerate(entries):
            parameters.append(f"{'const ' * (role == 'feed')}{_type(op.dtype)} *{role}{k}")
            axes = ", ".join(f"{_text(x.label)}={n}" for x, n in zip(op.axes, shape, strict=True))
            notes.append(f" * {role}{k}: {_text(op.name)}, {op.dtype} ({axes})\n")
    return f"/*\n{''.join(notes)} */\nint {name}_{key}({', '.join(parameters)});\n"


def _type(dtype: np.dtype) -> str:
    """A bool is a byte, and a 16-bit float is its bits."""
    if is_float(dtype) and dtype.itemsize > 2:
        return "float" if dtype.itemsize == 4 else "double"
    return f"{'u' * (dtype.kind != 'i')}int{8 * dtype.itemsize}_t"


def _text(name: str) -> str:
    """Nothing that could end a comment, begin one, or join two lines."""
    return re.sub(r"[^\w .'/-]", lambda found: f"<{ord(found[0]):x}>", name, flags=re.ASCII)
