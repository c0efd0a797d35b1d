"""A training loop made of callbacks, for those who want to arrange each part themselves."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import Any

import numpy as np

from axgraph.errors import report
from axgraph.support.files import PathLike
from axgraph.training.callback_data import CallbackData
from axgraph.training.checks import whole
from axgraph.training.loops import loop_eval
from axgraph.training.progress import progress_bar, say, summary
from axgraph.training.ranks import is_first_rank

Step = Callable[[Any], Mapping[Any, Any]]


class CallbackPhase(Enum):
    """The moments at which `loop_train` calls its callbacks."""

    train_pre_ = auto()
    train_post = auto()
    minibatch_pre_ = auto()
    minibatch_post = auto()


class Callback:
    """The base of callbacks. Any function with the same arguments serves as well."""

    def __call__(
        self,
        transformer: Any,
        callback_data: CallbackData,
        phase: CallbackPhase,
        data: Any,
        idx: Any,
    ) -> None:
        """`data` is the batch and `idx` its number from 0; both are None outside the batches."""


class CallbackContainer:
    """Callbacks in order, and the `callback_data` that they share.

    That goes to `output_file`, if one is given: as JSON Lines, or as HDF5 for `.h5` and `.hdf5`.
    """

    def __init__(
        self,
        transformer: Any,
        output_file: PathLike | None,
        total_iterations: int | None,
        callback_list: Iterable[Callable[..., None]] | None = None,
    ) -> None:
        self.transformer = transformer
        output_file = output_file if output_file and is_first_rank(transformer) else None
        self.callback_data = CallbackData(output_file, total_iterations)
        self._callbacks = list(callback_list or ())

    def append(self, callback: Callable[..., None]) -> None:
        """Add a callback that runs after the others."""
        self._callbacks.append(callback)

    def insert(self, index: int, callback: Callable[..., None]) -> None:
        """Add a callback that runs before the one now at `index`."""
        self._callbacks.insert(index, callback)

    def __iter__(self) -> Iterator[Callable[..., None]]:
        return iter(self._callbacks)

    def __call__(self, phase: CallbackPhase, data: Any = None, idx: int | None = None) -> None:
        if phase is CallbackPhase.train_pre_:
            self.callback_data.open()
        for callback in self._callbacks:
            callback(self.transformer, self.callback_data, phase, data, idx)
        if phase is CallbackPhase.train_post:
            self.callback_data.close()


def loop_train(dataset: Iterable[Any], computation: Any, callbacks: Callable[..., None]) -> None:
    """Fire the phases of `callbacks`, before, during and after the batches of `dataset`.

    It does not call `computation`: a `TrainCostCallback` among the callbacks takes the step.
    """
    try:
        callbacks(CallbackPhase.train_pre_)
        for idx, data in enumerate(dataset):
            callbacks(CallbackPhase.minibatch_pre_, data, idx)
            callbacks(CallbackPhase.minibatch_post, data, idx)
        callbacks(CallbackPhase.train_post)
    finally:
        if isinstance(callbacks, CallbackContainer):
            callbacks.callback_data.close()


class _ByPhase(Callback):
    """Sends each phase that the built-in callbacks use to a method of its own."""

    def __call__(
        self,
        transformer: Any,
        callback_data: CallbackData,
        phase: CallbackPhase,
        data: Any,
        idx: Any,
    ) -> None:
        if phase is CallbackPhase.train_pre_:
            self._begin(transformer, callback_data)
        elif phase is CallbackPhase.minibatch_post:
            self._step(transformer, callback_data, data, idx + 1)
        elif phase is CallbackPhase.train_post:
            self._end(transformer, callback_data)

    def _begin(self, transformer: Any, shared: CallbackData) -> None: ...

    def _step(self, transformer: Any, shared: CallbackData, batch: Any, step: int) -> None: ...

    def _end(self, transformer: Any, shared: CallbackData) -> None: ...


class TrainCostCallback(_ByPhase):
    """Takes the training step, by calling `computation`, and keeps "batch_cost" in "cost/train"."""

    def __init__(self, computation: Step) -> None:
        self.computation = computation

    def _begin(self, transformer: Any, shared: CallbackData) -> None:
        shared["cost/train"] = np.empty(0)

    def _step(self, transformer: Any, shared: CallbackData, batch: Any, step: int) -> None:
        results = self.computation(batch)
        if "batch_cost" not in results:
            problem = f"the training step returns {list(results)}, but no 'batch_cost'"
            raise ValueError(report(problem))
        shared.record("cost/train", np.asarray(results["batch_cost"], float).mean(), step)


class TrainLoggerCallback(_ByPhase):
    """Prints the mean of "cost/train" over each `frequency` steps."""

    def __init__(self, frequency: int) -> None:
        self.frequency = whole("frequency", frequency)

    def _step(self, transformer: Any, shared: CallbackData, batch: Any, step: int) -> None:
        if step % self.frequency == 0:
            cost = shared["cost/train"][step - self.frequency : step].mean()
            say(transformer, f"step {step}: {summary({'training cost': cost})}")


class LossCallback(_ByPhase):
    """Evaluates on `dataset` each `frequency` steps, into "cost/<output>", and prints the means.

    It evaluates once more at the end; those means are printed, and kept in `final`.
    """

    def __init__(self, frequency: int, dataset: Iterable[Any], interval_loss_comp: Step) -> None:
        self.frequency = whole("frequency", frequency)
        self.dataset, self.interval_loss_comp = dataset, interval_loss_comp
        self.final: dict[Any, float] = {}

    def _step(self, transformer: Any, shared: CallbackData, batch: Any, step: int) -> None:
        if step % self.frequency == 0:
            means = loop_eval(self.dataset, self.interval_loss_comp)
            for key, mean in means.items():
                shared.record(f"cost/{key}", mean, step)
            say(transformer, f"step {step}: held-out {summary(means)}")

    def _end(self, transformer: Any, shared: CallbackData) -> None:
        self.final = loop_eval(self.dataset, self.interval_loss_comp)
        say(transformer, f"at the end: held-out {summary(self.final)}")


class ProgressCallback(_ByPhase):
    """Shows a progress bar."""

    def _begin(self, transformer: Any, shared: CallbackData) -> None:
        self._bar = progress_bar(transformer, shared.total_iterations)

    def _step(self, transformer: Any, shared: CallbackData, batch: Any, step: int) -> None:
        self._bar.update()

    def _end(self, transformer: Any, shared: CallbackData) -> None:
        self._bar.close()


def make_default_callbacks(
    transformer: Any,
    output_file: PathLike | None,
    frequency: int,
    train_computation: Step,
    total_iterations: int | None,
    eval_set: Iterable[Any] | None = None,
    loss_computation: Step | None = None,
    use_progress_bar: bool = True,
) -> CallbackContainer:
    """Callbacks that train, and each `frequency` steps report the cost and evaluate `eval_set`."""
    callbacks: list[Callback] = [
        TrainCostCallback(train_computation),
        TrainLoggerCallback(frequency),
    ]
    if eval_set is not None:
        if loss_computation is None:
            raise ValueError(report("eval_set needs a loss_computation to evaluate"))
        callbacks.append(LossCallback(frequency, eval_set, loss_computation))
    if use_progress_bar:
        callbacks.append(ProgressCallback())
    return CallbackContainer(transformer, output_file, total_iterations, callbacks)
