"""The instructions that multiply narrow numbers, a *word* of 32 bits against a word at a time.

A word holds one, two or four neighbours along the depth, whose products are added at once.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from axgraph.codegen.llvm import system
from axgraph.codegen.llvm.function import Function
from axgraph.codegen.llvm.values import FLOAT32, INT32, UINT8, Value, type_name
from axgraph.target.machine import Machine

INT8, INT16 = np.dtype(np.int8), np.dtype(np.int16)
TILE_SIDE = 16  # rows and words in a tile register of AMX


class Unit(NamedTuple):
    """`factors` names the dtype that operands are rounded to; a word holds `group` of them."""

    instruction: Literal["tiles", "dpbf16ps", "dpbusd", "pmaddwd", "plain"]
    factors: str
    group: int

    @property
    def has_tiles(self) -> bool:
        return self.instruction == "tiles"

    def shapes(self, machine: Machine) -> list[tuple[int, int]]:
        """(rows, vectors) of its microtiles."""
        if self.has_tiles:
            return [(2 * TILE_SIDE, 2)]
        if self.instruction == "dpbusd":  # one more row undoes the left factors' offset
            return [(5, 4), (6, 3), (8, 2)]
        return [(6, 4), (8, 3), (8, 2)] if machine.registers >= 32 else [(6, 2), (8, 1)]

    def step_cycles(self, rows: int, vectors: int) -> float:
        """For one position of the depth."""
        if self.has_tiles:
            return -(-rows // TILE_SIDE) * vectors * 1.5 / self.group
        return max(rows * vectors / 2, 4) / self.group

    def converted(self, x: Value) -> Value:
        """Stored numbers as the lanes of a word hold them."""
        if self.factors.startswith("int"):
            return x.resized(np.dtype(f"i{4 // self.group}"))
        if x.dtype.itemsize == 2:  # bfloat16
            bits = x.bitcast(INT16)
            return bits if self.group == 2 else bits.resized(INT32) << 16
        if x.dtype != FLOAT32:
            x = x.convert("sitofp", FLOAT32)
        if self.group == 2:
            half = x.lanes // 2
            low, high = x.shuffle(range(half)), x.shuffle(range(half, x.lanes))
            call = x.f.external(
                "llvm.x86.avx512bf16.cvtne2ps2bf16.512", type_name(INT16, x.lanes), [high, low]
            )
            return x.made(call, INT16)
        bits = x.bitcast(INT32)
        if self.factors == "float32":
            return bits
        return x.is_nan().select(bits, (bits + 0x7FFF + (bits >> 16 & 1)) & -0x10000)

    def multiply_add(self, total: Value, left: Value, right: Value) -> Value:
        f = total.f
        if self.instruction == "plain":
            if total.dtype == INT32:
                return total + left * right
            return left.bitcast(FLOAT32).fma(right.bitcast(FLOAT32), total)
        if self.instruction == "pmaddwd":
            name = "avx512.pmaddw.d.512" if total.lanes == 16 else "avx2.pmadd.wd"
            pairs = [left.regrouped(INT16), right.regrouped(INT16)]
            return total + total.made(f.external(f"llvm.x86.{name}", total.type, pairs))
        name = "avx512bf16.dpbf16ps" if self.instruction == "dpbf16ps" else "avx512.vpdpbusd"
        return total.made(f.external(f"llvm.x86.{name}.512", total.type, [total, left, right]))


def unit_for(factors: np.dtype, machine: Machine) -> Unit:
    name = factors.name
    has = set(machine.features.split(",")) if machine.name == "avx512" else set()
    needs = {"bfloat16": {"+amx-bf16", "+avx512bf16"}, "int8": {"+amx-int8"}}
    if name in needs and needs[name] <= has and system.may_use_tiles():
        return Unit("tiles", name, 4 // factors.itemsize)
    if name == "bfloat16" and "+avx512bf16" in has:
        return Unit("dpbf16ps", name, 2)
    if name == "int8" and "+avx512vnni" in has:
        return Unit("dpbusd", name, 4)
    if factors.kind == "i" and machine.name in ("avx512", "avx2"):
        return Unit("pmaddwd", name, 2)
    return Unit("plain", name, 1)


def tile_instruction(f: Function, name: str, *args: object) -> None:
    """A number stands for that tile register."""
    listed: list = [f.constant(x, INT8) if isinstance(x, int) else x for x in args]
    f.emit(f.external(f"llvm.x86.{name}", "void", listed))


def configure_tiles(f: Function) -> None:
    """Palette 1, with eight registers of 16 rows of 64 bytes."""
    settings = f.stack_array(64, UINT8)
    settings.store(f.constant(0, UINT8, 64))
    settings.store(1)
    (settings + 16).to(INT16).store(f.constant(4 * TILE_SIDE, INT16, 8))
    (settings + 48).store(f.constant(TILE_SIDE, UINT8, 8))
    tile_instruction(f, "ldtilecfg", settings)
