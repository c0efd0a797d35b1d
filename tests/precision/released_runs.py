"""Short training runs, written so that every release can run them.

With a release's source on PYTHONPATH, `python released_runs.py FOLDER RELEASE NAME…` saves each run
midway, with the losses that followed as `extra`. That is how the files in `stored` were made.
"""

import sys

import numpy as np

import axgraph as ng
from axgraph import nn, optimizers
from axgraph.training import load_checkpoint, save_checkpoint
from axgraph.transformers import allocate_transformer


def dense(x):
    return nn.Sequential([nn.Affine(nout=5, activation=nn.Tanh()), nn.Affine(nout=2)])(x)


def normalised(x):
    first = nn.Affine(nout=4, activation=nn.Rectlin(), batch_norm=True)
    return nn.Sequential([first, nn.Dropout(keep=0.9), nn.Affine(nout=2, activation=nn.Softmax())])(
        x
    )


def recurrent(x):
    return nn.Affine(nout=2)(nn.GRU(3, return_sequence=False)(x))


def remembering(x):
    return nn.Affine(nout=2)(nn.LSTM(3, return_sequence=False)(x))


def attending(x):
    return nn.Affine(nout=2)(nn.LayerNorm()(nn.Attention(2, causal=True)(x)))


def looked_up(x):
    """Where the features are largest, with a bias that is met first."""
    table = ng.variable({"V": 6, "G": 2}, initial_value=np.random.normal(size=(6, 2)), name="table")
    return ng.take(table, ng.argmax(x, out_axes=x.axes[:2]), "V") + ng.variable((), name="bias")


def narrow(x):
    return ng.cast(dense(ng.cast(x, "bfloat16")), np.float32)


def momentum(**options):
    return lambda cost: optimizers.GradientDescentMomentum(0.05, 0.9, **options)(cost)


def averaged(cost):
    ema = optimizers.EMA(cost.variables(), 0.5)
    return ng.sequential([optimizers.Adam(0.05, accumulate=2)(cost), ema.update()])


def anchored(cost):
    class Anchored(optimizers.Optimizer):
        def update(self, step):
            anchor = step.state("anchor", initial=step.weight)
            step.set_state("anchor", anchor)
            return 0.5 * (step.weight + anchor) - step.rate * step.gradient

    return Anchored(0.05)(cost)


MODELS = {
    f.__name__: f for f in (dense, normalised, recurrent, remembering, attending, looked_up, narrow)
}
RULES = {
    "momentum": momentum(),
    "clipped": momentum(gradient_clip_norm=0.5),
    "decayed": momentum(gradient_clip_norm=0.5, wdecay=0.1, nesterov=True, weight_clip_value=1),
    "limited": momentum(gradient_clip_norm=0.5, gradient_clip_value=0.2),
    "plain": lambda cost: optimizers.LearningRateOptimizer(0.05, gradient_clip_norm=0.5)(cost),
    "adam": lambda cost: optimizers.Adam({"name": "exp", "base_lr": 0.05, "gamma": 0.9})(cost),
    "rmsprop": lambda cost: optimizers.RMSProp(gradient_clip_norm=0.5)(cost),
    "accumulated": momentum(accumulate=2, clip_norm=0.5),
    "sparse": momentum(sparse=True),
    "muon": lambda cost: optimizers.Muon(0.05, accumulate=2, sparse=True)(cost),
    "averaged": averaged,
    "anchored": anchored,
}
BEFORE, AFTER = (1, 0.5, 1), (4, 4, 1, 1)  # the jump saturates only if flex remembers its scales


def start(name):
    """For "transformer-model-rule": the transformer, and a function from input levels to losses."""
    kind, model, rule = name.split("-")
    np.random.seed(0)
    x = ng.placeholder({"N": 4, "REC": 2, "F": 4}, name="x")
    cost = ng.sum(ng.square(MODELS[model](x) - 0.5), out_axes=x.axes[:1])
    transformer = allocate_transformer(kind, rng_seed=0)
    step = transformer.computation([ng.mean(cost, out_axes=()), RULES[rule](cost)], x)
    data = np.random.default_rng(0).normal(size=x.axes.lengths)
    return transformer, lambda levels: [float(step(level * data)[0]) for level in levels]


if __name__ == "__main__":
    folder, release, *names = sys.argv[1:]
    for name in names:
        path = f"{folder}/{release}-{name}.safetensors"
        transformer, losses = start(name)
        losses(BEFORE)
        save_checkpoint(transformer, path)
        following = losses(AFTER)
        load_checkpoint(transformer, path)
        save_checkpoint(transformer, path, extra=following)
