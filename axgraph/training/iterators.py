"""Batches from arrays in memory, as dicts. Each iterator can save and restore its position."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import numpy as np

import axgraph as ng
from axgraph.errors import report
from axgraph.nn.shared_axes import ax
from axgraph.training.checks import seed_from, whole
from axgraph.training.stored import axis_name
from axgraph.training.user_data import check_same_samples, column_names, plain_array
from axgraph.transformers.seeds import follow_first_rank


class BatchIterator(ABC):
    """Yields `total_iterations` batches, and then none until `reset`.

    Attributes:
        ndata: The length of the arrays.
        nbatches: How many batches make one pass over them.
        index: How many batches there have been since the last `reset`.
    """

    _SETTINGS: tuple[str, ...] = ("ndata", "batch_size", "shuffle")
    _POSITION: tuple[str, ...] = ("index",)

    ndata: int
    batch_size: int

    def __init__(self, nbatches: int, total_iterations: int | None, shuffle: bool) -> None:
        self.nbatches = self.total_iterations = nbatches
        if total_iterations is not None:
            self.total_iterations = whole("total_iterations", total_iterations, least=0)
        self.shuffle = bool(shuffle)
        self.index = 0

    def __len__(self) -> int:
        return self.total_iterations

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> dict[Any, Any]:
        if self.index >= self.total_iterations:
            raise StopIteration
        batch = self._batch(self.index)
        self.index += 1
        return batch

    @abstractmethod
    def _batch(self, index: int) -> dict[Any, Any]: ...

    def reset(self) -> None:
        """Start again."""
        self.index = 0

    def one_pass(self) -> Self:
        """A separate iterator over the same arrays, which yields `nbatches` batches."""
        other = copy.copy(self)
        other.total_iterations, other.index = self.nbatches, 0
        return other

    def state_dict(self) -> dict[str, Any]:
        """The position, in a form that suits a checkpoint's `extra`."""
        return {name: getattr(self, name) for name in (*self._SETTINGS, *self._POSITION)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a position that `state_dict` gave, on an iterator with the same settings."""
        differences = [
            f"{name} was {state.get(name)!r}, and is now {getattr(self, name)!r}"
            for name in self._SETTINGS
            if state.get(name) != getattr(self, name)
        ]
        if differences:
            problem = "the saved position belongs to another iterator"
            raise ValueError(report(problem, *differences, remedy="Use the same settings."))
        vars(self).update({name: state[name] for name in self._POSITION})


class ArrayIterator(BatchIterator):
    """Full batches of samples, wrapping around at the end, each with its `"iteration"` from 1.

    Args:
        data_arrays: `{key: {"data": array, "axes": names}}`, with samples along each array's first
            dimension; a further entry "dtype" sets the placeholder's. An `xarray.DataArray` is
            matched to the names by its own. For unnamed axes, give `{key: array}`, a list of
            arrays (keys 0, 1, …) or one array (key 0). A pandas frame or series is an array.
        batch_size: The samples in a batch. If there are fewer, they repeat.
        total_iterations: How many batches to yield; by default enough to cover every sample.
        tgt_key: The key of the targets, which is only kept as an attribute.
        shuffle: Whether to take each pass in a new random order. The arrays are never changed.
        seed: The seed of those orders; by default NumPy's global generator supplies one.
    """

    _POSITION = ("index", "seed", "passes")
    _columns: Mapping[Hashable, list[str] | None] = MappingProxyType({})

    def __init__(
        self,
        data_arrays: Any,
        batch_size: int,
        total_iterations: int | None = None,
        tgt_key: Hashable = "label",
        shuffle: bool = False,
        *,
        seed: int | None = None,
    ) -> None:
        if not isinstance(data_arrays, Mapping):
            listed = data_arrays if isinstance(data_arrays, list | tuple) else [data_arrays]
            data_arrays = dict(enumerate(listed))
        self._entries = {key: _entry(key, value) for key, value in data_arrays.items()}
        given = {key: (entry.pop("data"), entry["axes"]) for key, entry in self._entries.items()}
        self.data_arrays = {key: _array(key, *given[key]) for key in given}
        self._columns = {key: column_names(data) for key, (data, _) in given.items()}
        self.ndata = _common_length(self.data_arrays)
        check_same_samples({key: (data, _labels(axes)) for key, (data, axes) in given.items()})
        self.batch_size, self.tgt_key = whole("batch_size", batch_size), tgt_key
        if not self.ndata:
            raise ValueError(report("the data has no samples"))
        super().__init__(-(-self.ndata // self.batch_size), total_iterations, shuffle)
        self.seed = seed_from(seed) if shuffle else 0
        follow_first_rank(self)
        self.passes = 0  # those begun before the last reset
        self._latest_order: tuple[tuple[int, int] | None, np.ndarray] = None, np.arange(self.ndata)

    def make_placeholders(self, include_iteration: bool = False) -> dict[Any, ng.Op]:
        """A placeholder for each key, float32 unless its entry says otherwise.

        The first axis is `ax.N`, and one named "REC" is `ax.REC`; their lengths are set here.
        """
        ax.N.length = self.batch_size
        placeholders = {}
        for key, entry in self._entries.items():
            shape = self.data_arrays[key].shape
            axes = map(_axis, (entry["axes"] or [None] * len(shape))[1:], shape[1:])
            placeholders[key] = ng.placeholder([ax.N, *axes], entry.get("dtype"), name=str(key))
        return placeholders | _iteration_placeholder(include_iteration)

    def reset(self) -> None:
        """Start again at the beginning of a pass: if shuffling, one in a new order."""
        self.passes += -(-self.index * self.batch_size // self.ndata)
        super().reset()

    def _batch(self, index: int) -> dict[Any, Any]:
        passes, start = divmod(index * self.batch_size, self.ndata)
        rows = self._order(passes)[start : start + self.batch_size]
        while missing := self.batch_size - len(rows):
            passes += 1
            rows = np.concatenate([rows, self._order(passes)[:missing]])
        batch = {key: array[rows] for key, array in self.data_arrays.items()}
        return batch | {"iteration": index + 1}

    def _order(self, passes: int) -> np.ndarray:
        key = self.seed, self.passes + passes
        if self.shuffle and key != self._latest_order[0]:
            self._latest_order = key, np.random.default_rng(key).permutation(self.ndata)
        return self._latest_order[1]


class SequentialArrayIterator(BatchIterator):
    """Windows of long sequences, as arrays of shape (batch, time, features …).

    Args:
        data_arrays: `{key: array}`, with time along each array's first dimension. Its end is cut
            off at a multiple of `stride · batch_size`; a window that passes it wraps around.
        time_steps: The length of a window.
        batch_size: The windows in a batch.
        total_iterations: How many batches to yield; by default those of one pass.
        reverse_target: Reverse each window of `tgt_key` in time.
        get_prev_target: Add "prev_tgt": the target's windows, rolled one step later.
        stride: The distance between windows; by default `time_steps`.
        include_iteration: Add "iteration", counted from 1.
        tgt_key: The key of the targets.
        shuffle: Spread a batch's rows over the sequence, so that each goes on in the next batch.
            Nothing is random. If false, a batch's rows are neighbouring windows.
    """

    _SETTINGS = (*BatchIterator._SETTINGS, "time_steps", "stride")

    def __init__(
        self,
        data_arrays: Mapping[Any, Any],
        time_steps: int,
        batch_size: int,
        total_iterations: int | None = None,
        reverse_target: bool = False,
        get_prev_target: bool = False,
        stride: int | None = None,
        include_iteration: bool = False,
        tgt_key: Hashable = "tgt_txt",
        shuffle: bool = True,
    ) -> None:
        if not isinstance(data_arrays, Mapping):
            raise ValueError(report("data_arrays must be a dict of arrays"))
        arrays = {key: _array(key, value) for key, value in data_arrays.items()}
        self.time_steps = whole("time_steps", time_steps)
        self.batch_size = whole("batch_size", batch_size)
        self.stride = self.time_steps if stride is None else whole("stride", stride)
        length, span = _common_length(arrays), self.stride * self.batch_size
        if length < span:
            problem = f"a sequence of {length} is too short for one batch, which spans {span}"
            raise ValueError(report(problem, remedy="Use a smaller batch_size or stride."))
        if (reverse_target or get_prev_target) and tgt_key not in arrays:
            problem = f"tgt_key is {tgt_key!r}, but the data's keys are {list(arrays)}"
            raise ValueError(report(problem))
        self.ndata = length - length % span
        self.data_arrays = {key: array[: self.ndata] for key, array in arrays.items()}
        self.reverse_target, self.get_prev_target = reverse_target, get_prev_target
        self.include_iteration, self.tgt_key = include_iteration, tgt_key
        super().__init__(length // span, total_iterations, shuffle)

    def make_placeholders(self) -> dict[Any, ng.Op]:
        """A float32 placeholder for each key, on `ax.N`, `ax.REC` and unnamed feature axes."""
        ax.N.length, ax.REC.length = self.batch_size, self.time_steps
        axes = {
            key: [ax.N, ax.REC, *map(ng.make_axis, array.shape[1:])]
            for key, array in self.data_arrays.items()
        }
        if self.get_prev_target:
            axes["prev_tgt"] = axes[self.tgt_key]
        placeholders = {key: ng.placeholder(on, name=str(key)) for key, on in axes.items()}
        return placeholders | _iteration_placeholder(self.include_iteration)

    def _batch(self, index: int) -> dict[Any, Any]:
        rows = np.arange(self.batch_size)
        if self.shuffle:
            starts = index * self.stride + rows * self.nbatches * self.time_steps
        else:
            starts = (index * self.batch_size + rows) * self.stride
        positions = (starts[:, None] + np.arange(self.time_steps)) % self.ndata
        batch: dict[Any, Any] = {key: array[positions] for key, array in self.data_arrays.items()}
        if self.reverse_target:
            batch[self.tgt_key] = batch[self.tgt_key][:, ::-1].copy()
        if self.get_prev_target:
            batch["prev_tgt"] = np.roll(batch[self.tgt_key], 1, axis=1)
        if self.include_iteration:
            batch["iteration"] = index + 1
        return batch


def _array(key: Hashable, value: Any, axes: Sequence[Any] = ()) -> np.ndarray:
    if key == "iteration":
        raise ValueError(report("the key 'iteration' is the iterator's own", remedy="Rename it."))
    array = plain_array(f"the data for {key!r}", value, _labels(axes))
    if not array.ndim:
        raise ValueError(report(f"the data for {key!r} must be an array, not {value!r}"))
    if axes and len(axes) != array.ndim:
        problem = f"the data for {key!r} has shape {array.shape}, but the axes {axes}"
        raise ValueError(report(problem, remedy="Name each dimension, the samples' first."))
    return array


def _entry(key: Hashable, value: Any) -> dict[str, Any]:
    """The long form of one of `ArrayIterator`'s entries. Its "axes" are a list, perhaps empty."""
    entry = dict(value) if isinstance(value, Mapping) else {"data": value}
    if "data" not in entry:
        raise ValueError(report(f"the entry for {key!r} has the keys {list(entry)}, but no 'data'"))
    axes = entry.get("axes") or []
    return entry | {"axes": [axes] if isinstance(axes, str | ng.Axis) else list(axes)}


def _labels(axes: Sequence[Any]) -> list[str | None]:
    return [axis_name(axis) if isinstance(axis, ng.Axis) else axis for axis in axes]


def _common_length(arrays: Mapping[Any, np.ndarray]) -> int:
    lengths = {key: len(array) for key, array in arrays.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(report(f"expected arrays of one length, but the lengths are {lengths}"))
    return max(lengths.values())


def _axis(name: str | ng.Axis | None, length: int) -> ng.Axis:
    if isinstance(name, ng.Axis):
        if name.length not in (None, length):
            raise ng.AxisError(report(f"the data has length {length} along the axis {name}"))
        name.length = length
        return name
    if name == "REC":
        ax.REC.length = length
        return ax.REC
    return ng.make_axis(length, name)


def _iteration_placeholder(wanted: bool) -> dict[Any, ng.Op]:
    return {"iteration": ng.placeholder((), np.int64, name="iteration")} if wanted else {}
