"""Divide Dynamo's graph into pieces that we compile, and nodes that PyTorch runs between them."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sympy
import torch
from torch import Tensor, fx

from axgraph import Op
from axgraph.frontends.torch import internals
from axgraph.frontends.torch.dtypes import Unsupported
from axgraph.frontends.torch.evaluation import evaluate, example_of, location_of, name_of
from axgraph.frontends.torch.internals import memory_of, tree_leaves
from axgraph.frontends.torch.pieces import Draft, Piece
from axgraph.frontends.torch.recording import ReshapedInput
from axgraph.frontends.torch.selections import divide_selections, first_rows
from axgraph.frontends.torch.symbols import SYMBOLIC, NeedsNumbers, Symbols, free_symbols

_HOOKS = {"Tensor.register_hook", "register_hook", "Tensor.retain_grad"}
_BOOKKEEPING = {
    *_HOOKS,
    *("Tensor.item", "Tensor.requires_grad_", first_rows.__name__),
    *("_local_scalar_dense", "_local_scalar_dense.default", "item.default"),
    *("_assert", "_check", "_assert_scalar.default", "sym_constrain_range_for_size.default"),
}
"""Nodes that compute no tensor, and need real ones. PyTorch runs them, and that is no fallback."""

_TRANSFORMS = ("torch._functorch", "torch._C._functorch", "torch.autograd.forward_ad")
_VMAP = ("_vmap_", "_add_batch_dim", "_remove_batch_dim", "lazy_load_decompositions")
"""What `vmap` does happens before the recording sees an operator, so it needs no translation."""


@contextmanager
def tracing(module: fx.GraphModule) -> Iterator[Any]:
    """Where the module's nodes can be evaluated. Gives the keeper of its symbols."""
    mode: Any = internals.detect_fake_mode([example_of(node) for node in module.graph.nodes])
    is_on = torch.is_grad_enabled()
    with (
        mode,
        mode.shape_env.ignore_fresh_unbacked_symbols(),
        torch.inference_mode(),
        torch.set_grad_enabled(is_on),
        internals.enable_python_dispatcher(),
    ):
        yield mode.shape_env


def pin(shape_env: Any, need: NeedsNumbers) -> bool:
    """Let the graph serve only the symbols' present values. False if those depend on the data."""
    if not need.symbols or any(map(shape_env.is_unbacked_symint, need.symbols)):
        return False
    for symbol in need.symbols:
        internals.guard_on(shape_env, symbol)
    return all(not shape_env.replace(symbol).free_symbols for symbol in need.symbols)


class Partition:
    """The division of one graph. Ops may be `supplied` for its inputs, in place of placeholders.

    Attributes:
        drafts: What each piece was made of.
        interrupted: As `refused`, for the nodes that need real tensors only to keep books.
        graph: Calls the pieces and the other nodes. None if PyTorch has to run it all.
        refused: What we lack, each with the user's line.
        written: The module's inputs that a piece writes.
    """

    def __init__(
        self, module: fx.GraphModule, supplied: Mapping[fx.Node, Op] | None = None
    ) -> None:
        self._module, self._supplied = module, supplied or {}
        self.interrupted: dict[str, Any] = {}
        self._last: tuple[Piece, list[fx.Node]] | None = None
        self._eager: set[fx.Node] = set()
        self.refused: dict[str, Any] = {}
        self.graph: fx.Graph | None = None
        for node in module.graph.nodes:
            is_transform = (getattr(node.target, "__module__", None) or "").startswith(_TRANSFORMS)
            if is_transform and not name_of(node).startswith(_VMAP):
                self.refused["a derivative by torch.func"] = location_of(node)
                return
        divide_selections(module)
        self._is_settled, self._is_hopeless = False, False
        while not self._is_settled and not self._is_hopeless:
            self._is_settled = True
            with tracing(module) as self._shape_env:
                self._walk()
        if self._is_hopeless:
            self.graph = None

    def ending_in(self, node: fx.Node) -> tuple[Piece, int] | None:
        """The piece after which nothing is computed, and its output for `node`, if it has one."""
        if self.graph is None or self._last is None or node not in self._last[1]:
            return None
        piece, live = self._last
        position = piece.output_at(live.index(node))
        return None if position is None else (piece, position)

    def _walk(self) -> None:
        """One pass. What it learns on the way may unsettle it, and so call for another."""
        self.graph = self._graph = fx.Graph()
        self.drafts: list[Draft] = []
        self._last, self._vmaps = None, 0
        self.written: set[fx.Node] = set()
        self._copies: dict[fx.Node, fx.Node] = {}
        self._objects: dict[fx.Node, Any] = {}  # what is neither a tensor nor a number
        self._contexts: list[fx.Node] = []
        self._sources: dict[sympy.Symbol, tuple[fx.Node, int | None]] = {}
        self._dimensions: set[sympy.Symbol] = set()
        self._draft = self._new_draft()
        for node in self._module.graph.nodes:
            if name_of(node).startswith("_vmap_"):  # it enters or leaves one
                self._vmaps += 1 if "increment" in name_of(node) else -1
                self._draft.values[node] = evaluate(node, self._value_of, self._draft.recording)
                self._draft.nodes.append(node)
            elif self._is_hopeless:
                continue
            elif node.op in ("placeholder", "get_attr") or self._can_run_early(node):
                self._copy(node)
            elif name_of(node) in _BOOKKEEPING:
                self.interrupted.setdefault(name_of(node), location_of(node))
                self._cut(node)
            elif node.op == "output" or node in self._eager or not self._translate(node):
                self._cut(node)
            elif any(name_of(x) in _HOOKS and x.args[0] is node for x in node.users):
                self._close(node.next)  # so that all of its gradient passes through autograd

    def _new_draft(self) -> Draft:
        symbols = Symbols(self._shape_env, self._dimensions, self._sources)
        for node, op in self._supplied.items():
            symbols.adopt(example_of(node), op)
        return Draft(symbols)

    def _can_run_early(self, node: fx.Node) -> bool:
        """Whether it needs nothing of the open piece, and no tensor that the piece might write."""
        inputs = node.all_input_nodes
        if node.op == "output" or not inputs or not all(x in self._copies for x in inputs):
            return False
        if node.target is operator.getitem and isinstance(example_of(inputs[0]), list | tuple):
            return True
        if name_of(node) == "Tensor.item":
            return inputs[0].op == "placeholder" and internals.is_wrapped_number(inputs[0])
        is_about_numbers = all(isinstance(example_of(x), (*SYMBOLIC, int, float)) for x in inputs)
        return is_about_numbers and not _has_tensors(example_of(node))

    def _copy(self, node: fx.Node) -> None:
        self._copies[node] = self._graph.node_copy(node, self._copies.__getitem__)
        example = example_of(node)
        if node.op == "get_attr" and example is None:
            self._objects[node] = operator.attrgetter(str(node.target))(self._module)
        if isinstance(example, Tensor) and not example.is_nested:
            self._dimensions.update(free_symbols(example))
            sizes: list[Any] = list(enumerate(example.shape))
        else:
            sizes = [(None, example)]
        for dim, size in sizes:
            if isinstance(size, SYMBOLIC) and size.node.expr.is_Symbol:
                self._sources.setdefault(size.node.expr, (node, dim))

    def _value_of(self, node: fx.Node) -> Any:
        if node in self._draft.values:
            return self._draft.values[node]
        if node in self._objects:
            return self._objects[node]
        example = example_of(node)
        if isinstance(example, Tensor):
            return self._draft.take(node, example, self._supplied.get(node))
        if not isinstance(example, (*SYMBOLIC, int, float, torch.Size)):
            raise Unsupported(f"an argument of the type {type(example).__name__}")
        return example

    def _translate(self, node: fx.Node) -> bool:
        draft, recording = self._draft, self._draft.recording
        writes, checks = len(recording.written), len(recording.checks)
        try:
            value = evaluate(node, self._value_of, recording)
        except Exception as error:
            del recording.checks[checks:]
            self._decline(node, error)
            self._is_settled &= len(recording.written) == writes
            return False
        if name_of(node) in ("clone", "Tensor.clone") and not self._vmaps:
            draft.note_clone(self._value_of(node.all_input_nodes[0]))
        for root in recording.written[writes:]:
            if root.position is not None:
                draft.writers.setdefault(root.position, []).append(node)
        if _has_tensors([value, *(draft.values.get(x) for x in node.all_input_nodes)]) or (
            example_of(node) is not None
            and any(isinstance(x, (*SYMBOLIC, int, float)) for x in tree_leaves(value))
        ):
            draft.values[node] = value
            draft.nodes.append(node)
        else:  # it enters or leaves a context, such as `no_grad`, which later nodes must see too
            self._objects[node] = value
            self._contexts.append(node)
        return True

    def _decline(self, node: fx.Node, error: Exception) -> None:
        if isinstance(error, NeedsNumbers) and pin(self._shape_env, error):
            self._is_settled = False
            return
        cause = str(error).strip().partition("\n")[0]
        is_named = isinstance(error, Unsupported) and "." in cause.partition(" ")[0]
        self.refused.setdefault(
            cause if is_named else f"{name_of(node)} ({cause})", location_of(node)
        )
        self._eager.add(node)
        self._is_hopeless |= isinstance(error, ReshapedInput)

    def _cut(self, node: fx.Node) -> None:
        """End the open piece, and let PyTorch run `node` after it."""
        self._close(node)
        if not self._is_hopeless:
            self._copy(node)

    def _close(self, node: fx.Node) -> None:
        """End the open piece before `node`."""
        if self._vmaps:  # its tensors cannot leave a piece
            self._is_hopeless = True
            return
        draft, self._draft = self._draft, self._new_draft()
        self._check_writes(draft)
        inside = set(draft.nodes)
        live = [x for x in draft.nodes if not inside.issuperset(x.users)]
        if draft.nodes:
            keeps_views = any(
                "as_strided" in name_of(x) for x in self._module.graph.nodes if x >= node
            )
            piece = Piece(draft, [draft.values[x] for x in live], keeps_views)
            args = [*(self._copies[x] for x in draft.inputs), *map(self._number, piece.symbols)]
            call = self._graph.call_function(piece, tuple(args))
            self.drafts.append(draft)
            self._last = (piece, live) if node.op == "output" else None
            for k, x in enumerate(live):
                self._copies[x] = self._graph.call_function(operator.getitem, (call, k))
        for context in self._contexts:
            self._copy(context)
        self._contexts = []

    def _number(self, symbol: sympy.Symbol) -> fx.Node:
        node, dim = self._sources[symbol]
        copy = self._copies[node]
        return copy if dim is None else self._graph.call_method("size", (copy, dim))

    def _check_writes(self, draft: Draft) -> None:
        """A piece takes its inputs to be apart, so PyTorch must write to one that is not."""
        memories = [memory_of(example_of(x)) for x in draft.inputs]
        for position, writers in draft.writers.items():
            if memories.count(memories[position]) > 1:
                self._eager.update(writers)
                self._is_settled = False
            self.written.update(
                x
                for x in self._module.graph.find_nodes(op="placeholder")
                if isinstance(example_of(x), Tensor)
                and memory_of(example_of(x)) == memories[position]
            )
        for position in draft.recording.at_start_of_memory:
            if example_of(draft.inputs[position]).storage_offset() != 0:
                self._is_hopeless = True
                self.refused["aten.as_strided (at an offset into its argument's memory)"] = None


def _has_tensors(tree: Any) -> bool:
    return any(isinstance(x, Tensor) for x in tree_leaves(tree))
