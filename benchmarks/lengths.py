"""What fed lengths cost: at a length that is new, in plans, and beside lengths that are fixed."""

import argparse
import statistics
import time

import numpy as np
from timing import interleaved

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import GradientDescentMomentum
from axgraph.transformers import allocate_transformer

RANDOM = np.random.default_rng(0)
CLASSES = 10


def loss_of(logits, labels, classes):
    return ng.mean(-ng.take(ng.log_softmax(logits, over=classes), labels, classes), out_axes=())


def attention(n, length):
    x = ng.placeholder({"N": n, "REC": length, "F": 64})
    labels, hidden = ng.placeholder(x.axes[:2], np.int32), x
    for _ in range(2):
        wide = nn.Affine(axes=ng.make_axis(256, "hidden"), activation=ng.relu)
        hidden = nn.ResidualModule([nn.LayerNorm(), nn.Attention(heads=4)])(hidden)
        hidden = nn.ResidualModule([nn.LayerNorm(), wide, nn.Affine(axes=x.axes[2])])(hidden)
    return hidden, x, labels


def convolutional(n, height, width):
    x = ng.placeholder({"N": n, "H": height, "W": width, "C": 3})
    hidden = x
    for channels, stride in ((16, 1), (32, 2), (32, 1), (64, 2)):
        options = {"strides": stride, "padding": "same", "batch_norm": True, "activation": ng.relu}
        hidden = nn.Convolution((3, 3, channels), **options)(hidden)
    return ng.mean(hidden, over=["H", "W"]), x, ng.placeholder(x.axes[:1], np.int32)


def recurrent(n, length):
    x = ng.placeholder({"N": n, "REC": length, "F": 64})
    both = nn.BiRNN(ng.make_axis(96, "hidden"), layer=nn.GRU, concat_out=True, reset_cells=True)
    return both(x), x, ng.placeholder(x.axes[:2], np.int32)


def graph(nodes, edges):
    x = ng.placeholder({"N": nodes, "F": 32})
    edge, (node, feature), hidden = ng.make_axis(edges, "edge"), x.axes, x
    source, target = ng.placeholder([edge], np.int32), ng.placeholder([edge], np.int32)
    for _ in range(2):
        messages = ng.take(hidden, source, node)
        arrived = ng.deriv(ng.take(hidden, target, node), hidden, messages)  # a sum by target
        own, near = (nn.Affine(axes=feature)(part) for part in (hidden, 0.1 * arrived))
        hidden = ng.relu(own + near)
    return hidden, x, ng.placeholder([node], np.int32), source, target


MODELS = {  # and the range of each length
    attention: [(5, 16), (17, 128)],
    convolutional: [(5, 16), (17, 64), (17, 64)],
    recurrent: [(17, 64), (5, 64)],
    graph: [(1100, 4000), (4200, 16000)],
}


def training_step(model, lengths):
    features, x, labels, *indices = model(*lengths)
    classes = ng.make_axis(CLASSES, "Y")
    loss = loss_of(nn.Affine(axes=classes)(features), labels, classes)
    step = ng.sequential([GradientDescentMomentum(1e-3, 0.9)(loss), loss])
    return allocate_transformer("cpu").computation(step, x, labels, *indices)


def batch_for(model, lengths):
    _, x, labels, *indices = model(*lengths)
    return [
        RANDOM.standard_normal(x.axes.lengths, np.float32),
        RANDOM.integers(0, CLASSES, labels.axes.lengths, np.int32),
        *(RANDOM.integers(0, lengths[0], op.axes.lengths, np.int32) for op in indices),
    ]


def drawn(model, count):
    found = {}
    while len(found) < count:
        found[tuple(int(RANDOM.integers(low, high + 1)) for low, high in MODELS[model])] = None
    return list(found)


def seconds_for(step, batches):
    began = time.perf_counter()
    for batch in batches:
        step(*batch)
    return time.perf_counter() - began


def new_lengths(model, tries=5):
    """Each class is compiled at its shortest lengths, so the first pass also makes room."""
    ratios = []
    for _ in range(tries):
        step, wanted = training_step(model, [None] * len(MODELS[model])), drawn(model, 50)
        batches = [batch_for(model, lengths) for lengths in wanted]
        for shortest in {tuple(map(start_of_class, lengths)) for lengths in wanted}:
            step(*batch_for(model, shortest))
        plans = step.plan_count
        ratios.append(seconds_for(step, batches) / seconds_for(step, batches))
    new = step.plan_count - plans
    return f"first pass {statistics.median(ratios):.2f}x the second ({new} new plans)"


def start_of_class(length):
    return next(4**k for k in range(30) if 4 ** (k + 1) >= length) + 1


def plans_made(model):
    """Plans are counted without running them."""
    counts = []
    for axis in range(len(MODELS[model])):
        step = training_step(model, [None] * len(MODELS[model]))
        shapes = [x.shape for x in batch_for(model, [3] * len(MODELS[model]))]
        longer = [
            x.shape for x in batch_for(model, [3 + (k == axis) for k in range(len(MODELS[model]))])
        ]
        for n in range(1, 2001):
            fed = [
                [a + (b - a) * (n - 3) for a, b in zip(*pair, strict=True)]
                for pair in zip(shapes, longer, strict=True)
            ]
            step._select(tuple(map(tuple, fed)))
        counts.append(step.plan_count)
    return f"plans for 1 to 2,000 of each axis: {counts}"


def beside_fixed(model, count=6):
    fed, ratios = training_step(model, [None] * len(MODELS[model])), {}
    for lengths in drawn(model, count):
        batches = [batch_for(model, lengths)]
        contenders = [(fed, batches), (training_step(model, lengths), batches)]
        ours, fixed = interleaved(contenders, 15)
        ratios[lengths] = statistics.median(np.divide(ours, fixed))
    each = ", ".join(f"{lengths} {ratio:.2f}" for lengths, ratio in ratios.items())
    return f"fed against fixed {statistics.geometric_mean(ratios.values()):.2f}x: {each}"


def main():
    models = {model.__name__: model for model in MODELS}
    measures = {f.__name__: f for f in (new_lengths, plans_made, beside_fixed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--measures", nargs="+", choices=measures, default=measures)
    args = parser.parse_args()
    for name in args.models:
        for measure in args.measures:
            print(f"{name}: {measures[measure](models[name])}", flush=True)


if __name__ == "__main__":
    main()
