"""Train a network with two hidden layers on Fashion-MNIST, or on any files in MNIST's format."""

import fashion
import numpy as np

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.nn import Affine, Dropout, Sequential
from axgraph.optimizers import Adam
from axgraph.training import ArrayIterator, NgraphArgparser, fit, fit_options

args = NgraphArgparser(description=__doc__).parse_args()
train, test = fashion.load_or_exit(args.data_dir)


def batches(images, labels, shuffle):
    size = min(args.batch_size, len(labels))
    return ArrayIterator({"image": images, "label": labels}, size, shuffle=shuffle)


N = ng.make_axis(name="N")
row, column = ng.make_axis(train[0].shape[1], "row"), ng.make_axis(train[0].shape[2], "column")
article = ng.make_axis(fashion.CLASSES, "article")
image = ng.placeholder([N, row, column], dtype=np.uint8)
label = ng.placeholder([N], dtype=np.uint8)

model = Sequential(
    [
        Affine(nout=256, activation=ng.relu),
        Dropout(rate=0.1),
        Affine(nout=128, activation=ng.relu),
        Affine(axes=article),
    ]
)
loss = ng.cross_entropy(model(image / 255), label, article)
logits = model(image / 255, training=False)
metrics = {
    "loss": ng.cross_entropy(logits, label, article),
    "accuracy": ng.accuracy(logits, label),
}

data = batches(*train, shuffle=True)
steps = max(args.epochs * len(data), 1)
rate = {"name": "cosine", "base_lr": 2e-3, "warmup": steps // 50, "max_iter": steps}

with ngt.make_transformer() as transformer:
    history = fit(
        transformer,
        {"image": image, "label": label},
        loss,
        Adam(learning_rate=rate),
        data,
        metrics=metrics,
        eval_data=batches(*test, shuffle=False),
        **fit_options(args),
    )

if getattr(transformer, "rank", 0) == 0:  # under -b hetr, one process speaks for all
    print(f"test accuracy {history.metrics['accuracy']:.4f}")
