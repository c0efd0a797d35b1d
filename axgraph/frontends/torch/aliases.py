"""Tensors that share memory, and writes to them, in a graph whose ops never change.

The tensors that share one piece of memory form a tree. Its root holds the current value of all of
it, and every other node sees its parent through a lens. A write goes up through the lenses, and
gives the root a new value. Any other node reads its own again when it is next asked.

Autograd keeps a history for each root, and a separate one for each `detach`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import axgraph as ng
from axgraph import Op
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.indexing import scattered
from axgraph.frontends.positional.tensors import new_axis, on, positions, reshaped, shape_of
from axgraph.frontends.torch.layouts import order_of
from axgraph.frontends.torch.operators.registry import Lens


class ViewCall(NamedTuple):
    """How PyTorch makes a view of a real tensor. `args` may hold symbolic sizes."""

    function: Callable[..., torch.Tensor]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}  # noqa: RUF012


class Alias:
    """One tensor.

    Attributes:
        fake: The tensor, as PyTorch traces it.
        order: How its dimensions lay in memory when it was made.
        writes: For a root, how often it has been written.
        views: The calls that make it of its root.
        owner: The nearest alias, from this one up, that has a history of its own.
        position: For a root that is one of the piece's inputs, which.
        is_overwritten: For an owner, whether its history has a write in it.
    """

    position: int | None = None

    def __init__(self, fake: torch.Tensor, value: Op, sources: int = 0) -> None:
        self.fake, self.order, self._value, self._sources = fake, order_of(fake), value, sources
        self.root = self.owner = self
        self.writes = self._as_of = 0
        self.is_overwritten = False
        self.views: tuple[ViewCall, ...] = ()
        self._parent: Alias | None = None
        self._lens = Lens(lambda x: x, lambda _, part: part)

    @property
    def sources(self) -> int:
        """The inputs that its gradient reaches, as a set of bits."""
        return self.owner._sources

    def viewed(self, fake: torch.Tensor, lens: Lens, view: ViewCall) -> Alias:
        child = Alias(fake, lens.read(self.read()))
        child.root, child.owner, child._as_of = self.root, self.owner, self.root.writes
        child._parent, child._lens, child.views = self, lens, (*self.views, view)
        return child

    def detached(self, fake: torch.Tensor) -> Alias:
        child = self.viewed(fake, self.root._lens, ViewCall(torch.Tensor.detach))
        child.owner, child._value = child, self.constant()
        return child

    def read(self) -> Op:
        if self._as_of != self.root.writes:
            assert self._parent is not None
            value = self._lens.read(self._parent.read())
            self._value = self._with_its_history(value) if self.owner is self else value
            self._as_of = self.root.writes
        return self._value

    def constant(self) -> Op:
        """Its value, through which no gradient flows."""
        return ng.stop_gradient(self.read()) if self.sources else self.read()

    def write(self, value: Op, sources: int | None) -> None:
        """`sources` is None for a write that autograd does not see, as under `no_grad`."""
        if self.owner is not self:
            assert self._parent is not None
            self._parent.write(self._into_parent(value), sources)
            if sources is None:
                return
        else:
            if sources is None:
                self.read()
                value = self._with_its_history(value)
            else:
                self._sources, self.is_overwritten = self._sources | sources, True
            if self._parent is None:
                self.writes += 1
            else:
                self._parent.write(value, None)
        self._value, self._as_of = value, self.root.writes

    def _with_its_history(self, value: Op) -> Op:
        """`value`, whose gradient goes to what this tensor held before."""
        if not self._sources:
            return ng.stop_gradient(value)
        return ng.custom_gradient(on(value, self._value.axes), self._value, _unchanged)

    def _into_parent(self, part: Op) -> Op:
        assert self._parent is not None
        whole = self._parent.read()
        if self._lens.write is not None:
            return self._lens.write(whole, part)
        shape = shape_of(whole)
        count = dims.product(shape)
        places = self._lens.read(reshaped(positions(new_axis(count)), shape))
        return reshaped(scattered(reshaped(whole, [count]), places, part, "replace"), shape)


def _unchanged(gradient: Op) -> Op:
    return gradient
