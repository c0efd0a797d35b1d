"""`LoRA`'s `merge()` changes no result, or raises."""

import numpy as np
import pytest

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.optimizers import AdamW


def _head():
    head = nn.Linear([[1, 2], [3, 4]], axes={"V": 2})
    head(ng.placeholder({"F": 2}))
    return head


def _embedded(head):
    return ng.take(head.W, ng.constant(0, dtype=np.int32), head.W.axes[0])


def _tied_before(head):
    adapted = nn.LoRA(1)(head)
    return adapted, adapted(_embedded(head))


def _tied_after(head):
    adapted = nn.LoRA(1)(head)
    return adapted, adapted(ng.constant(1, {"F": 2})) * ng.sum(_embedded(head))


def _tied_inside(head, is_called=True):
    model = nn.Sequential([lambda x: x * _embedded(head), head])
    y, adapted = model(x := ng.constant(1, {"F": 2})), nn.LoRA(1)(model)
    return adapted, adapted(x) if is_called else y


def _tied_to_a_table(head):
    table = nn.LookupTable(2, 2)
    x = table(ng.constant(0, dtype=np.int32))
    head.W = ng.cast_axes(table.W, head.W.axes)
    adapted = nn.LoRA(1)(head)
    return adapted, adapted(x)


def _applied_twice(head):
    adapted = nn.LoRA(1)(head)
    return adapted, adapted(ng.rename(head(ng.constant(1, {"F": 2})), {"V": "F"}))


@pytest.mark.parametrize(
    "build",
    [
        _tied_before,
        _tied_after,
        _tied_inside,
        lambda x: _tied_inside(x, False),
        _tied_to_a_table,
        _applied_twice,
    ],
)
def test_a_weight_that_is_also_used_without_the_adapter_is_refused(build):
    adapted, y = build(_head())
    transformer = ngt.allocate_transformer("numpy")
    transformer.computation(y)
    with pytest.raises(ValueError, match="also used without the adapter"):
        adapted.merge()


def test_training_and_watching_a_weight_are_no_other_use():
    head, x = _head(), ng.constant([1, 2], {"F": 2})
    adapted = nn.LoRA(1)(head)
    head.unfreeze()
    y = ng.recompute(adapted)(x)
    loss = ng.squared_L2(y - head(x) - 1, out_axes=())
    transformer = ngt.allocate_transformer("numpy")
    transformer.computation([loss, AdamW(0.1)(loss), ng.sum(head.W)])()
    before = transformer.computation(y)()
    transformer.computation(adapted.merge())()
    np.testing.assert_allclose(transformer.computation(head(x))(), before, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "spacing"), [("bfloat16", 2**-7), ("float16", 2**-10)])
def test_a_16_bit_merge_adds_up_or_raises(transformer_factory, dtype, spacing):
    layer = nn.Linear(1.0, 2)
    layer(ng.placeholder({"F": 2}, dtype))
    adapted = nn.LoRA(1)(layer)
    with ngt.make_transformer() as transformer:
        merge, B = transformer.computation(adapted.merge()), adapted.B[layer.W]
        transformer.set_value(adapted.A[layer.W], 1)
        transformer.set_value(B, spacing / 4)
        with pytest.raises(ValueError, match="would lose the adapter"):
            merge()
        assert (transformer.get_value(B) == spacing / 4).all()
        assert (transformer.get_value(layer.W) == 1).all()
        for _ in range(20):  # by itself, each would be rounded to two spacings
            transformer.set_value(B, 2.25 * spacing)
            merge()
        merge()
        assert (transformer.get_value(layer.W) == 1 + 45 * spacing).all()
