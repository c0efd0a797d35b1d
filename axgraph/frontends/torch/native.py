"""Run ops on PyTorch's tensors, where they lie.

Each tensor is a placeholder whose axes are in the order of its memory. Parameters, and what the
call writes, are state to the compiler; all else is fed. Either way a call is only given addresses.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import axgraph as ng
from axgraph import Op, compiler
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.formulas import expression
from axgraph.frontends.positional.tensors import new_axes, transposed
from axgraph.frontends.torch import resources
from axgraph.frontends.torch.dtypes import TORCH_DTYPES
from axgraph.frontends.torch.layouts import Order, dense_strides, inverse
from axgraph.graph import Binding, Storage
from axgraph.graph.op import operand
from axgraph.ir import nodes
from axgraph.ir.indexing import Shape
from axgraph.ir.program import FAILED_GUARD, Fault, Program
from axgraph.lowering import Lowered, Slots, Source
from axgraph.plan.dims import round_up
from axgraph.runtime.cpu.storage import StateMemory
from axgraph.target import Target
from axgraph.target.machine import LINE_BYTES
from axgraph.transformers.cpu.borrowing import BorrowingExecutable
from axgraph.transformers.cpu.transformer import CPUBackend
from axgraph.transformers.plans import Compiled, Plans
from axgraph.transformers.rewriter import Rewriter

_MOST_SHAPES = 4096  # how many sets of shapes a function remembers the sizes for


class BadIndex(IndexError, RuntimeError):
    """PyTorch raises the one or the other, by operator."""


class Operand(NamedTuple):
    """A tensor that a call is given. `memory` has its axes in `order`, `value` in PyTorch's."""

    storage: Storage
    memory: Op
    value: Op
    order: Order
    is_parameter: bool = False

    @staticmethod
    def new(
        shape: Sequence[Size], dtype: np.dtype, order: Order, is_parameter: bool = False
    ) -> Operand:
        storage = ng.placeholder(new_axes(shape[dim] for dim in order), dtype)
        assert isinstance(storage, Storage)
        memory = operand(storage)
        return Operand(storage, memory, transposed(memory, inverse(order)), order, is_parameter)

    @property
    def is_static(self) -> bool:
        return None not in self.storage.axes.lengths


class Result(NamedTuple):
    """`value` has its axes as PyTorch does, and is to lie in `order`."""

    value: Op
    order: Order


@dataclass(frozen=True)
class Definition:
    """What a call computes.

    Attributes:
        writes: New values for static operands, by position.
        checks: Ops that run only to fail.
        cotangents, gradients: The further operands, and the results, of a second call, if any.
        streams: The numbers of the random draws, if they must be those of another function.
    """

    operands: Sequence[Operand]
    results: Sequence[Result]
    writes: Mapping[int, Op] = field(default_factory=dict)
    checks: Sequence[Op] = ()
    cotangents: Sequence[Operand] = ()
    gradients: Sequence[Result] = ()
    streams: Mapping[Any, int] = field(default_factory=dict)


class Record(NamedTuple):
    """What the second call needs. `tensors` are the operands that it reads, then the residuals."""

    sizes: _Sizes
    tensors: list[Tensor]
    seed: Tensor | None


class Native:
    """A definition, compiled at its first call for each class of shapes and number of threads."""

    def __init__(self, definition: Definition) -> None:
        self.definition, operands = definition, definition.operands
        is_state = [
            k in definition.writes or (x.is_parameter and x.is_static)
            for k, x in enumerate(operands)
        ]
        self._fed = [k for k in range(len(operands)) if not is_state[k]]
        self._slots = {k: _slot(x) for k, x in enumerate(operands) if is_state[k]}
        written = [Result(x, operands[k].order) for k, x in definition.writes.items()]
        results = [transposed(*x) for x in (*definition.results, *definition.gradients, *written)]
        fed = [*(operands[k] for k in self._fed), *definition.cotangents]
        self._source = Source([*results, ng.doall(definition.checks)], [x.storage for x in fed])
        self._source.streams.update(definition.streams)
        self.streams = self._source.streams
        self._dtypes = [TORCH_DTYPES[x.storage.dtype] for x in operands]
        self._orders = [_unless_plain(x.order) for x in operands]
        self._settled: list[int] | None = None  # where the state lay when it was last checked
        self._compilers: dict[int, tuple[Plans, _Borrower]] = {}
        self._sizes: dict[tuple[Any, ...], _Sizes] = {}

    def __call__(
        self, given: Sequence[Tensor], seed: Tensor | None = None
    ) -> tuple[list[Tensor], Record]:
        """The operands that are written must not overlap any other."""
        tensors, words = list(given), list(map(Tensor.data_ptr, given))
        places = [words[k] for k in self._slots]
        is_settled, copied = places == self._settled, []
        for k in self._fed if is_settled else range(len(given)):
            self._check(k, given[k])
            if (x := _laid_out(given[k], self._orders[k])) is not given[k]:
                tensors[k], words[k] = x, x.data_ptr()
                copied.append(k)
        if not is_settled and self._slots.keys().isdisjoint(copied):
            self._settled = places
        if seed is None and self.streams:
            seed = torch.empty(2, dtype=torch.int64, device="cpu").random_()
        with resources.lock():
            try:
                results, record = self._run(tensors, words, seed, not self.definition.cotangents)
            except Fault:  # a guard's
                results, record = self._run(tensors, words, seed, False)
        if writes := self.definition.writes:
            for k in filter(writes.__contains__, copied):
                given[k].detach().copy_(tensors[k])
            torch.autograd.graph.increment_version([given[k] for k in writes])
        return results, record

    def _check(self, position: int, x: Tensor) -> None:
        """A plan trusts its addresses, so they must lead to what it was made for."""
        own, slot = self.definition.operands[position], self._slots.get(position)
        if x.dtype != self._dtypes[position] or x.ndim != len(own.order) or not x.is_cpu:
            raise RuntimeError(f"a compiled function expected {own.storage!r}, and got {x.type()}")
        if slot is not None and tuple(x.shape[dim] for dim in own.order) != slot.shape:
            raise RuntimeError(f"a compiled function expected {own.value!r}, and got {x.shape}")

    def _run(
        self, tensors: list[Tensor], words: list[int], seed: Tensor | None, guards: bool
    ) -> tuple[list[Tensor], Record]:
        key = torch.get_num_threads(), guards, *[tensors[k].shape for k in self._fed]
        sizes = self._sizes.get(key) or self._sizes_for(key)
        results = sizes.first.new_results()
        words = [*words, *map(Tensor.data_ptr, results)]
        kept: list[Tensor] = []
        if sizes.second is not None:
            residuals = resources.block(sizes.residual_bytes)
            kept = [*(tensors[k] for k in sizes.kept), residuals]
            words += [residuals.data_ptr() + offset for offset in sizes.offsets]
        written = None if seed is None else seed.clone()  # the call counts on in it
        sizes.first.run(words, written)
        return results, Record(sizes, kept, seed)

    def backward(self, record: Record, cotangents: Sequence[Tensor | None]) -> list[Tensor]:
        sizes, (*kept, residuals), seed = record
        assert sizes.second is not None
        words = [0] * len(self._dtypes)
        # A hook on saved tensors may have copied them, to other strides or another dtype.
        residuals = _with_dtype(residuals, torch.uint8)
        kept = [
            _laid_out(_with_dtype(x, self._dtypes[k]), self._orders[k])
            for k, x in zip(sizes.kept, kept, strict=True)
        ]
        for k, x in zip(sizes.kept, kept, strict=True):
            words[k] = x.data_ptr()
        gradients, zeros = sizes.second.new_results(), resources.zeros(sizes.cotangent_bytes)
        given = [
            None if x is None else _laid_out(x, _unless_plain(own.order))
            for x, own in zip(cotangents, self.definition.cotangents, strict=True)
        ]
        words += [x.data_ptr() for x in gradients]
        words += [residuals.data_ptr() + offset for offset in sizes.offsets]
        words += [zeros.ctypes.data if x is None else x.data_ptr() for x in given]
        with resources.lock():
            sizes.second.run(words, seed)
        return gradients

    def _sizes_for(self, key: tuple[Any, ...]) -> _Sizes:
        (threads, guards, *logical), definition = key, self.definition
        orders = [definition.operands[k].order for k in self._fed]
        fed = [tuple(n[dim] for dim in order) for n, order in zip(logical, orders, strict=True)]
        for shape, due in zip(fed, self._source.feed_shapes, strict=False):
            if any(n not in (None, m) for m, n in zip(shape, due, strict=True)):
                raise RuntimeError(f"a compiled function expected the shape {due}, and got {shape}")
        late = self._shapes_of_cotangents(fed)
        if threads not in self._compilers:
            borrower = _Borrower(resources.target_for(threads), definition, self._slots, len(fed))
            self._compilers[threads] = Plans(self._source), borrower
        plans, borrower = self._compilers[threads]
        target = replace(borrower.backend.target, guards=guards)
        compiled = plans.select((*fed, *late), borrower, target)
        if len(self._sizes) >= _MOST_SHAPES:
            self._sizes.clear()
        self._sizes[key] = _Sizes(definition, compiled, borrower, self._fed, fed, late)
        return self._sizes[key]

    def _shapes_of_cotangents(self, fed: list[Shape]) -> list[Shape]:
        pairs = zip(self._source.parameters, fed, strict=False)
        given = {a.extent: n for x, shape in pairs for a, n in zip(x.axes, shape, strict=True)}
        return [
            tuple(dims.fixed(expression(axis.extent, given)) for axis in x.storage.axes)
            for x in self.definition.cotangents
        ]


def _slot(x: Operand) -> nodes.Slot:
    dtype = x.storage.dtype
    return nodes.Slot("tensor", x.storage.axes.lengths, dtype, np.zeros((), dtype))


def _unless_plain(order: Order) -> Order | None:
    return None if order == tuple(range(len(order))) else order


def _with_dtype(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype is dtype else x.to(dtype)


def _laid_out(x: Tensor, order: Order | None) -> Tensor:
    """`x` itself if it lies densely in `order`, and otherwise a copy that does."""
    if order is None:
        return x if x.is_contiguous() else x.detach().contiguous()
    moved = x.detach().permute(order)
    return x if moved.is_contiguous() else moved.contiguous().permute(inverse(order))


class _Borrower(Rewriter):
    """Turns the last results into writes, and compiles for memory that each call is lent."""

    takes_symbols = True

    def __init__(
        self, target: Target, definition: Definition, slots: Mapping[int, nodes.Slot], early: int
    ) -> None:
        generator = [
            nodes.Slot(name, (), np.dtype("uint64"), np.zeros((), "uint64"))
            for name in ("seed", "counter")
        ]
        stored = {definition.operands[k].storage: slot for k, slot in slots.items()}
        super().__init__(CPUBackend(target), Slots(stored, *generator))
        assert self.backend.layouts is not None
        for slot in slots.values():
            self.backend.layouts[slot] = tuple(k for k, n in enumerate(slot.shape) if n != 1)
        self.positions = {slot: k for k, slot in slots.items()} | dict(
            zip(generator, (-2, -1), strict=True)
        )
        self._definition, self._early = definition, early
        self._written = [slots[k] for k in definition.writes]

    def lower(self, source: Source, lengths: Binding, target: Target) -> Lowered:
        lowered = super().lower(source, lengths, target)
        program = lowered.program
        count = len(program.results) - len(self._written)
        writes = program.writes | dict(zip(self._written, program.results[count:], strict=True))
        late = {x: replace(x, is_late=True) for x in program.inputs[self._early :]}
        program = replace(program, results=program.results[:count], writes=writes)
        if late:
            program = program.rewritten(late.get)  # type: ignore[arg-type]
            program = replace(program, inputs=tuple(late.get(x, x) for x in program.inputs))
        return lowered._replace(program=program)

    def compile(self, program: Program, target: Target) -> _Entries:
        program = replace(program, layouts=self.backend.layouts or {})
        if self._definition.cotangents:
            artifacts = compiler.compile_entries(program, target, len(self._definition.results))
        else:
            artifacts = [compiler.compile(program, target)]
        workspace = resources.workspace_for(self.backend.target)
        first = _Entries(artifacts[0], target, StateMemory(), workspace, None)
        if artifacts[1:]:
            first.second = BorrowingExecutable(artifacts[1], target, StateMemory(), workspace, None)
        return first


class _Entries(BorrowingExecutable):
    """The first entry, which holds the `second`."""

    second: BorrowingExecutable | None = None


class _Sizes:
    """All that follows from the operands' shapes.

    A call lists addresses in one order: its operands, its results, the residuals, the cotangents.

    Attributes:
        offsets: Where the residuals lie in one block of `residual_bytes`.
        kept: The operands that the second call reads.
    """

    def __init__(
        self,
        definition: Definition,
        compiled: Compiled,
        borrower: _Borrower,
        fed: list[int],
        shapes: list[Shape],
        late: list[Shape],
    ) -> None:
        executable: Any = compiled.executable
        count, results = len(definition.operands), definition.results
        made = executable.results_for(shapes)
        residuals = made[len(results) :]
        self.offsets, self.residual_bytes = [], 0
        for _, size in residuals:
            self.offsets.append(self.residual_bytes)
            self.residual_bytes += round_up(size, LINE_BYTES)
        places = [
            *fed,
            *map(borrower.positions.get, executable.slots),
            *range(count, count + len(made)),
        ]
        self.first = _Entry(compiled, executable, shapes, places, results)
        self.second: _Entry | None = None
        if (second := executable.second) is not None:
            start = count + len(definition.gradients)
            end = start + len(residuals)
            feeds = [*fed, *range(end, end + len(late)), *range(start, end)]
            slots = [borrower.positions[slot] for slot in second.slots]
            read = [*(feeds[k] for k in second.read_feeds), *slots]
            self.kept = sorted(k for k in read if 0 <= k < count)
            every = [*shapes, *late, *(shape for shape, _ in residuals)]
            places = [*feeds, *slots, *range(count, start)]
            self.second = _Entry(compiled, second, every, places, definition.gradients)
            self.cotangent_bytes = max(
                int(np.prod(shape)) * x.storage.dtype.itemsize
                for shape, x in zip(late, definition.cotangents, strict=True)
            )


class _Entry:
    """One executable at one set of shapes. `places` picks its addresses from those of a call."""

    def __init__(
        self,
        compiled: Compiled,
        executable: BorrowingExecutable,
        shapes: list[Shape],
        places: list[Any],
        results: Sequence[Result],
    ) -> None:
        self._compiled, self._executable, self._shapes = compiled, executable, shapes
        self._places, self._lengths = places, executable.fed_lengths(shapes)
        self._results = []
        for (own, _), (value, order) in zip(executable.results_for(shapes), results, strict=False):
            shape = [own[k] for k in inverse(order)]
            self._results.append((shape, dense_strides(shape, order), TORCH_DTYPES[value.dtype]))

    def new_results(self) -> list[Tensor]:
        return [
            torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
            for shape, strides, dtype in self._results
        ]

    def run(self, addresses: list[int], seed: Tensor | None) -> None:
        if seed is not None:
            addresses += [seed.data_ptr(), seed.data_ptr() + 8]
        try:
            self._executable.run_at(
                [addresses[k] for k in self._places] + self._lengths, self._shapes
            )
        except Fault as fault:
            if fault.code == FAILED_GUARD:
                raise
            error = self._compiled.explained(fault)
            raise (BadIndex(*error.args) if isinstance(error, IndexError) else error) from None
