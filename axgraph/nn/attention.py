"""Multi-head scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

import axgraph as ng
from axgraph.axes import AxisLike
from axgraph.errors import report
from axgraph.graph.dtypes import floating, working
from axgraph.graph.floats import needs_floats
from axgraph.graph.matching import axes_error, own_axis
from axgraph.graph.rivals import RIVALS
from axgraph.nn.cache import USE, KVCache, Use
from axgraph.nn.features import check_kept, check_summed
from axgraph.nn.initializers import GlorotInit, Init, known_shape
from axgraph.nn.layer import Layer, count
from axgraph.nn.online_softmax import Sums, sum_earlier
from axgraph.nn.projection import project
from axgraph.nn.quarantine import cleaned, count_between, spoiled
from axgraph.nn.shared_axes import shadows
from axgraph.nn.states import with_axis
from axgraph.nn.subgraph import SubGraph
from axgraph.ops.indexing import as_integers


class _Part(NamedTuple):
    """Keys and values along `axis`, at these `positions`, to attend to where `conditions` hold.

    The `biases` are added to the scores.
    """

    axis: ng.Axis
    keys: ng.Op
    values: ng.Op
    positions: ng.Op
    conditions: list[ng.Op]
    biases: Sequence[ng.Op] = ()


class Attention(Layer):
    """Multi-head attention. The result has the input's axes, in their order.

    Args:
        heads: The number of heads. Together they are as wide as the input's features.
        causal: If true, position i attends only to positions up to i.
        init: The initialiser of the weights; by default `GlorotInit()`.
        axis: The input's axis of positions; by default its recurrent axis.
        kv_heads: Fewer heads for the keys and values, each shared by a run of query heads.
        rope: The base of rotary positions, such as 10000. Feature i of a head turns together with
            the one half a head further.
        window: A position attends only to those that are fewer than this many away.
        bias: Whether there are biases.
        scale: The factor on the scores; by default one over the square root of a head's width.

    Attributes:
        W: The weights `query`, `key`, `value` and `output`, each with its output axes first.
        b: The biases `query`, `value` and `output`, from zero; empty without `bias`.
        attention: The latest call's probabilities, on `(head, positions, source's positions, N)`.
            With a cache, the source's positions are the cache's.
        keys, values: The latest call's. To attend to one source again and again, compute them once,
            and list them among the parameters of the later computation.
    """

    W: dict[str, ng.Op]
    b: dict[str, ng.Op]
    attention: ng.Op
    keys: ng.Op
    values: ng.Op
    scale: float | None = None

    def __init__(
        self,
        heads: int,
        causal: bool = False,
        *,
        init: Init = None,
        axis: AxisLike | None = None,
        kv_heads: int | None = None,
        rope: float | None = None,
        window: int | None = None,
        bias: bool = True,
        scale: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.heads, self.causal, self.axis = count("heads", heads), causal, axis
        self.init = GlorotInit() if init is None else init
        self.kv_heads = self.heads if kv_heads is None else count("kv_heads", kv_heads)
        if self.heads % self.kv_heads:
            raise ValueError(report(f"kv_heads={kv_heads} does not divide heads={heads}"))
        if rope is not None and (isinstance(rope, bool) or not 0 < rope < math.inf):
            raise ValueError(report(f"rope must be a base such as 10000, not {rope!r}"))
        if scale is not None and not (isinstance(scale, Real) and math.isfinite(scale)):
            raise ValueError(report(f"scale must be a number or None, not {scale!r}"))
        self.rope, self.bias, self.scale = rope, bool(bias), scale
        self.window = None if window is None else count("window", window)

    @SubGraph.scope_op_creation
    def __call__(
        self,
        x: ng.Op,
        source: ng.Op | None = None,
        mask: ng.Op | None = None,
        source_axis: AxisLike | None = None,
        *,
        cache: KVCache | None = None,
        position: int | ng.Op = 0,
        score_bias: ng.Op | None = None,
    ) -> ng.Op:
        """Let each position of `x` attend to those of `source`, which by default is `x`.

        `source_axis` names the source's positions, if they are not found as those of `x` are.
        `mask` is 0 at source positions to ignore. It may also have the batch axis and, if that has
        another name, the axis of the positions of `x`. A position with nothing left to attend to
        gets the output's bias. A NaN or an infinity in an input makes NaN the results of just the
        positions that can attend to it, and its own.

        With a `cache`, `x` holds the positions from `position` on. Their keys and values are
        written there, and they also attend to all that was written before `position`. That may have
        the batch axis, so that each row writes at its own.

        `score_bias` is added to the scaled scores. It has the source's positions, and any other
        axes of `attention`. If the source's are named like those of `x`, they have a prime here, as
        in "REC'"; with a cache they are `cache.axis`.
        """
        if cache is not None and (source is not None or not isinstance(cache, KVCache)):
            raise ValueError(report(f"{self.name}: a cache must be a KVCache, with no source"))
        is_own_source, source = source is None, x if source is None else source
        asking = self._positions(x, self.axis)
        offering = self._positions(source, self.axis if source_axis is None else source_axis)
        features = x.axes.feature_axes() - asking
        source_features = source.axes.feature_axes() - offering
        check_kept(self.name, features)
        check_summed(self.name, source_features - features)
        if not self.initialized:
            self._create(x, features, source_features)
        self._require_same(self._axes["output"], features, x)
        self._require_same(self.W["key"].axes[2:], source_features, source)

        is_masked = self.causal or self.window or mask is not None
        if is_masked:
            with needs_floats():
                x, is_bad = cleaned(x, features)
                source, bad_sources = (
                    (x, is_bad) if is_own_source else cleaned(source, source_features)
                )
        offered = offering.alias(offering.label + "'") if offering == asking else offering
        source, heads = with_axis(source, offering, offered), self._axes["query"]
        first = _first_position(self.name, position, x)
        here, there = ng.arange(asking), ng.arange(offered)
        if cache is not None or isinstance(position, ng.Op) or position:
            here, there = here + first, there + (first if is_own_source else 0)
        scale = heads[1].length ** -0.5 if self.scale is None else float(self.scale)
        queries = self._rotated(self._projected("query", x), here) * scale
        keys = self._rotated(self._projected("key", source), there)
        values = self._projected("value", source)
        self.keys, self.values = keys, values
        if self.kv_heads < self.heads:
            shared = ng.make_axis(self.heads // self.kv_heads)
            queries = ng.split_axis(queries, heads[0], [self._axes["key"][0], shared])
        if mask is not None:
            mask = ng.as_op(mask)
            if offering not in mask.axes or mask.axes - offering - (queries.axes | keys.axes):
                problem = f"the mask needs axis {offering.label!r}, and no feature axis"
                raise axes_error(self.name, problem, [mask], "Give it the source's positions.")
            mask = with_axis(mask, offering, offered)
        biases: Sequence[ng.Op] = ()
        own_biases = biases
        if score_bias is not None:
            along, others = offered if cache is None else cache.axis, (x.axes | source.axes)
            others = heads[:1] + (others - features - source_features - offered)
            biases = own_biases = [self._score_bias(score_bias, along, others, queries)]
            if cache is not None:
                own_biases = [ng.take(biases[0], there, along)]
        parts = [_Part(offered, keys, values, there, [] if mask is None else [mask], own_biases)]
        writes: list[ng.Op] = []
        if is_masked:
            with needs_floats():
                bad_sources = with_axis(bad_sources, offering, offered)
                # For each query, the source's position on the diagonal.
                diagonal = ng.arange(asking) if is_own_source else here
                is_spoiled = is_bad + self._count_seen(bad_sources, offered, diagonal, mask)
        if cache is None:
            scores = self._scores(queries, here, parts[0])
            with needs_floats() if is_masked or biases else nullcontext():
                shown = ng.softmax(scores, offered)
            mixed = ng.dot(shown, values, over=offered)
        else:
            use = self._use(cache, parts[0], first)
            kept = parts[0]
            if is_masked:  # later calls find a bad position by its key
                with needs_floats():
                    kept = kept._replace(keys=spoiled(keys, bad_sources))
            earlier, writes = self._cached(cache.axis, use, kept)
            parts.insert(0, earlier._replace(biases=biases))
            with needs_floats():
                mixed, shares = self._with_earlier(queries, here, parts, first)
            mixed.metadata[USE] = use.serial
            shown = ng.put(shares[0], there, cache.axis, shares[1])
        shown = self._by_head(shown, queries)
        result = self._projected("output", self._by_head(mixed, queries))
        if is_masked:
            with needs_floats():
                shown, result = spoiled(shown, is_spoiled), spoiled(result, is_spoiled)
        self.attention = ng.axes_with_order(shown, heads[:1] + asking + parts[0].axis | shown.axes)
        result = ng.axes_with_order(result, x.axes | result.axes)
        return ng.sequential([result, ng.doall(writes), result]) if writes else result

    def _projected(self, role: str, x: ng.Op) -> ng.Op:
        y = project(self.W[role], x, self._axes[role])
        return y + self.b[role] if role in self.b else y

    def _rotated(self, x: ng.Op, positions: ng.Op) -> ng.Op:
        return x if self.rope is None else rotary(x, positions, self._axes["key"][1], self.rope)

    def _by_head(self, x: ng.Op, queries: ng.Op) -> ng.Op:
        """`x` with the two axes that divide the `queries`' heads made one again."""
        if self.kv_heads == self.heads:
            return x
        rest = x.axes - queries.axes[:2]
        return ng.reshape(
            ng.axes_with_order(x, queries.axes[:2] + rest), self._axes["query"][:1] + rest
        )

    def _score_bias(self, bias: ng.Op, along: ng.Axis, others: ng.Axes, queries: ng.Op) -> ng.Op:
        """`bias`, with its heads divided as those of the `queries` are."""
        bias, head = ng.as_op(bias), others[0]
        if (bias.args[0] if bias.kind == "cast" else bias).dtype == bool:
            problem = "score_bias is a mask, and adding its 0s and 1s would hide nothing"
            raise self._error(problem, bias, "Write ng.where(is_visible, 0, -np.inf).")
        if along not in bias.axes or bias.axes - along - others:
            problem = f"score_bias needs the source's positions, as axis {along.label!r}"
            raise self._error(problem, bias, f"Beside that one, it may have {others}.")
        if self.kv_heads < self.heads and head in bias.axes:
            return ng.split_axis(bias, head, queries.axes[:2])
        return bias

    def _use(self, cache: KVCache, new: _Part, first: ng.Op) -> Use:
        batch = new.keys.axes - self._axes["key"] - new.axis
        if None in batch.lengths:
            remedy = "Set its length: a cache is stored between calls."
            raise self._error(f"a cache needs the length of {batch}", new.keys, remedy)
        return cache._use(self.scope, batch, self._axes["key"], new.keys, first)

    def _cached(self, axis: ng.Axis, use: Use, new: _Part) -> tuple[_Part, list[ng.Op]]:
        """What earlier calls wrote, and this call's writes. Nothing waits for those."""
        stored = use.entries
        is_real = ng.not_equal(new.conditions[0], 0) if new.conditions else ng.constant(1)
        # A hidden value is multiplied by 0, so it must be finite. Its key carries any NaN instead.
        is_finite = ng.isfinite(new.values)
        keys, values = ng.where(is_finite, new.keys, math.nan), ng.where(is_finite, new.values, 0)
        writes = [
            ng.assign(entry, ng.put(entry, new.positions, axis, value))
            for entry, value in zip(stored, (keys, values, is_real), strict=True)
        ]
        writes[0].metadata[RIVALS] = use.rivals
        return _Part(axis, *stored[:2], ng.arange(axis), [stored.is_real]), writes

    def _scores(self, queries: ng.Op, here: ng.Op, part: _Part) -> ng.Op:
        scores = ng.dot(queries, part.keys, over=self._axes["key"][1])
        conditions = *self._reach(here, part.positions), *part.conditions
        with needs_floats():
            for bias in part.biases:
                scores = scores + bias
            for condition in conditions:
                scores = ng.where(condition, scores, -math.inf)
        return scores

    def _with_earlier(
        self, queries: ng.Op, here: ng.Op, parts: list[_Part], first: ng.Op
    ) -> tuple[ng.Op, list[ng.Op]]:
        """One softmax over the cached and the new positions: the result, and the probabilities."""
        cached, new = parts

        def scores(part: _Part) -> ng.Op:
            earlier = [] if part is new else [part.positions < first]
            return self._scores(queries, here, part._replace(conditions=earlier + part.conditions))

        def sums(axis: ng.Axis, *stored: ng.Op) -> Sums:
            keys, values, positions, is_real, *biases = stored
            part = _Part(axis, keys, values, positions, [is_real], biases)
            return Sums.of(scores(part), values, axis)

        own = Sums.of(scores(new), new.values, new.axis)
        stored = [*cached[1:4], *cached.conditions, *cached.biases]
        whole = sum_earlier(own, sums, stored, cached.axis, ng.max(first, out_axes=()))
        scale = ng.reciprocal(ng.maximum(whole.weight, 1))
        return whole.mixed * scale, [ng.exp(scores(part) - whole.peak) * scale for part in parts]

    def _reach(self, here: ng.Op, there: ng.Op) -> list[ng.Op]:
        reach = [there <= here] if self.causal else []
        return reach if self.window is None else [*reach, abs(here - there) < self.window]

    def _count_seen(
        self, marks: ng.Op, axis: ng.Axis, diagonal: ng.Op, mask: ng.Op | None
    ) -> ng.Op:
        """For each query, the sum of the `marks` at the source's positions that it attends to."""
        after = last = None
        if self.window is not None:
            after, last = diagonal - self.window, diagonal + (self.window - 1)
        marks = marks if mask is None else ng.where(mask, marks, 0)
        return count_between(marks, axis, after, diagonal if self.causal else last)

    def _positions(self, x: ng.Op, given: AxisLike | None) -> ng.Axis:
        found = x.axes.recurrent_axis() if given is None else own_axis(self.name, x, given)
        if found is None:
            remedy = "Name the axis of positions 'REC', or give it as axis= or source_axis=."
            raise self._error("the input has no recurrent axis", x, remedy)
        return found

    def _create(self, x: ng.Op, features: ng.Axes, source_features: ng.Axes) -> None:
        width = math.prod(known_shape(features))
        if not width or width % self.heads:
            problem = f"{width} features cannot be shared equally among {self.heads} heads"
            raise self._error(problem, x, "Choose a number of heads that divides them.")
        heads = ng.make_axes({"head": self.heads, "head_feature": width // self.heads})
        if self.rope is not None and heads[1].length % 2:
            problem = f"rotary positions pair features, but a head has {heads[1].length}"
            raise self._error(problem, x, "Choose another number of heads.")
        fewer = (
            heads
            if self.kv_heads == self.heads
            else ng.make_axis(self.kv_heads, "head") + heads[1:]
        )
        self._axes = {"query": heads, "key": fewer, "value": fewer, "output": features}
        inputs = {
            "query": features,
            "key": source_features,
            "value": source_features,
            "output": heads,
        }
        self.W = {
            role: self._weight(f"W_{role}", shadows(outputs) + inputs[role], self.init, x)
            for role, outputs in self._axes.items()
        }
        biased = ("query", "value", "output") * self.bias
        self.b = {role: self._weight(f"b_{role}", self._axes[role], 0.0, x) for role in biased}


def _first_position(what: str, position: Any, x: ng.Op) -> ng.Op:
    if isinstance(position, ng.Op):
        if position.axes.sample_axes() or position.axes - x.axes:
            problem = "position must be a scalar, or have just the input's batch axis"
            raise axes_error(what, problem, [x, position], "")
        return as_integers(position)
    if not isinstance(position, Integral):
        raise ValueError(report(f"{what}: position must be a whole number or an op"))
    return ng.constant(int(position), dtype=np.int32)


def rotary(x: ng.Op, positions: ng.Op, axis: AxisLike, base: float = 10000.0) -> ng.Op:
    """Turn each pair of features `(i, i + k/2)` along `axis`, of length k, by a position's angle.

    The angle is the op `positions` times `base ** (-2i / k)`.
    """
    axis, dtype = own_axis("rotary", x, axis), working(x.dtype)
    half = known_shape(ng.Axes(axis))[0] // 2
    halves, pairs = ng.make_axis(2), ng.make_axis(half)
    speeds = ng.constant(float(base) ** -np.linspace(0, 1, half, endpoint=False), pairs, dtype)
    angles = ng.multiply(*ng.outer(ng.cast(positions, dtype), speeds))
    sines = ng.multiply(*ng.outer(ng.constant([-1, 1], halves, dtype), ng.sin(angles)))
    split = ng.split_axis(ng.value_of(x), axis, [halves, pairs])
    turned = split * ng.cos(angles) + ng.flip(split, halves) * sines
    return ng.cast(ng.reshape(ng.axes_with_order(turned, split.axes), x.axes), floating(x.dtype))
