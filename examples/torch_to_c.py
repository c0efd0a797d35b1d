"""Export a PyTorch module's training step to C, and check that library against PyTorch itself."""

import ctypes
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.export import to_c
from axgraph.frontends.torch import wrap
from axgraph.optimizers import GradientDescentMomentum
from axgraph.training import NgraphArgparser

RATE = 0.1


def export(module, folder, batch_size):
    """Write the library `digits`, whose `train` takes images and labels, and gives the loss."""
    N, pixel = ng.make_axes({"N": None, "pixel": 64})
    image, label = ng.placeholder([N, pixel]), ng.placeholder([N], np.int64)
    logits = wrap(module)(image)
    loss = ng.mean(ng.cross_entropy(logits, label, logits.axes[1]), over=N)
    with ngt.make_transformer() as transformer:
        update = ng.doall([GradientDescentMomentum(RATE)(loss)])
        train = transformer.computation([loss, update], image, label)
        to_c({"train": train}, folder, "digits", {"N": batch_size})


def losses_in_c(folder, batches):
    """Call the library as a C program would. It needs neither PyTorch nor axgraph."""
    library = ctypes.CDLL(str(folder.resolve() / "libdigits.so"))
    library.digits_open.restype = ctypes.c_void_p
    state = ctypes.c_void_p(library.digits_open(bytes(folder / "digits.weights"), 0))
    losses, loss = [], ctypes.c_float()
    for images, labels in batches:
        if library.digits_train(state, images.ctypes, labels.ctypes, ctypes.byref(loss)):
            raise RuntimeError("a label is out of range")
        losses.append(loss.value)
    library.digits_close(state)
    return np.array(losses)


def losses_in_pytorch(module, batches):
    losses, optimizer = [], torch.optim.SGD(module.parameters(), RATE)
    for images, labels in batches:
        loss = torch.nn.functional.cross_entropy(module(torch.tensor(images)), torch.tensor(labels))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return np.array(losses)


def main(argv=None):
    defaults = {"batch_size": 32, "num_iterations": 100}
    parser = NgraphArgparser(description=__doc__, default_overrides=defaults)
    parser.add_argument("--out", type=Path, default="digits", help="folder for the library")
    args = parser.parse_args(argv)

    digits = load_digits()
    images, labels = (digits.data / 16).astype(np.float32), digits.target.astype(np.int64)
    draws = np.random.choice(len(labels), (args.num_iterations, args.batch_size))
    batches = [(images[rows], labels[rows]) for rows in draws]

    torch.manual_seed(np.random.randint(2**31))
    module = torch.nn.Sequential(
        torch.nn.Linear(64, 32), torch.nn.BatchNorm1d(32), torch.nn.GELU(), torch.nn.Linear(32, 10)
    )
    export(module, args.out, args.batch_size)
    ours, theirs = losses_in_c(args.out, batches), losses_in_pytorch(module, batches)
    difference = np.abs(ours - theirs).max()
    print(f"loss in C from {ours[0]:.2f} to {ours[-1]:.2f}")
    print(f"largest difference from PyTorch {difference:.1e}")
    if not difference < 1e-4:
        raise SystemExit("the library does not train as PyTorch does")


if __name__ == "__main__":
    main()
