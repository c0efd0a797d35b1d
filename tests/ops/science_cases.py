"""Op cases for special functions, indexing, sorting, linear algebra and Fourier transforms."""

import numpy as np
import torch
import torch.nn.functional as F
from case import Case

import axgraph as ng


def unary(name, reference, domain=""):
    return Case(name, f"NH:{domain}", "NH", getattr(ng, name), reference)


def along(name, reference, **options):
    function = getattr(ng, name)
    title = "_".join([name, *options])
    return Case(title, "NHW", "NHW", lambda x: function(x, "H", **options), reference)


def scattered(combine, reduction):
    def reference(x, i):
        index = i.long()[None, :, None].expand(x.shape)
        return x.new_zeros(2, 5, 4).scatter_reduce(1, index, x, reduction, include_self=False)

    def build(x, i, H):
        return ng.scatter(x, i, H, combine)

    return Case(f"scatter_{combine}", "CTW T:index", "CHW", build, reference, uses="H")


def padded(mode, theirs):
    return Case(
        f"pad_{mode}",
        "NHW",
        "NHW",
        lambda x: ng.pad(x, {"H": (2, 3), "W": 1}, mode=mode),
        lambda x: F.pad(x, (1, 1, 2, 3), theirs),
    )


def segment_softmax(x, i):
    same = i[:, None] == i[None, :]
    return x.exp() / (x.exp() @ same.to(x.dtype))


def put(x, i, values):
    rows = list(x)
    for k, row in zip(i.tolist(), values.T, strict=True):
        rows[k] = row
    return torch.stack(rows)


SPECIAL = [
    unary("abs", torch.abs),
    unary("rsqrt", torch.rsqrt, "positive"),
    unary("round", torch.round),
    unary("tan", torch.tan, "probability"),
    unary("arctan", torch.arctan),
    unary("arcsin", torch.arcsin, "probability"),
    unary("arccos", torch.arccos, "probability"),
    unary("sinh", torch.sinh),
    unary("cosh", torch.cosh),
    unary("arctanh", torch.arctanh, "probability"),
    unary("log_sigmoid", F.logsigmoid),
    unary("silu", F.silu),
    # PyTorch's trigamma, which checks these two, is accurate only for large arguments.
    Case("lgamma", "NH", "NH", lambda x: ng.lgamma(x + 15) / 16, lambda x: (x + 15).lgamma() / 16),
    Case("digamma", "NH", "NH", lambda x: ng.digamma(x + 15), lambda x: (x + 15).digamma()),
    unary("erfc", torch.erfc),
    unary("erfinv", torch.erfinv, "probability"),
    unary("log_ndtr", torch.special.log_ndtr),
    Case("arctan2", "NH H", "NH", ng.arctan2, torch.arctan2),
    Case("logaddexp", "NH H", "NH", ng.logaddexp, torch.logaddexp),
    Case(
        "gelu_approximate",
        "NH",
        "NH",
        lambda x: ng.gelu(x, approximate=True),
        lambda x: F.gelu(x, approximate="tanh"),
    ),
    Case("std", "HN", "N", ng.std, lambda x: x.std(0, correction=0)),
    Case("any", "CN:index", "N", lambda x: ng.any(x, "C"), lambda x: x.any(0), np.float32),
    Case("all", "CN:index", "N", lambda x: ng.all(x, "C"), lambda x: x.all(0), np.float32),
    Case(
        "binary_cross_entropy",
        "NH NH:probability",
        "NH",
        ng.binary_cross_entropy,
        lambda x, t: F.binary_cross_entropy_with_logits(x, t, reduction="none"),
    ),
    Case(
        "cross_entropy",
        "NKH HN:index K:positive",
        "NH",
        lambda x, t, w: ng.cross_entropy(x, t, "K", ignore_index=1, label_smoothing=0.1, weights=w),
        lambda x, t, w: (
            (t.T != 1)
            * -(
                (0.9 * F.one_hot(t.T.long(), 3).transpose(1, 2).double() + 0.1 / 3)
                * w[:, None]
                * x.log_softmax(1)
            ).sum(1)
        ),
    ),
    Case(
        "cross_entropy_of_probabilities",
        "NK KN:probability",
        "N",
        lambda x, t: ng.cross_entropy(x, t, "K"),
        lambda x, t: F.cross_entropy(x, t.T, reduction="none"),
    ),
]

ARRANGING = [
    along("flip", lambda x: x.flip(1)),
    along("roll", lambda x: x.roll(-7, 1), shift=-7),
    along("cumprod", lambda x: x.cumprod(1)),
    along("cummax", lambda x: x.cummax(1).values),
    along("logcumsumexp", lambda x: x.logcumsumexp(1)),
    padded("wrap", "circular"),
    padded("reflect", "reflect"),
    padded("edge", "replicate"),
    Case(
        "diagonal",
        "HNW",
        "HN",
        lambda x: ng.diagonal(x, ("H", "W")),
        lambda x: x.diagonal(0, 0, 2).T,
    ),
    Case(
        "resize_nearest",
        "NHW",
        "NHW",
        lambda x: ng.resize(x, {"H": 8, "W": 3}),
        lambda x: F.interpolate(x[None], (8, 3))[0],
    ),
    Case(
        "resize_linear",
        "NHW",
        "NHW",
        lambda x: ng.resize(x, {"H": 8, "W": 3}, "linear"),
        lambda x: F.interpolate(x[None], (8, 3), mode="bilinear")[0],
    ),
    scattered("add", "sum"),
    scattered("mean", "mean"),
    scattered("max", "amax"),
    scattered("min", "amin"),
    Case(
        "segment_softmax",
        "CT T:index",
        "CT",
        lambda x, i, H: ng.segment_softmax(x, i, H),
        segment_softmax,
        uses="H",
    ),
    Case("put", "HC W:index CW", "HC", lambda x, i, v: ng.put(x, i, "H", v), put),
]

ORDERING = [
    along("sort", lambda x: x.sort(1).values),
    along("sort", lambda x: x.sort(1, descending=True).values, descending=True),
    Case(
        "argsort",
        "TN:index",
        "TN",
        lambda x: ng.argsort(x, "T"),
        lambda x: x.argsort(dim=0, stable=True),
        np.int32,
    ),
    Case("top_k", "TN", "TN", lambda x: ng.top_k(x, "T", 3)[0], lambda x: x.topk(3, 0).values),
    Case(
        "searchsorted",
        "TN NH",
        "NH",
        lambda x, v: ng.searchsorted(ng.sort(x, "T"), v, "T"),
        lambda x, v: torch.searchsorted(x.sort(0).values.T.contiguous(), v),
        np.int32,
    ),
    Case(
        "quantile",
        "HNW",
        "N",
        lambda x: ng.quantile(x, 0.3, ["H", "W"]),
        lambda x: x.transpose(0, 1).flatten(1).quantile(0.3, 1),
    ),
    Case("median", "WN", "N", lambda x: ng.median(x, "W"), lambda x: x.quantile(0.5, 0)),
]


def matrix(name, result, ours, theirs, symmetric=False, more=""):
    """Of well-conditioned matrices on (K, R), with the batch axis between those two."""

    def build(x, *others, **axes):
        K, _, R = order = x.axes
        if symmetric:
            x = x + ng.cast_axes(x, [R, x.axes[1], K])
        diagonal = ng.cast(ng.eye(K, R) * (2 + ng.arange(K)), x.dtype)
        return ours(ng.axes_with_order(x * 0.25 + diagonal, order), *others, ("K", "R"), **axes)

    def reference(x, *others):
        x = x.transpose(0, 1)
        x = x + x.mT if symmetric else x
        return theirs(x * 0.25 + torch.diag(2 + torch.arange(3)), *others)

    return Case(name, f"KCR {more}", result, build, reference)


def batch_between(function):
    return lambda *args: function(*args).transpose(0, 1)


def squares_of(factors):
    """They do not depend on the signs of vectors."""
    return sum(ng.square(x) for x in factors)


def svd_squares(x):
    u, s, v = torch.linalg.svd(x, False)
    return (u**2)[:, :, None] + (s**2)[:, None] + v**2


def qr_squares(x):
    q, r = torch.linalg.qr(x)
    return (q**2)[:, :, None] + r**2


def eigh_squares(a):
    values, vectors = torch.linalg.eigh(a)
    return (vectors**2 + (values**2)[:, None]).transpose(0, 1)


def tall_and_wide(name, reference):
    """The singular values lie well apart."""

    def build(x):
        diagonal = ng.cast(ng.eye(*x.axes) * (1 + ng.arange(x.axes[0])), x.dtype)
        return squares_of(
            getattr(ng.linalg, name)(
                ng.axes_with_order(x / 4 + diagonal, x.axes), x.axes, ng.make_axis(name="X")
            )
        )

    return [
        Case(
            f"{name}_{shape}",
            i + j,
            i + "X" + j,
            build,
            lambda x: reference(x / 4 + torch.eye(*x.shape) * (1 + torch.arange(len(x)))[:, None]),
        )
        for shape, (i, j) in {"tall": "HK", "wide": "KH"}.items()
    ]


LINALG = [
    matrix("cholesky", "KCR", ng.linalg.cholesky, batch_between(torch.linalg.cholesky), True),
    matrix(
        "solve",
        "WRC",
        ng.linalg.solve,
        lambda a, b: torch.linalg.solve(a, b.permute(2, 1, 0)).permute(2, 1, 0),
        more="WKC",
    ),
    matrix(
        "solve_triangular",
        "CRW",
        ng.linalg.solve_triangular,
        lambda a, b: torch.linalg.solve_triangular(a, b.expand(2, 3, 4), upper=False),
        more="KW",
    ),
    matrix("inv", "RCK", ng.linalg.inv, batch_between(torch.linalg.inv)),
    matrix("slogdet", "C", lambda a, ij: ng.linalg.slogdet(a, ij)[1], torch.logdet),
    matrix(
        "expm",
        "KCR",
        lambda a, ij: ng.linalg.expm(a / 2, ij) / 8,
        batch_between(lambda a: torch.matrix_exp(a.contiguous() / 2) / 8),
    ),
    matrix(
        "eigh",
        "KCX",
        lambda a, ij: squares_of(ng.linalg.eigh(a, ij, ng.make_axis(name="X"))[::-1]),
        eigh_squares,
        True,
    ),
    *tall_and_wide("qr", qr_squares),
    *tall_and_wide("svd", svd_squares),
]


def mixed(pair):
    real, imaginary = pair if isinstance(pair, tuple) else (pair.real, pair.imag)
    return (real + 2 * imaginary) / 8


FOURIER = [
    Case(
        "fft",
        "HNW HNW",
        "HNW",
        lambda *z: mixed(ng.fft.fft(z, ["H", "W"])),
        lambda *z: mixed(torch.fft.fftn(torch.complex(*z), dim=(0, 2))),
    ),
    Case(
        "ifft",
        "TN TN",
        "TN",
        lambda *z: mixed(ng.fft.ifft(z, "T")),
        lambda *z: mixed(torch.fft.ifft(torch.complex(*z), dim=0)),
    ),
    Case(
        "rfft_even",
        "HNW",
        "HNW",
        lambda x: mixed(ng.fft.rfft(x, ["H", "W"])),
        lambda x: mixed(torch.fft.rfftn(x, dim=(0, 2))),
    ),
    Case(
        "rfft_odd",
        "TN",
        "TN",
        lambda x: mixed(ng.fft.rfft(x, "T")),
        lambda x: mixed(torch.fft.rfft(x, dim=0)),
    ),
    Case(
        "irfft_even",
        "WN WN",
        "WN",
        lambda *z: ng.fft.irfft(z, "W", 6),
        lambda *z: torch.fft.irfft(torch.complex(*z), 6, 0),
    ),
    Case(
        "irfft_odd",
        "HW HW",
        "HW",
        lambda *z: ng.fft.irfft(z, ["H", "W"], 9),
        lambda *z: torch.fft.irfftn(torch.complex(*z), (5, 9)),
    ),
]

SCIENCE = [*SPECIAL, *ARRANGING, *ORDERING, *LINALG, *FOURIER]
