"""Find the addresses and handles that an artifact names, and only this process knows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from axgraph.codegen.cpu.custom import link_custom_call
from axgraph.plan.ranks import Ranks
from axgraph.plan.steps import Exchange


class Linker:
    """What the words point to lives for as long as this object does."""

    def __init__(self, ranks: Ranks | None) -> None:
        self._ranks = ranks
        self._linked: dict[Any, tuple[Mapping[str, int], Any]] = {}

    def __call__(self, step: Any, name: str) -> int:
        """The word for an argument `Linked(name)` of one of the step's launches."""
        if step not in self._linked:
            if isinstance(step, Exchange):
                assert self._ranks is not None, "only a back end in a job can exchange"
                self._linked[step] = self._ranks.native_words(step), None
            else:
                self._linked[step] = link_custom_call(step)
        return self._linked[step][0][name]
