"""How the keywords of a container's call reach just the members that take them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


def takes(function: Callable[..., Any], keyword: str) -> bool:
    """Whether `function`, beside its input, names `keyword` or takes all keywords."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return any(p.name == keyword or p.kind is p.VAR_KEYWORD for p in parameters)


@dataclass
class Offer:
    """The `keywords` that a container hands to one member.

    A wrapper takes any keyword, and passes it on blindly. So a layer that is called with an offered
    keyword which it does not take leaves that out, and it counts as `declined`, unless some other
    layer has `accepted` it.
    """

    keywords: Mapping[str, Any]
    declined: set[str] = field(default_factory=set)
    accepted: set[str] = field(default_factory=set)

    def used(self) -> set[str]:
        return set(self.keywords) - (self.declined - self.accepted)


_OFFER: ContextVar[Offer | None] = ContextVar("axgraph_offer", default=None)


@contextmanager
def offering(keywords: Mapping[str, Any]) -> Iterator[Offer]:
    token = _OFFER.set(offer := Offer(keywords))
    try:
        yield offer
    finally:
        _OFFER.reset(token)


def answer_offer(given: Mapping[str, Any], is_taken: Callable[[str], bool]) -> dict[str, Any]:
    """The keywords that a layer was `given`, without the offered ones that it does not take."""
    offer = _OFFER.get() or Offer({})
    offered = given.keys() & offer.keywords.keys()
    declined = {keyword for keyword in offered if not is_taken(keyword)}
    offer.declined |= declined
    offer.accepted |= offered - declined
    return {keyword: value for keyword, value in given.items() if keyword not in declined}
