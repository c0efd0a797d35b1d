"""Activation functions, and softmax with its relatives."""

from __future__ import annotations

import math
from collections.abc import Callable

import axgraph as ng
from axgraph import Axes, Op, graph
from axgraph.frontends.onnx.reading.registry import chosen, importer
from axgraph.frontends.positional.tensors import axis_at, elementwise, place
from axgraph.graph.dtypes import is_float
from axgraph.ops.activations import unit
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import lowest
from axgraph.ops.reductions import row_major_position

importer("Relu")(ng.relu)
importer("Softplus")(ng.softplus)
importer("Softsign")(ng.softsign)


@importer("Sigmoid")
def sigmoid(x: Op) -> Op:
    return ng.sigmoid(x)


@importer("LeakyRelu")
def leaky_relu(x: Op, *, alpha: float = 0.01) -> Op:
    return ng.where(x < 0, alpha * x, x)


@importer("PRelu")
def prelu(x: Op, slope: Op) -> Op:
    return elementwise(lambda x, slope: ng.where(x < 0, slope * x, x), x, slope)


@importer("ThresholdedRelu")
def thresholded_relu(x: Op, *, alpha: float = 1.0) -> Op:
    return ng.where(x > alpha, x, 0)


@importer("Elu", wide=True)
def elu(x: Op, *, alpha: float = 1.0) -> Op:
    return ng.where(x < 0, alpha * ng.expm1(x), x)


@importer("Celu", wide=True)
def celu(x: Op, *, alpha: float = 1.0) -> Op:
    return ng.where(x < 0, alpha * ng.expm1(x / alpha), x)


@importer("Selu", wide=True)
def selu(x: Op, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Op:
    return gamma * elu(x, alpha=alpha)


@importer("HardSigmoid", wide=True)
def hard_sigmoid(x: Op, *, alpha: float = 0.2, beta: float = 0.5) -> Op:
    return ng.clip(alpha * x + beta, 0, 1)


@importer("HardSwish", wide=True)
def hard_swish(x: Op) -> Op:
    return x * hard_sigmoid(x, alpha=1 / 6)


def _gelu_by_tanh(x: Op) -> Op:
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * ng.square(x) * x)
    return x * (0.5 + 0.5 * ng.tanh(inner))


@importer("Gelu", wide=True)
def gelu(x: Op, *, approximate: str = "none") -> Op:
    return chosen("approximate", approximate, {"none": ng.gelu, "tanh": _gelu_by_tanh})(x)


def _softmax(x: Op, over: Axes) -> Op:
    """On 16-bit floats it rounds after each step, as the standard's definition does."""
    if x.dtype.itemsize > 2:
        return ng.softmax(x, over)
    peak = ng.stop_gradient(ng.max(x, over))
    terms = ng.exp(x - ng.where(peak > -math.inf, peak, 0))
    return terms / ng.maximum(ng.sum(terms, over), 1)


def _log_of_total(x: Op, over: Axes) -> tuple[Op, Op]:
    """log(sum(exp(x))) in two parts: the peak, and a rest that stays exact however small it is."""
    peak = ng.clip(ng.max(x, over), lowest(x.dtype), -lowest(x.dtype))
    is_peak = ng.equal(x, peak, dtype=x.dtype)
    others = ng.sum(ng.where(is_peak, 0, ng.exp(x - peak)), over)
    return peak, ng.log1p(others + (ng.sum(is_peak, over) - 1))


def _log_softmax(x: Op, over: Axes) -> Op:
    x = ng.value_of(x)
    peak, rest = _log_of_total(widened(x), over)
    value = x - peak - ng.relu(rest)  # the rest is negative only for a row that is all −inf
    return unit("log_softmax", x, value, lambda y, g: g - ng.exp(y) * ng.sum(g, over), over)


def _uncast(x: Op) -> Op:
    return x.args[0] if x.kind == "cast" and is_float(x.args[0].dtype) else x


@importer("Log")
def log(x: Op) -> Op:
    """Models spell out log-softmax with a sum of exponentials. That is taken as one function."""
    total = _uncast(x)
    total = _uncast(total.args[0]) if isinstance(total, graph.Broadcast) else total
    if not (isinstance(total, graph.Reduce) and total.kind == "sum"):
        return ng.log(x)
    terms, over = _uncast(total.args[0]), total.over
    if terms.kind != "exp":
        return ng.log(x)
    powers = widened(terms.args[0])
    value = ng.add(*_log_of_total(powers, over))
    result = ng.custom_gradient(value, powers, lambda error: error * ng.softmax(powers, over))
    return ng.broadcast(ng.cast(result, x.dtype), x.axes)


def _hardmax(x: Op, over: Axes) -> Op:
    first = ng.argmax(x, reduction_axes=over)
    return ng.broadcast(ng.equal(first, row_major_position(over), dtype=x.dtype), x.axes)


def _register_normalising(name: str, function: Callable[[Op, Axes], Op]) -> None:
    @importer(name, since=13)
    def along_one(x: Op, *, axis: int = -1) -> Op:
        return function(x, Axes(axis_at(x, axis)))

    @importer(name)
    def along_the_last(x: Op, *, axis: int = 1) -> Op:
        return function(x, x.axes[place(axis, len(x.axes)) :])


_register_normalising("Softmax", _softmax)
_register_normalising("LogSoftmax", _log_softmax)
_register_normalising("Hardmax", _hardmax)
