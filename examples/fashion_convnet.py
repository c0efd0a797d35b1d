"""Classify Fashion-MNIST, or any images in MNIST's format, with a convolutional network."""

import fashion
import numpy as np

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.optimizers import AdamW
from axgraph.training import ArrayIterator, NgraphArgparser, fit, fit_options


def build_model(classes):
    """A network from images of bytes, on the axes N, H and W, to logits on `classes`."""

    def block(filters):
        return [
            nn.Convolution((3, 3, filters), padding="same", batch_norm=True, activation=ng.relu),
            nn.Pooling((2, 2), strides=2),
        ]

    hidden = nn.Affine(axes=ng.make_axis(128, "hidden"), batch_norm=True, activation=ng.relu)
    layers = [nn.Normalizer(255), *block(16), *block(32), hidden, nn.Affine(axes=classes)]
    return nn.Sequential(layers, name="convnet")


def main(argv=None):
    parser = NgraphArgparser(description=__doc__, default_overrides={"epochs": 2})
    args = parser.parse_args(argv)
    training_data, test_data = fashion.load_or_exit(args.data_dir)

    def batches(images, labels, shuffle=False):
        size = min(args.batch_size, len(images))
        return ArrayIterator({"image": images, "label": labels}, size, shuffle=shuffle)

    train, test = batches(*training_data, shuffle=True), batches(*test_data)
    _, height, width = train.data_arrays["image"].shape
    N, H, W, Y = ng.make_axes({"N": None, "H": height, "W": width, "Y": fashion.CLASSES})
    image, label = ng.placeholder([N, H, W]), ng.placeholder([N], np.int32)

    model = build_model(Y)
    loss = ng.cross_entropy(model(image), label, Y)
    accuracy = ng.accuracy(model(image, training=False), label)
    if args.verbose > 1:
        print(nn.summary(model))

    steps = max(args.epochs * train.nbatches, 1)
    rate = {"name": "cosine", "base_lr": 5e-3, "max_iter": steps, "warmup": steps // 20}
    with ngt.make_transformer() as transformer:
        history = fit(
            transformer,
            {"image": image, "label": label},
            loss,
            AdamW(rate),
            train,
            metrics={"accuracy": accuracy},
            eval_data=test,
            **fit_options(args),
        )
    if getattr(transformer, "rank", 0) == 0:  # under -b hetr, one process speaks for all
        print(f"test accuracy {history.metrics['accuracy']:.3f}")
    return history.metrics["accuracy"]


if __name__ == "__main__":
    main()
