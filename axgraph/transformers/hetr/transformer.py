"""The `hetr` transformer: the same script on every rank, and the results of a single process."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from axgraph.axes import Axis
from axgraph.passes import pipeline
from axgraph.transformers.backend import Backend
from axgraph.transformers.base import Transformer
from axgraph.transformers.hetr import job
from axgraph.transformers.hetr.device import open_device
from axgraph.transformers.hetr.naming import name_of
from axgraph.transformers.hetr.rewriter import Hetr

T = TypeVar("T")


class HetrTransformer(Transformer):
    """Splits one axis over the ranks of an MPI job. Without a launcher, there is one rank.

    Every rank makes the same calls in the same order, and gets the same whole results. Initial
    values, and those given to `set_value`, are rank 0's.

    Args:
        device: "cpu" or "gpu": the transformer that does each rank's work.
        parallel: The axis to split, or its name; by default the batch axis. Ops made within
            `ng.metadata(parallel=axis)` are split by that axis instead.
        feed_shares: Feed each rank only its `share` of the arrays that have the `parallel` axis.
        join_timeout: The seconds that a rank waits for the others to start. Then the job ends.
        silence_timeout: The seconds after which a host that gives no sign of life ends the job.
        options: Further options of the device's transformer, such as `threads` or `simulate`.

    Attributes:
        rank: The number of this process, from 0.
        rank_count: How many processes the job has.
    """

    transformer_name = "hetr"

    def __init__(
        self,
        *,
        device: str = "cpu",
        parallel: Axis | str | None = None,
        feed_shares: bool = False,
        join_timeout: float = job.JOIN_TIMEOUT,
        silence_timeout: float = job.SILENCE_TIMEOUT,
        rng_seed: int | None = None,
        passes: Iterable[str | pipeline.Pass] | None = None,
        check_nans: bool = False,
        verify: bool | None = None,
        **options: Any,
    ) -> None:
        silence_timeout = job.seconds("silence_timeout", silence_timeout)
        self._job = job.current(join_timeout)
        if self._job.heartbeat is not None:
            self._job.heartbeat.seconds = silence_timeout
        self.rank, self.rank_count = self._job.shards
        self.device, self.parallel, self.feed_shares = device, parallel, bool(feed_shares)
        with self._job.sharing_errors():
            name_of(parallel)
            self._device = open_device(device, self._job, options)
            if not feed_shares:  # ranks that feed their own data need their own randomness
                self._job.share_seeds()
            super().__init__(rng_seed=rng_seed, passes=passes, check_nans=check_nans, verify=verify)
        if self.rank_count > 1:
            self._put_in_front(Hetr, self._job, parallel, self.feed_shares)

    def share(self, length: int) -> slice:
        """The positions that this rank has of a split axis of `length`."""
        return self._job.shards.span(length)

    def on_first_rank(self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0 alone. Every rank waits, and gets its result or its exception.

        The result must be something that can be pickled.
        """
        return self._job.on_first_rank(function)

    def _make_backend(self) -> Backend:
        return self._device._backend
