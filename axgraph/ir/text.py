"""A program as text, which says all that it computes and nothing of where it came from.

Equal programs give equal text in any process, so its digest names what is compiled from them.
A view lists, for each dimension of its operand, the position there, in terms of its own `i0`, `i1`…
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from axgraph.ir import nodes
from axgraph.ir.calls import CustomFunction
from axgraph.ir.indexing import IndexMap, Shape
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program
from axgraph.ir.symbolic import Symbols, symbols_of

_MOST_LISTED = 8  # elements of a constant; a larger one is shown by a digest


class Listing:
    """The `lines` of a program, and the things outside it that those refer to, in order.

    Attributes:
        slots: The state, numbered as in the text.
        functions: Those of its custom calls, likewise.
        constants: The arrays of its constants.
        axes: The user's named axes, by their labels.
        origins: What each node was made for, which the text leaves out.
    """

    def __init__(self, program: Program) -> None:
        self.slots: dict[nodes.Slot, int] = {}
        self.functions: dict[CustomFunction, int] = {}
        self.constants: list[np.ndarray] = []
        self.axes: dict[str, Any] = {}
        self.origins: list[Any] = [x.origin for x in program.inputs]
        self._names: dict[Node, str] = {}
        self._shapes: dict[int, str] = {}  # by the id of a tuple, which many nodes share
        self.lines = list(self._program(program))

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def _program(self, program: Program) -> Iterator[str]:
        if symbols := symbols_of(x.shape for x in program.inputs):
            yield from described(symbols)
        yield from (f"feed {x.position}: {self._type(x)}" for x in program.inputs)
        yield from self._scope(program.order, "")
        yield from [f"check {self._listed(program.fault)}"] if program.fault else ()
        yield from (
            f"write {self._slot(slot)} = {self._names[x]}" for slot, x in program.writes.items()
        )
        for slot, number in self.slots.items():
            layout = program.layouts.get(slot)
            lies = "" if layout is None else f", laid out as {list(layout)}"
            yield f"slot {number}: {_dtype_name(slot.dtype)}{list(slot.shape)}{lies}"
        yield f"return {self._listed(program.results)}"

    def _scope(self, order: Sequence[Node], indent: str) -> Iterator[str]:
        names = self._names
        for node in order:
            if isinstance(node, nodes.Parameter):
                continue
            operation = self._operation(node)
            name = names[node] = f"%{len(self.origins)}"
            self.origins.append(node.origin)
            if not isinstance(node, nodes.Scan):
                yield f"{indent}{name}: {self._type(node)} = {operation}"
                continue
            yield f"{indent}{name} = {operation}"
            for x in node.body.parameters:
                names[x] = f"%{len(self.origins)}"
                self.origins.append(x.origin)
                yield f"{indent}    {names[x]}: {self._type(x)} = parameter"
            outside = names.copy() if indent else None  # a body may share its constants
            yield from self._scope(ordered(node.body.outputs), indent + "    ")
            yield f"{indent}    yield {self._listed(node.body.outputs)}"
            names.update(outside or ())

    def _operation(self, node: Node) -> str:
        args = self._listed(node.args)
        match node:
            case nodes.Map():
                return f"{node.function} {args}"
            case nodes.View():
                return f"view {args}{_index(node.index)}"
            case nodes.Constant():
                self.constants.append(node.value)
                return f"constant {_data(node.value)}"
            case nodes.Input():
                return f"feed {node.position}" + " (late)" * node.is_late
            case nodes.State():
                return self._slot(node.slot)
        fields = zip(node.attribute_names(), node.attributes(), strict=True)
        shown = (
            f"{name}={self._attribute(value)}"
            for name, value in fields
            if value is not None and value is not False and not isinstance(value, nodes.Body)
        )
        return " ".join(filter(None, [type(node).__name__.lower(), args, *shown]))

    def _attribute(self, value: Any) -> str:
        if isinstance(value, IndexMap):
            return _index(value)
        if isinstance(value, tuple):
            return f"({', '.join(map(self._attribute, value))})"
        if isinstance(value, CustomFunction):
            number = self.functions.setdefault(value, len(self.functions))
            return f"{value.name!r}#{number}" + "(flagged)" * value.flag
        return str(value)

    def _listed(self, values: Sequence[Node]) -> str:
        return ", ".join([self._names[x] for x in values])

    def _slot(self, slot: nodes.Slot) -> str:
        return f"slot {self.slots.setdefault(slot, len(self.slots))}"

    def _type(self, node: Node) -> str:
        if id(node.shape) not in self._shapes:
            self._shapes[id(node.shape)] = self._shape(node.shape)
        return _dtype_name(node.dtype) + self._shapes[id(node.shape)]

    def _shape(self, shape: Shape) -> str:
        parts = []
        for n in shape:
            axis = getattr(n, "axis", None)
            if axis is not None and axis.is_named:
                self.axes.setdefault(axis.label, axis)
                parts.append(f"{repr(axis.label)[1:-1]}={n}")  # escaped, to stay on its line
            else:
                parts.append(str(n))
        return f"[{', '.join(parts)}]"


def described(symbols: Symbols) -> Iterator[str]:
    """What each unknown of the symbolic sizes is, and which calls they serve."""
    for number, (operation, left, right) in enumerate(symbols.atoms):
        low, high = symbols.range_of(symbols.numbered(number))
        what = f"{operation}({left}, {right})" if operation else f"length {right} of feed {left}"
        yield f"x{number} = {what}, from {low} to {high}"
    yield from (f"guard {guard} >= 0" for guard in symbols.guards)


@lru_cache(maxsize=64)
def _dtype_name(dtype: np.dtype) -> str:
    return dtype.name


def _index(index: IndexMap) -> str:
    return _numeric_index(index) if all(map(_is_number, index[1] + index[2])) else _positions(index)


def _is_number(size: int) -> bool:
    return isinstance(size, int)


def _positions(index: IndexMap) -> str:
    terms: list[list[str]] = [[] if offset == 0 else [f"{offset}"] for offset in index.offsets]
    for k, (dim, step) in enumerate(zip(index.dims, index.steps, strict=True)):
        if dim is not None:
            terms[dim].append(f"i{k}" if step == 1 else f"({step})*i{k}")
    return f"[{', '.join(' + '.join(parts) or '0' for parts in terms)}]"


_numeric_index = lru_cache(maxsize=4096)(_positions)


def _data(value: np.ndarray) -> str:
    if value.size <= _MOST_LISTED and "nan" not in (text := str(value.tolist())):
        return text
    data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    return f"sha256:{hashlib.sha256(data.data).hexdigest()[:32]}"
