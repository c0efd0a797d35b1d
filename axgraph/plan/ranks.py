"""Who carries out a plan's exchanges."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from axgraph.plan.steps import Exchange


class Ranks(Protocol):
    """The processes of a job, with which a back end carries out a plan's exchanges."""

    def exchange(
        self, function: str, counts: tuple[int, ...], source: np.ndarray, target: np.ndarray
    ) -> None:
        """Do what a `Collective` with these fields does, between row-major arrays of the host."""

    def native_words(self, step: Exchange) -> dict[str, int]:
        """By name: the addresses of MPI's functions, and the handles and sizes for `step`."""
