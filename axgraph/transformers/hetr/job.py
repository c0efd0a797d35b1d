"""The job that this process belongs to: keeping its ranks in step, and ending it when one fails.

Whatever ranks do together starts with a *meeting*, at which they compare what they have come to
do. Ranks that went different ways therefore raise an error, where MPI would wait for ever.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from axgraph.errors import report
from axgraph.transformers import launcher, seeds
from axgraph.transformers.hetr.digests import digest
from axgraph.transformers.hetr.joining import watched
from axgraph.transformers.hetr.mpi import World
from axgraph.transformers.hetr.shards import Shards

T = TypeVar("T")

JOIN_TIMEOUT, SILENCE_TIMEOUT = 600, 120  # seconds

_KNOWN_TO_ALL = "_known_to_all_ranks"  # marks an exception that a meeting has dealt with
_MOST_RANKS_LISTED = 6
_SECONDS_FOR_OUTPUT = 0.25  # an abort cuts off whatever the launcher has yet to pass on


class RankMismatchError(ValueError):
    """The ranks of a job did different things, where all must do the same."""


class Purpose(NamedTuple):
    """Why a rank has come to a meeting: `text` is for people, and `tag` is what must agree.

    So must `feeds`, a digest of the whole arrays that it was given.
    """

    text: str
    tag: int
    feeds: int = 0

    @staticmethod
    def of(text: str, *details: Any) -> Purpose:
        return Purpose(text, digest(details or [text]))


_EXITING = Purpose.of("has ended its program")
_WAITING = Purpose.of("waits for what rank 0 does alone")


class Job:
    """One for each process. Without a `world`, this process is the only rank."""

    def __init__(self, world: World | None) -> None:
        self.world = world
        self.shards = Shards(0, 1) if world is None else Shards(world.rank, world.size)
        self.heartbeat = None if world is None else world.heartbeat(SILENCE_TIMEOUT)

    def meet(self, purpose: Purpose, failure: Exception | None = None) -> None:
        """Return once all ranks have come for `purpose`. Otherwise raise, on every one of them."""
        if self.world is None or self.world.all_equal(purpose.tag ^ purpose.feeds):
            return
        others = self.world.from_all((purpose, failure and _portable(failure)))
        failures = [(rank, error) for rank, (_, error) in enumerate(others) if error is not None]
        if failure is None and failures:
            rank, failure = failures[0]
            failure.add_note(f"This was raised on rank {rank}.")
        failure = failure or _mismatch([purpose for purpose, _ in others])
        vars(failure)[_KNOWN_TO_ALL] = True
        raise failure

    @contextlib.contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """Have other ranks raise, at their next meeting, what the block raises on this one."""
        try:
            yield
        except Exception as error:
            if self.world is not None and _KNOWN_TO_ALL not in vars(error):
                vars(error)[_KNOWN_TO_ALL] = True
                self.meet(Purpose.of("has failed"), error)
            raise

    def from_all(self, purpose: Purpose, value: T) -> list[T]:
        self.meet(purpose)
        return [value] if self.world is None else self.world.from_all(value)

    def on_first_rank(self, function: Callable[[], T]) -> T:
        if self.world is None:
            return function()
        if self.world.rank:
            self.meet(_WAITING)
            return pickle.loads(self.world.from_first(None))
        with self.sharing_errors():
            result = function()
            packed = pickle.dumps(result)
        self.meet(_WAITING)
        self.world.from_first(packed)
        return result

    def first_ranks_arrays(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """Rank 0's arrays. Only those that differ on some rank travel."""
        if self.world is None or not arrays:
            return arrays
        purpose = Purpose.of(f"takes {len(arrays)} values from rank 0")
        sums = self.from_all(purpose, [digest([array]) for array in arrays])
        return [
            array if len(set(seen)) == 1 else self.world.from_first(array)
            for array, *seen in zip(arrays, *sums, strict=True)
        ]

    def joined(self, purpose: Purpose, shard: np.ndarray, dim: int, length: int) -> np.ndarray:
        """The whole array, of `length` along `dim`, of which each rank has a shard."""
        assert self.world is not None
        sent = np.ascontiguousarray(np.moveaxis(shard, dim, 0))
        whole = np.empty((length, *sent.shape[1:]), sent.dtype)
        self.meet(purpose)
        self.world.exchange("gather", self.shards.counts(length), sent, whole)
        return np.ascontiguousarray(np.moveaxis(whole, 0, dim))

    def share_seeds(self) -> None:
        """Give NumPy's global generator, and whatever has drawn a seed from it, rank 0's state."""
        if self.world is not None:
            seeds.restore(self.on_first_rank(seeds.snapshot))

    def end(self, error: BaseException) -> None:
        """Report this rank's `error`, and stop every rank. It does not return."""
        assert self.world is not None
        try:
            heading = f"Rank {self.world.rank} of {self.world.size} failed, which ends the job:\n"
            text = "".join([heading, *traceback.format_exception(error)])
            print(text, end="", file=sys.stderr, flush=True)
            sys.stdout.flush()
            time.sleep(_SECONDS_FOR_OUTPUT)
        finally:
            self.world.abort()

    def watch_for_the_end(self) -> None:
        """Have an uncaught exception end the job, and a rank that exits tell the others."""
        assert self.world is not None
        world, process, usual_hook = self.world, os.getpid(), sys.excepthook

        def end_job(kind: type[BaseException], error: BaseException, trace: Any) -> None:
            is_rank = os.getpid() == process and world.is_running  # a forked child is not
            try:
                if not is_rank or usual_hook is not sys.__excepthook__:
                    usual_hook(kind, error, trace)
            finally:
                if is_rank:
                    self.end(error)

        def leave() -> None:
            while os.getpid() == process and world.is_running:
                with contextlib.suppress(Exception):  # the other ranks raise it, and may go on
                    self.meet(_EXITING)
                    return self.heartbeat.stop() if self.heartbeat else None

        sys.excepthook = end_job
        atexit.register(leave)


def seconds(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not float(value) > 0:
        raise ValueError(report(f"{name} must be a number of seconds above 0, not {value!r}"))
    return float(value)


_JOINED: list[Job] = []


def current(join_timeout: float = JOIN_TIMEOUT) -> Job:
    """The first call joins the job. Without a launcher, MPI is not started."""
    join_timeout = seconds("join_timeout", join_timeout)
    if not _JOINED:
        _JOINED.append(_joined(join_timeout))
    return _JOINED[0]


def _joined(timeout: float) -> Job:
    if not launcher.is_launched() and "mpi4py.MPI" not in sys.modules:
        return Job(None)
    launcher.report_early_failures()
    with watched(timeout, launcher.rank(), launcher.processes(), launcher.ranks_here()):
        world = World()
    if world.size > 1:
        job = Job(world)
        job.watch_for_the_end()
        return job
    if (processes := launcher.processes()) > 1:
        problem = f"the launcher started {processes} processes, but MPI finds this one alone"
        remedy = (
            "Use the mpiexec, or the srun --mpi=…, that suits the MPI library which mpi4py loads."
        )
        raise RuntimeError(report(problem, remedy=remedy))
    return Job(None)


def _portable(error: Exception) -> Exception:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def _mismatch(purposes: list[Purpose]) -> RankMismatchError:
    if len({purpose.tag for purpose in purposes}) == 1:
        rank = next(k for k, purpose in enumerate(purposes) if purpose != purposes[0])
        problem = f"ranks 0 and {rank} were fed different arrays, where each needs the same"
        remedy = "Seed the source of the data alike on all ranks, or choose feed_shares=True."
        return RankMismatchError(report(problem, remedy=remedy))
    first_with: dict[int, str] = {}
    for rank, purpose in enumerate(purposes):
        first_with.setdefault(purpose.tag, f"rank {rank} {purpose.text}")
    rows = list(first_with.values())[:_MOST_RANKS_LISTED]
    remedy = "Every rank must build the same graphs, and make the same calls in the same order."
    return RankMismatchError(report("the ranks are doing different things", *rows, remedy=remedy))
