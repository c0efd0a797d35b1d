"""Train a small network on scikit-learn's 8×8 handwritten digits. Nothing is downloaded."""

import numpy as np
from sklearn.datasets import load_digits

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.nn import Affine, Sequential
from axgraph.optimizers import Adam
from axgraph.training import ArrayIterator, NgraphArgparser, fit, fit_options

parser = NgraphArgparser(description=__doc__, default_overrides={"batch_size": 32, "epochs": 20})
args = parser.parse_args()

digits = load_digits()
test_rows, train_rows = np.split(np.random.default_rng(0).permutation(len(digits.target)), [360])


def batches(rows, shuffle):
    arrays = {"image": digits.images[rows] / 16, "label": digits.target[rows]}
    return ArrayIterator(arrays, min(args.batch_size, len(rows)), shuffle=shuffle)


N = ng.make_axis(name="N")  # the batch axis, whose length comes with each batch
row, column, digit = ng.make_axes({"row": 8, "column": 8, "digit": 10})
image = ng.placeholder([N, row, column])
label = ng.placeholder([N], dtype=np.int32)

model = Sequential([Affine(nout=128, activation=ng.relu), Affine(axes=digit)])
logits = model(image)
loss = ng.cross_entropy(logits, label, digit)

with ngt.make_transformer() as transformer:
    history = fit(
        transformer,
        {"image": image, "label": label},
        loss,
        Adam(learning_rate=5e-3),
        batches(train_rows, shuffle=True),
        metrics={"loss": loss, "accuracy": ng.accuracy(logits, label)},
        eval_data=batches(test_rows, shuffle=False),
        **fit_options(args),
    )

if getattr(transformer, "rank", 0) == 0:  # under -b hetr, one process speaks for all
    print(f"test accuracy {history.metrics['accuracy']:.2f}")
