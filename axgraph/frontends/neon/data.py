"""An older path to the data sets and their iterators."""

from axgraph.datasets import CIFAR10, CIFAR100, MNIST, PTB, FashionMNIST
from axgraph.training import ArrayIterator, SequentialArrayIterator

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "PTB",
    "ArrayIterator",
    "FashionMNIST",
    "SequentialArrayIterator",
]
