"""Train one network on Fashion-MNIST in six number formats, and plot how flex's scales moved."""

import argparse
from typing import NamedTuple

import fashion
import numpy as np

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.extras import require
from axgraph.nn import Affine, Sequential
from axgraph.optimizers import GradientDescentMomentum
from axgraph.training import ArrayIterator, fit


class Format(NamedTuple):
    dtype: str = "float32"
    stochastic_round: bool = False
    factory: ngt.TransformerFactory = ngt.make_transformer_factory("cpu")


FORMATS = {
    "float32": Format(),
    "bfloat16": Format("bfloat16"),
    "bfloat16-stochastic": Format("bfloat16", stochastic_round=True),
    "float16": Format("float16"),
    "flex": Format(factory=ngt.make_transformer_factory("flex", collect_flex_data=True)),
    "fixed-point": Format(factory=ngt.make_transformer_factory("flex", fixed_point=True)),
}


def train(number_format, train_set, test_set, args):
    """The test accuracy, and the transformer. Every format gets the same weights and batches."""
    np.random.seed(args.rng_seed)
    N, article = ng.make_axis(name="N"), ng.make_axis(fashion.CLASSES, "article")
    pixel = ng.make_axis(train_set["image"].shape[1], "pixel")
    image = ng.placeholder([N, pixel], number_format.dtype, name="image")
    label = ng.placeholder([N], np.uint8, name="label")
    hidden = Affine(nout=100, activation=ng.relu, name="hidden")
    logits = Sequential([hidden, Affine(axes=article, name="output")], name="mlp")(image)
    with ng.name_scope("loss"):
        loss = ng.cross_entropy(logits, label, article)

    data = ArrayIterator(train_set, min(args.batch_size, len(train_set["label"])), shuffle=True)
    rate = {"name": "cosine", "base_lr": 0.05, "max_iter": args.epochs * len(data)}
    optimizer = GradientDescentMomentum(
        rate, 0.9, stochastic_round=number_format.stochastic_round, name="update"
    )
    with number_format.factory() as transformer:
        inputs = {"image": image, "label": label}
        fit(transformer, inputs, loss, optimizer, data, epochs=args.epochs, progress=False)
        predict = transformer.computation(ng.argmax(logits, over=article), image)
        return np.mean(predict(test_set["image"]) == test_set["label"]), transformer


def plot(records, path):
    """A row for each tensor: its scale as a colour, and a mark at each overflow."""
    figure = require("matplotlib.figure", "examples", "plotting").Figure(
        figsize=(11, 1.2 + 0.14 * len(records)), layout="constrained"
    )
    steps = 1 + max(record.steps[-1] for record in records.values())
    exponents = np.full((len(records), steps), np.nan)
    axes = figure.subplots()
    for row, record in enumerate(records.values()):
        exponents[row, record.steps] = np.log2(record.scales)
        overflows = record.steps[record.overflows]
        axes.plot(overflows, np.full(overflows.size, row), "|", color="red", markersize=6)
    picture = axes.imshow(exponents, aspect="auto", interpolation="nearest", vmin=-31, vmax=0)
    axes.set_yticks(range(len(records)), list(records), fontsize=7)
    axes.set(xlabel="step", title="Each flex tensor's scale, with its overflows in red")
    figure.colorbar(picture, label="log₂ scale", shrink=0.4)
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-w", "--data_dir", help="folder of the data")
    parser.add_argument("-e", "--epochs", type=int, default=10, help="passes over the data")
    parser.add_argument("-z", "--batch_size", type=int, default=128, help="samples in a batch")
    parser.add_argument("-r", "--rng_seed", type=int, default=0, help="seed of every run")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--plot", default="flex_scales.png", help="picture to write")
    args = parser.parse_args(argv)
    if min(args.epochs, args.batch_size) < 1:
        parser.error("the epochs and the batch size must be at least 1")
    if "flex" in args.formats:
        require("matplotlib", "examples", "plotting")  # now, and not after the training

    train_set, test_set = (
        {"image": images.reshape(len(images), -1) / np.float32(255), "label": labels}
        for images, labels in fashion.load_or_exit(args.data_dir)
    )
    accuracies, records = {}, {}
    for name in args.formats:
        accuracies[name], transformer = train(FORMATS[name], train_set, test_set, args)
        print(f"{name:20} test accuracy {accuracies[name]:.4f}", flush=True)
        if name == "flex":
            records = transformer.flex_data
    if records:
        plot(records, args.plot)
        overflows = np.concatenate([record.overflows for record in records.values()])
        print(f"{overflows.mean():.2%} of flex's writes overflowed; see {args.plot}")
    return accuracies


if __name__ == "__main__":
    main()
