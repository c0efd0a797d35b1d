"""Fit a logistic regression with every optimizer, beside the same formulas written in NumPy."""

import numpy as np

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import optimizers
from axgraph.extras import require
from axgraph.training import NgraphArgparser

# Each formula takes the weights, their gradient, two tensors of state and the step's number, from
# 1. It returns the new weights and state.


def momentum(w, g, v, _, t):
    v = 0.9 * v - 0.1 * g
    return w + v, v, _


def rmsprop(w, g, r, _, t):
    r = 0.95 * (r if t > 1 else 1) + 0.05 * g**2
    return w - 0.02 * g / np.sqrt(r + 1e-6), r, _


def adam(w, g, m, v, t):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
    return w - 0.05 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-8), m, v


def adamw(w, g, m, v, t):
    return adam(w - 0.05 * 0.1 * w, g, m, v, t)


def adadelta(w, g, r, a, t):
    r = 0.95 * r + 0.05 * g**2
    u = g * np.sqrt(a + 1e-6) / np.sqrt(r + 1e-6)
    return w - u, r, 0.95 * a + 0.05 * u**2


def adagrad(w, g, r, _, t):
    r = r + g**2
    return w - 0.2 * g / np.sqrt(r + 1e-8), r, _


def contenders():
    return [
        (optimizers.GradientDescentMomentum(0.1, momentum_coef=0.9), momentum),
        (optimizers.RMSProp(learning_rate=0.02), rmsprop),
        (optimizers.Adam(0.05), adam),
        (optimizers.AdamW(0.05, wdecay=0.1), adamw),
        (optimizers.Adadelta(), adadelta),
        (optimizers.Adagrad(0.2), adagrad),
    ]


def build_model(features):
    """The placeholders for samples and their classes, the weights, and each sample's loss."""
    N, F = ng.make_axes({"N": None, "F": features})
    x, y, w = ng.placeholder([N, F]), ng.placeholder([N]), ng.variable([F])
    return x, y, w, ng.binary_cross_entropy(ng.dot(x, w), y)


def compare(optimizer, formula, samples, classes, steps):
    """The losses, and the largest difference between the two sets of weights at any step."""
    features = samples.shape[1]
    x, y, w, loss = build_model(features)
    expected, *state = np.zeros((3, features))
    losses, largest = [], 0.0
    with ngt.make_transformer() as transformer:
        step = transformer.computation([ng.mean(loss, out_axes=()), w, optimizer(loss)], x, y)
        for t in range(1, steps + 1):
            mean_loss, weights, _ = step(samples, classes)
            gradient = (1 / (1 + np.exp(-samples @ expected)) - classes) @ samples / len(samples)
            expected, *state = formula(expected, gradient, *state, t)
            losses.append(mean_loss)
            largest = np.maximum(largest, np.abs(weights - expected).max())
    return losses, largest


def main(argv=None):
    parser = NgraphArgparser(description=__doc__, default_overrides={"num_iterations": 200})
    parser.add_argument("--plot", default="optimizers.png", help="picture of the losses to write")
    args = parser.parse_args(argv)
    if not (steps := args.num_iterations):
        parser.error("--num_iterations must be at least 1")
    figure = require("matplotlib.figure", "examples", "the plot").Figure(layout="constrained")
    plot = figure.add_subplot(xlabel="step", ylabel="loss")

    samples = np.random.normal(size=(args.batch_size, 20))
    classes = samples @ np.random.normal(size=20) > np.random.logistic(size=len(samples))

    differences = {}
    print(f"{'optimizer':<25}{'last loss':>10}{'largest difference from NumPy':>32}")
    for optimizer, formula in contenders():
        name = type(optimizer).__name__
        losses, differences[name] = compare(optimizer, formula, samples, classes, steps)
        print(f"{name:<25}{losses[-1]:>10.4f}{differences[name]:>32.1e}")
        plot.plot(losses, label=name, linewidth=1)
    plot.legend()
    figure.savefig(args.plot)
    return differences


if __name__ == "__main__":
    main()
