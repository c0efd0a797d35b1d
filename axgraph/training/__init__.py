"""All that surrounds a training step: options, data, loops, checkpoints and searches."""

from typing import Any

from axgraph.training.arguments import NgraphArgparser, fit_options
from axgraph.training.callback_data import CallbackData
from axgraph.training.callbacks import (
    Callback,
    CallbackContainer,
    CallbackPhase,
    LossCallback,
    ProgressCallback,
    TrainCostCallback,
    TrainLoggerCallback,
    loop_train,
    make_default_callbacks,
)
from axgraph.training.checkpoints import load_checkpoint, save_checkpoint
from axgraph.training.fitting import History, fit
from axgraph.training.iterators import ArrayIterator, SequentialArrayIterator
from axgraph.training.logs import LogWriter, plot_log, read_log
from axgraph.training.loops import BoundComputation, loop_eval, make_bound_computation
from axgraph.training.metrics import Metric
from axgraph.training.replay import ReplayBuffer, hard_update, soft_update
from axgraph.training.search import (
    BayesianSearcher,
    GridSearcher,
    RandomSearcher,
    Range,
    Searcher,
    Trial,
)
from axgraph.training.weights import load_weights, save_weights

__all__ = [
    "ArrayIterator",
    "BayesianSearcher",
    "BoundComputation",
    "Callback",
    "CallbackContainer",
    "CallbackData",
    "CallbackPhase",
    "GridSearcher",
    "History",
    "LogWriter",
    "LossCallback",
    "Metric",
    "NgraphArgparser",
    "ProgressCallback",
    "RandomSearcher",
    "Range",
    "ReplayBuffer",
    "Saver",
    "Searcher",
    "SequentialArrayIterator",
    "TrainCostCallback",
    "TrainLoggerCallback",
    "Trial",
    "fit",
    "fit_options",
    "hard_update",
    "load_checkpoint",
    "load_weights",
    "loop_eval",
    "loop_train",
    "make_bound_computation",
    "make_default_callbacks",
    "plot_log",
    "read_log",
    "save_checkpoint",
    "save_weights",
    "soft_update",
]


def __getattr__(name: str) -> Any:
    if name == "Saver":  # late, since its module imports this package
        from axgraph.ngraph.saver import Saver

        return Saver
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
