"""Tile the bands of a plan along one dimension each. What only a band uses shrinks to a tile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from axgraph.ir.indexing import row_major
from axgraph.ir.symbolic import typical
from axgraph.plan.dims import ceil_div
from axgraph.plan.steps import Access, Buffer, Kernel, Loop, Plan, Step, Tiled, leaves
from axgraph.schedule.bands import LONGEST_GAP, Band, Owners, banded
from axgraph.schedule.costs import Bounds, bounds_for, can_hold, cycles, tile_size
from axgraph.schedule.footprint import sums_depth, touches, unfinished
from axgraph.schedule.splitting import Split, split_matmul, split_reductions
from axgraph.target import Target
from axgraph.target.machine import LINE_BYTES


def tile(plan: Plan, target: Target) -> Plan:
    return replace(plan, steps=_Tiler(plan, target).tiled(plan.steps, 0))


class _Tiler:
    """`uses` counts the plan's accesses to each buffer.

    `hopeless` gains the starts that lie well within a band that was not worth making, so that the
    search stays linear.
    """

    def __init__(self, plan: Plan, target: Target) -> None:
        self.target, self.hopeless = target, set[tuple[Kernel, int]]()
        self.uses = Counter(x.buffer for step in leaves(plan.steps) for x in step.accesses)
        self.uses.update(plan.kept)

    def tiled(self, steps: Sequence[Step], depth: int) -> tuple[Step, ...]:
        """A loop that joins no band may have some in its body."""
        return tuple(
            replace(x, steps=self.tiled(x.steps, depth + 1)) if isinstance(x, Loop) else x
            for x in banded(steps, partial(self._bands_from, depth=depth))
        )

    def _bands_from(self, step: Step, depth: int) -> list[_Band]:
        first = next(leaves([step]), None)
        if not isinstance(first, Kernel) or cycles(step, self.target) < self.target.worth_tiling:
            return []
        dims = range(len(first.shape[:-1][:2]))
        return [_Band(first, dim, depth, self) for dim in dims if (first, dim) not in self.hopeless]


class _Band(Band[Step]):
    """`dims` gives each kernel's dimension, of `length`, that is cut. It is in `depth` loops."""

    def __init__(self, first: Kernel, dim: int, depth: int, tiler: _Tiler) -> None:
        super().__init__()
        self.length, self.depth, self._first = first.shape[dim], depth, (first, dim)
        self.dims: dict[Kernel, int] = {}
        self._bounds, self._tiler, self._target = (
            Bounds(1, typical(self.length)),
            tiler,
            tiler.target,
        )

    def admits(self, step: Step) -> bool:
        waiting = list(leaves([step]))
        if not all(isinstance(kernel, Kernel) for kernel in waiting):
            return False
        owners, bounds, dims = Owners(self.owners), self._bounds, {}
        while waiting:
            linked = ((x, dim) for x in waiting if (dim := self._dim_of(x, owners)) is not None)
            kernel, dim = next(linked, (None, 0))
            if kernel is None:
                return False
            waiting.remove(kernel)
            dims[kernel] = dim
            bounds = bounds.with_those(bounds_for(kernel, dim, kernel is not step, self._target))
            for touch in touches(kernel, dim):
                owners.note(touch, [dim])
        if owners.clashes() or not can_hold(bounds, self.length, self._target):
            return False
        if isinstance(
            step, Kernel
        ):  # what it can do only when all tiles are done is left for later
            in_tiles = touches(step, dims[step])
            for touch in (touch for touch in touches(step) if touch not in in_tiles):
                (self.later.written if touch.writes else self.later.read).add(touch.buffer)
        owners.settle()
        self.dims.update(dims)
        self._bounds = bounds
        return True

    def _dim_of(self, kernel: Kernel, owners: Owners) -> int | None:
        """The kernel's dimension that the band's buffers show to be the band's."""
        if kernel is self._first[0]:
            return self._first[1]
        for touch in touches(kernel):
            walk = (self.length, *(owners[touch.buffer] or ()))
            if walk in touch.walks and not touch.is_indexed:
                return touch.walks.index(walk)
        is_fill = len(kernel.accesses) == 1
        return 0 if is_fill and kernel.shape[:-1][:1] == (self.length,) else None

    @cached_property
    def _size(self) -> int | None:
        if len(self.dims) < 2 and not any(isinstance(step, Loop) for step in self.members):
            return None
        return tile_size(self.length, self._bounds, self.members, self.dims, self._target)

    def worth(self) -> float:
        if self._size is None:
            self._tiler.hopeless.update(list(self.dims.items())[:-LONGEST_GAP])
            return 0
        return sum(cycles(step, self._target) for step in self.members)

    def finished(self) -> tuple[Tiled, Callable[[Step], Sequence[Step]]]:
        assert self._size is not None
        cutter = _Cutter(self, self._size, self._tiler.uses)
        return cutter.tiled(self.members), cutter.rest_of


class _Cutter:
    """Rewrites a band's kernels to work on one tile. The tiles count as a loop around them."""

    def __init__(self, band: _Band, size: int, uses: Counter[Buffer | None]) -> None:
        self._dims, self._owners, self._length, self._size = (
            band.dims,
            band.owners,
            band.length,
            size,
        )
        self._count, self._depth = ceil_div(band.length, size), band.depth
        self._splits: dict[Step, Split] = {x: self._split(x, dim) for x, dim in band.dims.items()}
        found = [touch for kernel, dim in band.dims.items() for touch in touches(kernel, dim)]
        inside = Counter(touch.buffer for touch in found if not touch.is_indexed)
        self._shrunk = {
            buffer: smaller
            for buffer, count in inside.items()
            if buffer.kind == "scratch" and count == uses[buffer]
            if (smaller := self._shrink(buffer))
        }

    def tiled(self, members: Sequence[Step]) -> Tiled:
        sizes = dict.fromkeys((self._size, self._length - (self._count - 1) * self._size))
        versions = tuple(tuple(self._tile_of(step, n) for step in members) for n in sizes)
        return Tiled(self._count, versions, frozenset(self._shrunk.values()))

    def rest_of(self, step: Step) -> Sequence[Step]:
        return self._splits[step].rest if step in self._splits else ()

    def _split(self, kernel: Kernel, dim: int) -> Split:
        if sums_depth(kernel, dim):
            return split_matmul(kernel, self._count, LINE_BYTES)
        return split_reductions(kernel, unfinished(kernel, dim), self._count, LINE_BYTES)

    def _shrink(self, buffer: Buffer) -> Buffer | None:
        walks = list(zip(buffer.shape, row_major(buffer.shape), strict=True))
        walk = (self._length, *(self._owners[buffer] or ()))
        if walk not in walks:
            return None
        shape = list(buffer.shape)
        shape[walks.index(walk)] = self._size
        return replace(buffer, shape=tuple(shape))

    def _tile_of(self, step: Step, size: int) -> Step:
        if isinstance(step, Loop):
            return replace(step, steps=tuple(self._tile_of(inner, size) for inner in step.steps))
        assert isinstance(step, Kernel)
        (kernel, moves, _), dim = self._splits[step], self._dims[step]
        space, rank = list(kernel.space), len(kernel.shape)
        space[dim] = size
        operands = tuple(
            self._moving(access, moves[k]) if k in moves else self._in_tile(access, dim)
            for k, access in enumerate(kernel.operands)
        )
        matmul = kernel.matmul
        if matmul is not None:
            left, right = (self._in_tile(access, dim) for access in matmul[:2])
            matmul = matmul._replace(left=left, right=right, depth=tuple(space[rank:]))
        shape = tuple(space[:rank])
        return replace(kernel, shape=shape, operands=operands, matmul=matmul, part_of=step.whole)

    def _in_tile(self, access: Access, dim: int) -> Access:
        stride = access.strides[dim]
        if access.buffer is None or access.buffer not in self._shrunk:
            return self._moving(access, stride * self._size)
        period = stride * self._length

        def closer(distance: int) -> int:
            return distance if distance % period != 0 else distance // self._length * self._size

        outer, within = divmod(access.offset, period)
        shrunk = Access(
            self._shrunk[access.buffer],
            outer * stride * self._size + within,
            tuple(map(closer, access.strides)),
            tuple(map(closer, access.loop_strides)),
        )
        return self._moving(shrunk, 0)

    def _moving(self, access: Access, step: int) -> Access:
        """`access`, moved by `step` from tile to tile."""
        outer, inner = access.loop_strides[: self._depth], access.loop_strides[self._depth :]
        moves = (*outer, *[0] * (self._depth - len(outer)), step, *inner)
        return Access(
            access.buffer, access.offset, access.strides, moves if set(moves) != {0} else ()
        )
