"""A run of a graph's nodes that becomes one native call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor, fx

from axgraph import Op
from axgraph.frontends.positional.formulas import expression
from axgraph.frontends.positional.tensors import on, shape_of
from axgraph.frontends.torch.aliases import Alias, ViewCall
from axgraph.frontends.torch.dtypes import NUMPY_DTYPES, TORCH_DTYPES, Unsupported, require_plain
from axgraph.frontends.torch.gradients import Function, Output
from axgraph.frontends.torch.internals import FakeTensor, tree_leaves, tree_map_only
from axgraph.frontends.torch.layouts import order_of, typical
from axgraph.frontends.torch.native import Operand
from axgraph.frontends.torch.recording import Recording
from axgraph.frontends.torch.symbols import SYMBOLIC, Symbols, evaluated
from axgraph.graph.dtypes import BOOL
from axgraph.graph.op import operand


def fresh_fake(example: Tensor) -> Tensor:
    """A fake tensor like Dynamo's, which has no history and shares no memory."""
    require_plain(example)
    if type(example) is not FakeTensor:
        raise Unsupported(f"a tensor of the class {type(example).__name__}")
    return torch.empty_strided(example.shape, example.stride(), dtype=example.dtype, device="cpu")


class Draft:
    """A piece whose nodes are still being translated.

    Attributes:
        values: What each of its nodes, and each of its `inputs`, has given.
        inputs: The nodes outside whose tensors it uses, each with an `operand` and an alias.
        writers: For each input that it writes, by position, the nodes that do.
        cloned: The positions of the inputs that it clones whole.
    """

    def __init__(self, symbols: Symbols) -> None:
        self.recording = Recording(symbols)
        self.values: dict[fx.Node, Any] = {}
        self.nodes: list[fx.Node] = []
        self.inputs: list[fx.Node] = []
        self.operands: list[Operand] = []
        self.aliases: list[Alias] = []
        self.writers: dict[int, list[fx.Node]] = {}
        self.cloned: set[int] = set()

    def note_clone(self, x: Tensor) -> None:
        """A clone costs nothing here, so the backward pass may read the original in its place."""
        root = self.recording.alias(x).root
        if root.position is not None and typical(x.numel()) >= typical(root.fake.numel()):
            self.cloned.add(root.position)

    def take(self, node: fx.Node, example: Tensor, given: Op | None) -> Tensor:
        """Make the tensor that a node outside gives an input, which is the op `given`, if any."""
        fake, position = fresh_fake(example), len(self.inputs)
        shape, is_parameter = (
            self.recording.symbols.shape(fake),
            isinstance(example, torch.nn.Parameter),
        )
        own = Operand.new(shape, NUMPY_DTYPES[fake.dtype], order_of(fake), is_parameter)
        own = own if given is None else own._replace(value=on(operand(given), own.value.axes))
        alias = self.recording.bind(fake, own.value, 1 << position)
        alias.position, self.values[node] = position, fake
        self.inputs.append(node)
        self.operands.append(own)
        self.aliases.append(alias)
        return fake


class _Made(NamedTuple):
    """A tensor that a piece gives: `views` of one of its outputs, or else of one of its inputs."""

    is_input: bool
    position: int
    views: tuple[ViewCall, ...] = ()


class _Leaf:
    """Keeps what it holds from being taken apart by `tree_map`."""

    def __init__(self, held: Any) -> None:
        self.held = held


class Piece:
    """Called with the tensors of the draft's inputs, and then a number for each of `symbols`.

    It gives the `wanted` values. Those that share memory in PyTorch do so here too. Any other view
    is computed by itself, and lies densely, unless the piece `keeps_views`.

    Attributes:
        function: What it computes.
        run_by: What it calls to do so; `function`, unless a training step has taken its place.
    """

    def __init__(self, draft: Draft, wanted: Sequence[Any], keeps_views: bool) -> None:
        recording, self._count = draft.recording, len(draft.inputs)
        self.__name__ = "piece"
        aliases = list(
            dict.fromkeys(recording.alias(x) for x in tree_leaves(wanted) if isinstance(x, Tensor))
        )
        sharers = Counter(x.root for x in aliases)
        outputs: dict[Alias, int] = {}
        self._made: list[_Made] = []
        for alias in aliases:
            has_own_history = alias.owner is not alias.root and alias.sources
            if alias.root.position is not None and not has_own_history:
                self._made.append(_Made(True, alias.root.position, alias.views))
                continue
            is_shared = (keeps_views or sharers[alias.root] > 1) and not has_own_history
            computed, views = (alias.root, alias.views) if is_shared else (alias, ())
            self._made.append(_Made(False, outputs.setdefault(computed, len(outputs)), views))
        places = {id(x.fake): k for k, x in enumerate(aliases)}
        self._wanted = tree_map_only(Tensor, lambda x: _Leaf(places[id(x)]), list(wanted))
        self._is_flat = all(isinstance(x, Tensor) for x in wanted)
        self._at_start = sorted(recording.at_start_of_memory)

        symbols = recording.symbols
        shown = {n for x in draft.operands if not x.is_static for n in shape_of(x.value)}
        self._hidden = [
            s for s, length in symbols.lengths.items() if expression(length) not in shown
        ]
        self._scalars = {s: TORCH_DTYPES[x.dtype] for s, x in symbols.scalars.items()}
        operands = [
            *draft.operands,
            *(Operand.new([expression(symbols.lengths[s]), 0], BOOL, (0, 1)) for s in self._hidden),
            *(_scalar_operand(x) for x in symbols.scalars.values()),
        ]
        sizes = [x for x in tree_leaves([wanted, self._made]) if isinstance(x, SYMBOLIC)]
        in_results = {s for x in sizes for s in x.node.expr.free_symbols}
        self.symbols: list[sympy.Symbol] = sorted(
            {*self._hidden, *self._scalars, *in_results}, key=str
        )
        self._evaluated = lru_cache(1024)(self._evaluate)
        writes = {
            k: Output(x.read(), x.order, x.sources * x.is_overwritten)
            for k, x in enumerate(draft.aliases)
            if x.writes
        }
        results = [Output(x.read(), x.order, x.sources) for x in outputs]
        self.function = Function(operands, results, writes, recording.checks, cloned=draft.cloned)
        self.run_by: Callable[[Sequence[Tensor]], Sequence[Tensor]] = self.function
        self._has_work = bool(results or writes or recording.checks)

    def output_at(self, position: int) -> int | None:
        """Which of the function's outputs a wanted tensor is, if it is simply one of them."""
        made = self._made[self._wanted[position].held]
        return None if made.is_input or made.views else made.position

    def __call__(self, *args: Any) -> list[Any]:
        tensors, numbers = args[: self._count], tuple(args[self._count :])
        if any(tensors[k].storage_offset() for k in self._at_start):
            raise RuntimeError("as_strided was compiled for a tensor without a storage offset")
        made, wanted, extras = self._evaluated(numbers)
        outputs = self.run_by([*tensors, *extras]) if self._has_work else ()
        found = [_replayed((tensors if x.is_input else outputs)[x.position], x.views) for x in made]
        if self._is_flat:
            return [found[x.held] for x in wanted]
        return tree_map_only(_Leaf, lambda x: found[x.held], wanted)

    def _evaluate(self, numbers: tuple[Any, ...]) -> tuple[list[_Made], Any, list[Tensor]]:
        """The results' recipes for these values of the symbols, and the tensors that feed those."""
        values = dict(zip(self.symbols, numbers, strict=True))
        with torch.inference_mode(False):
            extras = [
                torch.empty(values[s], 0, dtype=torch.bool, device="cpu") for s in self._hidden
            ]
            extras += [
                torch.tensor(values[s], dtype=x, device="cpu") for s, x in self._scalars.items()
            ]
        made, wanted = tree_map_only(
            SYMBOLIC, lambda x: evaluated(x.node.expr, values), [self._made, self._wanted]
        )
        return made, wanted, extras


def _scalar_operand(storage: Any) -> Operand:
    read = operand(storage)
    return Operand(storage, read, read, ())


def _replayed(x: Tensor, views: Sequence[ViewCall]) -> Tensor:
    for function, args, kwargs in views:
        with torch.enable_grad():
            x = function(x, *args, **kwargs)
    return x
