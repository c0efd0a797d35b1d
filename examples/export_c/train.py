"""Train a network on handwritten digits, and export it, with its training step, for main.c."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.export import to_c
from axgraph.optimizers import Adam
from axgraph.training import NgraphArgparser

parser = NgraphArgparser(description=__doc__, default_overrides={"num_iterations": 30})
parser.add_argument("--out", type=Path, default="digits", help="folder for the library")
parser.add_argument("--target", help="another processor, such as neon for 64-bit Arm")
args = parser.parse_args()

N, pixel, digit = ng.make_axes({"N": None, "pixel": 64, "digit": 10})
image, label = ng.placeholder([N, pixel], name="image"), ng.placeholder([N], np.int32, name="label")
logits = nn.Sequential([nn.Affine(nout=128, activation=ng.relu), nn.Affine(axes=digit)])(image)
loss = ng.cross_entropy(logits, label, digit)

digits = load_digits()
images, labels = (digits.data / 16).astype("<f4"), digits.target.astype("<i4")
with ngt.make_transformer() as transformer:
    update = ng.doall([Adam(5e-3)(loss)])  # which has no value, and so takes no pointer in C
    train = transformer.computation([ng.mean(loss, over=N), update], image, label)
    predict = transformer.computation(ng.argmax(logits, over=digit), image)
    for _ in range(args.num_iterations):
        rows = np.random.choice(len(labels), 32)
        train(images[rows], labels[rows])
    to_c({"train": train, "predict": predict}, args.out, "digits", {"N": 32}, args.target)
    print(f"{(predict(images[:1792]) == labels[:1792]).sum()} of 1792 right")

(args.out / "samples").write_bytes(images[:1792].tobytes() + labels[:1792].tobytes())
