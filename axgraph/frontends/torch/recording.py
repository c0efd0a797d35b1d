"""Build our ops for the operators that PyTorch dispatches, while it runs a graph on fake tensors.

This happens in inference mode, where no autograd lies between the user's call and us. So composite
operators, such as attention or an LSTM, arrive whole. What has no translator is taken apart, and
its parts arrive here in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

import axgraph as ng
from axgraph import Op
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Dim, Size
from axgraph.frontends.positional.tensors import new_axes, on, reshaped, shape_of
from axgraph.frontends.torch import internals, operators, strides  # noqa: F401
from axgraph.frontends.torch.aliases import Alias, ViewCall
from axgraph.frontends.torch.dtypes import (
    NUMPY_DTYPES,
    TORCH_DTYPES,
    Unsupported,
    constant_of,
    require_plain,
)
from axgraph.frontends.torch.internals import FakeTensor, OpOverload, schema_of, tree_leaves
from axgraph.frontends.torch.operators.registry import (
    DECOMPOSITIONS,
    TRANSLATORS,
    Call,
    Lens,
    Translator,
)
from axgraph.frontends.torch.symbols import SYMBOLIC, NeedsNumbers, Symbols, free_symbols
from axgraph.graph.op import operand
from axgraph.ops.conversion import filled

_ABOUT_METADATA = ("prim::", "sym_", "is_", "size", "stride", "numel", "dim", "storage_offset")
_SEEN_IN_RESULTS = {
    *("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"),
    *("keepdim", "out_int32"),
}
_AUTOCAST_WITHIN = {"einsum"}  # translated whole, but autocast applies to its parts


class ReshapedInput(Unsupported):
    """An input's shape is changed in place, so what Dynamo has noted of it is out of date."""


class Recording(internals.TorchDispatchMode):
    """Knows the op that each fake tensor stands for.

    Attributes:
        checks: Ops that must run, though no result needs them.
        written: The roots that have been written, once for each write.
        at_start_of_memory: The inputs that are taken to have no storage offset.
        autocast: The dtype of the `torch.autocast` block around the node that is running.
    """

    def __init__(self, symbols: Symbols) -> None:
        super().__init__()
        self.symbols = symbols
        self.checks: list[Op] = []
        self.written: list[Alias] = []
        self.at_start_of_memory: set[int] = set()
        self.autocast: torch.dtype | None = None
        self._aliases: dict[int, Alias] = {}
        self._under_way: list[OpOverload] = []

    # What the tensors stand for

    def bind(self, fake: torch.Tensor, value: Op, sources: int = 0) -> Alias:
        """Let `fake` be a tensor with memory of its own."""
        require_plain(fake)
        value = _conformed(operand(value), self.symbols.shape(fake), fake.dtype)
        return self._noted(Alias(fake, value, sources if fake.is_floating_point() else 0))

    def _noted(self, alias: Alias) -> Alias:
        self._aliases[id(alias.fake)] = alias
        return alias

    def alias(self, x: torch.Tensor) -> Alias:
        if id(x) not in self._aliases:
            if type(x) is not torch.Tensor:
                raise Unsupported("a tensor that was made in a way that we cannot follow")
            require_plain(x)
            with internals.outside_tracing():
                return self.bind(x, constant_of(x))  # a literal, as from `torch.tensor([1, 2])`
        return self._aliases[id(x)]

    def read(self, x: torch.Tensor) -> Op:
        """As an operand, in the present grad mode."""
        return self.alias(x).read() if torch.is_grad_enabled() else self.alias(x).constant()

    def sources(self, operands: Any) -> int:
        """The inputs that a gradient would reach through these."""
        found = 0
        for x in _tensors(operands) if torch.is_grad_enabled() else ():
            found |= self.alias(x).sources
        return found

    def _write(self, x: torch.Tensor, value: Op, sources: int | None) -> None:
        alias = self.alias(x)
        value = _conformed(value, self.symbols.shape(x), x.dtype)
        is_seen = torch.is_grad_enabled() and x.is_floating_point()
        alias.write(value, sources if is_seen else None)
        self.written.append(alias.root)

    # Dispatch

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = schema_of(func).name.removeprefix("aten::")
        if name.startswith(_ABOUT_METADATA) and not _gives_tensors(func):
            return func(*args, **kwargs or {})
        if self._under_way.count(func) > 2:  # its decomposition leads back to it
            raise Unsupported(str(func))
        self._under_way.append(func)
        try:
            return self._run(func, name, args, kwargs or {})
        except Unsupported as cause:
            if len(self._under_way) > 1 or str(cause).startswith(str(func)):
                raise
            raise type(cause)(f"{func} ({cause})") from cause
        finally:
            self._under_way.pop()

    def _run(self, func: OpOverload, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        schema = schema_of(func)
        keys = f"{name}.{schema.overload_name or 'default'}", name
        outs = [x.name for x in schema.arguments if x.is_out]
        if name == "_local_scalar_dense" and getattr(args[0], "constant", None) is not None:
            return func(*args)
        if name == "detach":
            return self._noted(self.alias(args[0]).detached(func(*args))).fake
        if name == "as_strided":
            return self._as_strided(func, args, kwargs)
        if torch.Tag.inplace_view in func.tags:
            return self._reshape_in_place(func, name, args, kwargs)
        if outs:
            return self._into(func, outs, args, kwargs)
        if own := next(filter(None, map(DECOMPOSITIONS.get, keys)), None):
            with self:
                parts = own(*args, **kwargs)
            if parts is not NotImplemented:
                return self._as_results(func, parts, args, kwargs)
        casts_within = self.autocast is not None and not any(
            map(internals.has_autocast_rule, self._under_way)
        )
        found = next(filter(None, map(TRANSLATORS.get, keys)), None)
        found = None if casts_within and name in _AUTOCAST_WITHIN else found
        if found and (results := self._translate(func, found, args, kwargs)) is not NotImplemented:
            return results
        if internals.is_composite(func):
            with self, torch.autocast("cpu", self.autocast) if casts_within else nullcontext():
                return func.decompose(*args, **kwargs)
        if name.endswith("_") and func.namespace == "aten" and isinstance(args[0], torch.Tensor):
            functional = name.replace("__i", "__") if name.endswith("__") else name[:-1]
            if hasattr(torch.ops.aten, functional):
                with self:
                    return args[0].copy_(getattr(torch.ops.aten, functional)(*args, **kwargs))
        return self._decompose(func, args, kwargs)

    def _into(
        self, func: OpOverload, outs: list[str], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """An overload with `out=`."""
        targets = [kwargs.pop(name) for name in outs]
        with self:
            results = _tensors(func.overloadpacket(*args, **kwargs))
            for target, result in zip(targets, results, strict=True):
                if target.shape != result.shape:
                    target.resize_(result.shape)
                target.copy_(result)
        return tuple(targets) if len(targets) > 1 else targets[0]

    def _reshape_in_place(
        self, func: OpOverload, name: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> torch.Tensor:
        """Such as `unsqueeze_`: from now on the tensor stands for a view of what it was."""
        before = self.alias(args[0])
        if before.position is not None or name == "set_":
            raise ReshapedInput(str(func))
        with self:
            view = DECOMPOSITIONS.get(name) or getattr(torch.ops.aten, name[:-1])
            if (viewed := view(*args, **kwargs)) is NotImplemented:
                raise Unsupported(str(func))
        after = self._aliases.pop(id(viewed))  # `viewed` dies, and another may get its `id`
        before.fake = torch.ops.aten.alias(args[0])
        after.fake = func(*args, **kwargs)
        return self._noted(after).fake

    def _as_strided(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result, owner = func(*args, **kwargs), self.alias(args[0]).owner
        offset = (*args, kwargs.get("storage_offset"))[3]
        if offset is not None and owner.root.position is not None:
            self.at_start_of_memory.add(owner.root.position)
        lens = strides.lens(owner.fake, result, self.symbols)
        view = ViewCall(
            strides.view, (result.shape, result.stride(), strides.gap(owner.fake, result))
        )
        return self._view(owner, result, lens, view)

    def _view(self, base: Alias, result: torch.Tensor, lens: Lens, view: ViewCall) -> torch.Tensor:
        require_plain(result)
        if not torch.is_grad_enabled() and base.sources:
            base = base.detached(base.fake)
        shape, read = self.symbols.shape(result), lens.read
        if 0 in shape:
            lens = Lens(lambda x: filled(0, x.dtype, new_axes(shape)), lambda whole, _: whole)
        else:
            lens = lens._replace(read=lambda x: _conformed(read(x), shape, TORCH_DTYPES[x.dtype]))
        return self._noted(base.viewed(result, lens, view)).fake

    def _translate(
        self, func: OpOverload, found: Translator, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        schema = schema_of(func)
        given = {x.name: x.default_value for x in schema.arguments}
        given |= dict(zip(given, args, strict=False)) | kwargs
        positional = [x for x in schema.arguments if not x.kwarg_only]
        keywords = [x for x in schema.arguments if x.kwarg_only and x.name not in _SEEN_IN_RESULTS]
        if any(x.name not in found.keywords and given[x.name] is not None for x in keywords):
            return NotImplemented
        results = (found.shape_rule or func)(*args, **kwargs)
        fakes = _tensors(results)
        for x in fakes:
            require_plain(x)
        shapes = [self.symbols.shape(x) for x in fakes]
        call = Call(args, shapes, [NUMPY_DTYPES[x.dtype] for x in fakes], checks=self.checks)
        sources = self.sources([args, kwargs]) * found.reads_operands

        def converted(x: Any) -> Any:
            return self._argument(given[x.name], "int" in str(x.type))

        options = {x.name: converted(x) for x in keywords if x.name in found.keywords}
        options |= {"call": call} if "call" in found.keywords else {}
        translate = partial(found.function, *map(converted, positional[found.is_view :]), **options)

        def finish() -> Any:
            if found.is_view:
                view = ViewCall(func, tuple(args[1:]), kwargs)
                return self._view(self.alias(args[0]), results, translate(), view)
            if fakes and all(0 in shape for shape in shapes):
                values = [filled(0, call.dtype, new_axes(shape)) for shape in shapes]
            elif (values := translate()) is NotImplemented:
                return NotImplemented
            values = [values] if isinstance(values, Op) else values or []
            for position, value in call.writes.items():
                self._write(args[position], value, None)
            for k, (fake, value) in enumerate(zip(fakes, values, strict=True)):
                if schema.returns[0].alias_info and schema.returns[0].alias_info.is_write:
                    self._write(fake, value, sources)
                elif id(fake) not in self._aliases:
                    is_constant = k > 0 and found.gives_statistics
                    self.bind(
                        fake, *((ng.stop_gradient(value), 0) if is_constant else (value, sources))
                    )
            return results

        return self._explaining(finish, [args, kwargs, fakes])

    def _explaining(self, translate: Callable[[], Any], operands: Any) -> Any:
        """A translator that fails either needs numbers for sizes, or cannot do this at all."""
        try:
            return translate()
        except dims.OpenLength as error:
            raise NeedsNumbers(self.symbols.behind(error.size)) from error
        except (TypeError, ValueError, IndexError) as error:
            symbols = {s for x in tree_leaves(operands) for s in free_symbols(x)}
            if symbols and isinstance(error, TypeError):
                raise NeedsNumbers(symbols) from error
            raise Unsupported(str(error).partition("\n")[0]) from error

    def _argument(self, x: Any, is_size: bool) -> Any:
        if isinstance(x, torch.Tensor):
            return self.read(x)
        if isinstance(x, list | tuple):
            return [self._argument(each, is_size) for each in x]
        if isinstance(x, complex):
            raise Unsupported("a complex number")
        if isinstance(x, SYMBOLIC):
            return self.symbols.size(x) if is_size else self.symbols.value(x)
        return x

    def _decompose(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        rule = internals.decomposition_of(func)
        if rule is None:
            raise Unsupported(str(func))
        with self:
            parts = rule(*args, **kwargs)
        if parts is NotImplemented:
            raise Unsupported(str(func))
        return self._as_results(func, parts, args, kwargs)

    def _as_results(
        self, func: OpOverload, parts: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """The operator itself says what strides its results have, and that they are no aliases."""
        gives_aliases = any(x.alias_info for x in schema_of(func).returns)
        if gives_aliases or func.namespace == "prims" or internals.is_composite(func):
            return parts
        results = func(*args, **kwargs)
        for fake, part in zip(tree_leaves(results), tree_leaves(parts), strict=True):
            if isinstance(fake, FakeTensor) and part is not None and id(fake) not in self._aliases:
                self.bind(fake, self.read(part), self.sources(part))
        return results


def _tensors(tree: Any) -> list[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        return [tree]
    entries = tree.values() if isinstance(tree, dict) else tree
    return [x for each in entries for x in _tensors(each)] if isinstance(tree, _TREES) else []


_TREES = list, tuple, dict


def _gives_tensors(func: OpOverload) -> bool:
    return any("Tensor" in str(x.type) for x in schema_of(func).returns)


def _conformed(x: Op, shape: list[Size], dtype: torch.dtype) -> Op:
    """`x` with PyTorch's dtype, dimensions of length 1, and expressions for the open lengths."""
    if 0 in shape:
        return filled(0, NUMPY_DTYPES[dtype], new_axes(shape))
    x, own = ng.cast(x, NUMPY_DTYPES[dtype]), shape_of(x)
    if own == shape:
        return x
    ours, theirs = ([n for n in sizes if n != 1] for sizes in (own, shape))
    if len(ours) != len(theirs) or any(
        a != b and not isinstance(a, Dim) and not isinstance(b, Dim)
        for a, b in zip(ours, theirs, strict=True)
    ):
        raise Unsupported(f"our result has the shape {own}, and PyTorch's {shape}")
    return reshaped(x if ours == theirs else on(reshaped(x, ours), new_axes(theirs)), shape)
