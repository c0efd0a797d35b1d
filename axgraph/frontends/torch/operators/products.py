"""Matrix products."""

from __future__ import annotations

from typing import Any

import axgraph as ng
from axgraph import Op
from axgraph.frontends.positional import products
from axgraph.frontends.positional.tensors import apart, elementwise, fitted, on
from axgraph.frontends.torch.operators.operands import Scalar, tensor
from axgraph.frontends.torch.operators.registry import translator
from axgraph.graph.dtypes import INT32
from axgraph.ops.elementwise import apply

translator("matmul", "mm.default", "bmm.default", "mv", "dot", "vdot")(products.matmul)


@translator("linear")
def linear(x: Op, weight: Op, bias: Op | None) -> Op:
    inner = x.axes[-1]
    y = ng.dot(x, on(weight, [*apart(weight).axes[:-1], inner]), inner)
    return y if bias is None else y + fitted(bias, y.axes)


@translator("addmm.default", "baddbmm.default", "addmv")
def add_product(start: Op, a: Op, b: Op, *, beta: Scalar, alpha: Scalar) -> Op:
    def scaled(x: Op, factor: Scalar) -> Op:
        return x if not isinstance(factor, Op) and factor == 1 else x * tensor(factor, x.dtype)

    product = scaled(products.matmul(a, b), alpha)
    if not isinstance(beta, Op) and beta == 0:  # not even a NaN in `start` counts
        return product
    return elementwise(ng.add, product, scaled(start, beta))


@translator("einsum")
def einsum(equation: str, operands: list[Op], *, path: list[int] | None) -> Any:
    """PyTorch's own way through three or more operands follows the `path`."""
    return products.einsum(*operands, equation=equation) if len(operands) < 3 else NotImplemented


@translator("_grouped_mm", "transformers::grouped_mm_fallback")
def grouped_product(x: Op, weights: Op, ends: Op | None, bias: Op | None = None, *_: Any) -> Any:
    """Runs of rows, each with a matrix of its own. Rows after the last run give zeros."""
    if ends is None or bias is not None or (len(x.axes), len(weights.axes)) != (2, 3):
        return NotImplemented
    (rows, inner), (groups, columns) = x.axes, apart(weights).axes[::2]
    weights, ends = on(weights, [groups, inner, columns]), on(ends, [groups])
    passed = ng.sum(ng.cast(apply("less_equal", ends, ng.arange(rows)), INT32), groups)
    last = ng.max(ng.arange(groups), groups)
    y = ng.dot(x, ng.take(weights, ng.minimum(passed, last), groups), inner)
    return ng.axes_with_order(ng.where(apply("less_equal", passed, last), y, 0), [rows, columns])
