"""The plain sum for one patch, where the way through the points would lose its digits."""

from __future__ import annotations

from dataclasses import dataclass

from axgraph.codegen.cpu.launch import Arguments
from axgraph.codegen.cpu.matmul.blocks import offset_of
from axgraph.codegen.cpu.winograd.patches import Patches
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Index
from axgraph.codegen.llvm.values import Value
from axgraph.plan.dims import round_up
from axgraph.schedule.convolutions import Role

Place = tuple[Value, Value]


def factors(unknown: Role) -> tuple[Role, Role]:
    """The known tensors: the one whose elements are broadcast, and the one that gives vectors."""
    if unknown is Role.FILTERS:
        return Role.IMAGE, Role.OUTPUT
    return Role.OUTPUT if unknown is Role.IMAGE else Role.IMAGE, Role.FILTERS


@dataclass(frozen=True)
class Direct(Routine):
    """`direct(arguments, patch, values)` overwrites the values that `Collect` found for a patch.

    `arguments` are the two `factors` and the depth: their channels or, for the filters' gradient,
    their images. `patches` has an entry for each role.
    """

    patches: tuple[Patches, ...]
    unknown: Role

    def emit(self, f: Function) -> None:
        _, filters, output = self.patches
        result, roles = self.patches[self.unknown], factors(self.unknown)
        left, right = (self.patches[role] for role in roles)
        f.pointer_parameter()
        arguments, patch = Arguments(f.pointer_parameter()), f.integer_parameter()
        values = f.pointer_parameter(result.dtype)
        left_start, right_start = (arguments.pointer(result.dtype) for _ in roles)
        depth, lanes = arguments.integer(), f.machine.lanes(result.dtype)
        row = round_up(result.channels.length, lanes)

        taps = filters.down.size, filters.across.size
        outer: tuple[Index, ...]
        inner: tuple[Index, ...]
        if self.unknown is Role.FILTERS:
            outer, inner = (output.down.dim.length, output.across.dim.length), taps
            left_start += patch * left.channels.strides[0]
        else:
            outer, inner = taps, output.locate(patch)[1:]
            left_start += left.locate(patch)[0][0]

        def place_in(role: Role, of_right: Place, other: Place) -> Place:
            if role is Role.IMAGE:
                return of_right[0] + other[0], of_right[1] + other[1]
            return of_right if role is roles[1] else other

        def add_terms(channel: Value, filled: int) -> None:
            with f.loop(0, depth) as k, f.loop(0, outer[0]) as i, f.loop(0, outer[1]) as j:
                step = right.channels.strides[0]
                start = right_start + offset_of(k, right.outer, 0) + _offset(right, (i, j))
                vector = (start + channel * step).load(filled, step).splat(filled).padded(lanes, 0)
                if self.unknown is Role.FILTERS:
                    scalars = left_start + offset_of(k, left.outer, 0)
                else:
                    scalars = left_start + k * left.channels.strides[0]
                with f.loop(0, inner[0]) as m, f.loop(0, inner[1]) as n:
                    scalar = (scalars + _offset(left, place_in(roles[0], (i, j), (m, n)))).load()
                    down, across = place_in(self.unknown, (i, j), (m, n))
                    total = values + (down * result.across.size + across) * row + channel
                    total.store(vector.fma(scalar, total.load(lanes)))

        with f.loop(0, result.down.size * result.across.size * row, lanes) as at:
            (values + at).store(f.constant(0, result.dtype, lanes))
        result.over_channels(f, add_terms)


def _offset(patches: Patches, place: Place) -> Value:
    return place[0] * patches.down.dim.strides[0] + place[1] * patches.across.dim.strides[0]
