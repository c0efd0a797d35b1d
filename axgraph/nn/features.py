"""Errors for an axis that a layer takes for a feature, though its name suggests a role."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any

import axgraph as ng
from axgraph.graph.roles import check_features

_BOTH = ("batch", "recurrent")
_REDUCTIONS: dict[Any, Collection[str]] = {
    **dict.fromkeys((ng.softmax, ng.log_softmax, ng.logsumexp, ng.argmax, ng.argmin), _BOTH),
    **dict.fromkeys((ng.sum, ng.prod, ng.max, ng.min, ng.mean, ng.variance), _BOTH),
    **dict.fromkeys((ng.squared_L2, ng.L1_norm, ng.L2_norm), ("batch",)),
}
"""The functions that choose axes to reduce, each with the flags of those that it keeps."""


def check_summed(
    what: str, axes: Iterable[ng.Axis], flags: Collection[str] = _BOTH, alternative: str = ""
) -> None:
    """`check_features`, for the feature `axes` that a layer's result loses."""
    check_features(what, axes, flags, alternative)


def check_kept(
    what: str, axes: Iterable[ng.Axis], alternative: str = "", flags: Collection[str] = _BOTH
) -> None:
    """The same for those that the result keeps. No flag would change one of length 1."""
    check_summed(what, [axis for axis in axes if axis.length != 1], flags, alternative)


def applied(function: Callable[..., Any], x: Any, /, **keywords: Any) -> Any:
    """`function(x)`. One such as `ng.softmax` gets the check that the user's own call would."""
    flags = next((flags for known, flags in _REDUCTIONS.items() if function is known), None)
    if flags and isinstance(x, ng.Op) and not keywords:
        name = function.__name__
        alternative = f"use lambda x: ng.{name}(x, over=...)"
        if function in (ng.softmax, ng.log_softmax):
            check_kept(name, x.axes, alternative)
        else:
            check_summed(name, x.axes, flags, alternative)
    return function(x, **keywords)
