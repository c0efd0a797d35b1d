"""`fit`: a whole training run in one call."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import axgraph as ng
from axgraph.errors import report
from axgraph.support.files import PathLike, check_writable, expanded
from axgraph.training import checkpoint_file
from axgraph.training.best_state import BestState, at_its_best
from axgraph.training.callbacks import Callback
from axgraph.training.checkpoints import restore, save_state
from axgraph.training.checks import whole
from axgraph.training.diverging import checked_step, nan_check, require_no_nan_weights
from axgraph.training.epochs import Epochs
from axgraph.training.events import EventWriter
from axgraph.training.iterators import ArrayIterator, BatchIterator
from axgraph.training.logs import LogWriter
from axgraph.training.loops import BoundComputation
from axgraph.training.metrics import Evaluation, Metric
from axgraph.training.progress import progress_bar, say, summary
from axgraph.training.ranks import is_first_rank, on_first_rank, require_whole_feeds
from axgraph.training.reruns import forget_replaced
from axgraph.training.signals import deferred_signals
from axgraph.training.user_data import check_same_columns
from axgraph.transformers import Transformer

_SMOOTHING = 0.05
"""The share of the latest step in the loss that the bar shows."""


@dataclass
class History:
    """What `fit` has done, including before it was resumed.

    Attributes:
        steps: How many updates it has made.
        metrics: The values of the latest evaluation.
        best: The best value of the metric to minimize or maximize, or None.
        stopped_early: Whether its patience ran out, or a callback stopped it.
        records: The lines of its log, as dicts.
    """

    steps: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    best: float | None = None
    stopped_early: bool = False
    records: list[dict[str, Any]] = field(default_factory=list, repr=False)


@dataclass
class _Tally:
    """What else a resumed run must know: the losses not yet logged, and the last evaluations."""

    loss_sum: float = 0.0
    loss_count: int = 0
    evaluated_at: int | None = None
    since_best: int = 0
    is_called_off: bool = False


def fit(
    transformer: Transformer,
    inputs: Mapping[Any, ng.Op],
    loss: ng.Op,
    optimizer: Callable[[ng.Op], ng.Op] | ng.Op | Sequence[ng.Op],
    data: Iterable[Any],
    *,
    epochs: int | None = None,
    steps: int | None = None,
    metrics: Mapping[str, ng.Op | Metric] | None = None,
    eval_data: Iterable[Any] | None = None,
    eval_every: int | None = None,
    minimize: str | None = None,
    maximize: str | None = None,
    patience: int | None = None,
    restore_best: bool = False,
    best_checkpoint: PathLike | None = None,
    callbacks: Sequence[Callable[[History], Any]] = (),
    checkpoint: PathLike | None = None,
    checkpoint_every: int | None = None,
    resume: bool = True,
    log: PathLike | None = None,
    tensorboard: PathLike | None = None,
    log_every: int = 100,
    progress: bool = True,
) -> History:
    """Train until `epochs` passes or `steps` updates are done, counting those before a resume.

    Args:
        transformer: Holds the weights, also afterwards.
        inputs: The placeholder for each key of a batch. "iteration" gets the step, from 1. A batch
            that is a tuple or a list goes in the order of `inputs`, unless the keys are integers.
        loss: The cost of each sample. A step at which it is NaN changes no state, and raises
            `FloatingPointError`.
        optimizer: An optimizer, the update op that one has made, or a list of such ops, which all
            start from the weights before the step.
        data: Anything that yields batches each time it is iterated, after its `reset()` if any.
        metrics: Ops, with a value for each sample, to average over `eval_data`; or `Metric`s. Their
            layers are evaluated as with `training=False`. Whatever they still write, and the random
            numbers that they draw, are undone after each evaluation.
        eval_every: Steps between evaluations; by default an epoch. The end is always evaluated.
        minimize, maximize: The name of the metric that the next three follow.
        patience: Stop after this many evaluations in a row that do not improve on the best.
        restore_best: End with the state of the best evaluation, also after an error or Ctrl-C.
        best_checkpoint: Where to save the state whenever the metric improves.
        callbacks: Functions that get the history after each evaluation, or without `metrics` when
            one would be due. A true result stops the run. Checkpoints hold the state of those that
            have `state_dict` and `load_state_dict`.
        checkpoint: Where to save the run: regularly, at the end, and on Ctrl-C or SIGTERM.
        checkpoint_every: Steps between checkpoints; by default an epoch.
        resume: Go on from `checkpoint` if it exists. If false, start afresh and replace it.
        log: A file for the records, as JSON Lines. It is replaced.
        tensorboard: A folder for the same numbers as event files. It needs the extra of that name.
        log_every: Steps between records of the mean loss.
        progress: Show a bar with the running loss, and a line for each evaluation.
    """
    if epochs is None and steps is None:
        raise ValueError(report("fit needs to know when to stop", remedy="Give epochs or steps."))
    if not isinstance(metrics, Mapping | None):
        problem = f"fit: metrics must be a dict by name, not {type(metrics).__name__}"
        raise ValueError(report(problem, remedy='Write metrics={"loss": loss}.'))
    for name, given in ("data", data), ("eval_data", eval_data):
        if isinstance(given, Mapping):
            problem = f"fit: {name} must yield batches, but a dict yields its keys"
            raise ValueError(report(problem, remedy="Give ArrayIterator(arrays, batch_size)."))
    if bool(metrics) != (eval_data is not None):
        raise ValueError(report("give both metrics and eval_data, or neither"))
    if checkpoint is None and checkpoint_every is not None:
        raise ValueError(report("checkpoint_every needs a checkpoint to write"))
    _require_separate(checkpoint=checkpoint, best_checkpoint=best_checkpoint, log=log)
    if not isinstance(callbacks, Sequence) or not all(map(_takes_history, callbacks)):
        problem = f"fit: callbacks must be a list of functions of the history, not {callbacks!r}"
        remedy = "Write callbacks=[lambda history: ...]. A training.Callback is for loop_train."
        raise ValueError(report(problem, remedy=remedy))
    needs_goal = patience is not None or restore_best or bool(best_checkpoint)
    goal = _goal(metrics or {}, minimize, maximize, needs_goal)
    if metrics:
        require_whole_feeds(transformer)
    if isinstance(data, ArrayIterator) and isinstance(eval_data, ArrayIterator):
        check_same_columns(data._columns, eval_data._columns)
    if isinstance(eval_data, BatchIterator):
        eval_data = eval_data.one_pass()
    schedule = _Schedule(
        epochs=_limit("epochs", epochs, least=0),
        steps=_limit("steps", steps, least=0),
        eval_every=_limit("eval_every", eval_every),
        checkpoint_every=_limit("checkpoint_every", checkpoint_every),
        log_every=whole("log_every", log_every),
        patience=_limit("patience", patience),
    )
    update = _update(optimizer, loss)
    outputs = {"loss": ng.mean(loss, out_axes=()), "update": update, "check": nan_check(loss)}
    train = BoundComputation(transformer, outputs, inputs)
    measure = None
    if metrics and eval_data is not None:
        measure = Evaluation(transformer, metrics, inputs, eval_data)
    # A callback may change what the step does not, as when it updates an average of the weights.
    changeable = measure.stored() if measure is not None and callbacks else ()
    run = _Run(
        transformer,
        train,
        Epochs(data),
        measure,
        schedule,
        goal,
        BestState(train.computation, changeable) if restore_best else None,
        callbacks,
        checkpoint,
        best_checkpoint,
        progress,
    )
    run.prepare(resume)
    if checkpoint or best_checkpoint:
        with transformer._lock:
            forget_replaced(transformer)
    return run.complete(log, tensorboard)


def _update(optimizer: Any, loss: ng.Op) -> ng.Op:
    if isinstance(optimizer, list | tuple):
        return ng.doall([_update(each, loss) for each in optimizer])
    if isinstance(optimizer, type):
        remedy = f"Make one: {optimizer.__name__}(learning_rate=...)."
        raise ValueError(report("fit: the optimizer is a class", remedy=remedy))
    if not isinstance(optimizer, ng.Op) and not callable(optimizer):
        raise ValueError(report(f"fit: {optimizer!r} is no optimizer and no update op"))
    return optimizer if isinstance(optimizer, ng.Op) else optimizer(loss)


def _require_separate(**paths: PathLike | None) -> None:
    places = {name: os.path.abspath(expanded(x)) for name, x in paths.items() if x is not None}
    for first, second in combinations(places, 2):
        if places[first] == places[second]:
            problem = f"fit: {first} and {second} are one file, so each would replace the other"
            raise ValueError(report(problem, remedy="Give each a path of its own."))


def _takes_history(callback: Any) -> bool:
    return callable(callback) and not isinstance(callback, Callback)


def _limit(name: str, value: int | None, least: int = 1) -> float:
    return math.inf if value is None else whole(name, value, least)


def _goal(
    metrics: Mapping[str, Any], minimize: str | None, maximize: str | None, needed: bool
) -> tuple[str, int] | None:
    """The metric to follow, and the sign that makes it a cost."""
    goals = [(name, sign) for name, sign in ((minimize, 1), (maximize, -1)) if name is not None]
    if not goals and not needed:
        return None
    if len(goals) != 1 or goals[0][0] not in metrics:
        problem = "patience, restore_best and best_checkpoint follow one metric"
        remedy = f"Give either minimize or maximize, as one of {list(metrics)}."
        raise ValueError(report(problem, remedy=remedy))
    return goals[0]


@dataclass(frozen=True)
class _Schedule:
    """`fit`'s counts. One that was not given is infinite."""

    epochs: float
    steps: float
    eval_every: float
    checkpoint_every: float
    log_every: float
    patience: float


@dataclass
class _Run:
    transformer: Transformer
    train: BoundComputation
    data: Epochs
    measure: Evaluation | None
    schedule: _Schedule
    goal: tuple[str, int] | None
    best: BestState | None
    callbacks: Sequence[Any]
    checkpoint: PathLike | None
    best_checkpoint: PathLike | None
    progress: bool
    history: History = field(default_factory=History)
    tally: _Tally = field(default_factory=_Tally)
    saved_goal: tuple[str, int] | None = None

    def prepare(self, resume: bool) -> None:
        """Resume if there is a checkpoint, and fail now on files that could not be written."""
        saved = on_first_rank(self.transformer, lambda: self._open_files(resume))
        if saved is None or self.checkpoint is None:
            self.data.agree(self.transformer)
            return
        if not (isinstance(saved.extra, dict) and "fit" in saved.extra):
            remedy = "Load it with load_checkpoint, and give fit another path."
            raise checkpoint_file.refusal(self.checkpoint, "was not written by fit", remedy=remedy)
        state = saved.extra["fit"]
        self._resume_goal(self.checkpoint, state)
        with self.transformer._state_kept(unless_it_ends_well=True):
            if self.best is not None and state["history"]["best"] is not None:
                if state.get("best") is None:
                    problem = "lacks the best weights, since its run had no restore_best"
                    remedy = "Go on without restore_best, or start afresh with resume=False."
                    raise checkpoint_file.refusal(self.checkpoint, problem, remedy=remedy)
                restore(self.transformer, self.checkpoint, at_its_best(saved, state["best"]))
                self.best.take()
            restore(self.transformer, self.checkpoint, saved)
            try:
                self.data.load_state_dict(state["data"])
            except ValueError as error:
                problem = f"was written with other data: {error}"
                raise checkpoint_file.refusal(self.checkpoint, problem) from None
            self._resume_callbacks(self.checkpoint, state.get("callbacks", []))
        if self.measure is not None:
            self.measure.load_state_dict(state.get("eval_data"))
        self.history, self.tally = History(**state["history"]), _Tally(**state["tally"])
        self._say(f"resuming {os.fspath(self.checkpoint)} after step {self.history.steps}")

    def _resume_goal(self, path: PathLike, state: Mapping[str, Any]) -> None:
        """The best value so far means nothing for another metric. An older file names none."""
        if state.get("goal") is None or state["history"]["best"] is None:
            return
        name, sign = self.saved_goal = tuple(state["goal"])
        if self.goal not in (None, self.saved_goal):
            option = f"{'minimize' if sign > 0 else 'maximize'}={name!r}"
            problem = f"has the best value for {option}, but this run has another goal"
            remedy = f"Go on with {option}, or start afresh with resume=False."
            raise checkpoint_file.refusal(path, problem, remedy=remedy)

    def _stateful_callbacks(self) -> list[Any]:
        methods = "state_dict", "load_state_dict"
        return [x for x in self.callbacks if all(hasattr(x, name) for name in methods)]

    def _resume_callbacks(self, path: PathLike, states: Sequence[Any]) -> None:
        """A run may gain its first such callbacks, or lose them all. Otherwise they go in order."""
        ours = self._stateful_callbacks()
        if ours and states and len(ours) != len(states):
            problem = f"has the state of {len(states)} callbacks, but this run has {len(ours)}"
            raise checkpoint_file.refusal(path, problem)
        for callback, state in zip(ours, states, strict=False):
            callback.load_state_dict(state)

    def _open_files(self, resume: bool) -> checkpoint_file.Contents | None:
        for path in filter(None, (self.checkpoint, self.best_checkpoint)):
            check_writable(path)
        if resume and self.checkpoint is not None and expanded(self.checkpoint).exists():
            return checkpoint_file.read(self.checkpoint)
        return None

    def complete(self, log: PathLike | None, tensorboard: PathLike | None) -> History:
        with ExitStack() as stack:
            signals = stack.enter_context(deferred_signals()) if self.checkpoint else []
            if self.best is not None:
                stack.callback(self.best.put_back)  # after the last checkpoint
            self._logs: list[Any] = []
            for writer, path in (EventWriter, tensorboard), (LogWriter, log):
                if path is not None and is_first_rank(self.transformer):
                    self._logs.append(stack.enter_context(closing(writer(path))))
            for record in self.history.records:  # without any that came after the checkpoint
                self._write(record)
            bar = progress_bar(self.transformer, self._total(), self.history.steps, self.progress)
            stack.enter_context(bar)
            running = math.nan
            for batch in self._batches(signals):
                loss = self._step(batch)
                running = (
                    running + _SMOOTHING * (loss - running) if math.isfinite(running) else loss
                )
                bar.set_postfix_str(f"loss {running:.4g}", refresh=False)
                bar.update()
                if self.checkpoint and on_first_rank(self.transformer, lambda: bool(signals)):
                    break
            else:
                self._evaluate()
            self._save()
        return self.history

    def _total(self) -> int | None:
        total = min(self.schedule.steps, self.data.batches_in(self.schedule.epochs))
        return int(total) if total < math.inf else None

    def _is_over(self) -> bool:
        is_called_off = self.tally.is_called_off and bool(self.callbacks)
        self.history.stopped_early = (
            is_called_off or self.tally.since_best >= self.schedule.patience
        )
        return (
            self.history.stopped_early
            or self.history.steps >= self.schedule.steps
            or self.data.epoch >= self.schedule.epochs
        )

    def _batches(self, signals: list[int]) -> Iterator[Any]:
        """The batches that are still due, with the work between epochs done on the way."""
        while not self._is_over():
            try:
                batch = self.data.take()
            except BaseException as error:  # a signal may have killed the loader's workers
                if signals or isinstance(error, KeyboardInterrupt):
                    self._save()
                raise
            if batch is not None:
                yield batch
                continue
            if self.schedule.eval_every == math.inf:
                self._evaluate()
            if self.schedule.checkpoint_every == math.inf:
                self._save()

    def _step(self, batch: Any) -> float:
        history, schedule = self.history, self.schedule
        if "iteration" in self.train.input_keys:
            batch = {**self.train._keyed(batch), "iteration": history.steps + 1}
        loss = checked_step(history.steps + 1, self.train, batch)
        history.steps += 1
        self.tally.loss_sum += loss
        self.tally.loss_count += 1
        if history.steps % schedule.log_every == 0:
            self._record_loss()
        if history.steps % schedule.eval_every == 0:
            self._evaluate()
        if history.steps % schedule.checkpoint_every == 0:
            self._save()
        return loss

    def _record(self, numbers: Mapping[str, float]) -> None:
        record = {"step": self.history.steps, "epoch": self.data.current, **numbers}
        self.history.records.append(record)
        self._write(record)

    def _write(self, record: Mapping[str, Any]) -> None:
        for log in self._logs:
            log.write(record)

    def _record_loss(self) -> None:
        tally = self.tally
        if tally.loss_count:
            self._record({"train/loss": tally.loss_sum / tally.loss_count})
            tally.loss_sum, tally.loss_count = 0.0, 0

    def _evaluate(self) -> None:
        self._record_loss()
        history, tally = self.history, self.tally
        if tally.evaluated_at == history.steps or not (self.measure or self.callbacks):
            return
        tally.evaluated_at = history.steps
        if self.measure is not None:
            self._judge(self.measure())
        if self.callbacks:  # every rank calls them, since they may read the state
            answers = [callback(history) for callback in self.callbacks]
            tally.is_called_off = on_first_rank(self.transformer, lambda: any(answers))

    def _judge(self, metrics: dict[str, float]) -> None:
        history, tally = self.history, self.tally
        history.metrics = metrics
        self._record({f"eval/{name}": mean for name, mean in history.metrics.items()})
        self._say(f"epoch {self.data.current}, step {history.steps}: {summary(history.metrics)}")
        if self.goal is not None:
            name, sign = self.goal
            value = history.metrics[name]
            tally.since_best += 1
            if sign * value < (math.inf if history.best is None else sign * history.best):
                history.best, tally.since_best = value, 0
                if self.best is not None:
                    self.best.take()
                self._save_to(self.best_checkpoint, best={})  # which differs in nothing

    def _save(self) -> None:
        if self.checkpoint is not None:
            self._save_to(self.checkpoint, None if self.best is None else self.best.state_dict())

    def _save_to(self, path: PathLike | None, best: Mapping[str, Any] | None) -> None:
        if path is not None:
            require_no_nan_weights(self.history.steps, self.train)
            state = {
                "history": vars(self.history),
                "tally": vars(self.tally),
                "data": self.data.state_dict(),
                "eval_data": None if self.measure is None else self.measure.state_dict(),
                "goal": self.goal or self.saved_goal,
                "best": best,
                "callbacks": [x.state_dict() for x in self._stateful_callbacks()],
            }
            save_state(self.transformer, path, {"fit": state})

    def _say(self, line: str) -> None:
        if self.progress:
            say(self.transformer, line)
