"""A slow interpreter of the user's graph, which shares no code with the transformers.

It computes every float in float64, and works out the ordering rules with explicit sets.
"""

import functools

import numpy as np
from scipy import special

from axgraph import graph

FUNCTIONS = {
    "sigmoid": special.expit,
    "erf": special.erf,
    "ndtr": special.ndtr,
    "floordivide": np.floor_divide,
    "masked_multiply": lambda mask, x: np.where(mask == 0, 0, mask * x),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "cast": np.asarray,
}
"""The scalar functions that NumPy lacks under the same name."""

EXACT = {"maximum", "minimum", "where", "negative", "absolute", "sign", "floor", "ceil"}


class RefusedError(Exception):
    """The ordering rules give the computation no meaning."""


class Oracle:
    """Calls one computation, and keeps its `state`, a dict by storage.

    Each result that a machine would round is multiplied by `1 + wobble * noise`, where the noise
    follows from `seed`. So two oracles show how far rounding can move a result.
    """

    def __init__(self, results, wobble=0.0, seed=0):
        self.results, self.state = results, {}
        self.wobble, self.rng = wobble, np.random.default_rng(seed)
        self.reach = functools.cache(self._reach)
        self.earlier = self._order()
        self.writes = [op for op in self.earlier if isinstance(op, graph.Assign)]
        self.writes.sort(key=lambda write: len(self.earlier[write]))
        self._check_writes()

    def __call__(self, feeds):
        """The results for a dict of feeds."""
        self.state.update({op: _typed(value, op) for op, value in feeds.items()})
        self.values = {}
        results = [
            self._stored(op, self.writes) if isinstance(op, graph.Storage) else self._get(op)
            for op in self.results
        ]
        self.state.update({w.storage: self._stored(w.storage, self.writes) for w in self.writes})
        self.state = {op: x for op, x in self.state.items() if op.kind != "temporary"}
        return results

    def _reach(self, op):
        """All that runs when `op` does."""
        args = op.args[:1] if isinstance(op, graph.CustomGradient) else op.args
        return frozenset([op]).union(*map(self.reach, args))

    def _order(self):
        """For each read and each write, all those that come before it."""
        ops = sorted(frozenset().union(*map(self.reach, self.results)), key=lambda op: op.serial)
        written = {op.storage for op in ops if isinstance(op, graph.Assign)}
        earlier = {op: set() for op in ops if getattr(op, "storage", None) in written}
        for op in ops:
            if isinstance(op, graph.Assign):
                earlier[op] |= self.reach(op.value) & earlier.keys()
            if isinstance(op, graph.Sequential):
                done = set()
                for entry in op.args:
                    events = self.reach(entry) & earlier.keys()
                    for event in events - done:
                        earlier[event] |= done
                    done |= events
        for middle in earlier:
            for before in earlier.values():
                if middle in before:
                    before |= earlier[middle]
        return earlier

    def _check_writes(self):
        if any(write in self.earlier[write] for write in self.writes):
            raise RefusedError("contradict")
        for k, write in enumerate(self.writes):
            for other in self.writes[:k]:
                unordered = other.storage is write.storage and other not in self.earlier[write]
                if unordered and np.intersect1d(_place(write), _place(other)).size:
                    raise RefusedError("same elements")

    def _stored(self, storage, events):
        """What `storage` holds after those of `events` that write to it."""
        first = 0 if storage.initial_value is None else storage.initial_value
        value = _typed(self.state.get(storage, first), storage)
        for write in self.writes:
            if write.storage is storage and write in events:
                np.put(value, _place(write), self._get(write.value))
        return value

    def _get(self, op, values=None):
        """`op`'s value in the whole call, or in the one step of a scan that `values` describes."""
        values = self.values if values is None else values
        if op not in values:
            with np.errstate(all="ignore"):
                value = self._compute(op, lambda arg: self._get(arg, values))
            values[op] = self._rounded(_typed(value, op), op) if op.has_value else value
        return values[op]

    def _rounded(self, value, op):
        computes = isinstance(op, graph.Map | graph.Reduce | graph.Contract)
        if not computes or getattr(op, "function", "") in EXACT or value.dtype.kind != "f":
            return value
        return value * (1 + self.wobble * self.rng.uniform(-1, 1, value.shape))

    def _compute(self, op, get):
        match op:
            case graph.Read():
                return self._stored(op.storage, self.earlier.get(op, ()))
            case graph.Assign() | graph.DoAll():
                return None
            case graph.Sequential():
                return get(op.args[-1])
            case graph.CustomGradient() | graph.StopGradient() | graph.CheckIndex():
                return get(op.args[0])
            case graph.Scan():
                return self._loop(op, get)
            case graph.Final():
                return get(op.scan)[0][op.position]
            case graph.Stacked():
                steps = get(op.scan)[1]
                return np.reshape([self._get(op.inner, step) for step in steps], op.axes.lengths)
        return _pure(op, *map(get, op.args))

    def _loop(self, op, get):
        """The last state, and the values of each step."""
        state, steps = [get(start) for start in op.starts], [{} for _ in range(op.over.length)]
        for t, step in list(enumerate(steps))[:: -1 if op.reverse else 1]:
            step.update(zip(op.body.captures, map(get, op.captured), strict=True))
            step[op.position] = np.array(t)
            step.update({x: get(xs)[t] for x, xs in zip(op.elements, op.sequences, strict=True)})
            step.update(zip(op.carries, state, strict=True))
            state = [self._get(update, step) for update in op.updates]
        return state, steps


def _typed(value, op):
    dtype = op.dtype if op.dtype.kind in "biu" else np.float64
    return np.array(np.broadcast_to(value, op.axes.lengths), dtype)


def _aligned(value, axes, wanted):
    """An array on `axes`, broadcast to `wanted`."""
    value = np.transpose(value, [axes.index(axis) for axis in wanted if axis in axes])
    value = np.expand_dims(value, [k for k, axis in enumerate(wanted) if axis not in axes])
    return np.broadcast_to(value, wanted.lengths)


def _positions(axes):
    return np.arange(axes.size).reshape(axes.lengths)


def _sliced(x, spans):
    for dim, span in reversed(list(enumerate(spans))):
        steps = 0 if span.axis is None else np.arange(span.axis.length)
        x = np.take(x, span.start.value + span.step * steps, dim)
    return x


def _windows(x, slides):
    for slide in slides:
        places = np.arange(slide.places.length)[:, None] * slide.stride
        x = np.take(x, places + np.arange(slide.offsets.length) * slide.dilation, slide.dim)
        x = np.moveaxis(x, slide.dim + 1, -1)
    return x


def _gathered(x, axes, dim, indices, index_axes, result):
    index = [
        _aligned(indices, index_axes, result)
        if k == dim
        else _aligned(np.arange(axis.length), axes[k : k + 1], result)
        for k, axis in enumerate(axes)
    ]
    return x[tuple(index)]


def _added_at(positions, values, axes):
    return np.bincount(positions.ravel(), values.ravel(), axes.size).reshape(axes.lengths)


def _place(write):
    """The row-major position in its storage of each element that is written."""
    positions = _positions(write.storage.axes)
    for view in write.views:
        positions = _pure(view, positions)
    return positions


def _pure(op, *args):
    axes = [arg.axes for arg in op.args]
    match op:
        case graph.Constant():
            return op.value
        case graph.Arange():
            return np.arange(op.axes.size)
        case graph.Size():
            return op.counted.size
        case graph.Map():
            function = FUNCTIONS.get(op.function) or getattr(np, op.function)
            return function(*(_aligned(x, on, op.axes) for x, on in zip(args, axes, strict=True)))
        case graph.Reduce():
            x = _aligned(args[0], axes[0], op.over + op.axes)
            return getattr(np, op.function).reduce(x, tuple(range(len(op.over))))
        case graph.Contract():
            x, y, out = ([(op.axes + op.over).index(a) for a in on] for on in (*axes, op.axes))
            return np.einsum(args[0], x, args[1], y, out)
        case graph.Cumsum():
            dim = op.axes.index(op.axis)
            flips = (dim,) if op.reverse else ()
            return np.flip(np.cumsum(np.flip(args[0], flips), dim), flips)
        case graph.Broadcast():
            return _aligned(args[0], axes[0], op.axes)
        case graph.Rename() | graph.Reshape():
            return np.reshape(args[0], op.axes.lengths)
        case graph.Concatenate():
            return np.concatenate(args, op.dim)
        case graph.Slice():
            return _sliced(args[0], op.spans)
        case graph.Pad():
            padded = _typed(op.fill, op)
            np.put(padded, _sliced(_positions(op.axes), op.spans), args[0])
            return padded
        case graph.Window():
            return _windows(args[0], op.slides)
        case graph.Fold():
            return _added_at(_windows(_positions(op.axes), op.slides), args[0], op.axes)
        case graph.Gather():
            return _gathered(args[0], axes[0], op.dim, args[1], axes[1], op.axes)
        case graph.Scatter():
            positions = _gathered(_positions(op.axes), op.axes, op.dim, args[1], axes[1], axes[0])
            return _added_at(positions, args[0], op.axes)
    raise NotImplementedError(f"the oracle has no rule for {op!r}")
