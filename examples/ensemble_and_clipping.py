"""Sweep learning rates in one computation; then train with each sample's gradient clipped.

The data are a noisy wave, so the least error is known. A few targets are then made wild, which
ruins plain training but not the clipped one.
"""

import numpy as np
from matplotlib.figure import Figure

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.optimizers import Adam
from axgraph.training import NgraphArgparser

NOISE = 0.1
x, y = ng.placeholder({"N": None, "input": 1}), ng.placeholder({"N": None})


def wave(count, wild=0.0):
    inputs = np.random.uniform(-2, 2, count)
    targets = np.sin(2 * inputs) + NOISE * np.random.normal(size=count)
    return inputs[:, None], np.where(np.random.random(count) < wild, 30, targets)


def new_loss():
    model = nn.Sequential([nn.Affine(nout=32, activation=ng.tanh), nn.Affine(nout=1)])
    return ng.square(ng.sum(model(x)) - y)


def clipped_gradients(loss, limit):
    """The mean of the samples' gradients, each scaled down to a norm of `limit` at most."""
    weights = list(loss.variables())
    each = ng.deriv(loss, weights, keep="N")
    norms = ng.sqrt(sum(ng.sum(ng.square(g), out_axes="N") for g in each))
    scales = ng.minimum(limit / norms, 1)
    return {w: ng.mean(g * scales, over="N") for w, g in zip(weights, each, strict=True)}


def error_after(steps, loss, update, wild=0.0):
    with ngt.make_transformer() as transformer:
        step = transformer.computation(update, x, y)
        for _ in range(steps):
            step(*wave(128, wild))
        return transformer.computation(ng.mean(loss, over="N"), x, y)(*wave(2000))


def main(argv=None):
    parser = NgraphArgparser(description=__doc__)
    parser.add_argument("--plot", default="rates.png", help="picture to write")
    args = parser.parse_args(argv)
    steps, rates = args.num_iterations, np.geomspace(1e-4, 1, 16)

    def optimizer(rate):
        return Adam(lambda i: rate * (1 - i / steps))

    member = ng.make_axis(len(rates), "member")
    with nn.independent(member):
        loss = new_loss()
        errors = error_after(steps, loss, optimizer(ng.constant(rates, member))(loss))
    best = rates[errors.argmin()]

    loss = new_loss()
    plain = error_after(steps, loss, optimizer(best)(loss), wild=0.03)
    clipped = error_after(steps, loss, optimizer(best).apply(clipped_gradients(loss, 1)), wild=0.03)

    figure = Figure(layout="constrained")
    plot = figure.add_subplot(xlabel="learning rate", ylabel="mean squared error")
    plot.loglog(rates, errors, "o-", label="the ensemble's members")
    plot.loglog(best, plain, "x", label="with wild targets")
    plot.loglog(best, clipped, "+", label="with wild targets, clipped")
    plot.axhline(NOISE**2, color="k", linestyle=":", label="the noise")
    plot.legend()
    figure.savefig(args.plot)

    print(f"best rate {best:.3g}: error {errors.min():.4f}, where the noise gives {NOISE**2:.4f}")
    print(f"with wild targets: {plain:.4f}, or clipped {clipped:.4f}")
    if max(errors.min(), clipped) > 2 * NOISE**2 or plain < 5 * clipped:
        raise SystemExit("error: the errors are not as expected")


if __name__ == "__main__":
    main()
