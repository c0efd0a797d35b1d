"""What the planner needs to know of a back end."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """Which kernels a back end's emitter can write."""

    epilogues: bool
    """Elementwise work may follow a product in its kernel."""

    folding_products: bool
    """A product's kernel may add its result into overlapping windows."""

    mixed_reductions: bool
    """One kernel may reduce along several different sets of dimensions."""

    prefixes: bool = True
    """An associative scan may be a step of its own."""

    narrow_products: bool = False
    """A product's kernel converts its operands, and may multiply integers."""

    side_sums: bool = False
    """A kernel that scatters rows can itself sum apart those that meet."""

    guards: bool = False
    """A plan may rest on what it checks as it runs, since its caller can fall back on another."""

    cache_bytes: int = 0
    """A tensor of this size does not stay in cache. With 0, no product is cut into blocks."""

    largest_kernel: int = 160
    """The most operations that are fused; it bounds compile time and register pressure."""
