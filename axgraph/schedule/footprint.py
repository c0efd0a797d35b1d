"""Which memory a step touches, and whether the positions of a dimension keep apart in it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from axgraph.ir.symbolic import surely, typical
from axgraph.plan.steps import (
    Access,
    Accumulation,
    Buffer,
    Kernel,
    Load,
    Opaque,
    Reduction,
    Step,
    leaves,
)

_CHECKS = "checks"  # stands for the order among the steps that keep theirs, and writes to state


class Touch(NamedTuple):
    """An access, with (length, stride) for each dimension that it walks, and then for an index."""

    access: Access
    walks: list[tuple[int, int]]
    writes: bool

    @property
    def buffer(self) -> Buffer:
        assert self.access.buffer is not None
        return self.access.buffer

    @property
    def itemsize(self) -> int:
        return self.buffer.dtype.itemsize

    @property
    def is_indexed(self) -> bool:
        return len(self.walks) > len(self.access.strides)

    @property
    def slides(self) -> bool:
        """Whether it walks windows that overlap."""
        return self.elements < math.prod(typical(n) for n, stride in self.walks if stride != 0)

    def stride_apart(self, dim: int) -> int:
        """The stride of `dim`, if every address tells which position it belongs to; or 0."""
        length, stride = self.walks[dim]
        period = length * stride
        if stride <= 0 or any(step % period != 0 for step in self.access.loop_strides):
            return 0
        within = [(n, s) for k, (n, s) in enumerate(self.walks) if k != dim and s % period != 0]
        start = self.access.offset % period
        low, high = (start + sum(pick(s, 0) * (n - 1) for n, s in within) for pick in (min, max))
        return stride if surely(low >= 0) and surely(high < stride) else 0

    def bytes_a_position(self, dim: int) -> int:
        return self.itemsize * self.elements // typical(self.walks[dim][0])

    @property
    def elements(self) -> int:
        """How many it typically touches; windows that overlap count once."""
        count, walks = 1, [(typical(length), typical(stride)) for length, stride in self.walks]
        for length, stride in sorted(walks, key=lambda walk: abs(walk[1])):
            if stride:
                count = min(count * length, count + abs(stride) * (length - 1))
        return count


_TOUCHES: WeakKeyDictionary[Kernel, dict[int | None, list[Touch]]] = WeakKeyDictionary()


def touches(kernel: Kernel, dim: int | None = None) -> Sequence[Touch]:
    """The kernel's accesses to memory; with `dim`, those of one tile along that dimension.

    A tile leaves a sum over `dim` unfinished, and so does not touch what follows from it.
    """
    known = _TOUCHES.setdefault(kernel, {})  # each band that is tried asks again
    if dim not in known:
        known[dim] = _touches(kernel, dim)
    return known[dim]


def _touches(kernel: Kernel, dim: int | None) -> list[Touch]:
    indexed = {
        x.operand: [(x.limit, x.stride)]
        for x in (*kernel.code, *kernel.outputs)
        if isinstance(x, Load | Accumulation) and x.index is not None
    }
    written = {output.operand for output in kernel.outputs}
    left_out = set(range(len(kernel.operands))) if sums_depth(kernel, dim) else set()
    left_out.update(output.operand for output in unfinished(kernel, dim))
    found = [
        Touch(
            access,
            [*zip(kernel.shape, access.strides, strict=True), *indexed.get(k, ())],
            k in written,
        )
        for k, access in enumerate(kernel.operands)
        if access.buffer is not None and k not in left_out
    ]
    factors = (x for x in kernel.accesses[len(kernel.operands) :] if x.buffer is not None)
    found += [Touch(x, list(zip(kernel.space, x.strides, strict=True)), False) for x in factors]
    return found


def sums_depth(kernel: Kernel, dim: int | None) -> bool:
    return dim is not None and dim >= len(kernel.shape)


def unfinished(kernel: Kernel, dim: int | None) -> list[Reduction]:
    """The reductions along `dim`."""
    if dim is None or sums_depth(kernel, dim):
        return []
    return [output for output in kernel.reductions if dim not in kernel.kept_by(output)]


class Effects:
    """What some steps read and write."""

    def __init__(self) -> None:
        self.read: set[Hashable] = set()
        self.written: set[Hashable] = set()

    @staticmethod
    def of(step: Any) -> Effects:
        effects = Effects()
        for leaf in leaves([step]):
            effects.read.update(access.buffer for access in leaf.accesses)
            effects.written.update(access.buffer for access in leaf.written)
            if isinstance(leaf, Opaque) and leaf.keeps_order:
                effects.written.add(_CHECKS)
            elif any(access.buffer.kind == "state" for access in leaf.written):
                effects.read.add(_CHECKS)
        return effects

    def include(self, other: Effects) -> None:
        self.read |= other.read
        self.written |= other.written

    def clashes_with(self, other: Effects) -> bool:
        """Whether the order of the two matters."""
        return not (
            self.written.isdisjoint(other.read)
            and self.written.isdisjoint(other.written)
            and self.read.isdisjoint(other.written)
        )


def invariance(steps: Sequence[Step], depth: int) -> Callable[[Iterable[Access]], bool]:
    """A test of whether accesses give the same on each pass of the loop at `depth` over `steps`."""
    written = {access.buffer for step in leaves(steps) for access in step.written}
    return lambda accesses: (
        not any(x.buffer in written or any(x.loop_strides[depth - 1 :]) for x in accesses)
    )
