"""Classify scikit-learn's digits with a layer whose output is a fixed point. Nothing is downloaded.

The layer iterates z ← tanh(W·z + x) until each sample has settled. Its gradient does not go back
through those steps: by the implicit function theorem it is another fixed point, found the same way.
So it has derivatives of any order.
"""

import numpy as np
from sklearn.datasets import load_digits

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn, solvers
from axgraph.optimizers import Adam
from axgraph.training import ArrayIterator, NgraphArgparser, fit, fit_options


class FixedPoint(nn.Layer):
    """The z on `axis` for which z = tanh(W·z + x)."""

    def __init__(self, axis, tolerance=1e-4, **options):
        super().__init__(**options)
        self.axis, self.tolerance = axis, tolerance
        self.source = ng.make_axis(axis.length, "source")

    @nn.SubGraph.scope_op_creation
    def __call__(self, x):
        axis, source = self.axis, self.source
        if not self.initialized:
            start = np.random.normal(size=(axis.length, axis.length)) / axis.length
            self.W = ng.variable([axis, source], x.dtype, start, name="W")
        # No row's magnitudes add up to more than 0.9, so each step shrinks the error.
        w = self.W / ng.maximum(ng.sum(abs(self.W), over=source) / 0.9, 1)

        def update(z):
            return ng.tanh(ng.dot(ng.rename(z, {axis: source}), w, over=source) + x)

        return solvers.fixed_point(
            update, ng.zeros_like(x), tol=self.tolerance, batch=x.axes - axis
        )


def main(argv=None):
    defaults = {"batch_size": 32, "epochs": 20}
    args = NgraphArgparser(description=__doc__, default_overrides=defaults).parse_args(argv)

    digits = load_digits()
    test, train = np.split(np.random.default_rng(0).permutation(len(digits.target)), [360])

    def batches(rows, shuffle):
        arrays = {"image": digits.data[rows] / 16, "label": digits.target[rows]}
        return ArrayIterator(arrays, min(args.batch_size, len(rows)), shuffle=shuffle)

    N, pixel, hidden, digit = ng.make_axes({"N": None, "pixel": 64, "hidden": 48, "digit": 10})
    image, label = ng.placeholder([N, pixel]), ng.placeholder([N], dtype=np.int32)
    model = nn.Sequential([nn.Affine(axes=hidden), FixedPoint(hidden), nn.Affine(axes=digit)])
    logits = model(image)
    loss = ng.cross_entropy(logits, label, digit)

    with ngt.make_transformer() as transformer:
        history = fit(
            transformer,
            {"image": image, "label": label},
            loss,
            Adam(learning_rate=5e-3),
            batches(train, shuffle=True),
            metrics={"accuracy": ng.accuracy(logits, label)},
            eval_data=batches(test, shuffle=False),
            **fit_options(args),
        )

    if getattr(transformer, "rank", 0) == 0:  # under -b hetr, one process speaks for all
        print(f"test accuracy {history.metrics['accuracy']:.2f}")


if __name__ == "__main__":
    main()
