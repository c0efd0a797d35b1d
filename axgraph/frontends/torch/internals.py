"""All that we need of PyTorch beyond its documented interface, and so the check of its version."""

from __future__ import annotations

import importlib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from axgraph import extras

SUPPORTED = "2.13"

torch = extras.require("torch", "torch", "the PyTorch front end")
if torch.__version__.split(".")[:2] != SUPPORTED.split("."):
    raise ImportError(
        f"axgraph supports PyTorch {SUPPORTED}, and this is {torch.__version__}. "
        f'Run: pip install "torch=={SUPPORTED}.*"'
    )

import sympy
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo import config as dynamo_config
from torch._dynamo import mark_static, maybe_mark_dynamic
from torch._dynamo.exc import TorchRuntimeError as TracedCodeError
from torch._dynamo.exc import Unsupported, UserError
from torch._guards import detect_fake_mode
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as outside_tracing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

__all__ = [
    "FakeTensor",
    "HigherOrderOperator",
    "OpOverload",
    "TorchDispatchMode",
    "TracedCodeError",
    "detect_fake_mode",
    "enable_python_dispatcher",
    "mark_static",
    "maybe_mark_dynamic",
    "outside_tracing",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
]


Untraceable = Unsupported, UserError
"""What Dynamo raises for code that it cannot make one graph of."""


def every_number_fixed() -> Any:
    """Within this, Dynamo takes Python's numbers, and unmarked sizes, to be constants."""
    return dynamo_config.patch(automatic_dynamic_shapes=False, specialize_float=True)


@contextmanager
def without_logging(*calls: str | Callable[..., Any]) -> Iterator[None]:
    """Within this, Dynamo skips calls that would end its graph. A name is a logger's method."""
    skipped = {getattr(logging.Logger, x, None) if isinstance(x, str) else x for x in calls} - {
        None
    }
    skipped |= dynamo_config.ignore_logging_functions
    undo = dynamo_config._make_closure_patcher(ignore_logging_functions=skipped)()
    try:
        yield
    finally:
        undo()


def capture_whole(operator: OpOverload, shape_rule: Callable[..., Any]) -> None:
    """Let Dynamo put a recurrent layer into its graphs, and find its results by `shape_rule`.

    Whoever records the operator's parts, as other back ends do, still gets them.
    """
    dynamo_config.allow_rnn = True

    def either(decomposition: Callable[..., Any]) -> Callable[..., Any]:
        def kernel(x: Any, *args: Any) -> Any:
            is_only_shape = type(x) is FakeTensor and get_proxy_mode() is None
            return (shape_rule if is_only_shape else decomposition)(x, *args)

        return kernel

    operator.py_kernels.update({key: either(x) for key, x in operator.py_kernels.items()})
    operator._dispatch_cache.clear()


def trace_as(operator: OpOverload, equivalent: Callable[..., Any]) -> None:
    """Let tracing use an equivalent of a composite operator whose own code fixes the sizes."""
    for key in (torch.DispatchKey.CompositeImplicitAutograd, torch.DispatchKey.Autograd):
        if key not in operator.py_kernels:
            operator.py_impl(key)(equivalent)


def guard_on(shape_env: Any, symbol: Any) -> None:
    """Make Dynamo capture again for any other value of the symbol."""
    value = shape_env.backed_var_to_val[symbol]
    shape_env.evaluate_expr(sympy.Eq(symbol, value))


def symbol_of(size: Any) -> Any:
    """The symbol that an input's size was given, before any was found to equal another."""
    return size.node._expr


def guards_of(shape_env: Any) -> list[Any]:
    """What has been assumed of the symbols, apart from what chose a convolution's algorithm."""
    return [x.expr for x in shape_env.guards if "conv" not in str(x.sloc.framework_loc).split()[-1]]


def schema_of(operator: OpOverload) -> Any:
    return operator._schema


def is_composite(operator: OpOverload) -> bool:
    """Whether PyTorch itself computes it, and its gradient, by calling other operators."""
    key = torch.DispatchKey.CompositeImplicitAutograd
    return key in operator.py_kernels or _has_kernel(operator, key)


def has_autocast_rule(operator: OpOverload) -> bool:
    return _has_kernel(operator, torch.DispatchKey.AutocastCPU)


def _has_kernel(operator: OpOverload, key: Any) -> bool:
    name = operator.name()
    is_known = torch._C._dispatch_has_kernel(name)
    return is_known and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


def decomposition_of(operator: OpOverload) -> Callable[..., Any] | None:
    """The decompositions end in `prims`, each of which knows the operator that computes it."""
    return decomposition_table.get(operator) or getattr(operator, "impl_aten", None)


def memory_of(x: Any) -> int:
    """The same for fake tensors that share their memory."""
    return x.untyped_storage()._cdata


def is_wrapped_number(node: Any) -> bool:
    """Whether a graph's input is a tensor that Dynamo has made of a Python number."""
    return bool(getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False))


def is_batched(x: Any) -> bool:
    """Whether it is `vmap`'s wrapper around a tensor."""
    return torch._C._functorch.is_batchedtensor(x)


def has_dual_level() -> bool:
    """Whether tensors may carry tangents, as they do within `forward_ad.dual_level()`."""
    return torch.autograd.forward_ad._current_level >= 0


def version_of(x: Any) -> int:
    """How often the tensor has been written."""
    return 0 if x.is_inference() else x._version


def are_plain_leaves(tensors: list[Any]) -> bool:
    """Whether none has a history, or a hook that wants to see its gradient."""
    return all(
        x.is_leaf and not (x._backward_hooks or x._post_accumulate_grad_hooks) for x in tensors
    )


def has_step_hooks(optimizer: Any) -> bool:
    """Whether anything but a scheduler has asked to take part in `optimizer.step()`."""
    shared = importlib.import_module("torch.optim.optimizer")
    if "step" in vars(optimizer) and not hasattr(optimizer.step, "_wrapped_by_lr_sched"):
        return True
    own = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return bool(own or shared._global_optimizer_pre_hooks or shared._global_optimizer_post_hooks)


def note_step(optimizer: Any) -> None:
    """A scheduler warns unless it finds that the optimizer has taken a step."""
    optimizer._opt_called = True
