"""The table of op cases. Each pairs an axgraph expression with the same formula in PyTorch."""

import numpy as np
import torch
import torch.nn.functional as F
from case import Case
from network_cases import NETWORKS
from science_cases import SCIENCE

import axgraph as ng


def unary(name, reference, domain=""):
    return Case(name, f"NH:{domain}", "NH", getattr(ng, name), reference)


def binary(name, reference, domains=("", ""), dtype=None):
    """Operands in different orders, each broadcast along an axis of the other."""
    return Case(
        name + ("_integers" if "integer" in domains else ""),
        f"NH:{domains[0]} WN:{domains[1]}",
        "NHW",
        getattr(ng, name),
        lambda x, y: reference(x[:, :, None], y.T[:, None, :]),
        dtype,
    )


def comparison(name, reference):
    return binary(name, reference, ("index", "index"), np.float32)


def reduction(name, reference):
    function = getattr(ng, name)
    return Case(
        name, "HNW", "WN", lambda x: function(x, out_axes=["W", "N"]), lambda x: reference(x, 0).T
    )


POSITIVE = ("positive", "positive")
INTEGERS = ("integer", "integer")

ELEMENTWISE = [
    unary("negative", torch.neg),
    unary("absolute", torch.abs),
    unary("sign", torch.sign),
    unary("sin", torch.sin),
    unary("cos", torch.cos),
    unary("tanh", torch.tanh),
    unary("exp", torch.exp),
    unary("log", torch.log, "positive"),
    unary("log1p", torch.log1p, "positive"),
    unary("expm1", torch.expm1),
    unary("sqrt", torch.sqrt, "positive"),
    unary("square", torch.square),
    unary("reciprocal", torch.reciprocal, "positive"),
    unary("sigmoid", torch.sigmoid),
    unary("sigmoidAtomic", torch.sigmoid),
    unary("erf", torch.erf),
    unary("floor", torch.floor),
    unary("ceil", torch.ceil),
    unary("relu", torch.relu),
    unary("softplus", F.softplus),
    unary("softsign", F.softsign),
    unary("gelu", F.gelu),
    unary("safelog", torch.log, "positive"),
    binary("add", torch.add),
    binary("subtract", torch.sub),
    binary("multiply", torch.mul),
    binary("divide", torch.div, ("", "positive")),
    binary("floordivide", lambda x, y: (x / y).floor(), ("", "positive")),
    binary("mod", lambda x, y: x - y * (x / y).floor(), ("", "positive")),
    binary("power", torch.pow, POSITIVE),
    binary("maximum", torch.maximum, ("", "positive")),
    binary("minimum", torch.minimum, ("", "positive")),
    binary("multiply", torch.mul, INTEGERS, np.int32),
    binary("divide", torch.div, INTEGERS, np.float32),
    binary("floordivide", torch.floor_divide, INTEGERS, np.int32),
    binary("mod", torch.remainder, INTEGERS, np.int32),
    binary("power", torch.pow, ("integer", "index"), np.int32),
    comparison("equal", torch.eq),
    comparison("not_equal", torch.ne),
    comparison("less", torch.lt),
    comparison("less_equal", torch.le),
    comparison("greater", torch.gt),
    comparison("greater_equal", torch.ge),
    Case(
        "operators",
        "H:positive",
        "H",
        lambda x: 2 / x - (1 - x) ** 2 * 2**x + abs(-x) ** 3 / 4,
        lambda x: 2 / x - (1 - x) ** 2 * 2**x + abs(-x) ** 3 / 4,
    ),
    Case("scalars", "- -", "", lambda x, y: x * ng.tanh(y), lambda x, y: x * y.tanh()),
    Case("clip", "NH", "NH", lambda x: ng.clip(x, -1, 1) * x, lambda x: x.clamp(-1, 1) * x),
    Case(
        "where",
        "N:bool NH H",
        "NH",
        lambda c, a, b: ng.where(c, a * a, b),
        lambda c, a, b: torch.where(c[:, None], a * a, b),
    ),
    Case("mask", "NH", "NH", lambda x: (x > 0) * x * x, lambda x: (x > 0) * x * x),
    Case("cast_to_integer", "NH", "NH", lambda x: ng.cast(x, np.int8), torch.trunc, np.int8),
    Case(
        "integers_with_floats", "H:integer H", "H", lambda k, x: k * x * x, lambda k, x: k * x * x
    ),
]

REDUCTIONS = [
    reduction("sum", torch.sum),
    reduction("prod", torch.prod),
    reduction("max", torch.amax),
    reduction("min", torch.amin),
    reduction("mean", torch.mean),
    reduction("variance", lambda x, dim: x.var(dim, correction=0)),
    reduction("squared_L2", lambda x, dim: x.square().sum(dim)),
    reduction("L1_norm", lambda x, dim: x.abs().sum(dim)),
    reduction("L2_norm", lambda x, dim: (1e-8 + x.square().sum(dim)).sqrt()),
    reduction("logsumexp", torch.logsumexp),
    Case("sum_keeps_batch", "HNW", "N", ng.sum, lambda x: x.sum((0, 2))),
    Case("sum_to_scalar", "HN", "", lambda x: ng.sum(x * x, out_axes=()), lambda x: (x * x).sum()),
    Case("sum_of_nothing", "NZ", "N", lambda x: ng.sum(x * x), lambda x: (x * x).sum(1)),
    Case("sum_of_one", "NU", "N", lambda x: ng.sum(x * x), lambda x: (x * x).sum(1)),
    Case(
        "sum_of_products",
        "NHK WKN",
        "NHW",
        lambda x, y: ng.sum(x * y, "K"),
        lambda x, y: torch.einsum("nhk,wkn->nhw", x, y),
    ),
    Case("sum_of_bools", "NH:bool", "N", ng.sum, lambda x: x.sum(1), np.int32),
    Case("argmax", "NH:index", "N", ng.argmax, lambda x: x.argmax(1), np.int32),
    Case(
        "argmin", "HNW", "N", ng.argmin, lambda x: x.transpose(0, 1).flatten(1).argmin(1), np.int32
    ),
    Case(
        "sizes",
        "HNW",
        "",
        lambda x: ng.tensor_size(x) + ng.batch_size(x),
        lambda x: torch.tensor(23),
        np.float32,
    ),
    Case("cumsum", "NT", "NT", lambda x: ng.cumsum(x, "T"), lambda x: x.cumsum(1)),
    Case("softmax", "HN", "HN", ng.softmax, lambda x: x.softmax(0)),
    Case("softmax_of_one_axis", "NHW", "NHW", lambda x: ng.softmax(x, "H"), lambda x: x.softmax(1)),
    Case("log_softmax", "NH", "NH", ng.log_softmax, lambda x: x.log_softmax(1)),
    Case("dot", "HK NK", "HN", ng.dot, lambda x, y: x @ y.T),
    Case("dot_of_vectors", "T T", "", ng.dot, torch.dot),
    Case(
        "dot_of_two_axes", "HCW WNC", "HN", ng.dot, lambda x, y: torch.einsum("hcw,wnc->hn", x, y)
    ),
    Case("dot_outer", "H W", "HW", ng.dot, torch.outer),
    Case(
        "dot_batched",
        "HNK KWN",
        "HNW",
        lambda x, y: ng.dot(x, y, over="K"),
        lambda x, y: torch.einsum("hnk,kwn->hnw", x, y),
    ),
    Case(
        "dot_of_duals",
        "KR KN",
        "KN",
        lambda w, x, K: ng.dot(ng.cast_axes(w, [K, K - 1]), x),
        torch.matmul,
        uses="K",
    ),
    Case("dot_of_nothing", "HZ ZN", "HN", ng.dot, torch.matmul),
    Case("dot_of_integers", "HK:integer KN:integer", "HN", ng.dot, torch.matmul, np.int32),
]

LOSSES = [
    Case(
        "mean_squared_error",
        "NH NH",
        "N",
        ng.mean_squared_error,
        lambda y, t: (y - t).square().mean(1),
    ),
    Case(
        "huber",
        "NH NH:positive",
        "N",
        lambda y, t: ng.huber(y, t, 0.7),
        lambda y, t: F.huber_loss(y, t, reduction="none", delta=0.7).mean(1),
    ),
    Case(
        "accuracy",
        "NTH NT:index",
        "NT",
        lambda y, labels: ng.accuracy(y, labels, top=2),
        lambda y, labels: (y.topk(2).indices == labels[..., None]).any(2),
        np.float32,
    ),
    Case(
        "cross_entropy_multi",
        "HN:probability NH:probability",
        "N",
        lambda y, t: ng.cross_entropy_multi(y, t, usebits=True),
        lambda y, t: -(t * y.T.log2()).sum(1),
    ),
    Case(
        "cross_entropy_of_softmax",
        "NH NH:probability",
        "N",
        lambda x, t: ng.cross_entropy_multi(ng.softmax(x), t),
        lambda x, t: -(t * x.log_softmax(1)).sum(1),
    ),
    Case(
        "cross_entropy_of_labels",
        "NK N:index",
        "",
        lambda x, t, K: ng.cross_entropy_multi(ng.softmax(x), ng.one_hot(t, K), out_axes=()),
        lambda x, t: F.cross_entropy(x, t.long(), reduction="sum"),
        uses="K",
    ),
    Case(
        "cross_entropy_binary",
        "NH:probability NH:probability",
        "N",
        ng.cross_entropy_binary,
        lambda y, t: -(t * y.log() + (1 - t) * (1 - y).log()).sum(1),
    ),
    Case(
        "cross_entropy_of_sigmoid",
        "NH H:probability",
        "NH",
        lambda x, t: ng.cross_entropy_binary_inner(ng.sigmoid(x), t),
        lambda x, t: -(t * F.logsigmoid(x) + (1 - t) * F.logsigmoid(-x)),
    ),
]

SHAPES = [
    Case("slice", "NTH", "TH", lambda x: x[-1, 1::2], lambda x: x[-1, 1::2]),
    Case(
        "slice_backwards",
        "TH",
        "TH",
        lambda x: x[{"T": slice(5, None, -2)}],
        lambda x: x[[5, 3, 1]],
    ),
    Case("slice_to_nothing", "TH", "TH", lambda x: x[..., 4:2], lambda x: x[:, 4:2]),
    Case(
        "slice_along_axis", "TH", "T", lambda x: ng.slice_along_axis(x, "H", 2), lambda x: x[:, 2]
    ),
    Case(
        "axes_with_order",
        "NHW",
        "WNH",
        lambda x: ng.axes_with_order(x, ["W", "N", "H"]),
        lambda x: x.permute(2, 0, 1),
    ),
    Case(
        "broadcast",
        "HW",
        "WKH",
        lambda x, K: ng.broadcast(x, ["W", K, "H"]),
        lambda x: x.T[:, None].expand(-1, 3, -1),
        uses="K",
    ),
    Case(
        "expand_dims",
        "H",
        "HK",
        lambda x, K: ng.expand_dims(x, K, 1),
        lambda x: x[:, None].expand(-1, 3),
        uses="K",
    ),
    Case("rename", "KR", "KR", lambda x: ng.rename(x, {"K": "R", "R": "K"}) * x, lambda x: x.T * x),
    Case(
        "flatten",
        "HNW",
        "TN",
        lambda x, T: ng.cast_role(ng.flatten(x, ["W", "H"]), [T, "N"]),
        lambda x: x.permute(2, 0, 1).reshape(20, 3),
        uses="T",
    ),
    Case(
        "unflatten",
        "NHW",
        "NHW",
        lambda x: ng.unflatten(ng.square(ng.flatten_at(x, 1))),
        torch.square,
    ),
    Case(
        "reshape",
        "WN",
        "CKG",
        lambda x, C, K, G: ng.reshape(x, [C, K, G]),
        lambda x: x.reshape(2, 3, 2),
        uses="CKG",
    ),
    Case("pad", "HW", "HW", lambda x: ng.pad(x, [1, (0, 2)]), lambda x: F.pad(x, (0, 2, 1, 1))),
    Case(
        "stack",
        "HW WH",
        "HGW",
        lambda x, y, G: ng.stack([x, y], G, 1),
        lambda x, y: torch.stack([x, y.T], 1),
        uses="G",
    ),
    Case(
        "concat_along_axis",
        "NH HN",
        "NH",
        lambda x, y: ng.concat_along_axis([x, y[:2], x[:, :0], x], "H"),
        lambda x, y: torch.cat([x, y[:2].T, x], 1),
    ),
    Case(
        "one_hot",
        "NH:index",
        "KNH",
        lambda x, K: ng.one_hot(x, K),
        lambda x: F.one_hot(x.long(), 3).permute(2, 0, 1),
        np.float32,
        "K",
    ),
    Case("arange", "H", "H", lambda x: x * ng.arange(x.axes[0]), lambda x: x * torch.arange(5)),
    Case("take", "WKC NH:index", "WNHC", lambda x, i: ng.take(x, i, "K"), lambda x, i: x[:, i]),
    Case(
        "take_matched",
        "NK HN:index",
        "NH",
        lambda x, i: ng.take(x, i, "K"),
        lambda x, i: x.gather(1, i.T.long()),
    ),
    Case("take_along_itself", "K K:index", "K", lambda x, i: ng.take(x, i, "K"), lambda x, i: x[i]),
]

CASES = [*ELEMENTWISE, *REDUCTIONS, *LOSSES, *SHAPES, *NETWORKS, *SCIENCE]
