"""Searching for good settings, through Optuna."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from axgraph.errors import report
from axgraph.extras import require
from axgraph.graph.names import encodable, unused
from axgraph.training.checks import seed_from, whole

_CHOICES = "axgraph.choices"  # the attribute of a study that describes each setting's choices


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, whole ones if both are. `log` spreads them by ratio."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not (0 if self.log else -math.inf) < self.low <= self.high < math.inf:
            raise ValueError(report(f"{self} needs finite ends in order, above 0 if log is set"))


class Trial(NamedTuple):
    """One try: its settings, and the objective's value, which is NaN if it diverged."""

    settings: dict[str, Any]
    value: float


class Searcher:
    """What the searchers share.

    Args:
        space: For each setting, a list of choices or a `Range`.
        maximize: Whether larger values of the objective are better.
        seed: The seed of the search; by default NumPy's global generator supplies one.
        study_options: Passed to `optuna.create_study`, such as `storage` and `study_name`. With
            `load_if_exists=True`, the search goes on from the trials that are stored.

    Attributes:
        study: The Optuna study. It knows choices other than numbers and text by their positions.
    """

    def __init__(
        self,
        space: Mapping[str, Sequence[Any] | Range],
        *,
        maximize: bool = False,
        seed: int | None = None,
        **study_options: Any,
    ) -> None:
        self._optuna = require("optuna", "search", type(self).__name__)
        self._space = {name: _dimension(name, values) for name, values in space.items()}
        self._keys: dict[str, str] = {}  # what Optuna calls each setting; a database needs UTF-8
        for name in sorted(space, key=lambda name: encodable(name) != name):
            self._keys[name] = unused(encodable(name), self._keys.values())
        if isinstance(study_name := study_options.get("study_name"), str):
            study_options["study_name"] = encodable(study_name)
        self._seed, self._begun = seed_from(seed), 0
        direction = "maximize" if maximize else "minimize"
        self.study = self._optuna.create_study(
            direction=direction, sampler=self._sampler(self._seed), **study_options
        )
        self._check_stored(direction)

    def _sampler(self, seed: int) -> Any:
        raise NotImplementedError

    def _remaining(self) -> float:
        return math.inf

    def _run(self, attempt: Callable[[Any], float], count: int) -> None:
        # A storage keeps no sampler's state, and the first seed would give the first draws again.
        states = "RUNNING", "COMPLETE", "PRUNED", "FAIL"
        if (begun := len(self._trials(*states))) != self._begun:
            seed = np.random.SeedSequence([self._seed, begun]).generate_state(1)[0]
            self.study.sampler = self._sampler(int(seed))
        try:
            self.study.optimize(attempt, n_trials=count)
        finally:
            self._begun = len(self._trials(*states))

    def _trials(self, *states: str) -> list[Any]:
        wanted = [self._optuna.trial.TrialState[state] for state in states]
        return self.study.get_trials(deepcopy=False, states=wanted)

    def _check_stored(self, direction: str) -> None:
        """Refuse to go on with another search's study, which `create_study` does not compare."""
        rows = []
        if (stored := self.study.direction.name.lower()) != direction:
            rows.append(f"it was to {stored}, not to {direction}")
        for trial in self._trials("COMPLETE", "PRUNED"):
            for name, values in self._space.items():
                distribution = trial.distributions.get(self._keys[name])
                choices = None if isinstance(values, Range) else tuple(values)
                if distribution is None or getattr(distribution, "choices", None) != choices:
                    rows.append(f"it had other choices for {name!r}, or none")
        stored_choices = (
            self.study.user_attrs.get(_CHOICES, {}) if self._trials("COMPLETE", "PRUNED") else {}
        )
        choices_now = {
            self._keys[name]: list(map(_described, values.values()))
            for name, values in self._space.items()
            if not isinstance(values, Range)
        }
        for key, now in choices_now.items():
            if _differ(stored_choices.get(key, now), now):
                rows.append(f"it had other choices for {key!r}, or had them in another order")
        if rows:
            problem = f"the stored study {self.study.study_name!r} belongs to another search"
            remedy = "Search the same space in the same direction, or give another study_name."
            raise ValueError(report(problem, *dict.fromkeys(rows), remedy=remedy))
        if choices_now != stored_choices:
            self.study.set_user_attr(_CHOICES, choices_now)

    def search(self, objective: Callable[..., float], trials: int | None = None) -> Trial:
        """Call `objective(**settings)` for `trials` more trials, and return the best so far.

        A trial that returns NaN or raises `FloatingPointError` counts as diverged, and the search
        goes on. A grid ends when it is exhausted, and needs no `trials`.
        """
        count = min(self._remaining(), math.inf if trials is None else whole("trials", trials))
        if count == math.inf:
            raise ValueError(report(f"{type(self).__name__} needs a number of trials"))

        def attempt(trial: Any) -> float:
            drawn = {
                self._keys[name]: _suggest(trial, self._keys[name], values)
                for name, values in self._space.items()
            }
            try:
                value = float(objective(**self._settings(drawn)))
            except FloatingPointError:
                value = math.nan
            if math.isnan(value):
                raise self._optuna.TrialPruned  # which, unlike a failure, steers the sampler away
            return value

        self._run(attempt, int(count))
        return self.best

    @property
    def trials(self) -> list[Trial]:
        """The finished trials, in order."""
        return [self._trial(trial) for trial in self._trials("COMPLETE", "PRUNED")]

    @property
    def best(self) -> Trial:
        """The trial with the best value."""
        if all(math.isnan(trial.value) for trial in self.trials):
            raise ValueError(report("no trial has given a value"))
        return self._trial(self.study.best_trial)

    def _trial(self, trial: Any) -> Trial:
        return Trial(self._settings(trial.params), math.nan if trial.value is None else trial.value)

    def _settings(self, drawn: Mapping[str, Any]) -> dict[str, Any]:
        settings = {}
        for name, values in self._space.items():
            value = drawn[self._keys[name]]
            settings[name] = value if isinstance(values, Range) else values[value]
        return settings


class GridSearcher(Searcher):
    """Tries every combination of the choices once. The arguments are `Searcher`'s.

    One whose trial raised or was killed is tried again, after the others.
    """

    def _sampler(self, seed: int) -> Any:
        # Optuna's GridSampler knows a point by its place in a shuffled list, which another seed
        # changes, and takes a failed trial for done. So `_run` chooses, and nothing is sampled.
        self._grid = {}
        for name, values in sorted(self._space.items()):
            if isinstance(values, Range):
                raise ValueError(
                    report(f"a grid needs a list of choices for {name!r}, not a Range")
                )
            self._grid[self._keys[name]] = list(values)
        self._points = list(itertools.product(*self._grid.values()))
        np.random.RandomState(seed).shuffle(self._points)
        return self._optuna.samplers.RandomSampler(seed=seed)

    def _remaining(self) -> float:
        return len(self._untried())

    def _run(self, attempt: Callable[[Any], float], count: int) -> None:
        for _ in range(count):
            if not (untried := self._untried()):  # another process shares the study
                return
            if not self._trials("WAITING"):
                self.study.enqueue_trial(dict(zip(self._grid, untried[0], strict=True)))
            self.study.optimize(attempt, n_trials=1)

    def _untried(self) -> list[tuple[Any, ...]]:
        """The points without a result, those that were begun least often first."""
        done, begun = self._count("COMPLETE", "PRUNED"), self._count("RUNNING", "FAIL")
        return sorted((point for point in self._points if point not in done), key=begun.__getitem__)

    def _count(self, *states: str) -> Counter[tuple[Any, ...]]:
        return Counter(tuple(map(trial.params.get, self._grid)) for trial in self._trials(*states))


class RandomSearcher(Searcher):
    """Draws each trial's settings independently. The arguments are `Searcher`'s."""

    def _sampler(self, seed: int) -> Any:
        return self._optuna.samplers.RandomSampler(seed=seed)


class BayesianSearcher(Searcher):
    """After ten random trials, favours settings like the best so far (Optuna's TPE sampler).

    The arguments are `Searcher`'s.
    """

    def _sampler(self, seed: int) -> Any:
        return self._optuna.samplers.TPESampler(n_startup_trials=10, seed=seed)


def _dimension(name: str, values: Any) -> Range | dict[Any, Any]:
    """A `Range`, or the choices, keyed by what Optuna is to call them."""
    if isinstance(values, Range):
        return values
    choices = list(values) if hasattr(values, "__len__") and not isinstance(values, str) else []
    if not choices:
        raise ValueError(report(f"{name!r} needs a list of choices or a Range, not {values!r}"))
    if all(isinstance(choice, int | float | str | None) for choice in choices):
        # Optuna finds a choice by ==, which takes 1 for True and never finds a NaN.
        distinct = {(type(choice), choice) for choice in choices}
        if len(set(choices)) == len(distinct) and all(choice == choice for choice in choices):
            return {choice: choice for choice in choices}
    return dict(enumerate(choices))


def _described(choice: Any) -> str:
    """Words for a choice that hold in another process too. Those of an object are in <…>."""
    if isinstance(choice, np.ndarray | np.generic):
        choice = choice.tolist()
    if isinstance(choice, int | float | str | None):
        return ascii(choice)
    if isinstance(choice, Mapping):
        return f"{{{', '.join(sorted(map(_described, choice.items())))}}}"
    if isinstance(choice, list | tuple):
        return f"[{', '.join(map(_described, choice))}]"
    if isinstance(name := getattr(choice, "__qualname__", None), str):  # a function or a class
        return ascii(name)
    return f"<{re.sub(' at 0x[0-9a-fA-F]+', '', ascii(choice))}>"


def _differ(before: list[str], now: list[str]) -> bool:
    """An object's `repr` may change from run to run, so it counts only if it has moved."""
    pairs = zip(before, now, strict=False)
    return any(old != new and (new in before or "<" not in old + new) for old, new in pairs)


def _suggest(trial: Any, name: str, values: Range | Mapping[Any, Any]) -> Any:
    if not isinstance(values, Range):
        return trial.suggest_categorical(name, list(values))
    is_whole = isinstance(values.low, Integral) and isinstance(values.high, Integral)
    suggest = trial.suggest_int if is_whole else trial.suggest_float
    return suggest(name, values.low, values.high, log=values.log)
