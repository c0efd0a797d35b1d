"""Search for a learning rate and a momentum with which a network learns scikit-learn's digits."""

import numpy as np
import optuna
from sklearn.datasets import load_digits

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.nn import Affine, Sequential
from axgraph.optimizers import GradientDescentMomentum
from axgraph.training import (
    ArrayIterator,
    BayesianSearcher,
    GridSearcher,
    NgraphArgparser,
    RandomSearcher,
    Range,
    fit,
)

RANGES = {"rate": Range(1e-3, 3.0, log=True), "momentum": Range(0.1, 0.99)}
GRID = {"rate": [0.003, 0.03, 0.3, 3.0], "momentum": [0.1, 0.5, 0.9]}
SEARCHES = {
    "grid": (GridSearcher, GRID),
    "random": (RandomSearcher, RANGES),
    "bayesian": (BayesianSearcher, RANGES),
}

parser = NgraphArgparser(description=__doc__, default_overrides={"batch_size": 32, "epochs": 5})
parser.add_argument("--searcher", choices=SEARCHES, default="bayesian", help="how to search")
parser.add_argument("--trials", type=int, default=20, help="how many settings to try, at most")
args = parser.parse_args()

digits = load_digits()
order = np.random.default_rng(0).permutation(len(digits.target))
test_rows, validation_rows, train_rows = np.split(order, [300, 600])

N, pixel, digit = ng.make_axes({"N": None, "pixel": 64, "digit": 10})
inputs = {"image": ng.placeholder([N, pixel]), "label": ng.placeholder([N], dtype=np.int32)}


def batches(rows, shuffle):
    arrays = {"image": digits.data[rows] / 16, "label": digits.target[rows]}
    return ArrayIterator(arrays, min(args.batch_size, len(rows)), shuffle=shuffle)


def train(rate, momentum, held_out=validation_rows, **files):
    """The held-out loss and accuracy of a new model. All trials run the first one's kernels."""
    model = Sequential([Affine(nout=64, activation=ng.relu), Affine(axes=digit)])
    logits = model(inputs["image"])
    loss = ng.cross_entropy(logits, inputs["label"], digit)
    with ngt.make_transformer() as transformer:
        return fit(
            transformer,
            inputs,
            loss,
            GradientDescentMomentum(rate, momentum),
            batches(train_rows, shuffle=True),
            epochs=args.epochs,
            metrics={"loss": loss, "accuracy": ng.accuracy(logits, inputs["label"])},
            eval_data=batches(held_out, shuffle=False),
            progress=False,
            **files,
        ).metrics


optuna.logging.set_verbosity(optuna.logging.INFO if args.progress_bar else optuna.logging.WARNING)
kind, space = SEARCHES[args.searcher]
best = kind(space).search(lambda **settings: train(**settings)["loss"], args.trials)
print("best:", ", ".join(f"{name} {value:.3g}" for name, value in best.settings.items()))

files = {"checkpoint": args.save_path, "log": args.output_file, "resume": False}
print(f"test accuracy {train(**best.settings, held_out=test_rows, **files)['accuracy']:.2f}")
