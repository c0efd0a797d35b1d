"""The processor of this host."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from axgraph.target.machine import FAMILIES, Machine


def available() -> list[str]:
    """The targets that this processor can run, best first."""
    return list(_targets())


def current() -> Machine:
    """The best target, unless the environment variable AXGRAPH_CPU_TARGET names another."""
    name = os.environ.get("AXGRAPH_CPU_TARGET") or available()[0]
    if name not in _targets():
        raise ValueError(
            f"AXGRAPH_CPU_TARGET is {name!r}, but this processor can run only "
            + ", ".join(available())
        )
    return _targets()[name]


@cache
def _targets() -> dict[str, Machine]:
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    try:
        has = llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list them on every system
        has = llvm.FeatureMap()
    host = FAMILIES["generic"]._replace(triple=triple, cache_bytes=_cache_bytes())
    can_run = {
        "avx512": all(has.get(f"avx512{part}") for part in ("f", "bw", "dq", "vl")),
        "avx2": has.get("avx2") and has.get("fma"),
        "neon": host.is_arm,
    }
    targets = [
        FAMILIES[name]._replace(triple=triple, cache_bytes=host.cache_bytes)
        for name in can_run
        if can_run[name]
    ]
    targets[:1] = [best._replace(cpu=cpu, features=has.flatten()) for best in targets[:1]]
    return {machine.name: machine for machine in (*targets, host)}


def _cache_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return min(max(int(size.strip().removesuffix("K")), 256), 2048) << 10
    except (OSError, ValueError):
        return 512 << 10
